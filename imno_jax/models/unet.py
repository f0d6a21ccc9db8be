"""A U-Net (Ronneberger et al., 2015), as a baseline."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp

from imno_jax.core.arrays import Field
from imno_jax.layers.local import coordinates, neighbours, resized, square
from imno_jax.layers.pointwise import Affine, gelu
from imno_jax.models.base import Inputs, Model
from imno_jax.schema.domain import Domain, with_channels


class UNet(Model):
    """u' = u + U(u). Each level has two convolutions of width three on the way down and up.

    Each has half the points and twice the channels of the one above. Padding is zero at walls.
    """

    width: int = 16
    levels: int = 3

    mirrors: ClassVar[bool] = False
    fixed_grid: ClassVar[bool] = True

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        most = 4 if domain.ndim == 1 else 3
        return {"width": 16, "levels": max(1, min(most, min(domain.shape).bit_length() - 2))}

    @nn.compact
    def advance(self, u: Field, inputs: Inputs) -> Field:
        v, skips = with_channels(inputs.appended_to(u), coordinates(u, self.domain)), []
        for level in range(self.levels):
            v = resized(v, tuple(-(-n // 2) for n in v.shape[:-2])) if level else v
            skips.append(v := self.convolved(v, self.width * 2**level))
        for skip in reversed(skips[:-1]):
            v = jnp.concatenate([resized(v, skip.shape[:-2]), skip], axis=-1)
            v = self.convolved(v, skip.shape[-1])
        return u + Affine(self.domain.channels, gain=0.0)(v)

    def convolved(self, v: Field, width: int) -> Field:
        for _ in range(2):
            patch = jnp.concatenate(neighbours(v, self.domain, square(self.domain.ndim)), axis=-1)
            v = gelu(Affine(width, gain=2.0)(patch))
        return v
