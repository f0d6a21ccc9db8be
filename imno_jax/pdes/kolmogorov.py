"""Two-dimensional Kolmogorov flow (IMNO paper, section 5.6)."""

import math

import jax.numpy as jnp
import numpy as np

from imno_jax.core.arrays import HostStates, Spectrum
from imno_jax.pdes.equation import Equation, Resolution
from imno_jax.pdes.random_fields import gaussian
from imno_jax.spectral import Grid


def _velocity_symbol(grid: Grid) -> np.ndarray:
    """The Biot-Savart law: (u, v) = (ψ_y, -ψ_x), where -Δψ = w."""
    dx, dy = grid.gradient
    return np.stack([dy, -dx]) / np.where(grid.laplacian == 0, 1, -grid.laplacian)


def equation(grid: Grid, *, viscosity: float, forcing: float) -> Equation:
    """w_t + (u, v)·∇w = ν Δw - F cos(2πy/L), for the vorticity w."""
    dx, dy = grid.gradient * grid.dealias
    velocity = _velocity_symbol(grid) * grid.dealias
    force = np.fft.rfft2(-np.cos(2 * np.pi * grid.points[1] / grid.lengths[1]), norm="forward")

    def nonlinear(w: Spectrum) -> Spectrum:
        # (u, v)·∇w = (v² - u²)_xy + (uv)_xx - (uv)_yy takes four transforms rather than five.
        u, v = grid.inverse(velocity * w)
        normal, shear = grid.forward(jnp.stack([v * v - u * u, u * v]))
        return (forcing * force - dx * dy * normal - (dx**2 - dy**2) * shear)[None]

    return Equation(grid, viscosity * grid.laplacian, nonlinear)


def resolution(
    w: HostStates, grid: Grid, dt: float, *, viscosity: float, forcing: float
) -> Resolution:
    """Resolve the dissipation scale, and keep within the Runge-Kutta stability limit."""
    import scipy.fft  # faster than NumPy's, but slow to import

    length = max(grid.lengths)
    points = 32 * math.ceil(max(2, length / (2 * math.pi) / math.sqrt(64 * viscosity)))
    own = grid.with_shape(w.shape[1:3])
    velocity = scipy.fft.irfft2(
        scipy.fft.rfft2(w[:, None, ..., 0]) * _velocity_symbol(own), own.shape
    )
    speed = np.abs(velocity).sum(axis=1).max() + abs(forcing) * dt
    highest = 2 * math.pi * points / 3 / min(grid.lengths)
    if viscosity * highest < speed / 4:  # nothing damps an instability, and the flow may speed up
        speed *= 1.15
    return Resolution((points, points), max(4, math.ceil(dt * speed * highest / 2.8)))


def initial(rng: np.random.Generator, grid: Grid) -> np.ndarray:
    """E|ŵ_k|² = (|k|² + 1)^-2.5, with zero mean."""
    return gaussian(rng, grid, (1 - grid.laplacian) ** -1.25)[..., None]
