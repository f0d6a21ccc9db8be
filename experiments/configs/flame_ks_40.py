from imno_jax import config_dict


def get_config():
    return config_dict(
        "flame_ks_40",
        activation="product",
        steps=15_000,
        rate=5e-3,
        radius=4,
        modes=8,
        batch=8,
        shares=(9, 1),
    )
