"""The periodic grid on which equations are written."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Complex, Float

from imno_jax.core.arrays import Shape


@dataclass(frozen=True)
class Grid:
    """The points x_j = origin + j L / N on each axis, and their real-FFT modes.

    Transforms act on the trailing axes and return Fourier coefficients, which do not depend on N.
    """

    shape: Shape
    lengths: tuple[float, ...]
    origin: float = 0.0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_shape(self, shape: Shape) -> Self:
        return replace(self, shape=shape)

    @property
    def coordinates(self) -> list[np.ndarray]:
        """The positions along each axis."""
        axes = zip(self.shape, self.lengths, strict=True)
        return [self.origin + np.arange(n) * length / n for n, length in axes]

    @property
    def points(self) -> Float[np.ndarray, "axes *space"]:
        return np.stack(np.meshgrid(*self.coordinates, indexing="ij"))

    @property
    def indices(self) -> Float[np.ndarray, "axes *modes"]:
        """How many times each mode oscillates along each axis."""
        *full, half = self.shape
        axes = [np.fft.fftfreq(n, 1 / n).round() for n in full] + [np.arange(half // 2 + 1.0)]
        return np.stack(np.meshgrid(*axes, indexing="ij"))

    @property
    def wavenumbers(self) -> Float[np.ndarray, "axes *modes"]:
        return 2 * np.pi * self.indices / self._per_axis(self.lengths)

    @property
    def nyquist_fraction(self) -> Float[np.ndarray, "axes *modes"]:
        """|k| over the grid's Nyquist wavenumber, along each axis."""
        return 2 * np.abs(self.indices) / self._per_axis(self.shape)

    @property
    def gradient(self) -> Complex[np.ndarray, "axes *modes"]:
        """The symbol ik, with zero for the Nyquist mode, whose derivative vanishes on the grid."""
        return 1j * self.wavenumbers * (self.nyquist_fraction < 1)

    @property
    def laplacian(self) -> Float[np.ndarray, " *modes"]:
        return -np.sum(self.wavenumbers**2, axis=0)

    @property
    def dealias(self) -> Bool[np.ndarray, " *modes"]:
        """The two-thirds rule: true for the modes on which a quadratic term has no aliases."""
        return np.all(self.nyquist_fraction < 2 / 3, axis=0)

    def forward(self, u: ArrayLike) -> Array:
        return jnp.fft.rfftn(u, axes=range(-self.ndim, 0), norm="forward")

    def inverse(self, spectrum: ArrayLike) -> Array:
        # cuFFT is undefined where a mode that is its own conjugate has an imaginary part.
        own_conjugate = reduce(np.logical_and, self.nyquist_fraction % 1 == 0)
        spectrum = jnp.where(own_conjugate, jnp.real(spectrum), spectrum)
        return jnp.fft.irfftn(spectrum, self.shape, axes=range(-self.ndim, 0), norm="forward")

    def _per_axis(self, values: tuple[float, ...]) -> np.ndarray:
        return np.reshape(values, (-1,) + (1,) * self.ndim)
