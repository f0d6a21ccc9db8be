from imno_jax import config_dict


def get_config():
    return config_dict("cns_2d")
