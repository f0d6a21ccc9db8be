from imno_jax import config_dict


def get_config():
    return config_dict(
        "cns_2d", steps=26_000, rate=5e-3, points=32, radius=1, width=32, batch=4, warp=False
    )
