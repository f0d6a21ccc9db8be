"""The fourth-order exponential Runge-Kutta scheme of Cox and Matthews (2002)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from imno_jax.core.arrays import Spectrum, States
from imno_jax.pdes.equation import Equation


def phi_functions(z: Array) -> tuple[Array, Array, Array]:
    """φ₁, φ₂ and φ₃, where φ_n(z) = Σ_j z^j / (j + n)!, for real or complex z.

    The closed forms cancel catastrophically near zero, so the series takes over there.
    """
    near = jnp.abs(z) < 1
    small, large = jnp.where(near, z, 0), jnp.where(near, 1, z)
    series3 = jnp.zeros_like(z)
    for j in reversed(range(16)):
        series3 = series3 * small + 1 / math.factorial(j + 3)
    series2 = series3 * small + 1 / 2
    series1 = series2 * small + 1
    closed1 = (jnp.exp(large) - 1) / large
    closed2 = (closed1 - 1) / large
    closed3 = (closed2 - 1 / 2) / large
    return (
        jnp.where(near, series1, closed1),
        jnp.where(near, series2, closed2),
        jnp.where(near, series3, closed3),
    )


def etdrk4(equation: Equation, h: float | Array) -> Callable[..., Spectrum]:
    """The function that takes one time step of size h, from a spectrum at the time t."""
    z = h * jnp.asarray(equation.linear)
    phi1, phi2, phi3 = phi_functions(z)
    half = h / 2 * phi_functions(z / 2)[0]
    half_decay = jnp.exp(z / 2)
    change = z * phi1  # exp(z) - 1: a rounded exp(z) would bias every step the same way
    first = h * (phi1 - 3 * phi2 + 4 * phi3)
    middle = h * (2 * phi2 - 4 * phi3)
    last = h * (4 * phi3 - phi2)

    def step(u: Spectrum, t: float | Array = 0.0) -> Spectrum:
        at_u = equation.nonlinear_at(u, t)
        a = half_decay * u + half * at_u
        at_a = equation.nonlinear_at(a, t + h / 2)
        at_b = equation.nonlinear_at(half_decay * u + half * at_a, t + h / 2)
        at_c = equation.nonlinear_at(half_decay * a + half * (2 * at_b - at_u), t + h)
        return u + (change * u + first * at_u + middle * (at_a + at_b) + last * at_c)

    return step


def advance(
    equation: Equation,
    u: States,
    dt: float | Array,
    substeps: int | Array,
    start: float | Array = 0.0,
) -> States:
    """Solve from the time `start` for a time dt. A gradient needs `substeps` to be a Python int.

    Each call returns to real fields. That discards the non-Hermitian rounding error in the
    spectrum, which the nonlinear term cannot see and an unstable linear term would amplify.
    """
    grid, step = equation.grid, etdrk4(equation, dt / substeps)

    def solve(state: Array) -> Array:
        spectrum = grid.forward(equation.enter(jnp.moveaxis(state, -1, 0)))
        spectrum = jax.lax.fori_loop(
            0, substeps, lambda i, s: step(s, start + i * dt / substeps), spectrum
        )
        if equation.drift is not None:
            spectrum *= jnp.exp(dt * equation.drift(spectrum))
        return jnp.moveaxis(equation.leave(grid.inverse(spectrum)), 0, -1)

    return jax.vmap(solve)(u)


def graded_start(h: float) -> list[float]:
    """One step of size h, split into steps that start tiny and double.

    A rough initial state loses its fine scales within a small part of the first step. Taken whole,
    that step would let them force the other modes for far too long: by 4% for a flame front.
    """
    return [h / 2**12] + [h / 2**j for j in range(12, 0, -1)]
