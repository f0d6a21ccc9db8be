from imno_jax import config_dict


def get_config():
    return config_dict(
        "kolmogorov",
        activation="product",
        steps=8_000,
        first_frame=0.35,
        rate=5e-3,
        radius=1,
        modes=6,
        layers=3,
        batch=2,
        shares=(19, 1),
        manifold={"frames": 100, "runs": 100, "steps": 6_000},
    )
