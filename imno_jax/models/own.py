"""Users' own modules: naming them, wrapping a stock one, and checking that it can work here."""

import importlib
import sys
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from imno_jax.core.arrays import Field
from imno_jax.core.errors import InputError, check_name
from imno_jax.models.base import Inputs, Model
from imno_jax.models.rollout import blank, initialise, rollout
from imno_jax.schema.domain import Domain


class Stock(Model):
    """Any Flax module from (batch, *space, channels) to the next state in the same layout.

    Inputs, earlier frames and the mask follow the state as further channels.
    """

    module: nn.Module = None  # type: ignore[assignment]

    mirrors: ClassVar[bool] = False
    fixed_grid: ClassVar[bool] = True

    def advance(self, u: Field, inputs: Inputs) -> Field:
        x = jnp.moveaxis(inputs.appended_to(u), -2, 0)
        after, wanted = self.module(x), (*x.shape[:-1], u.shape[-1])
        if getattr(after, "shape", None) != wanted:
            raise InputError(
                f"{type(self.module).__name__} must map shape {x.shape} to the next state, of "
                f"shape {wanted}, but gave {jax.tree.map(jnp.shape, after)}."
            )
        return jnp.moveaxis(after, 0, -2)


def build_own(cls: type[nn.Module], domain: Domain, settings: Mapping[str, Any]) -> Model:
    """A user's class as a model, whether or not it derives from `Model`."""
    if issubclass(cls, Model):
        return cls.build(domain, settings)
    options = {key: x for key, x in settings.items() if key != "guards"}
    for key in options:
        check_name(key, option_names(cls), f"setting of {cls.__name__}")
    try:
        module = cls(**options)
    except TypeError as error:
        raise InputError(f"Cannot make a {cls.__name__}: {error}") from error
    return Stock(domain, guards=settings.get("guards", ("held",)), module=module)


def option_names(cls: type[nn.Module]) -> list[str]:
    return [x.name for x in fields(cls) if x.name not in ("domain", "parent", "name")]


def reference(cls: type) -> str:
    """The name by which `--model` finds a class."""
    return f"{cls.__module__}:{cls.__qualname__}"


def imported(name: str) -> type[nn.Module]:
    """The class that "package.module:Class" names, installed or in the current folder."""
    module, _, attribute = name.partition(":")
    sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the model {name}: {error}") from error
    finally:
        sys.path.pop()
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{name} is not a Flax Linen module.")
    return found


def check_own(model: Model) -> None:
    """Refuse a module that keeps state, needs randomness, or mixes the samples of a batch."""
    name = type(getattr(model, "module", model)).__name__
    past, inputs = blank(model, batch=4, steps=1)
    rng = np.random.default_rng(0)

    def random(x: Any) -> np.ndarray:
        return rng.normal(0, 0.3 / np.sqrt(np.prod(x.shape[:-1])), x.shape).astype(x.dtype)

    try:
        params = jax.tree.map(random, jax.eval_shape(lambda: initialise(model, jax.random.key(0))))
        step = jax.jit(lambda past: rollout(model, params, past, 1, inputs).frames)
        states = rng.normal(size=past.shape).astype(np.float32)
        together, mixed = step(states), step(np.concatenate([states[:1], 1 - states[1:]]))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} cannot run as a step. It must take one array, and have weights but no other "
            f"state, such as BatchNorm's, and no dropout. {type(error).__name__}: {error}"
        ) from error
    if np.abs(together[0] - mixed[0]).max() > 1e-5 * np.abs(together[0]).max():
        advice = (
            "In an imno_jax.Model, fields are (*space, batch, channels), so nn.Conv would convolve "
            "over the batch. Derive it from flax.linen.Module to get (batch, *space, channels)."
        )
        raise InputError(
            f"{name} mixes the samples of a batch. " + advice * (not isinstance(model, Stock))
        )
