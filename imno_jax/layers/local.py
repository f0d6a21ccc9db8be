"""Networks of small stencils that see walls and masks."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import Field, Shape
from imno_jax.layers.pointwise import Affine
from imno_jax.schema.domain import Domain, positions

COARSENING = 4


def neighbours(v: Field, domain: Domain, cells: list[Shape]) -> list[Field]:
    """v at each of these offsets. It wraps round periodic axes, and is zero beyond walls."""
    reach, shape = np.abs(cells).max(), v.shape[:-2]
    for axis in domain.space:
        widths = [(reach, reach) if i == axis else (0, 0) for i in range(v.ndim)]
        v = jnp.pad(v, widths, "constant" if axis in domain.walled else "wrap")
    return [
        v[*(slice(reach + x, reach + x + n) for x, n in zip(cell, shape, strict=True))]
        for cell in cells
    ]


def cross(ndim: int, dilation: int = 1) -> list[Shape]:
    """The offsets along each axis, both ways."""
    return [tuple(way * dilation * row) for row in np.eye(ndim, dtype=int) for way in (-1, 1)]


def dilations(layers: int, ndim: int) -> list[int]:
    """How far each layer of a `LocalNetwork` reads."""
    base = 3 if ndim == 1 else 2
    return [1 if index == layers - 1 else base ** (index % 3) for index in range(layers)]


def square(ndim: int) -> list[Shape]:
    return list(itertools.product((-1, 0, 1), repeat=ndim))


def coordinates(u: Field, domain: Domain) -> np.ndarray:
    """Where each point is, along the axes that have no shift symmetry."""
    x = positions(u)
    parts = [x[..., :0]]
    for axis in domain.asymmetric:
        angle = 2 * np.pi * x[..., axis, None]
        parts += [angle / np.pi - 1] if axis in domain.walled else [np.sin(angle), np.cos(angle)]
    return np.concatenate(parts, axis=-1)


def resized(v: Field, shape: Shape) -> Field:
    """Interpolate or average onto another grid."""
    if not v.shape[-1]:
        return jnp.zeros((*shape, *v.shape[-2:]), v.dtype)
    return jax.image.resize(v, (*shape, *v.shape[-2:]), "linear")


class GatedStencil(nn.Module):
    """v ↦ v + a ⊙ sigmoid(b), where a and b are affine in v and its nearest neighbours."""

    domain: Domain
    dilation: int = 1

    @nn.compact
    def __call__(self, v: Field) -> Field:
        around = neighbours(v, self.domain, cross(self.domain.ndim, self.dilation))
        a, b = jnp.split(
            Affine(2 * v.shape[-1])(jnp.concatenate([v, *around], axis=-1)), 2, axis=-1
        )
        return v + a * nn.sigmoid(b)


class LocalNetwork(nn.Module):
    """Gated stencils on the grid, and halfway through them on `levels - 1` ever coarser grids.

    The mask multiplies every layer, so nothing passes through an obstacle on the finest grid. The
    output starts at zero.
    """

    domain: Domain
    width: int
    layers: int
    levels: int
    outputs: int

    @nn.compact
    def __call__(self, x: Field, mask: Array | float) -> Field:
        v = Affine(self.width)(x) * mask
        for index, dilation in enumerate(dilations(self.layers, self.domain.ndim)):
            if index == (self.layers + 1) // 2 and self.levels > 1:
                v += self.far_field(v, self.levels - 1) * mask
            v = GatedStencil(self.domain, dilation)(v) * mask
        return Affine(self.outputs, gain=0.0)(v)

    def far_field(self, v: Field, levels: int) -> Field:
        """Symmetric axes are not coarsened, which would break the symmetry."""
        shape = v.shape[:-2]
        coarse = (
            n if a in self.domain.symmetric else -(-n // COARSENING) for a, n in enumerate(shape)
        )
        v = GatedStencil(self.domain)(resized(v, tuple(coarse)))
        if levels > 1:
            v += self.far_field(v, levels - 1)
        return resized(Affine(self.width, gain=0.1)(GatedStencil(self.domain)(v)), shape)
