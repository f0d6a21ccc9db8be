"""The Kuramoto-Sivashinsky equation (IMNO paper, section 5.3)."""

import math

import numpy as np

from imno_jax.core.arrays import HostStates, Spectrum
from imno_jax.pdes.equation import Equation, Resolution, power_of_two
from imno_jax.pdes.random_fields import gaussian
from imno_jax.spectral import Grid


def equation(grid: Grid) -> Equation:
    """u_t = -u u_x - u_xx - u_xxxx."""
    (dx,) = grid.gradient

    def nonlinear(u: Spectrum) -> Spectrum:
        return -0.5 * dx * grid.forward(grid.inverse(u) ** 2)

    return Equation(grid, -grid.laplacian - grid.laplacian**2, nonlinear)


def resolution(u: HostStates, grid: Grid, dt: float) -> Resolution:
    """Solutions hold nothing above wavenumber 8, so the product needs no dealiasing there."""
    size = max(1.0, float(np.abs(u).max()) / 4)
    points = power_of_two(8 * size ** (1 / 3) * grid.lengths[0] / math.pi)
    return Resolution((max(64, points),), math.ceil(20 * size * dt))


def initial(rng: np.random.Generator, grid: Grid) -> np.ndarray:
    """E|û_k|² = L² / ((2πk)² + 49)², with zero mean."""
    (length,) = grid.lengths
    return gaussian(rng, grid, length / (49 - length**2 * grid.laplacian))[:, None]
