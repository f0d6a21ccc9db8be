from imno_jax import config_dict


def get_config():
    return config_dict(
        "cns_1d", steps=70_000, rate=5e-3, radius=6, modes=16, batch=16, shares=(9, 1)
    )
