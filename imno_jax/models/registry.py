"""The models, by name."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from imno_jax.core.errors import InputError, check_name
from imno_jax.data.examples import Examples
from imno_jax.models.base import Model
from imno_jax.models.dmd import DMD
from imno_jax.models.own import build_own, check_own, imported, reference
from imno_jax.models.paper.fno import FNO
from imno_jax.models.paper.imno import IMNO, IMNOSE
from imno_jax.models.paper.kcnn import CNN, KCNN
from imno_jax.models.paper.kfno import KFNO, FlameFNO, LinearKFNO, SpacetimeKFNO
from imno_jax.models.paper.rno import RNO
from imno_jax.models.plus.fno_plus import FNOPlus
from imno_jax.models.plus.imno_plus import IMNOLocal, IMNOPlus
from imno_jax.models.plus.local_plus import LocalPlus
from imno_jax.models.unet import UNet
from imno_jax.schema.domain import Domain

BUILT_IN: dict[str, type[Model]] = {
    "imno_plus": IMNOPlus,
    "fno_plus": FNOPlus,
    "imno_local": IMNOLocal,
    "local_plus": LocalPlus,
    "dmd": DMD,
    "unet": UNet,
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
MODELS: dict[str, type[nn.Module]] = dict(BUILT_IN)
"""Users may add their own."""


def model_class(name: str) -> type[nn.Module]:
    """The class of a name that the user gave: one of `MODELS`, or "package.module:Class"."""
    if ":" in name:
        return imported(name)
    check_name(name, MODELS, "model")
    return MODELS[name]


def name_of(model: Model) -> str:
    """The name under which a model is stored."""
    cls = type(getattr(model, "module", model))
    return next((name for name, known in MODELS.items() if known is cls), reference(cls))


def build(name: str, domain: Domain, settings: Mapping[str, Any] = {}) -> Model:
    """The named model, with defaults that fit the domain for whatever `settings` leave open."""
    return build_own(model_class(name), domain, settings)


def candidates(
    cls: type[nn.Module], domain: Domain, settings: Mapping[str, Any], examples: Examples
) -> dict[str, Model]:
    """`Model.candidates` for any class. A model that would ignore some of the data is refused."""
    if issubclass(cls, Model):
        found = cls.candidates(domain, settings, examples)
    else:
        found = {"": build_own(cls, domain, settings)}
    for model in found.values():
        is_given_more = domain.input_values or domain.input_fields or domain.history > 1
        if is_given_more and not model.takes_inputs():
            raise InputError(
                f"These data need inputs or history, which {cls.__name__} does not take. Define "
                "advance(self, state, inputs)."
            )
        if domain.history > 1 and model.block != 1:
            raise InputError(
                f"{name_of(model)} carries a state of its own, so it takes no history."
            )
        if cls not in BUILT_IN.values():
            check_own(model)
    return found
