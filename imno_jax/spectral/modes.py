"""Truncated Fourier transforms over the leading axes of a real array."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Coefficients, Field, Phases, Shape
from imno_jax.core.errors import InputError, describe_shape
from imno_jax.spectral.product import table_product

Pairs = Float[Array, "*modes 2 batch channels"]
"""Fourier coefficients with their real and imaginary parts on one axis."""

MOST_BINS_BY_MATRIX = 40
"""A matrix transform costs N x bins and the FFT N log N. They meet near here on a CPU."""


@dataclass(frozen=True)
class Modes:
    """The lowest Fourier modes of a real field.

    The first axis keeps the wavenumbers 0 to count - 1. The others keep `count` signed wavenumbers
    in FFT order. Coefficients are means over the grid, so they do not depend on its size.
    """

    counts: Shape

    @classmethod
    def lowest(cls, modes: int, shape: Shape) -> Self:
        """Wavenumbers 0 to m - 1 on the first axis, and -m to m - 1 on the others."""
        if modes > cls.most(shape):
            raise InputError(
                f"{modes} modes do not fit on a grid of {describe_shape(shape)} points, "
                f"which holds at most {cls.most(shape)}."
            )
        return cls((modes,) + (2 * modes,) * (len(shape) - 1))

    @classmethod
    def every(cls, shape: Shape) -> Self:
        return cls((shape[0] // 2 + 1, *shape[1:]))

    @staticmethod
    def most(shape: Shape) -> int:
        return min(shape) // 2

    @property
    def axes(self) -> list[np.ndarray]:
        """The wavenumbers kept along each axis."""
        half, *full = self.counts
        return [np.arange(half)] + [np.fft.ifftshift(np.arange(n) - n // 2) for n in full]

    @property
    def indices(self) -> Float[np.ndarray, "*modes axes"]:
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1)

    def forward(self, v: Field) -> Coefficients:
        real, imaginary = jnp.unstack(self.analyse(v), axis=len(self.counts))
        return jax.lax.complex(real, imaginary)

    def inverse(self, c: Coefficients, shape: Shape) -> Field:
        return self.synthesise(jnp.stack([c.real, c.imag], axis=len(self.counts)), shape)

    def shift(self, c: Coefficients, angles: Phases) -> Coefficients:
        """c_k ↦ exp(i k·θ) c_k, which turns u(x) into u(x + θ L / 2π)."""
        turn = jnp.sum(self.indices[..., None, :] * angles, axis=-1, keepdims=True)
        return c * jax.lax.complex(jnp.cos(turn), jnp.sin(turn))

    def analyse(self, v: Field) -> Pairs:
        """c_k = mean over x of v(x) exp(-2πi k·x / L), in real arithmetic."""
        shape, rest = v.shape[: len(self.counts)], v.shape[len(self.counts) :]
        for axis, n in enumerate(shape):
            if self.counts[axis] > MOST_BINS_BY_MATRIX:
                v = self._fft(v, axis, n)
            else:
                v = table_product(
                    self._stacked(v, axis, n * (1 + (axis > 0))), (_table, self, axis, n, 1 / n)
                )
        return v.reshape(*self.counts, 2, *rest)

    def synthesise(self, c: Pairs, shape: Shape) -> Field:
        """The real field with the coefficients c, their conjugates, and no others."""
        rest = c.shape[len(shape) + 1 :]
        c = c * self._multiplicity(shape).reshape(self.counts + (1,) * (len(rest) + 1))
        for axis, n in reversed(list(enumerate(shape))):
            if self.counts[axis] > MOST_BINS_BY_MATRIX:
                c = self._inverse_fft(c, axis, n)
            else:
                c = table_product(
                    self._stacked(c, axis, 2 * self.counts[axis]),
                    (_table, self, axis, n),
                    transposed=True,
                )
        return c.reshape(*shape, *rest)

    def _multiplicity(self, shape: Shape) -> np.ndarray:
        """2 for a mode that also stands for its conjugate, and 1 where that is kept as well."""
        kept = [np.isin(-k % n, k % n) for k, n in zip(self.axes, shape, strict=True)]
        return 2 - np.all(np.meshgrid(*kept, indexing="ij"), axis=0)

    def _stacked(self, v: Array, axis: int, rows: int) -> Array:
        """One matrix for each mode of the axes before `axis`."""
        return v.reshape(math.prod(self.counts[:axis]), rows, -1)

    def _fft(self, v: Array, axis: int, n: int) -> Array:
        if axis == 0:
            c = jnp.fft.rfft(v.reshape(1, n, -1), axis=1, norm="forward")[:, : self.counts[0]]
        else:
            parts = jnp.unstack(v.reshape(math.prod(self.counts[:axis]), 2, n, -1), axis=1)
            c = jnp.fft.fft(jax.lax.complex(*parts), axis=1, norm="forward")[:, self.axes[axis]]
        return jnp.stack([c.real, c.imag], axis=2)

    def _inverse_fft(self, v: Array, axis: int, n: int) -> Array:
        k = self.axes[axis]
        real, imaginary = jnp.unstack(
            v.reshape(math.prod(self.counts[:axis]), len(k), 2, -1), axis=2
        )
        if axis == 0:
            # The real FFT adds the conjugates itself. A GPU needs a real mean and Nyquist mode.
            paired = (2 * k % n != 0)[:, None]
            c = jax.lax.complex(real * np.where(paired, 0.5, 1), imaginary * 0.5 * paired)
            return jnp.fft.irfft(c, n, axis=1, norm="forward")
        c = jax.lax.complex(real, imaginary)
        low, high = jnp.split(c, [int(np.sum(k >= 0))], axis=1)
        gap = jnp.zeros((len(c), n - len(k), c.shape[2]), c.dtype)
        u = jnp.fft.ifft(jnp.concatenate([low, gap, high], axis=1), axis=1, norm="forward")
        return jnp.stack([u.real, u.imag], axis=1)


@cache
def _table(
    modes: Modes, axis: int, n: int, scale: float = 1
) -> Float[np.ndarray, "2*modes parts*n"]:
    """Multiplication by exp(-2πi k j / n) as a real matrix. The first axis has real input."""
    angle = 2 * np.pi / n * (np.outer(modes.axes[axis], np.arange(n)) % n)  # reduced while exact
    cos, sin = np.cos(angle), np.sin(angle)
    rows = [np.hstack([cos, sin]), np.hstack([-sin, cos])] if axis else [cos, -sin]
    return scale * np.stack(rows, axis=1).reshape(2 * len(angle), -1)
