from imno_jax import config_dict


def get_config():
    return config_dict(
        "kolmogorov_turbulent",
        steps=26_000,
        rate=5e-3,
        width=32,
        modes=6,
        layers=5,
        radius=1,
        warp=True,
        batch=2,
        shares=(9, 1),
    )
