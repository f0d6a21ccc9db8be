from imno_jax import config_dict


def get_config():
    return config_dict(
        "flame_ms_2d",
        activation="product",
        steps=40_000,
        width=12,
        modes=4,
        layers=3,
        radius=3,
        batch=1,
        shares=(19, 1),
    )
