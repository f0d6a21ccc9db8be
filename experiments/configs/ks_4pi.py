from imno_jax import config_dict


def get_config():
    return config_dict(
        "ks_4pi", steps=10_000, rate=5e-3, radius=2, manifold={"frames": 300, "steps": 24_000}
    )
