"""A linear propagator, corrected by a Fourier network."""

from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import Coefficients, Field, Latent, PyTree
from imno_jax.core.errors import check_name
from imno_jax.layers.bound import Bound
from imno_jax.layers.corrector import ACTIVATIONS, Corrector, Reach
from imno_jax.layers.propagator import Means, Propagator, least_squares
from imno_jax.layers.stencil import patches, whitening
from imno_jax.models.base import Model
from imno_jax.schema.domain import Domain, positions, with_channels
from imno_jax.spectral import Modes, resample

PARTS = ("propagator", "conservation", "bound")
WHITENING_POINTS = 2**17
WARP_MISFIT = 0.06
"""Where a linear step misses less, little moves far, and a warp only adds noise and time."""
HEADROOM = 0.125
"""The share of its range in the data by which an input of N may leave it, on either side."""


class FNOPlus(Model):
    """u' = P(u + N₁) + N₂, where N = N(u, P u), within a dissipative bound.

    As in an exponential integrator, N₁ acts early in the step and is filtered by P. Both terms work
    on fluctuations about the sample's own means, in the frame that those means carry along. Means
    that the training data keep are kept. The step runs on the training grid, whatever that of u.
    """

    width: int = 32
    modes: int = 24
    layers: int = 4
    radius: int = 12
    activation: str = "gated"
    warp: bool = False
    without: tuple[str, ...] = ()

    trains_coarse: ClassVar[bool] = True
    fixed: ClassVar[tuple[str, ...]] = ("bound", "whitening", "fitted", "leeway")

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        width, modes, radius = (32, 24, 12) if domain.ndim == 1 else (16, 8, 2)
        if domain.walled:  # a whitened stencil would magnify errors at the mirror's kink
            radius = 0
        most = Modes.most(domain.periodic_shape)
        sizes = {"width": width, "modes": min(modes, most), "radius": min(radius, most // 4)}
        warp = domain.ndim > 1 and domain.misfit > WARP_MISFIT  # a line's stencil reads far enough
        return sizes | {"layers": 4, "activation": "gated", "warp": warp, "without": ()}

    @property
    def every(self) -> Modes:
        return Modes.every(self.domain.periodic_shape)

    def setup(self) -> None:
        check_name(self.activation, ACTIVATIONS, "activation")
        for part in self.without:
            check_name(part, PARTS, "part of the model")
        modes, channels = Modes.lowest(self.modes, self.domain.periodic_shape), self.domain.channels
        sizes = self.width, self.layers, self.radius, 2 * channels
        self.propagator = Propagator(self.domain, modes)
        self.corrector = Corrector(modes, *sizes, self.activation, self.warp)
        self.bound = Bound(self.every)
        self.log_gain = self.param("log_gain", nn.initializers.zeros, (channels,))

    def advance(self, state: PyTree) -> PyTree:
        u = self.on_own_grid(state)
        return resample(self.step(u, u[..., :0], None), state.shape[:-2], first_axis=0)

    @nn.nowrap
    def on_own_grid(self, u: Field) -> Field:
        return resample(u, self.domain.periodic_shape, first_axis=0)

    def step(self, u: Field, features: Field, h: Latent | None) -> Field:
        """One step, in which N also sees `features` and is also modulated by h."""
        domain, every, shape = self.domain, self.every, self.domain.periodic_shape
        mean, unit, summary = describe(domain, u)
        pair = self.propagated(u)
        angles = 2 * np.pi * positions(u)[..., list(domain.asymmetric)]
        coordinates = with_channels(features, np.sin(angles), np.cos(angles))
        condition = summary if h is None else jnp.concatenate([summary, h], axis=-1)
        reach = None if "bound" in self.without else self.get_variable("params", "reach")
        fields = every.inverse(pair, shape)
        changes = every.forward(self.corrector(fields, coordinates, condition, reach))
        early, late = jnp.split(changes * jnp.tile(jnp.exp(self.log_gain), 2), 2, axis=-1)
        before, after = jnp.split(pair, 2, axis=-1)
        after += self.propagate(early, summary) + late
        is_mean = np.all(every.indices == 0, axis=-1)[..., None, None]
        if "conservation" not in self.without:
            after *= ~(is_mean & np.isin(range(domain.channels), domain.conserved))
        before, after = (unit * c + mean * is_mean for c in (before, after))
        return every.inverse(after if "bound" in self.without else self.bound(before, after), shape)

    def propagated(self, u: Field) -> Coefficients:
        """The fluctuations of u and of P u, side by side, in the frame that the means carry."""
        mean, unit, summary = describe(self.domain, u)
        c = self.every.forward((u - mean) / unit)
        if "propagator" in self.without:
            return jnp.concatenate([c, c], axis=-1)
        pair = jnp.concatenate([c, self.propagator(c, summary) + self.propagator.force()], axis=-1)
        return self.every.shift(pair, self.propagator.drift(summary))

    def propagate(self, c: Coefficients, summary: Means) -> Coefficients:
        return c if "propagator" in self.without else self.propagator(c, summary)

    @nn.nowrap
    def calibrate(self, params: PyTree, before: Field, after: Field) -> PyTree:
        """Fit P by least squares, start N at the size of what that leaves, and whiten its input."""
        weights, misfit = linear_fit(self.domain, before, after)
        params = params | {"log_gain": np.log(misfit + 1e-6).astype(np.float32)}
        if "propagator" in params:
            fitted = {name: x.astype(np.float32) for name, x in weights.items()}
            params["propagator"] = params["propagator"] | fitted

        def seen(params: PyTree, u: Field) -> Array:
            pair: Any = self.apply({"params": params}, u, method="propagated")
            return patches(self.every.inverse(pair, u.shape[:-2]), self.radius)

        few = before[..., : max(16, WHITENING_POINTS // before[..., 0, 0].size), :]
        gather = params["corrector"]["gather"] | {
            "whitening": whitening(jax.jit(seen)(params, few), 2 * self.domain.channels)
        }
        return params | {"corrector": params["corrector"] | {"gather": gather}}

    @nn.nowrap
    def enclose(self, params: PyTree, u: Field) -> PyTree:
        if "bound" in self.without:
            return params
        bound = Bound(self.every, parent=None)
        return params | {"bound": bound.widened(params["bound"], self.every.forward(u))}

    @nn.nowrap
    def confine(self, params: PyTree, batches: Iterable[Field]) -> PyTree:
        """A polynomial N explodes a little way outside its data, so its input is clipped there.

        Where the clip acts, N is constant and P damps the spot away.
        """
        if self.activation != "product" or "bound" in self.without:
            return params
        found = np.array([_extremes(self, params, u) for u in batches])
        low, high = found[:, 0].min(axis=0), found[:, 1].max(axis=0)
        room = HEADROOM * (high - low)
        least, most = params.get("reach", (low, high))
        reach = jnp.stack([jnp.minimum(least, low - room), jnp.maximum(most, high + room)])
        return params | {"reach": reach}


@partial(jax.jit, static_argnums=0)
def _extremes(model: FNOPlus, params: PyTree, u: Field) -> Reach:
    """The range of what N's layers are given, in one step from u."""
    _, noted = model.apply(
        {"params": params}, method=lambda m: m.advance(m.encode(u)), mutable="intermediates"
    )
    (v,) = noted["intermediates"]["corrector"]["lifted"]
    return jnp.stack([extreme(v, range(v.ndim - 1)) for extreme in (jnp.min, jnp.max)])


def linear_fit(domain: Domain, before: Field, after: Field) -> tuple[PyTree, np.ndarray]:
    """P by least squares, and what it misses of each channel in units of its fluctuations."""
    mean, unit, summary = describe(domain, before)
    return least_squares(domain, (before - mean) / unit, (after - mean) / unit, summary)


def describe(domain: Domain, u: Field) -> tuple[Means, Array, Means]:
    """Each sample's means, the unit of its fluctuations, and a summary of the means for networks.

    A positive field, such as a density, fluctuates in proportion to its mean, and is summarised
    by the logarithm of that mean.
    """
    means = u.mean(domain.space)
    units, summary = [], []
    for channel, mean in enumerate(means.T):
        size = domain.fluctuations[channel] if domain.fluctuations else 1.0
        relative = jnp.ones_like(mean)
        if domain.floors and domain.floors[channel]:
            floor, zero = domain.floors[channel]
            relative = 1 - jnp.maximum(mean, floor) / zero
            mean = jnp.log(relative)
        units.append(size * relative)
        summary.append(mean)
    return means, jnp.stack(units, axis=-1), jnp.stack(summary, axis=-1)
