"""The maps between Fourier coefficients and the manifold's coordinates (IMNO paper, 3.1)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from imno_jax.core.arrays import Coefficients, Latent
from imno_jax.layers.pointwise import MLP, matmul, pointwise, uniform
from imno_jax.spectral import Modes


class Encoder(nn.Module):
    """A lift to `width` channels, a linear map of their low modes, and a LayerNorm."""

    latent: int
    width: int

    @nn.compact
    def __call__(self, c: Coefficients) -> Latent:
        parts = jnp.moveaxis(jnp.stack([c.real, c.imag]), -2, 0)
        channels = c.shape[-1]  # a pointwise lift commutes with the transform
        parts = pointwise(parts, self.param("lift", uniform(channels), (channels, self.width)))
        features = parts.reshape(parts.shape[0], -1)
        size = features.shape[-1]
        h = matmul(features, self.param("kernel", uniform(size, 3.0), (size, self.latent)))
        return nn.LayerNorm(1e-5, use_fast_variance=False)(h)


class Decoder(nn.Module):
    """An MLP from h to the low modes of every channel, or one MLP for each channel."""

    modes: Modes
    channels: int
    hidden: int
    per_channel: bool

    @nn.compact
    def __call__(self, h: Latent) -> Coefficients:
        networks = self.channels if self.per_channel else 1
        size = 2 * math.prod(self.modes.counts) * self.channels // networks
        outputs = jnp.concatenate([MLP((self.hidden, size), 0.1)(h) for _ in range(networks)], -1)
        parts = outputs.reshape(h.shape[0], self.channels, *self.modes.counts, 2)
        return jnp.moveaxis(jax.lax.complex(*jnp.unstack(parts, axis=-1)), (0, 1), (-2, -1))
