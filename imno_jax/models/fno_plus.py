"""A linear propagator, corrected by a Fourier network."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.arrays import Field, Latent, Phases, PyTree
from imno_jax.layers.domain import Domain, positions, with_channels
from imno_jax.layers.fourier import FourierStack
from imno_jax.layers.pointwise import MLP
from imno_jax.layers.propagator import Means, Propagator, least_squares
from imno_jax.models.base import Model
from imno_jax.spectral import Modes, resample


class FNOPlus(Model):
    """u' = P(u) + N(u, P(u)), keeping the spatial means that the training data keep.

    Both terms work on fluctuations about the sample's own means, in the frame that those means
    carry along. The means modulate N's layers. On a finer grid than the training grid, the modes
    that training never saw are dropped.
    """

    width: int = 32
    modes: int = 32
    layers: int = 4

    trains_coarse: ClassVar[bool] = True

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        width, modes = (32, 24) if domain.ndim == 1 else (24, 12)
        return {"width": width, "modes": min(modes, Modes.most(domain.periodic_shape)), "layers": 4}

    def setup(self) -> None:
        modes = Modes.lowest(self.modes, self.domain.periodic_shape)
        self.propagator = Propagator(self.domain, modes)
        self.stack = FourierStack(modes, self.width, self.layers, skip=True, plain_last=False)
        self.head = MLP((self.width, self.domain.channels), gain=0.0)
        self.log_gain = self.param("log_gain", nn.initializers.zeros, (self.domain.channels,))

    def advance(self, state: PyTree) -> PyTree:
        return self.step(state, jnp.zeros_like(state[..., :0]), None)

    def step(self, u: Field, features: Field, h: Latent | None) -> Field:
        """One step, in which N also sees `features` and is also modulated by h."""
        domain, shape = self.domain, u.shape[:-2]
        trained = domain.periodic_shape
        fine = tuple(max(pair) for pair in zip(shape, trained, strict=True))
        modes = Modes.every(trained)
        mean, unit, summary = describe(domain, u)
        c = modes.forward(resample((u - mean) / unit, fine, first_axis=0))
        drift: Phases = self.propagator.drift(summary)
        c = modes.shift(jnp.concatenate([c, self.propagator(c, summary)], axis=-1), drift)
        fields = modes.inverse(c, fine)
        angles = 2 * np.pi * positions(fields)[..., list(domain.asymmetric)]
        inputs = with_channels(fields, np.sin(angles), np.cos(angles), resample(features, fine, 0))
        condition = summary if h is None else jnp.concatenate([summary, h], axis=-1)
        change = jnp.exp(self.log_gain) * self.head(self.stack(inputs, condition))
        if fine != trained:
            change = modes.inverse(modes.forward(change), fine)
        fluctuation = fields[..., domain.channels : 2 * domain.channels] + change
        conserved = np.isin(range(domain.channels), domain.conserved)
        fluctuation -= conserved * fluctuation.mean(domain.space)
        return mean + unit * resample(fluctuation, shape, first_axis=0)

    @nn.nowrap
    def calibrate(self, params: PyTree, before: Field, after: Field) -> PyTree:
        """Start P from a least-squares fit, and N at the size of what that leaves."""
        mean, unit, summary = describe(self.domain, before)
        before, after = ((u - mean) / unit for u in (before, after))
        weights, misfit = least_squares(self.domain, before, after, summary)
        fitted = {name: jnp.asarray(x, jnp.float32) for name, x in weights.items()}
        log_gain = jnp.log(jnp.asarray(misfit + 1e-6, jnp.float32))
        return params | {"propagator": params["propagator"] | fitted, "log_gain": log_gain}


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
