from imno_jax import config_dict


def get_config():
    return config_dict("flame_ks_2d")
