"""The models, by name."""

from collections.abc import Mapping
from typing import Any

from imno_jax.core.errors import InputError, check_name
from imno_jax.models.base import Model
from imno_jax.models.paper.fno import FNO
from imno_jax.models.paper.imno import IMNO, IMNOSE
from imno_jax.models.paper.kcnn import CNN, KCNN
from imno_jax.models.paper.kfno import KFNO, FlameFNO, LinearKFNO, SpacetimeKFNO
from imno_jax.models.paper.rno import RNO
from imno_jax.models.plus.fno_plus import FNOPlus
from imno_jax.models.plus.imno_plus import IMNOPlus
from imno_jax.schema.domain import Domain

MODELS: dict[str, type[Model]] = {
    "imno_plus": IMNOPlus,
    "fno_plus": FNOPlus,
    "imno": IMNO,
    "imno_se": IMNOSE,
    "fno": FNO,
    "rno": RNO,
    "kfno": KFNO,
    "kfno_linear": LinearKFNO,
    "kfno_spacetime": SpacetimeKFNO,
    "fno_flame": FlameFNO,
    "cnn": CNN,
    "kcnn": KCNN,
}


def model_class(name: str) -> type[Model]:
    check_name(name, MODELS, "model")
    return MODELS[name]


def build(name: str, domain: Domain, settings: Mapping[str, Any] = {}) -> Model:
    """The named model, with defaults that fit the domain for whatever `settings` leave open."""
    defaults = model_class(name).defaults(domain)
    for key in settings:
        check_name(key, defaults, f"setting of {name}")
    model = model_class(name)(domain, **{**defaults, **settings})
    if model.decodes_blocks and model.block < 2:
        raise InputError(f"{name} transforms over time, so its block needs two frames or more.")
    return model
