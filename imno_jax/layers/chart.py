"""Linear coordinates for a manifold that is a graph over the low Fourier modes."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Field, Latent, Phases, PyTree, Shape
from imno_jax.layers.phase import phase
from imno_jax.layers.pointwise import matmul
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes

Parts = Float[Array, "batch parts"]
"""The real and imaginary parts of a field's low modes, once it has been shifted to phase zero."""

FAINTEST = 0.03
"""No component is magnified as if it were smaller than this share of the largest."""


class Chart(nn.Module):
    """h = (each channel's mean, the principal components of the modes below `encoded`).

    A field is rebuilt, up to the modes below `decoded`, from h and from the parts that are slaved
    to h. Those cannot change h, so encoding undoes decoding.
    """

    domain: Domain
    latent: int
    encoded: int
    decoded: int

    @property
    def modes(self) -> Modes:
        return Modes.lowest(max(self.encoded, self.decoded), self.domain.periodic_shape)

    @property
    def size(self) -> int:
        domain = self.domain
        free = (2 * self.encoded - 1) ** domain.ndim * domain.channels - len(domain.symmetric)
        return max(domain.channels, min(self.latent, free))

    def setup(self) -> None:
        parts = 2 * math.prod(self.modes.counts) * self.domain.channels
        zeros = nn.initializers.zeros
        self.centre, self.spread = (self.param(x, zeros, (parts,)) for x in ("centre", "spread"))
        self.into = self.param("into", zeros, (parts, self.size))
        self.out_of = self.param("out_of", zeros, (self.size, parts))

    def encode(self, u: Field) -> tuple[Latent, Phases]:
        parts, phases = self.align(u)
        return matmul(parts - self.centre, self.into), phases

    def decode(self, h: Latent, slaved: Parts, phases: Phases, shape: Shape) -> Field:
        slaved *= self.spread
        parts = self.centre + slaved + matmul(h - matmul(slaved, self.into), self.out_of)
        pairs = parts.reshape(h.shape[0], 2, *self.modes.counts, self.domain.channels)
        c = jax.lax.complex(*jnp.moveaxis(pairs, 0, -2))
        return self.modes.inverse(self.modes.shift(c, phases), shape)

    @nn.nowrap
    def align(self, u: Field) -> tuple[Parts, Phases]:
        c = self.modes.forward(u)
        phases = phase(c, self.domain.symmetric)
        c = self.modes.shift(c, -phases)
        return jnp.moveaxis(jnp.stack([c.real, c.imag]), -2, 0).reshape(u.shape[-2], -1), phases

    @nn.nowrap
    def fit(self, u: Field) -> PyTree:
        """The weights that give the components of these fields unit variance."""
        parts, channels = np.asarray(jax.jit(self.align)(u)[0], float), self.domain.channels
        k = np.abs(self.modes.indices).max(axis=-1)
        waves = np.tile(np.repeat((k > 0) & (k < self.encoded), channels), 2)
        variances, axes = np.linalg.eigh(np.cov(parts[:, waves].T, bias=True))
        order = np.argsort(-variances)[: self.size - channels]
        basis = np.eye(parts.shape[1], self.size)  # the means are the first parts
        basis[:, channels:] = 0
        basis[waves, channels:] = axes[:, order]
        sizes = np.sqrt(np.maximum(variances[order], FAINTEST**2 * variances.max() + 1e-12))
        sizes = np.concatenate([np.ones(channels), sizes])
        centre = np.concatenate([np.zeros(channels), parts.mean(axis=0)[channels:]])
        weights = {"into": basis / sizes, "out_of": (basis * sizes).T}
        weights |= {"centre": centre, "spread": parts.std(axis=0)}
        return {name: x.astype(np.float32) for name, x in weights.items()}
