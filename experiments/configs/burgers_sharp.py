from imno_jax import config_dict


def get_config():
    return config_dict("burgers_sharp", steps=16_000, rate=5e-3, radius=16)
