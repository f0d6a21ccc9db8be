"""The compressible Navier-Stokes equations of an ideal gas, in one or two dimensions."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import HostStates, Solution, Spectrum
from imno_jax.core.errors import check_name
from imno_jax.pdes.equation import Equation, Resolution
from imno_jax.pdes.random_fields import plateau, two_waves
from imno_jax.spectral import Grid

GAMMA = 5 / 3
FILTER_RATE = 100.0
"""Nothing diffuses the density, so a 16th-order filter damps the Nyquist mode at this rate."""


def equation(grid: Grid, *, eta: float, zeta: float, stress: str) -> Equation:
    """Channels are density ρ, pressure p and velocity v. With D = ∂/∂t + v·∇,

        D ln ρ = -∇·v,    D p = -γ p ∇·v + (γ - 1) S : ∇v,    ρ D v = -∇p + ∇·S.

    `stress="pdebench"` is what PDEBench integrates, S_ij = ρ (η + (ζ + η/3) δ_ij) ∂_j v_i. In these
    variables its stiff part is linear. `stress="newtonian"` is what the IMNO paper prints,
    S = η (∇v + ∇vᵀ) + (ζ - 2η/3) (∇·v) I, which needs far smaller time steps.
    """
    check_name(stress, ("pdebench", "newtonian"), "stress")
    identity = np.eye(grid.ndim).reshape((grid.ndim,) * 2 + (1,) * grid.ndim)
    kinematic = eta + (zeta + eta / 3) * identity
    linear = (
        -FILTER_RATE
        * np.sum(grid.nyquist_fraction**16, axis=0)
        * jnp.ones((2 + grid.ndim,) + (1,) * grid.ndim)
    )
    if stress == "pdebench":
        linear = linear.at[2:].add(-jnp.sum(kinematic * grid.wavenumbers**2, axis=1))

    def nonlinear(spectrum: Spectrum) -> Spectrum:
        state = grid.inverse(spectrum)
        gradients = grid.inverse(spectrum[:, None] * grid.gradient)
        density, p, v = jnp.exp(state[0]), state[1], state[2:]
        strain = gradients[2:]  # ∂_j v_i
        expansion = sum(strain[i, i] for i in range(grid.ndim))
        if stress == "pdebench":
            tensor = density * kinematic * strain
            friction = _dot(strain * kinematic, gradients[0])  # what `linear` leaves out
        else:
            tensor = eta * (strain + strain.swapaxes(0, 1))
            tensor += (zeta - 2 * eta / 3) * expansion * identity
            friction = grid.inverse(_dot(grid.forward(tensor), grid.gradient)) / density
        heating = (GAMMA - 1) * sum(_dot(tensor * strain, np.ones(grid.ndim)))
        sources = [
            -expansion,
            heating - GAMMA * p * expansion,
            *(friction - gradients[1] / density),
        ]
        return grid.forward(jnp.stack(sources) - _dot(gradients, v))

    def enter(u: Solution) -> Solution:
        return u.at[0].set(jnp.log(u[0]))

    def leave(u: Solution) -> Solution:
        return u.at[0].set(jnp.exp(u[0]))

    return Equation(grid, linear, nonlinear, enter=enter, leave=leave)


def _dot(tensor: Array, vector: Array | np.ndarray) -> Array:
    """Σ_j T_ij v_j, unrolled so that it fuses with its neighbours."""
    return sum((tensor[:, j] * vector[j] for j in range(1, len(vector))), tensor[:, 0] * vector[0])


def resolution(
    u: HostStates, grid: Grid, dt: float, *, eta: float, zeta: float, stress: str
) -> Resolution:
    """Sound, the flow, and whatever viscosity is not integrated exactly all limit the step."""
    shape = tuple(max(n, 384 if grid.ndim == 1 else 64) for n in grid.shape)
    highest = math.pi * math.hypot(*(n / L for n, L in zip(shape, grid.lengths, strict=True)))
    density, viscosity = np.maximum(u[..., 0], 1e-6), zeta + 4 * eta / 3
    sound = math.sqrt(GAMMA * max(np.max(u[..., 1] / density), 0))
    flow = np.linalg.norm(u[..., 2:], axis=-1).max()
    if stress == "newtonian":
        rate = (sound + flow) * highest + viscosity / density.min() * highest**2
    else:  # viscosity overdamps the shortest sound waves
        rate = flow * highest + min(sound * highest, 4 * sound**2 / max(viscosity, 1e-12))
    return Resolution(shape, max(8, math.ceil(dt * rate / 2.5)))


def is_physical(u: np.ndarray) -> bool:
    return bool(np.all(u[..., :2] > 0))


def initial_1d(rng: np.random.Generator, grid: Grid) -> np.ndarray:
    """PDEBench's initial states: three independent fields, two of them rescaled to be positive."""
    density, pressure, velocity = (two_waves(rng, grid, highest=3, windowed=0.5) for _ in range(3))

    def positive(field: np.ndarray, lowest: float) -> np.ndarray:
        base, height = lowest * 10 ** rng.random(2)
        return base + height * (field - field.min()) / np.ptp(field)

    return np.stack([positive(density, 1), positive(pressure, 10), velocity], axis=-1)


def initial_2d(rng: np.random.Generator, grid: Grid, *, mach: float) -> np.ndarray:
    """PDEBench's initial states: 64 oblique waves per channel, half the time under a window."""
    density, temperature = rng.uniform(0.1, 10, 2)
    contrast = rng.uniform(0.01, 0.2, (2, 1, 1))
    k = np.array([-4, -3, -2, -1, 1, 2, 3, 4])
    amplitudes = np.hypot(k, k[:, None]) ** -0.5 * np.exp(2j * np.pi * rng.random((4, 8, 8)))
    x, y = (c / length for c, length in zip(grid.coordinates, grid.lengths, strict=True))
    waves = (
        np.exp(2j * np.pi * np.outer(x, k)) @ amplitudes @ np.exp(2j * np.pi * np.outer(k, y))
    ).imag
    window = np.outer(plateau(x, rng.uniform(0.1, 0.275)), plateau(y, rng.uniform(0.1, 0.45)))
    window = window if rng.random() < 0.5 else np.ones_like(window)
    ripples = window * contrast * waves[:2] / np.abs(waves[:2]).mean(axis=(1, 2), keepdims=True)
    speed = mach * math.sqrt(GAMMA * temperature)
    velocity = window * speed * waves[2:] / np.hypot(*waves[2:]).mean()
    fields = [density * (1 + ripples[0]), density * temperature * (1 + ripples[1]), *velocity]
    return np.stack(fields, axis=-1)
