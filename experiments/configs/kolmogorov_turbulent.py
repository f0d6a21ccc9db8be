from imno_jax import config_dict


def get_config():
    return config_dict("kolmogorov_turbulent", steps=3_000, rate=5e-3, batch=2, shares=(19, 1))
