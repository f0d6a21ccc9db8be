"""Maps that act on the channels at each point, or on a latent vector."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import Shape
from imno_jax.core.devices import on_cpu

PIECE = 1024


@jax.custom_jvp
def gelu(x: Array) -> Array:
    """The exact GELU, x Φ(x). Its slope is one fused expression, where autodiff stores four."""
    # XLA computes a product again for each of its users, but a quotient of arrays only once.
    return x * _normal_cdf(x) / (1 + 0 * x)


@gelu.defjvp
def _gelu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    slope = _normal_cdf(x) + x * jnp.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    return gelu(x), slope * dx


def _normal_cdf(x: Array) -> Array:
    return (1 + jax.lax.erf(x / math.sqrt(2))) / 2


def matmul(a: Array | np.ndarray, b: Array | np.ndarray) -> Array:
    """A product in full precision: an accelerator's default would add noise of 1e-3."""
    return jnp.matmul(a, b, precision="highest")


def pointwise(x: Array, kernel: Array) -> Array:
    """x @ kernel as one plain matrix product, whose gradient needs no transposes."""
    return matmul(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], kernel.shape[-1])


def uniform(fan_in: int, gain: float = 1.0) -> nn.initializers.Initializer:
    """Uniform on ±gain / √fan_in, as in both papers' code."""
    bound = gain / math.sqrt(fan_in)

    def init(key: Array, shape: Shape, dtype: jnp.dtype = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init  # type: ignore[return-value]


class Affine(nn.Module):
    """x ↦ x W + b. `gain` scales the initial weights; at 0 the map starts as zero."""

    features: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init = uniform(x.shape[-1], self.gain)
        kernel = self.param("kernel", init, (x.shape[-1], self.features))
        return pointwise(x, kernel) + self.param("bias", init, (self.features,))


class MLP(nn.Module):
    """Affine maps to each of `sizes` in turn, with GELUs between. `gain` is the last map's."""

    sizes: tuple[int, ...]
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for size in self.sizes[:-1]:
            x = gelu(Affine(size)(x))
        return Affine(self.sizes[-1], self.gain)(x)


def in_pieces(mlp: MLP, v: Array) -> Array:
    """mlp(v). On a CPU, many points pass a few at a time, so that the wide layer stays in cache."""
    count = math.prod(v.shape[:-1])
    many = isinstance(count, int) and count > 4 * PIECE  # an exported batch has no known size
    if not many or mlp.is_initializing() or not on_cpu():
        return mlp(v)
    pieces, (module, variables) = -(-count // PIECE), mlp.unbind()
    points = jnp.pad(v.reshape(count, -1), ((0, -count % pieces), (0, 0)))
    apply = jax.checkpoint(lambda x: module.apply(variables, x), prevent_cse=False)
    outputs = jax.lax.map(apply, points.reshape(pieces, -1, v.shape[-1]))
    return outputs.reshape(len(points), -1)[:count].reshape(*v.shape[:-1], -1)


class GatedMLP(nn.Module):
    """Layers v ↦ v + σ(A v) ⊙ (1 + B v), between two affine maps. `gain` is the last map's.

    The gate forms products of features, which the nonlinear terms of most equations are.
    """

    width: int
    features: int
    depth: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        v = Affine(self.width)(x)
        for _ in range(self.depth):
            z, gate = jnp.split(Affine(2 * self.width)(v), 2, axis=-1)
            v += gelu(z) * (1 + gate)
        return Affine(self.features, self.gain)(v)


class Quadratic(nn.Module):
    """x ↦ C (A x ⊙ B x), with affine maps and `width` products. It starts as zero."""

    width: int
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        a, b = jnp.split(Affine(2 * self.width)(x), 2, axis=-1)
        return Affine(self.features, gain=0.0)(a * b)
