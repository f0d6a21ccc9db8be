"""Maps between a point's channels and its neighbourhood. They reach every scale of the grid."""

import itertools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Field, Shape
from imno_jax.layers.pointwise import matmul, uniform

Patches = Float[Array, "offsets*channels points"]
"""Offsets come first, so that each shifted copy of the field is one block of memory."""

FAINTEST = 1e-4
"""Whitening treats no variance as less than this share of the largest."""


def offsets(radius: int, ndim: int) -> list[Shape]:
    """The cells of a line, or of a rounded square."""
    cells = itertools.product(range(-radius, radius + 1), repeat=ndim)
    return [cell for cell in cells if sum(x * x for x in cell) <= radius**2 + (radius > 0)]


def patches(u: Field, radius: int) -> Patches:
    ndim, shape = u.ndim - 2, u.shape[:-2]
    padded = jnp.pad(jnp.moveaxis(u, -1, 0), [(0, 0), *[(radius,) * 2] * ndim, (0, 0)], "wrap")
    copies = [
        padded[:, *(slice(radius + x, radius + x + n) for x, n in zip(cell, shape, strict=True))]
        for cell in offsets(radius, ndim)
    ]
    return jnp.concatenate(copies).reshape(len(copies) * u.shape[-1], -1)


def whitening(samples: Patches | np.ndarray, channels: int) -> Float[np.ndarray, "inputs inputs"]:
    """Neighbours are nearly equal. This brings their differences up to the size of their sum.

    Each channel is whitened by itself, since training changes how the channels relate.
    """
    x, channel = np.asarray(samples, float), np.arange(len(samples)) % channels
    variances, axes = np.linalg.eigh(x @ x.T / x.shape[1] * (channel == channel[:, None]))
    return (axes / np.sqrt(variances + FAINTEST * variances[-1] + 1e-20)).astype(np.float32)


class Gather(nn.Module):
    """A linear map from the whitened neighbourhood of each point to `features` channels."""

    features: int
    radius: int

    @nn.compact
    def __call__(self, u: Field) -> Field:
        x = patches(u, self.radius)
        whiten = self.param("whitening", nn.initializers.zeros, (len(x), len(x)))
        kernel = self.param("kernel", uniform(len(x)), (len(x), self.features))
        v = jnp.einsum("ip,if->pf", x, matmul(whiten, kernel), precision="highest")
        return v.reshape(*u.shape[:-1], self.features)


class Scatter(nn.Module):
    """A linear map, zero at first, by which each point adds to `features` fields around it."""

    features: int
    radius: int

    @nn.compact
    def __call__(self, v: Field) -> Field:
        cells, width = offsets(self.radius, v.ndim - 2), v.shape[-1]
        kernel = self.param("kernel", nn.initializers.zeros, (len(cells) * self.features, width))
        shares = jnp.einsum("ow,pw->op", kernel, v.reshape(-1, width), precision="highest")
        shares = shares.reshape(len(cells), self.features, *v.shape[:-1])
        space = tuple(range(1, v.ndim - 1))
        moved = (
            jnp.roll(x, cell, space) for x, cell in zip(jnp.unstack(shares), cells, strict=True)
        )
        return jnp.moveaxis(sum(moved), 0, -1) / math.sqrt(len(cells))  # type: ignore[arg-type]
