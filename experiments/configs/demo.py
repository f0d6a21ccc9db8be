"""`make demo`: the Burgers case with its full data set and default settings."""

from imno_jax import config_dict


def get_config():
    return config_dict("burgers")
