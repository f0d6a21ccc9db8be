"""Flame fronts under the two intrinsic instabilities (flame paper, equations 12 and 13).

φ is the front's displacement about its mean. Like the paper, these solve on the grid of the data
with no dealiasing, which at β = 40 is part of what is being learnt.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from imno_jax.core.arrays import HostStates, Spectrum
from imno_jax.pdes.equation import Equation, Resolution
from imno_jax.spectral import Grid


def michelson_sivashinsky(grid: Grid, *, beta: float) -> Equation:
    """φ_t / τ + |∇φ|² / 2β² = Δφ / β² + Γφ / β, where Γ multiplies by |k| and τ = β / 10."""
    q, tau = jnp.sqrt(-grid.laplacian) / beta, beta / 10
    return _front(grid, tau * (q - q**2), tau / (2 * beta**2))


def kuramoto_sivashinsky(grid: Grid, *, beta: float) -> Equation:
    """φ_t + |∇φ|² / 2β² = -Δφ / β² - Δ²φ / β⁴."""
    q = jnp.sqrt(-grid.laplacian) / beta
    return _front(grid, q**2 - q**4, 1 / (2 * beta**2))


def _front(grid: Grid, growth: ArrayLike, steepening: float) -> Equation:
    forced = grid.laplacian != 0
    if grid.ndim == 1:  # the paper advances the slope, which has no Nyquist mode
        forced &= grid.nyquist_fraction[0] < 1

    def nonlinear(phi: Spectrum) -> Spectrum:
        slope = grid.inverse(grid.gradient * phi)
        return -steepening * forced * grid.forward(jnp.sum(slope**2, axis=0, keepdims=True))

    return Equation(grid, growth, nonlinear, enter=lambda phi: phi - phi.mean())


def resolution(phi: HostStates, grid: Grid, dt: float, *, beta: float) -> Resolution:
    """Cusps travel at a speed that does not depend on β, so the grid alone sets the step."""
    per_radian = max(n / length for n, length in zip(grid.shape, grid.lengths, strict=True))
    return Resolution(grid.shape, max(2, math.ceil(1.3 * dt * per_radian)))


def initial(rng: np.random.Generator, grid: Grid, *, beta: float) -> np.ndarray:
    """The authors' noise: white in 1D, and limited to |k| ≤ 8 in 2D."""
    if grid.ndim == 1:
        spectrum = np.fft.rfft(rng.uniform(-0.05 * beta, 0.05 * beta, grid.shape))
        spectrum *= grid.nyquist_fraction[0] < 1
    else:
        modulus, turns = rng.random((2, *grid.laplacian.shape))
        low = np.hypot(*grid.indices) <= 8
        spectrum = 0.2 * grid.shape[0] * low * modulus * np.exp(2j * np.pi * turns)
    phi = np.fft.irfftn(spectrum, grid.shape, range(grid.ndim))
    return (phi - phi.mean())[..., None]
