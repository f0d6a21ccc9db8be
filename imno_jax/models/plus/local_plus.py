"""The default between walls: a least-squares linear step, corrected by a local network."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import Field, PyTree
from imno_jax.core.config import GUARDS
from imno_jax.core.errors import check_name
from imno_jax.data.examples import Batch, Examples
from imno_jax.layers.local import (
    COARSENING,
    LocalNetwork,
    coordinates,
    cross,
    dilations,
    neighbours,
)
from imno_jax.models.base import Inputs, Model, Patches
from imno_jax.models.dmd import DMD, FIT_DMD
from imno_jax.models.rollout import first_inputs, start, to_field
from imno_jax.models.stages import TRAINING, Fit, Stage, StageData
from imno_jax.schema.domain import Domain, with_channels

PARTS = ("flow", "propagator", "network", "position", *GUARDS)
CALIBRATION_VALUES = 2**20
PATCH_SIDES = {1: 1024, 2: 64, 3: 20}
FEWEST_PATCHES = {1: 8, 2: 8, 3: 3}
"""A grid that holds fewer is trained whole. In 3D that is slow even on 30³ points."""


class LocalPlus(DMD):
    """u' = L(u) + N(u, L(u) - u), where L is DMD with control and N a network of small stencils.

    L takes the stiff and the far-reaching part of the step. Where a few modes cannot hold the
    states, as when geometry differs between runs, L is better left out: then u' = u + N(u).
    If N also has one level and does not see the position, it can train on patches of a large grid.
    """

    guards: tuple[str, ...] = GUARDS
    width: int = 32
    layers: int = 4
    levels: int = 2
    without: tuple[str, ...] = ()

    fixed: ClassVar[tuple[str, ...]] = ("dmd", "feature_sizes")

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        longest = max((domain.shape[axis] for axis in domain.asymmetric), default=1)
        levels = max(1, round(np.log(longest / 2) / np.log(COARSENING)))
        return {
            "width": 32 if domain.ndim == 1 else 16,
            "layers": 4,
            "levels": levels,
            "without": (),
        }

    @classmethod
    def candidates(
        cls, domain: Domain, settings: Mapping[str, Any], examples: Examples
    ) -> dict[str, Model]:
        whole = cls.build(replace(domain, floors=()), settings)
        if {"propagator", "network"} & set(whole.without):
            return {"": whole}
        alone = whole.clone(without=(*whole.without, "propagator"))
        found: dict[str, Model] = {"DMD and a local network": whole, "a local network alone": alone}
        return cls.patch_candidates(domain, settings) | found

    @classmethod
    def patch_candidates(cls, domain: Domain, settings: Mapping[str, Any]) -> dict[str, Model]:
        """On a large grid, the form that reads only nearby points."""
        without = (*settings.get("without", ()), "propagator", "position")
        near = {"levels": 1, "layers": 3 if domain.ndim == 3 else 4, **settings, "without": without}
        model = cls.build(replace(domain, floors=()), near)
        return {"a local network on patches": model} if model.on_patches() else {}

    def setup(self) -> None:
        for part in self.without:
            check_name(part, PARTS, "part of the model")
        self.network = Scaled(self.domain, self.width, self.layers, self.levels)

    def advance(self, u: Field, inputs: Inputs) -> Field:
        if "network" in self.without:
            return self.linear(u, inputs)
        linear, features, inside = self.features(u, inputs)
        return linear + self.network(features, inside)

    def features(self, u: Field, inputs: Inputs) -> tuple[Field, Field, Array]:
        """L(u), what N reads, and the mask."""
        domain, cells = self.domain, cross(self.domain.ndim)
        linear = u if "propagator" in self.without else self.linear(u, inputs)
        inside = inputs.mask.astype(u.dtype) if domain.masked else jnp.ones_like(u[..., :1])
        is_open = neighbours(inside, domain, cells)
        slopes = [(x - u) * y for x, y in zip(neighbours(u, domain, cells), is_open, strict=True)]
        curvatures = [left + right for left, right in zip(slopes[::2], slopes[1::2], strict=True)]
        parts = (*slopes[::2], *curvatures, *(1 - x for x in is_open), linear - u, *inputs[:3])
        position = u[..., :0] if "position" in self.without else coordinates(u, domain)
        return linear, with_channels(u, *parts, position) * inside, inside

    @nn.nowrap
    def on_patches(self) -> Patches | None:
        """To N, a wall is the same as a mask. So a patch that reaches past one is masked there."""
        domain, side = self.domain, PATCH_SIDES[self.domain.ndim]
        reach = 1 + sum(dilations(self.layers, domain.ndim))
        shape = tuple(min(n, max(side, 4 * reach)) for n in domain.shape)
        is_local = self.levels == 1 and {"propagator", "position"} <= set(self.without)
        if not is_local or math.prod(domain.shape) < FEWEST_PATCHES[domain.ndim] * math.prod(shape):
            return None
        patch = replace(domain, shape=shape, masked=True)
        model = LocalPlus(patch, 1, (), self.width, self.layers, 1, self.without, parent=None)
        return Patches(
            model, tuple(reach * (a < b) for a, b in zip(shape, domain.shape, strict=True))
        )

    @nn.nowrap
    def active_guards(self) -> tuple[str, ...]:
        return tuple(name for name in self.guards if name not in self.without)

    @nn.nowrap
    def stages(self) -> list[Stage]:
        if "network" in self.without:
            return super().stages()
        scales = Fit("Scales", partial(_fit_scales, self), starts_afresh=True)
        return [scales, TRAINING] if "propagator" in self.without else [FIT_DMD, scales, TRAINING]

    @nn.nowrap
    def as_linear(self, domain: Domain) -> Model:
        return LocalPlus(domain, without=("network", "conservation", "bound"), parent=None)


class Scaled(nn.Module):
    """N, with each feature in units of its RMS, and its output in units of what L misses."""

    domain: Domain
    width: int
    layers: int
    levels: int

    @nn.compact
    def __call__(self, features: Field, inside: Array) -> Field:
        channels = self.domain.channels
        sizes = self.param("feature_sizes", nn.initializers.ones, features.shape[-1:])
        gain = jnp.exp(self.param("log_gain", nn.initializers.zeros, (channels,)))
        network = LocalNetwork(self.domain, self.width, self.layers, self.levels, channels)
        return gain * network(features / sizes, inside)


def _fit_scales(model: LocalPlus, data: StageData, params: PyTree) -> PyTree:
    count = max(16, CALIBRATION_VALUES // data.examples.data.frame_values)
    pieces = data.examples.pairs(count, CALIBRATION_VALUES)
    found = [_mean_squares(model, params, batch) for batch in pieces]
    sizes, misfit = (np.sqrt(np.mean(each, axis=0)) for each in zip(*found, strict=True))
    # A feature that hardly varies, or that is seldom on, must not be magnified without limit.
    scales = {"feature_sizes": np.where(sizes > 1e-6, np.maximum(sizes, 1e-3), 1).astype("f")}
    return params | {"network": params["network"] | scales | {"log_gain": np.log(misfit + 1e-7)}}


@partial(jax.jit, static_argnums=0)
def _mean_squares(model: LocalPlus, params: PyTree, batch: Batch) -> tuple[Array, Array]:
    """Of each feature, and of what L misses of each channel."""
    carry = start(model, batch.past)
    arguments = carry.past[-1], first_inputs(model, carry, batch.inputs)
    linear, features, _ = model.apply({"params": params}, *arguments, method="features")  # type: ignore[misc]
    missed = jnp.nan_to_num(to_field(batch.future[:, 0]) - linear)
    axes = range(features.ndim - 1)
    return jnp.mean(features**2, axes), jnp.mean(missed**2, axes)
