from imno_jax import config_dict


def get_config():
    return config_dict(
        "nonlocal_burgers",
        activation="product",
        steps=5_000,
        rate=5e-3,
        radius=2,
        modes=12,
        width=24,
    )
