from imno_jax import config_dict


def get_config():
    return config_dict(
        "nonlocal_burgers_forced",
        activation="product",
        steps=30_000,
        rate=5e-3,
        decay=1.5,
        radius=2,
        windows=(1, 40),
        shares=(39, 1),
        dynamics="quadratic",
        integrator="rk4",
        manifold={"frames": 600, "steps": 8_000},
    )
