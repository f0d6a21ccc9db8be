from imno_jax import config_dict


def get_config():
    return config_dict(
        "kolmogorov",
        activation="product",
        steps=40_000,
        first_frame=0.45,
        rate=5e-3,
        radius=1,
        modes=6,
        batch=2,
        shares=(19, 1),
        manifold={"frames": 100, "runs": 100, "steps": 6_000},
    )
