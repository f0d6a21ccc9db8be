"""The viscous Burgers equation."""

import math

import numpy as np

from imno_jax.core.arrays import HostStates, Spectrum
from imno_jax.pdes.equation import Equation, Resolution, power_of_two
from imno_jax.pdes.random_fields import two_waves
from imno_jax.spectral import Grid


def equation(grid: Grid, *, viscosity: float) -> Equation:
    """u_t + (u²/2)_x = ν u_xx, solved in the frame that moves with the mean of u."""
    (dx,) = grid.gradient
    fluctuating = grid.dealias & (grid.laplacian != 0)

    def nonlinear(u: Spectrum) -> Spectrum:
        return -0.5 * dx * grid.dealias * grid.forward(grid.inverse(u * fluctuating) ** 2)

    return Equation(
        grid, viscosity * grid.laplacian, nonlinear, drift=lambda u: -dx * u[:, :1].real
    )


def resolution(u: HostStates, grid: Grid, dt: float, *, viscosity: float) -> Resolution:
    """A shock of height 2U is about ν/U wide, so the grid coarsens as the solution decays."""
    (length,) = grid.lengths
    half_jump = np.ptp(u, axis=1).max() / 2
    speed = np.abs(u - u.mean(axis=1, keepdims=True)).max()
    reynolds = half_jump * length / viscosity
    points = power_of_two(max(256, 0.6 * reynolds, min(512, 1.25 * reynolds)))  # more where cheap
    return Resolution((points,), max(4, math.ceil(1.1 * dt * speed * points / length)))


def initial(rng: np.random.Generator, grid: Grid) -> np.ndarray:
    """PDEBench's initial states, on its own grid of 1,024 cells."""
    return two_waves(rng, grid, highest=4, windowed=0.1)[:, None]
