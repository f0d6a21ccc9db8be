from imno_jax import config_dict


def get_config():
    return config_dict(
        "flame_ks_10",
        activation="product",
        steps=32_000,
        rate=5e-3,
        radius=4,
        modes=8,
        batch=16,
        shares=(9, 1),
    )
