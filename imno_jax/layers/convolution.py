"""Periodic convolutions, pooling and the blocks of the flame paper's CNN."""

import itertools
from functools import reduce

import flax.linen as nn
import jax.numpy as jnp

from imno_jax.core.arrays import Field
from imno_jax.layers.pointwise import Affine


def neighbours(v: Field) -> list[Field]:
    """v at each point of the periodic stencil of width three."""
    space = range(v.ndim - 2)
    return [jnp.roll(v, shift, space) for shift in itertools.product((1, 0, -1), repeat=len(space))]


def halve(v: Field) -> Field:
    """Max-pool by two along every spatial axis."""
    for axis in range(v.ndim - 2):
        v = v.reshape(*v.shape[:axis], -1, 2, *v.shape[axis + 1 :]).max(axis + 1)
    return v


def double(v: Field) -> Field:
    """Upsample to the nearest neighbour."""
    for axis in range(v.ndim - 2):
        v = jnp.repeat(v, 2, axis)
    return v


class Convolution(nn.Module):
    """A periodic convolution of width three, as one matrix product."""

    features: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, v: Field) -> Field:
        return Affine(self.features, self.gain)(jnp.concatenate(neighbours(v), axis=-1))


class Block(nn.Module):
    """A convolution or an inception module, LayerNorm over space and channels, then ReLU."""

    features: int
    inception: bool = False

    @nn.compact
    def __call__(self, v: Field) -> Field:
        if self.inception:
            n = self.features // 4
            branches = [
                Convolution(n)(Convolution(n)(Affine(n)(v))),
                Convolution(n)(Affine(n)(v)),
                Affine(n)(reduce(jnp.maximum, neighbours(v))),
                Affine(n)(v),
            ]
            v = jnp.concatenate(branches, axis=-1)
        else:
            v = Convolution(self.features)(v)
        axes = (*range(v.ndim - 2), v.ndim - 1)
        norm = nn.LayerNorm(1e-5, reduction_axes=axes, feature_axes=axes)
        return nn.relu(norm(v))
