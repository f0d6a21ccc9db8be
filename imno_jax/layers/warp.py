"""Reading a periodic field at displaced points, which carries fine detail a long way."""

import itertools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Field
from imno_jax.layers.pointwise import Affine

NODES = (-1, 0, 1, 2)
UNIT = 1 / 16
"""The share of the domain that a displacement of one stands for."""


class Warp(nn.Module):
    """u(x + d) - u(x), where the displacement d is an affine map of v. It starts as zero.

    A flow may move an eddy by many cells in a step, further than a stencil reads, and the eddy may
    be finer than the Fourier layers' modes. The displacement is smooth, so they can learn that.
    """

    @nn.compact
    def __call__(self, v: Field, u: Field) -> Field:
        cells = Affine(u.ndim - 2, gain=0.0)(v) * (UNIT * np.array(u.shape[:-2], np.float32))
        return displaced(u, cells) - u


def displaced(u: Field, cells: Float[Array, "*space batch axes"]) -> Field:
    """u(x + d(x)), by cubic interpolation along each axis. d is in cells."""
    *space, batch, channels = u.shape
    # With a halo, the nodes around any point lie at fixed distances in memory.
    padded = jnp.pad(u, [(-NODES[0], NODES[-1])] * len(space) + [(0, 0)] * 2, "wrap")
    strides = np.array([math.prod(padded.shape[axis + 1 : -2]) for axis in range(len(space))])
    whole, own = jnp.floor(cells), np.moveaxis(np.indices(space), 0, -1)[..., None, :]
    first = jnp.sum((own + whole.astype(int)) % np.array(space) * strides, axis=-1)
    weights, rows = _lagrange(cells - whole), padded.reshape(-1, channels)

    def term(nodes: tuple[int, ...]) -> Array:
        row = (first + np.dot(nodes, strides)) * batch + jnp.arange(batch)
        values = rows.at[row].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return values * math.prod(weights[n][..., axis, None] for axis, n in enumerate(nodes))

    return sum(map(term, itertools.product(range(len(NODES)), repeat=len(space))))  # type: ignore[return-value]


def _lagrange(t: Array) -> list[Array]:
    """The weight of each node in the cubic's value at t."""
    return [math.prod((t - b) / (a - b) for b in NODES if b != a) for a in NODES]  # type: ignore[misc]
