from imno_jax import config_dict


def get_config():
    return config_dict(
        "flame_ms_2d",
        activation="product",
        steps=14_000,
        width=8,
        modes=4,
        layers=3,
        batch=1,
        windows=1,
    )
