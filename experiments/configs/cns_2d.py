from imno_jax import config_dict


def get_config():
    return config_dict(
        "cns_2d", steps=9_000, rate=5e-3, radius=1, modes=10, width=24, batch=2, shares=(19, 1)
    )
