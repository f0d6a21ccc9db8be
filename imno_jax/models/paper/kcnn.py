"""The flame paper's U-shaped CNN, and its Koopman-inspired form (III.3 and III.4)."""

import math
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from imno_jax.core.arrays import Field
from imno_jax.core.errors import InputError, describe_shape
from imno_jax.layers.convolution import Block, Convolution, double, halve
from imno_jax.layers.local import resized
from imno_jax.models.base import Extras, Inputs, Model
from imno_jax.schema.domain import Domain

# The blocks of each level, finest first, as (channels, is an inception block).
ENCODER = (
    ((16, False), (32, True)),
    ((32, False), (32, True)),
    ((64, False), (64, True)),
    ((128, True),),
    ((128, False),),
    ((64, False),),
    ((32, False),),
    (),
)
DECODER = (
    (32, True),
    (32, False),
    (64, False),
    (128, False),
    (128, False),
    (64, False),
    (32, False),
)
"""From the second level on. The first ends in a bare convolution."""

Levels = tuple[list[Field], Array]
"""The field at each level, and 0 before the first frame of a block or 1 after it."""


def most_levels(domain: Domain) -> int:
    """Each level halves the grid, which must divide evenly and keep two points."""
    shape = domain.periodic_shape
    halvings = (math.gcd(*shape) & -math.gcd(*shape)).bit_length() - 1
    return max(1, min(len(ENCODER), halvings + 1, min(shape).bit_length() - 1))


class Advancement(nn.Module):
    """The change of one level in one frame: conv(ReLU(conv(e)))."""

    @nn.compact
    def __call__(self, e: Field, inputs: Field) -> Field:
        outer, inner = Convolution(e.shape[-1], gain=0.1), Convolution(e.shape[-1])
        return outer(nn.relu(inner(jnp.concatenate([e, inputs], axis=-1))))


class CNN(Model):
    """An encoder down through the levels, and a decoder back up that sees each of them.

    In a block of several frames, each level advances by itself between one frame and the next.
    """

    levels: int = 8

    fixed_grid: ClassVar[bool] = True

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return {"levels": most_levels(domain)}

    def setup(self) -> None:
        if self.levels > most_levels(self.domain):
            raise InputError(
                f"A CNN on {describe_shape(self.domain.shape)} points can have at most "
                f"{most_levels(self.domain)} levels, not {self.levels}: each halves the grid."
            )
        self.down = [[Block(*block) for block in level] for level in ENCODER[: self.levels]]
        self.up = [Block(*block) for block in DECODER[: self.levels - 1]]
        self.last = Convolution(self.domain.channels)
        self.koopman = [Advancement() for _ in range(self.levels)]

    def encode(self, u: Field, inputs: Inputs) -> Levels:
        u, levels = inputs.appended_to(u), list[Field]()
        for blocks in self.down:
            u = halve(u) if levels else u
            for block in blocks:
                u = block(u)
            levels.append(u)
        return levels, jnp.zeros(())

    def advance(self, state: Levels, inputs: Inputs) -> Levels:
        levels, started = state
        if self.block != 1:  # the first frame of a block is decoded without advancing
            given, advanced = inputs.appended_to(levels[0][..., :0]), []
            for advancement, e in zip(self.koopman, levels, strict=True):
                given = resized(given, e.shape[:-2])
                advanced.append(e + started * advancement(e, given))
            levels = advanced
        return levels, jnp.ones(())

    def decode(self, state: Levels) -> tuple[Field, Extras]:
        *finer, v = state[0]
        for block, e in zip(reversed(self.up), reversed(finer), strict=True):
            v = jnp.concatenate([double(block(v)), e], axis=-1)
        return self.last(v), {}


class KCNN(CNN):
    block: int = 20

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return super().defaults(domain) | {"block": cls.block}
