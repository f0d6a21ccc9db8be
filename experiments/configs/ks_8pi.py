from imno_jax import config_dict


def get_config():
    return config_dict(
        "ks_8pi", activation="product", steps=8_000, rate=5e-3, radius=2, shares=(9, 1)
    )
