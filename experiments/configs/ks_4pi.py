from imno_jax import config_dict


def get_config():
    return config_dict(
        "ks_4pi",
        activation="product",
        steps=24_000,
        rate=5e-3,
        radius=2,
        shares=(9, 1),
        manifold={"frames": 300, "steps": 24_000},
    )
