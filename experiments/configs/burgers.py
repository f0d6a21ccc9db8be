from imno_jax import config_dict


def get_config():
    return config_dict("burgers", steps=10_000, rate=5e-3, radius=16, shares=(19, 1))
