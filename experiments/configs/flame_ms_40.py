from imno_jax import config_dict


def get_config():
    return config_dict(
        "flame_ms_40", steps=80_000, rate=5e-3, radius=16, modes=4, batch=8, shares=(9, 1)
    )
