from imno_jax import config_dict


def get_config():
    return config_dict("burgers_sharp", steps=32_000, rate=5e-3, radius=16, shares=(9, 1))
