"""The search for an equation: propose terms, fit them, choose a scheme, prune, and again."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.core.errors import counted, describe_shape, percent
from imno_jax.data.examples import Examples
from imno_jax.models.flow import samples as sampling
from imno_jax.models.flow.fitting import (
    EXACT,
    Fitted,
    attempt,
    attempt_steadily,
    improve,
    linearise,
    noise_floor,
    prune,
    sizes,
    solved_with,
    uncertainties,
    without_bias,
)
from imno_jax.models.flow.library import other_forms
from imno_jax.models.flow.proposals import Column, columns_of, propose, with_columns
from imno_jax.models.flow.samples import Samples
from imno_jax.models.flow.schemes import best_scheme, converged, with_enough_substeps
from imno_jax.models.flow.solver import Solver
from imno_jax.pdes.learnt import roughness
from imno_jax.schema.description import PARAMETER
from imno_jax.schema.domain import Domain
from imno_jax.schema.flow import Flow, Scheme

import os, time, sys
def log(solver, what, fit):
    if os.environ.get("FLOWLOG"):
        print(f"{time.monotonic()-T0[0]:5.1f}s {solver.work:.1e} {what:8} {fit.misfit:.3e} n={len(fit.flow.terms)} {fit.flow.scheme.shape} o{fit.flow.scheme.order} s{fit.flow.scheme.substeps} {np.round(fit.flow.scheme.dealiasing,3)}", file=sys.stderr)
T0=[0]

SEARCH_VALUES = 2**12
NOISY_SEARCH_VALUES = 2**15
FINAL_VALUES = 2**17
MOST_ROUNDS = 6
MOST_NOISE = 0.5
MOST_ITERATIONS = 15
PROMISING = 0.1
"""A flow that misses less than this share of a step is worth more work."""
SUPPORTED = 1e-3
"""A flow is claimed as the equation if, beyond noise, it misses less than this share of a step."""
WORK = 1.5e9
"""What a search may spend before it has shown any promise."""


def find_flow(
    domain: Domain, examples: Examples, minutes: float | None = None
) -> tuple[Flow | None, str]:
    """The equation that fits the training split best, if it is of any use, and the evidence.

    Args:
        domain, examples: Periodic data, on their own grid.
        minutes: The time that the whole run may take. A short one cuts the search short.
    """
    if examples.description.noise > MOST_NOISE:
        return None, "none; the data are mostly noise"
    T0[0]=time.monotonic()
    pool, held_out = (sampling.draw(examples, x) for x in (examples.splits.train, examples.splits.validation))
    solver, shape = Solver(), sampling.coarsest_grid(pool)
    flow = _without_terms(domain, examples, pool, shape)
    smooth, rough, limit = _smooth(pool, shape)
    few = smooth.few(NOISY_SEARCH_VALUES if pool.steps > 1 else SEARCH_VALUES)
    flow = _search(solver, flow, few, WORK * min(1, (minutes or 5) / 5))
    if not flow.terms:
        return None, "none; no few terms explain much of a step"
    flow = _polish(solver, flow, smooth)
    if not flow.is_nonlinear:  # a linear step is exact, and cheap on any grid
        flow = solved_with(flow, shape=pool.shape)
    elif _needs_care(solver, flow, rough):
        flow = replace(flow, rough=limit)
    flow = _judged(solver, flow, held_out)
    # The linear propagator, which is free in every mode, does all that a linear flow can.
    if flow.is_supported or (flow.is_nonlinear and flow.explained > 1 - PROMISING):
        return flow, describe(flow)
    return None, f"none; the best that was found explains {max(0, flow.explained):.0%} of a step"


def refit_flow(flow: Flow, examples: Examples) -> Flow:
    """The same equation, with its coefficients fitted to the training split of other examples."""
    pool = sampling.draw(examples, examples.splits.train)
    return _polish(Solver(), flow, _smooth(pool, flow.scheme.shape)[0])


def _smooth(pool: Samples, shape: Shape) -> tuple[Samples, Samples, float]:
    """The samples to fit; those whose start is far rougher than any later frame; and that limit."""
    limit = 10 * float(roughness(pool.frames[:, -1], shape).max()) + 1e-5
    is_rough = roughness(pool.frames[:, 0], shape) > limit
    smooth = pool[~is_rough] if np.sum(~is_rough) > 1 else pool
    return smooth.on_grid(tuple(map(min, shape, pool.shape))), pool[is_rough], limit


def describe(flow: Flow) -> str:
    scheme, claim = flow.scheme, "" if flow.is_supported else ", too much to call it the equation"
    return (
        f"{counted(len(flow.terms), 'term')}, solved on {describe_shape(scheme.shape)} points by "
        f"{counted(scheme.substeps, 'step')} of order {scheme.order} to a frame; on held-out "
        f"frames it leaves {percent(1 - flow.explained)} of the change in a step{claim}"
    )


def _without_terms(domain: Domain, examples: Examples, pool: Samples, shape: Shape) -> Flow:
    """Equations are simplest about physical zero, unless that is far off, as for kelvin."""
    description, space = examples.description, tuple(range(pool.frames.ndim - 1))
    zeros = -np.divide(description.normalisation.offset, description.normalisation.scale)
    low, high = pool.frames.min(axis=space), pool.frames.max(axis=space)
    is_near = np.abs(zeros - (low + high) / 2) < 2.5 * (high - low)
    units = [x.normalisation for x in description.inputs if x.kind == PARAMETER]
    parameter_zeros = [-a / b for x in units for a, b in zip(x.offset, x.scale, strict=True)]
    lengths = np.array(description.lengths or examples.shape, float)
    return Flow(
        Scheme(shape),
        tuple((2 * math.pi * lengths / lengths.max()).tolist()),
        tuple(np.where(is_near, zeros, 0).tolist()),
        tuple(parameter_zeros),
        domain.conserved,
    )


def _search(solver: Solver, flow: Flow, samples: Samples, work: float) -> Flow:
    fit = best = attempt(solver, flow, samples)
    change = fit.misfit
    log(solver, "start", fit)

    def has_work_left(fit: Fitted) -> bool:
        """Promise earns more, until there is little left to gain."""
        left = fit.misfit / change
        return solver.work < work * (2 if left < SUPPORTED else np.clip(PROMISING / left, 1, 10))

    for _ in range(MOST_ROUNDS):
        fit = _with_new_terms(solver, fit, samples)
        log(solver, "new", fit)
        if not fit.flow.terms or (fit.misfit > 3 * PROMISING * change and not has_work_left(fit)):
            break
        for _ in range(MOST_ITERATIONS):
            before, fit = fit.misfit, with_enough_substeps(solver, fit, samples)
            fit = improve(solver, fit, samples, linearise(solver, fit, samples))
            log(solver, "lm", fit)
            if fit.misfit > 0.95 * before or fit.misfit < EXACT or not has_work_left(fit):
                break
        if fit.misfit > 0.1 * PROMISING * change and not has_work_left(fit):
            return min(best, fit, key=lambda x: x.misfit).flow
        floor = noise_floor(solver, fit.flow, samples)
        for _ in range(3):
            before = fit
            fit = _pruned(solver, fit, samples, floor)
            log(solver, "prune", fit)
            if not fit.flow.terms:
                return best.flow
            local = linearise(solver, fit, samples)
            fit = improve(solver, fit, samples, local)
            if fit.misfit < 3 * PROMISING * change + 1.5 * floor:
                fit = best_scheme(solver, fit, samples, local, floor)
            log(solver, f"scheme {floor:.1e}", fit)
            if fit.misfit > 0.7 * before.misfit or not has_work_left(fit):
                break
        is_stuck = fit.misfit > 0.8 * best.misfit
        best = min(best, fit, key=lambda x: x.misfit)
        if is_stuck or fit.misfit < max(EXACT, 1.1 * floor) or not has_work_left(fit):
            break
    return best.flow


def _with_new_terms(solver: Solver, fit: Fitted, samples: Samples) -> Fitted:
    """All the proposed terms, with the coefficients of the proposal that forecasts best."""
    missed = np.nan_to_num(fit.missed).reshape(samples.frames[:, 1:].shape)[:, 0].clip(-10, 10)
    proposals = propose(fit.flow, samples, missed)
    twins = [(twin, power) for term, power in columns_of(fit.flow) for twin in other_forms(term)]
    own = dict.fromkeys(chain(twins, *proposals), 0.0) | columns_of(fit.flow)
    if not own:
        return fit

    def start(changes: dict[Column, float], share: float) -> Fitted:
        flow = with_columns(fit.flow, {x: own[x] + share * changes.get(x, 0) for x in own})
        return attempt_steadily(solver, flow, samples, fit)

    starts = [start(changes, share) for changes in proposals for share in (1.0, 0.5)]
    return min(*starts, start({}, 0), key=lambda x: x.misfit)


def _pruned(solver: Solver, fit: Fitted, samples: Samples, floor: float) -> Fitted:
    if samples.steps > 1:
        unbiased = without_bias(solver, fit.flow, samples)
        own = attempt(solver, fit.flow, unbiased)
    else:
        unbiased, own = samples, fit
    flow = prune(own, unbiased, linearise(solver, own, unbiased, every_power=True), floor)
    found = attempt(solver, flow, samples)
    return found if found.misfit < 3 * fit.misfit + EXACT else fit


def _polish(solver: Solver, flow: Flow, pool: Samples) -> Flow:
    """Fit the coefficients on more samples, with enough substeps for the hardest of them."""
    samples = pool.few(FINAL_VALUES * 8 if pool.steps > 1 else SEARCH_VALUES * 4)
    floor = noise_floor(solver, flow, samples)
    if samples.steps > 1:  # noise hides the solver's errors, which would bias the coefficients
        flow = converged(solver, flow, samples, floor / 300)
    fit = with_enough_substeps(solver, attempt(solver, flow, samples), samples)
    for _ in range(2):
        own = without_bias(solver, fit.flow, samples) if samples.steps > 1 else samples
        fit = attempt(solver, fit.flow, own)
        local = linearise(solver, fit, own, every_power=True)
        flow = prune(fit, own, local, floor)
        if flow.terms:
            fit = min(fit, attempt(solver, flow, own), key=lambda x: (x.misfit + EXACT) * 1.1 ** len(x.flow.terms))
        local = linearise(solver, fit, own)
        fit = improve(solver, fit, own, local)
        log(solver, "polish", fit)
    return replace(fit.flow, uncertainties=tuple(uncertainties(fit, local, floor).tolist()))


def _needs_care(solver: Solver, flow: Flow, rough: Samples) -> bool:
    """Whether rough states get a graded start. Data whose own solver had none are better without."""
    if math.prod(flow.scheme.shape) < math.prod(rough.shape):
        return True
    if not len(rough):
        return flow.scheme.order == 4 and flow.scheme.substeps > 1
    rough = replace(rough.few(SEARCH_VALUES), frames=rough.few(SEARCH_VALUES).frames[:, :2])
    fine = solved_with(flow, shape=tuple(map(max, flow.scheme.shape, rough.shape)))
    return sizes(solver.missed(fine, rough, graded=True)).mean() < sizes(solver.missed(flow, rough)).mean()


def _judged(solver: Solver, flow: Flow, held_out: Samples) -> Flow:
    samples = held_out.few(4 * SEARCH_VALUES)
    change = np.median(sizes(solver.missed(with_columns(flow, {}), samples)))
    misfit = np.median(sizes(solver.missed(flow, samples)))
    beyond_noise = math.sqrt(max(0, misfit**2 - (1.2 * noise_floor(solver, flow, samples)) ** 2))
    return replace(
        flow,
        explained=float(1 - misfit / (change + 1e-300)),
        is_supported=bool(beyond_noise < SUPPORTED * change and misfit < 0.5 * change),
    )
