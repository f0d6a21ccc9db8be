"""The exponential Runge-Kutta schemes of Cox and Matthews (2002), of second and fourth order."""

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from imno_jax.core.arrays import Spectrum, States
from imno_jax.core.checks import as_array
from imno_jax.core.loops import Count, repeat
from imno_jax.pdes.equation import Equation
from imno_jax.pdes.phi import identity_like, matrix_phi_functions, matrix_product, phi_functions


def etdrk(
    equation: Equation, h: float | Array, order: int = 4, real_weights: bool = False
) -> Callable[..., Spectrum]:
    """The function that takes one time step of size h, from a spectrum at the time t.

    `real_weights` imitates another solver's error. See `Scheme`.
    """
    phis = matrix_phi_functions if equation.coupled else phi_functions
    times = matrix_product if equation.coupled else operator.mul
    z = h * as_array(equation.linear)
    phi1, phi2, phi3 = phis(z)
    change = times(z, phi1)  # exp(z) - 1: a rounded exp(z) would bias every step the same way
    if real_weights:
        phi1, phi2, phi3 = phi1.real, phi2.real, phi3.real

    def second_order(u: Spectrum, t: float | Array = 0.0) -> Spectrum:
        at_u = equation.nonlinear_at(u, t)
        a = u + (times(change, u) + times(h * phi1, at_u))
        return a + times(h * phi2, equation.nonlinear_at(a, t + h) - at_u)

    if order == 2:
        return second_order
    half_phi1 = phis(z / 2)[0]
    half = h / 2 * (half_phi1.real if real_weights else half_phi1)
    if equation.coupled:
        half_decay = identity_like(z) + times(z / 2, half_phi1)
    else:
        half_decay = z.__array_namespace__().exp(z / 2)
    first = h * (phi1 - 3 * phi2 + 4 * phi3)
    middle = h * (2 * phi2 - 4 * phi3)
    last = h * (4 * phi3 - phi2)

    def fourth_order(u: Spectrum, t: float | Array = 0.0) -> Spectrum:
        at_u, halfway = equation.nonlinear_at(u, t), times(half_decay, u)
        a = halfway + times(half, at_u)
        at_a = equation.nonlinear_at(a, t + h / 2)
        at_b = equation.nonlinear_at(halfway + times(half, at_a), t + h / 2)
        c = times(half_decay, a) + times(half, 2 * at_b - at_u)
        at_c = equation.nonlinear_at(c, t + h)
        return u + (
            times(change, u) + times(first, at_u) + times(middle, at_a + at_b) + times(last, at_c)
        )

    return fourth_order


def advance(
    equation: Equation,
    u: States,
    dt: float | Array,
    substeps: int | Array | Count,
    start: float | Array = 0.0,
    order: int = 4,
    real_weights: bool = False,
) -> States:
    """Solve from the time `start` for a time dt. A gradient needs `substeps` to be a Python int.

    Each call returns to real fields. That discards the non-Hermitian rounding error in the
    spectrum, which the nonlinear term cannot see and an unstable linear term would amplify.
    """
    count = substeps if isinstance(substeps, Count) else Count(substeps, None)
    grid, step = equation.grid, etdrk(equation, dt / count.value, order, real_weights)

    def solve(state: Array) -> Array:
        spectrum = grid.forward(equation.enter(jnp.moveaxis(state, -1, 0)))
        spectrum = repeat(count, lambda i, s: step(s, start + i * dt / count.value), spectrum)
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
