"""Finding a flow for some data, and judging it on held-out frames."""

import math
from dataclasses import replace

import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.core.errors import counted, describe_shape, percent
from imno_jax.data.examples import Examples
from imno_jax.models.flow.fitting import noise_floor, sizes, solved_with
from imno_jax.models.flow.library import Library, library, reactions
from imno_jax.models.flow.proposals import with_columns
from imno_jax.models.flow.rounds import NEARLY_EXACT, PLAUSIBLE, PROMISING, polish, search
from imno_jax.models.flow.samples import Samples, coarsest_grid, draw, whole_forecasts
from imno_jax.models.flow.schemes import steadiest
from imno_jax.models.flow.solver import Solver
from imno_jax.pdes.learnt import roughness
from imno_jax.schema.description import PARAMETER
from imno_jax.schema.domain import Domain
from imno_jax.schema.flow import Flow, Scheme

SEARCH_VALUES, FINAL_VALUES = 2**12, 2**14
NOISY_SEARCH_VALUES, NOISY_FINAL_VALUES = 2**15, 2**20
MOST_NOISE = 0.5
LARGEST = 2**21
"""Points times channels squared, as which the work grows. More would take a quarter of an hour."""
WORK = 2e9
"""About fifteen seconds of two cores. A run of under five minutes gets less."""


def find_flow(
    domain: Domain, examples: Examples, minutes: float | None = None
) -> tuple[Flow | None, str]:
    """The equation that fits the training split best, if it is of any use, and the evidence.

    Args:
        domain, examples: Periodic data, on their own grid.
        minutes: The time that the whole run may take.
    """
    if examples.description.noise > MOST_NOISE:
        return None, "none; the data are mostly noise"
    solver, pool = Solver(), draw(examples, examples.splits.train)
    shape = coarsest_grid(pool)
    if domain.channels**2 * math.prod(shape) > LARGEST:
        return None, "none; the grid is too large to search for one"
    smooth, rough, limit = _by_roughness(pool, shape)
    start, work = _without_terms(domain, examples, pool, shape), WORK * min(1, (minutes or 5) / 5)
    flow, left = _searched(solver, start, smooth, work, library)
    if left > PROMISING and domain.channels > 1:
        # A fast reaction keeps the states near a curve, on which many wrong terms look right, and
        # its sudden steps mislead. So a second search has fewer terms, and only moderate steps.
        ranked = np.argsort(smooth.changes)
        moderate = smooth[ranked[len(ranked) // 2 : 3 * len(ranked) // 4 + 1]]
        again = _searched(Solver(), start, moderate, work, reactions)
        flow, left = again if again[1] < PROMISING else (flow, left)
    if left < PLAUSIBLE:
        flow = _polished(solver, flow, smooth)
        if flow.is_nonlinear and left > NEARLY_EXACT:
            flow = steadiest(solver, flow, whole_forecasts(examples))
        if not flow.is_nonlinear:  # a linear step is exact, and cheap on any grid
            flow = solved_with(flow, shape=pool.shape)
        elif _needs_graded_start(solver, flow, rough):
            flow = replace(flow, rough=limit)
        held_out = draw(examples, examples.splits.validation).few(NOISY_SEARCH_VALUES)
        held_out_left, is_telling = _share_left(solver, flow, held_out)
        flow = replace(flow, is_supported=bool(is_telling and held_out_left < NEARLY_EXACT))
        # The linear propagator, which is free in every mode, does all that a linear flow can.
        if flow.is_supported or (flow.is_nonlinear and left < PROMISING):
            return flow, _evidence(flow, held_out_left, pool.is_noisy)
    if not flow.terms:
        return None, "none was found"
    return None, f"none; the best that was found explains {max(0, 1 - left):.0%} of a step"


def refit_flow(flow: Flow, examples: Examples) -> Flow:
    """The same equation, with its coefficients fitted to the training split of other examples."""
    smooth, _, _ = _by_roughness(draw(examples, examples.splits.train), flow.scheme.shape)
    return _polished(Solver(), flow, smooth)


def _searched(
    solver: Solver, start: Flow, pool: Samples, work: float, terms: Library
) -> tuple[Flow, float]:
    """The flow that a few of the samples give, and the share of their change that it misses."""
    few = pool.few(NOISY_SEARCH_VALUES if pool.is_noisy else SEARCH_VALUES)
    flow = search(solver, start, few, work, terms)
    return flow, _share_left(solver, flow, few)[0]


def _polished(solver: Solver, flow: Flow, pool: Samples) -> Flow:
    samples = pool.few(NOISY_FINAL_VALUES if pool.is_noisy else FINAL_VALUES)
    return polish(solver, flow, samples, solver.work + WORK)


def _by_roughness(pool: Samples, shape: Shape) -> tuple[Samples, Samples, float]:
    """The samples to fit; those whose start is far rougher than any later frame; and that limit."""
    limit = 10 * float(roughness(pool.frames[:, -1], shape).max()) + 1e-5
    is_rough = roughness(pool.frames[:, 0], shape) > limit
    smooth = pool[~is_rough] if np.sum(~is_rough) > 1 else pool
    return smooth.on_grid(tuple(map(min, shape, pool.shape))), pool[is_rough], limit


def _without_terms(domain: Domain, examples: Examples, pool: Samples, shape: Shape) -> Flow:
    """Equations are simplest about physical zero, unless that is far off, as for kelvin."""
    description, space = examples.description, tuple(range(pool.frames.ndim - 1))
    zeros = description.normalisation.zeros
    low, high = pool.frames.min(axis=space), pool.frames.max(axis=space)
    is_near = np.abs(zeros - (low + high) / 2) < 2.5 * (high - low)
    parameters = [x.normalisation for x in description.inputs if x.kind == PARAMETER]
    lengths = np.array(description.lengths or examples.shape, float)
    return Flow(
        Scheme(shape),
        tuple((2 * math.pi * lengths / lengths.max()).tolist()),
        tuple(np.where(is_near, zeros, 0).tolist()),
        tuple(float(zero) for x in parameters for zero in x.zeros),
        domain.conserved,
    )


def _needs_graded_start(solver: Solver, flow: Flow, rough: Samples) -> bool:
    """Data whose own solver took none are better without, unless the flow's grid is too coarse."""
    scheme = flow.scheme
    if math.prod(scheme.shape) < math.prod(rough.shape):
        return True
    if not len(rough):
        return scheme.order == 4 and scheme.substeps > 1
    few = replace(rough, frames=rough.frames[:, :2]).few(SEARCH_VALUES)
    graded, plain = (sizes(solver.missed(flow, few, graded)).mean() for graded in (True, False))
    return graded < plain


def _share_left(solver: Solver, flow: Flow, samples: Samples) -> tuple[float, bool]:
    """The share of a typical change that a flow misses beyond noise, and whether that shows."""
    change, misfit = (
        np.median(sizes(solver.missed(x, samples))) for x in (with_columns(flow, {}), flow)
    )
    floor = (1.08 if samples.is_noisy else 2) * noise_floor(solver, flow, samples)
    change, misfit = (math.sqrt(max(0, x**2 - floor**2)) for x in (change, misfit))
    return misfit / change if change else 1.0, change > 3 * floor


def _evidence(flow: Flow, left: float, is_noisy: bool) -> str:
    scheme, noise = flow.scheme, "noise" if is_noisy else "rounding"
    rest = f"but for {percent(left)}" if left else f"to within {noise}"
    return (
        f"{counted(len(flow.terms), 'term')}, solved on {describe_shape(scheme.shape)} points by "
        f"{counted(scheme.substeps, 'step')} of order {scheme.order} to a frame; on held-out "
        f"frames they explain the change in a step {rest}"
        + ("" if flow.is_supported else ", which does not show them to be the equation")
    )
