"""Burgers' equation with a nonlocal velocity (IMNO paper, section 5.2)."""

import math

import jax.numpy as jnp
import numpy as np

from imno_jax.core.arrays import HostStates, Spectrum
from imno_jax.pdes.equation import Equation, Resolution, power_of_two
from imno_jax.spectral import Grid


def equation(grid: Grid, *, viscosity: float, forcing: float) -> Equation:
    """u_t + a(t) u_x = ν u_xx + F (-2 sin θ - sin 2θ), with θ = 2πx/L.

    The velocity a is the spatial mean of (cos θ + cos(2θ) / 2) u.
    """
    (dx,) = grid.gradient
    theta = 2 * np.pi * grid.points / grid.lengths[0]
    kernel = np.fft.rfft(np.cos(theta) + np.cos(2 * theta) / 2, norm="forward")
    force = np.fft.rfft(-2 * np.sin(theta) - np.sin(2 * theta), norm="forward")

    def nonlinear(u: Spectrum) -> Spectrum:
        velocity = 2 * jnp.sum((u * kernel.conj())[:, 1:3].real)  # Parseval
        return forcing * force - velocity * dx * u

    return Equation(grid, viscosity * grid.laplacian, nonlinear)


def resolution(
    u: HostStates, grid: Grid, dt: float, *, viscosity: float, forcing: float
) -> Resolution:
    """Modes do not exchange energy, so those that die within one frame are not needed."""
    (length,) = grid.lengths
    surviving = math.sqrt(18 / (viscosity * dt))
    points = power_of_two(max(8, surviving * length / math.pi))
    speed = u.std(axis=1).max() + 2 * abs(forcing) * dt
    return Resolution((points,), max(4, math.ceil(3 * dt * speed * points / length)))
