from imno_jax import config_dict


def get_config():
    return config_dict("ks_8pi", steps=11_000, rate=5e-3, radius=2)
