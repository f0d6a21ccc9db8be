"""Rounds of proposing terms, fitting them, pruning them and choosing a scheme."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from imno_jax.models.flow.fitting import (
    EXACT,
    WORST,
    Fitted,
    attempt,
    attempt_steadily,
    improve,
    linearise,
    noise_floor,
    prune,
    uncertainties,
    without_bias,
)
from imno_jax.models.flow.library import Library, library, other_forms
from imno_jax.models.flow.proposals import Column, columns_of, propose, with_columns
from imno_jax.models.flow.samples import Samples
from imno_jax.models.flow.schemes import best_scheme, converged, with_enough_substeps
from imno_jax.models.flow.selection import least_squares
from imno_jax.models.flow.solver import Solver, jacobian_cost
from imno_jax.schema.flow import CONSTANT, Flow

MOST_ROUNDS = 6
MOST_ITERATIONS = 15
RIVALS = 24
PLAUSIBLE, PROMISING, NEAR, NEARLY_EXACT = 0.5, 0.1, 0.02, 1e-3
"""Shares of the change in a step that a flow may miss."""


def search(solver: Solver, flow: Flow, samples: Samples, work: float, terms: Library) -> Flow:
    """Add `terms` to those of `flow` until nothing is left, or nothing more is gained.

    `work` is what may be spent on a flow that shows no promise. One that does gets up to ten times
    as much.
    """
    fit = best = attempt(solver, flow, samples)
    change = fit.misfit

    def may_go_on(fit: Fitted) -> bool:
        left, needed = fit.misfit / change, solver.work + jacobian_cost(fit.flow, samples)
        return needed < work * (2 if left < NEARLY_EXACT else np.clip(PROMISING / left, 1, 10))

    for _ in range(MOST_ROUNDS if change > EXACT else 0):
        fit = _with_new_terms(solver, fit, samples, terms)
        if not fit.flow.terms or (fit.misfit > NEAR * change and not may_go_on(fit)):
            break
        fit = _minimised(solver, fit, samples, may_go_on)
        floor = noise_floor(solver, fit.flow, samples)
        if may_go_on(fit) or fit.misfit < PROMISING * change:
            fit = _simplified(solver, fit, samples, floor, PLAUSIBLE * change, may_go_on)
        is_stuck = fit.misfit > 0.8 * best.misfit
        best = min(best, fit, key=lambda x: x.misfit)
        if is_stuck or fit.misfit < max(EXACT, 1.1 * floor) or not may_go_on(fit):
            break
    return best.flow


def polish(solver: Solver, flow: Flow, samples: Samples, work: float) -> Flow:
    """The last fit, with enough substeps for the hardest sample, and the uncertainties.

    Terms that may as well be zero are dropped one by one, until the solver has done `work`.
    """
    floor = noise_floor(solver, flow, samples)
    if samples.is_noisy:  # noise hides the solver's errors, which would bias the coefficients
        flow = converged(solver, flow, samples, floor / 300)
    fit = with_enough_substeps(solver, attempt(solver, flow, samples), samples)
    for is_first in (True, False):
        fit, unbiased = _unbiased(solver, fit, samples)
        wide = fit
        if samples.is_noisy and is_first:  # a few noisy windows may not tell rivals apart
            wide = replace(fit, flow=_with_usual_terms(fit.flow))
        fewer = prune(wide, unbiased, linearise(solver, wide, unbiased, every_power=True), floor)
        if fewer.terms:
            options = fit, attempt(solver, fewer, unbiased)
            fit = min(options, key=lambda x: (x.misfit + EXACT) * 1.1 ** len(x.flow.terms))
        local = linearise(solver, fit, unbiased)
        fit = improve(solver, fit, unbiased, local)
    doubts = uncertainties(fit, local, floor)
    significance = np.abs(fit.flow.coefficients) / (doubts + 1e-300)
    if len(doubts) > 1 and significance.min() < 1:  # as for two that only cancel each other
        kept = np.delete(np.arange(len(doubts)), significance.argmin())
        effect = local.matrix @ fit.flow.coefficients
        values = least_squares(local.matrix[:, kept], effect)
        others = {local.columns[index]: x for index, x in zip(kept, values, strict=True)}
        if solver.work < work:
            return polish(solver, with_columns(fit.flow, others), samples, work)
    return replace(fit.flow, uncertainties=tuple(doubts.tolist()))


def _with_new_terms(solver: Solver, fit: Fitted, samples: Samples, terms: Library) -> Fitted:
    """All the proposed terms, with the coefficients of the proposal that forecasts best."""
    missed = np.nan_to_num(fit.missed).reshape(samples.frames[:, 1:].shape).clip(-WORST, WORST)
    proposals = propose(fit.flow, samples, missed[:, 0], terms)
    twins = [(twin, power) for term, power in columns_of(fit.flow) for twin in other_forms(term)]
    own = dict.fromkeys(chain(twins, *proposals), 0.0) | columns_of(fit.flow)

    def start(changes: dict[Column, float], share: float) -> Fitted:
        flow = with_columns(fit.flow, {x: own[x] + share * changes.get(x, 0) for x in own})
        return attempt_steadily(solver, flow, samples, fit)

    starts = (start(changes, share) for changes in proposals for share in (1.0, 0.5))
    return min(chain(starts, [start({}, 0)]), key=lambda x: x.typical)


def _with_usual_terms(flow: Flow) -> Flow:
    """The same flow, with the first terms of the library at zero."""
    usual = library(len(flow.lengths), len(flow.origins))[:RIVALS]
    return with_columns(flow, {(term, CONSTANT): 0.0 for term in usual} | columns_of(flow))


def _minimised(
    solver: Solver, fit: Fitted, samples: Samples, may_go_on: Callable[[Fitted], bool]
) -> Fitted:
    for _ in range(MOST_ITERATIONS):
        before, fit = fit.typical, with_enough_substeps(solver, fit, samples)
        fit = improve(solver, fit, samples, linearise(solver, fit, samples))
        if fit.typical > 0.95 * before or fit.misfit < EXACT or not may_go_on(fit):
            break
    return fit


def _simplified(
    solver: Solver,
    fit: Fitted,
    samples: Samples,
    floor: float,
    plausible: float,
    may_go_on: Callable[[Fitted], bool],
) -> Fitted:
    """Prune, and choose a scheme, in turn: some terms only made up for a wrong scheme."""
    for _ in range(3):
        before, (own, unbiased) = fit.misfit, _unbiased(solver, fit, samples)
        fewer = prune(own, unbiased, linearise(solver, own, unbiased, every_power=True), floor)
        if not fewer.terms:
            break
        pruned = attempt(solver, fewer, samples)
        local = linearise(solver, pruned, samples)
        pruned = improve(solver, pruned, samples, local)
        if pruned.misfit > 3 * before + EXACT:
            break
        fit = pruned
        if fit.misfit < plausible + 1.5 * floor:
            fit = best_scheme(solver, fit, samples, local, floor)
        if fit.misfit > 0.7 * before or not may_go_on(fit):
            break
    return fit


def _unbiased(solver: Solver, fit: Fitted, samples: Samples) -> tuple[Fitted, Samples]:
    if not samples.is_noisy:
        return fit, samples
    samples = without_bias(solver, fit.flow, samples)
    return attempt(solver, fit.flow, samples), samples
