from imno_jax import config_dict


def get_config():
    return config_dict(
        "flame_ms_2d", steps=9_000, rate=5e-3, width=12, modes=4, layers=3, batch=1, shares=(19, 1)
    )
