from imno_jax import config_dict


def get_config():
    return config_dict(
        "flame_ms_10",
        activation="product",
        steps=20_000,
        rate=5e-3,
        radius=4,
        modes=8,
        batch=8,
        shares=(9, 1),
    )
