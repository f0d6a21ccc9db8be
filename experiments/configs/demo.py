"""`make demo`: the Burgers case with its full data set and a short training."""

from imno_jax import config_dict


def get_config():
    config = config_dict("burgers")
    config.train.steps = 4500
    config.train.windows = (1,)
    return config
