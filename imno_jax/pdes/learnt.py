"""Solving a learnt equation with the integrator that serves all the others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Shape, Solution, Spectrum, States
from imno_jax.pdes.equation import Equation
from imno_jax.pdes.etdrk import advance, graded_start
from imno_jax.schema.flow import RECIPROCAL, Flow, Operator, Term
from imno_jax.spectral import Grid, resample, sample

AXES = "xyz"
FASTEST_GROWTH = 5.0
"""Per frame. It keeps a half-fitted equation from overflowing in modes that the data never use."""

Parameters = Float[Array, "batch parameters"]


def symbol(grid: Grid, operator: Operator) -> np.ndarray:
    """What an operator multiplies each mode by."""
    inverse = (grid.laplacian != 0) / np.where(grid.laplacian == 0, 1, grid.laplacian)
    result = grid.laplacian ** operator.count("L") * inverse ** operator.count("I")
    result = result * np.sqrt(-grid.laplacian) ** operator.count("G")
    for letter, k, gradient in zip(AXES, grid.wavenumbers, grid.gradient, strict=False):
        pairs, odd = divmod(operator.count(letter), 2)
        result = result * (-(k**2)) ** pairs * (gradient if odd else 1)
    return result


def forcing(grid: Grid, term: Term) -> np.ndarray:
    """The spectrum of a term with no factors."""
    angle = sum(
        2 * np.pi * k * x / length
        for k, x, length in zip(term.wave, grid.points, grid.lengths, strict=False)
    )
    wave = np.broadcast_to(np.sin(angle) if term.sine else np.cos(angle), grid.shape)
    return np.fft.rfftn(wave, norm="forward")


def is_linear_reaction(term: Term) -> bool:
    return [operator for _, operator in term.factors] == [""]


def equation(flow: Flow, grid: Grid, coefficients: Any, dealiasing: Sequence[Any]) -> Equation:
    """The equation with one of `coefficients` for each of the flow's distinct terms."""
    channels, xp = range(len(flow.origins)), coefficients.__array_namespace__()
    terms = dict(zip(flow.distinct_terms, coefficients, strict=True))
    free = np.stack([(grid.laplacian != 0) | (c not in flow.conserved) for c in channels])
    entering, leaving = (grid.nyquist_fraction.max(axis=0) < share for share in dealiasing)
    zero = np.zeros(grid.laplacian.shape)
    damping = flow.scheme.filter * np.sum(grid.nyquist_fraction**16, axis=0)

    explicit = flow.scheme.explicit_reactions
    products = [x for x in terms if len(x.factors) > 1 or (explicit and is_linear_reaction(x))]
    exact = [x for x in terms if x.factors and x not in products]

    def entry(row: int, column: int) -> Any:
        own = [x for x in exact if x.channel == row and x.factors[0][0] == column]
        rates = sum((terms[x] * symbol(grid, x.factors[0][1]) for x in own), zero) * free[row]
        if row != column:
            return rates
        return rates - xp.maximum(rates.real - FASTEST_GROWTH, 0) - damping

    coupled = any(x.factors[0][0] != x.channel for x in exact)
    if coupled:
        linear = xp.stack([xp.stack([entry(a, b) for b in channels]) for a in channels])
    else:
        linear = xp.stack([entry(c, c) for c in channels])

    factors = sorted({factor for x in products for factor in x.factors})
    groups = sorted({(x.channel, x.outer) for x in products})  # each takes one transform
    steady = [
        sum((terms[x] * forcing(grid, x) for x in terms if x.channel == c and not x.factors), zero)
        for c in channels
    ]

    def nonlinear(w: Spectrum) -> Spectrum:
        rates = list(steady)
        if products:
            spectra = jnp.stack([entering * symbol(grid, op) * w[c] for c, op in factors])
            pairs = zip(factors, grid.inverse(spectra), strict=True)
            values = {factor: 1 / x if factor[1] == RECIPROCAL else x for factor, x in pairs}
            sums = [
                sum(
                    reduce(jnp.multiply, [values[f] for f in x.factors], terms[x])
                    for x in products
                    if (x.channel, x.outer) == group
                )
                for group in groups
            ]
            for (c, outer), spectrum in zip(groups, grid.forward(jnp.stack(sums)), strict=True):
                rates[c] = rates[c] + leaving * symbol(grid, outer) * spectrum
        return free * jnp.stack(rates)

    origins = np.reshape(flow.origins, (-1, *[1] * grid.ndim))

    def enter(u: Solution) -> Solution:
        return u - origins

    return Equation(grid, linear, nonlinear, None, enter, lambda w: w + origins, coupled)


def weights_of_terms(flow: Flow, parameters: Any) -> Any:
    """What each coefficient is multiplied by, as (batch, terms). Without parameters, one row."""
    xp = parameters.__array_namespace__()
    if not any(exponent for _, exponent in flow.powers):
        return np.ones((1, len(flow.terms)))
    values = parameters - np.array(flow.parameter_origins)
    return xp.stack([values[:, index] ** exponent for index, exponent in flow.powers], axis=-1)


def coefficients_at(flow: Flow, parameters: Any) -> Any:
    """The coefficient of each distinct term, for each row of `weights_of_terms`."""
    shares = np.array([[a == b for b in flow.distinct_terms] for a in flow.terms])
    weights = weights_of_terms(flow, parameters) * np.array(flow.coefficients)
    return (weights[..., None] * shares).sum(axis=1)


def solve(
    flow: Flow, u: States, coefficients: Any, substeps: Any, dealiasing: Any, graded: bool = False
) -> States:
    """One frame on the flow's grid. The arguments after `u` may be traced, unlike the flow."""
    scheme = flow.scheme
    grid = Grid(scheme.shape, flow.lengths)

    def frame(u: States, coefficients: Any) -> States:
        own = equation(flow, grid, coefficients, dealiasing)
        after = partial(advance, own, order=scheme.order, real_weights=scheme.real_weights)
        if not graded:
            return after(u, 1.0, substeps)
        first = 1 / max(2, substeps)
        sizes = jnp.array(graded_start(first))
        u = jax.lax.scan(lambda u, h: (after(u, h, 1), None), u, sizes)[0]
        return after(u, 1 - first, max(1, substeps - 1))

    shape, u = u.shape[1:-1], resample(u, grid.shape, first_axis=1)
    if coefficients.shape[0] == 1:
        u = frame(u, coefficients[0])
    else:
        u = jax.vmap(frame)(u[:, None], coefficients)[:, 0]
    return sample(u, shape, first_axis=1)


def advance_flow(flow: Flow, u: States, parameters: Parameters) -> States:
    """The next frames.

    A state that is rough, before the step or after it, is beyond what the scheme was chosen for. It
    is solved again with a graded start and more substeps, on a grid that holds all of it.
    """
    scheme, coefficients = flow.scheme, coefficients_at(flow, parameters)
    smooth = solve(flow, u, coefficients, scheme.substeps, scheme.dealiasing)
    if flow.rough is None:
        return smooth
    before, after = (roughness(jax.lax.stop_gradient(x), scheme.shape) for x in (u, smooth))
    is_rough = ~(jnp.maximum(before, after) <= flow.rough) & jnp.isfinite(before)
    shape = tuple(map(max, scheme.shape, u.shape[1:-1]))
    fine = replace(flow, scheme=replace(scheme, shape=shape))

    def careful() -> States:
        graded = solve(fine, u, coefficients, 3 * scheme.substeps, scheme.dealiasing, graded=True)
        return jnp.where(is_rough.reshape(-1, *[1] * (u.ndim - 1)), graded, smooth)

    return jax.lax.cond(is_rough.any(), careful, lambda: smooth)


def roughness(u: Any, shape: Shape) -> Any:
    """Each state's RMS beyond the lower half of the wavenumbers of a grid of `shape`."""
    xp, own = u.__array_namespace__(), u.shape[1:-1]
    half = tuple(max(1, min(a, b) // 2) for a, b in zip(shape, own, strict=True))
    fine = u - resample(resample(u, half, first_axis=1), own, first_axis=1)
    return xp.sqrt(xp.mean(fine**2, axis=tuple(range(1, u.ndim))))
