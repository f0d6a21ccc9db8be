"""Choosing how a flow is solved: its grid, order, substeps and dealiasing."""

import math
from itertools import product

import numpy as np

from imno_jax.models.flow.fitting import (
    MOST_SUBSTEPS,
    WORST,
    Fitted,
    Linearised,
    attempt,
    moved,
    sizes,
    solved_with,
)
from imno_jax.models.flow.samples import ROUNDING, Samples
from imno_jax.models.flow.selection import DEPENDENT
from imno_jax.models.flow.solver import Solver, cost
from imno_jax.pdes.learnt import AXES, is_linear_reaction
from imno_jax.schema.flow import Flow

SUBSTEPS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 100, 128, 200, MOST_SUBSTEPS)
FINEST = 4
"""A flow's grid has at most this many times the points of the data along an axis."""
WORTH = 0.25
"""Twice the work has to lower the misfit by a factor of 2 to this power."""
COSTLY = 1000
"""And each time that a frame takes this many more transforms, by a further factor of e."""


def with_enough_substeps(solver: Solver, fit: Fitted, samples: Samples) -> Fitted:
    """Double the substeps for as long as that clearly helps, and further to end a blow-up."""
    while fit.misfit > ROUNDING and (substeps := 2 * fit.flow.scheme.substeps) <= MOST_SUBSTEPS:
        finer = attempt(solver, solved_with(fit.flow, substeps=substeps), samples)
        if 0 < fit.blown <= finer.blown and 4 * substeps <= MOST_SUBSTEPS:
            finer = attempt(solver, solved_with(fit.flow, substeps=4 * substeps), samples)
        if finer.misfit > 0.9 * fit.misfit:
            break
        fit = finer
    return fit


def _has_complex_symbol(flow: Flow) -> bool:
    operators = [x.factors[0][1] for x in flow.terms if len(x.factors) == 1]
    return any(sum(map(operator.count, AXES)) % 2 for operator in operators)


def converged(solver: Solver, flow: Flow, samples: Samples, tolerance: float) -> Flow:
    """Double the substeps until that changes forecasts by less than `tolerance`."""
    missed = solver.missed(flow, samples)
    while (substeps := 2 * flow.scheme.substeps) <= MOST_SUBSTEPS:
        finer = attempt(
            solver, solved_with(flow, substeps=substeps, order=4, real_weights=False), samples
        )
        if np.median(sizes(finer.missed - missed)) < tolerance:
            break
        flow, missed = finer.flow, finer.missed
    return flow


def steadiest(solver: Solver, flow: Flow, forecasts: Samples) -> Flow:
    """Aliasing may help a single step of under-resolved data, and yet grow over many.

    It may do so in rare states only. So a flow is filtered and dealiased, unless that doubles its
    error.
    """
    safe = [solved_with(flow, filter=1.0, dealiasing=(x, x)) for x in (0.85, 2 / 3)]
    safe += [solved_with(safe[0], substeps=2 * flow.scheme.substeps)]

    def merit(flow: Flow) -> float:
        risk = 1 if flow.scheme.filter else 2
        return risk * attempt(solver, flow, forecasts).misfit * cost(flow) ** WORTH

    return min([flow, *safe], key=merit)


def best_scheme(
    solver: Solver, fit: Fitted, samples: Samples, local: Linearised, floor: float
) -> Fitted:
    """Change one thing at a time, and keep what is most accurate for its work.

    Coefficients make up for the errors of the scheme that they were fitted with. So each scheme is
    judged by what would be left once they had been fitted again.
    """
    norms = np.linalg.norm(local.matrix, axis=0) + 1e-300
    estimator = np.linalg.pinv(local.matrix / norms, rcond=DEPENDENT) / norms[:, None]
    known: dict[Flow, tuple[float, np.ndarray]] = {}

    def price(flow: Flow) -> float:
        each = cost(flow) / samples.frames[0, 0].size
        return WORTH * math.log(each) + each / COSTLY

    def merit(flow: Flow) -> float:
        if flow not in known:
            missed = solver.missed(flow, samples)
            rows = local.rows(missed)
            steps = estimator @ rows
            left = np.sum((rows - local.matrix @ steps) ** 2) + np.mean(sizes(missed) == WORST)
            noise = min(floor, fit.misfit) ** 2  # what noise leaves says nothing of the scheme
            left = max(left - 0.98 * noise, 0.02 * noise) + 1e-14
            known[flow] = math.log(left) / 2 + price(flow), steps
        return known[flow][0]

    def is_inexact(flow: Flow) -> bool:
        return merit(flow) - price(flow) > math.log(3 * floor)

    def with_best_substeps(flow: Flow) -> Flow:
        best = solved_with(flow, substeps=1)
        for substeps in SUBSTEPS[1:]:
            if substeps > 2.5 * max(best.scheme.substeps, flow.scheme.substeps):
                break
            best = min(best, solved_with(flow, substeps=substeps), key=merit)
        return best

    def with_best_dealiasing(flow: Flow) -> Flow:
        # Every mode; all but Nyquist's; the two-thirds rule, rounded either way; and half.
        shares = 2.0, 1.0, 2 / 3, 2 / 3 - 2 / min(flow.scheme.shape), 1 / 2
        pairs = [x for x in product(shares, repeat=2) if x[0] == x[1] or 2.0 in x]
        return min(  # states beyond the samples may need the modes that these can spare
            (solved_with(flow, dealiasing=x) for x in pairs),
            key=lambda x: merit(x) + 0.5 * (1 - min(1, *x.scheme.dealiasing)),
        )

    def with_best_grid(flow: Flow) -> Flow:
        scheme = flow.scheme
        others = [solved_with(flow, shape=samples.shape)]
        if max(scheme.shape) < FINEST * max(samples.shape) and scheme.order == 4:
            finer = tuple(2 * n for n in scheme.shape)
            others += [
                solved_with(flow, shape=finer, substeps=n * scheme.substeps, dealiasing=(2.0, 1.0))
                for n in (1, 2)
            ]
        return min([flow, *others], key=merit)

    flow = with_best_dealiasing(fit.flow)
    if flow.is_nonlinear:
        kinds = product((2, 4), (False, True)[: 1 + _has_complex_symbol(flow)])
        flow = min(
            (with_best_substeps(solved_with(flow, order=n, real_weights=x)) for n, x in kinds),
            key=merit,
        )
        flow = with_best_dealiasing(flow)
        if is_inexact(flow) and any(map(is_linear_reaction, flow.terms)):
            other = solved_with(flow, explicit_reactions=not flow.scheme.explicit_reactions)
            other = with_best_dealiasing(with_best_substeps(with_best_dealiasing(other)))
            flow = min(flow, other, key=merit)
        if is_inexact(flow):
            flow = with_best_grid(flow)
    else:  # a linear step is exact
        flow = solved_with(flow, order=2, substeps=1)
        merit(flow)
    options = (attempt(solver, x, samples) for x in (flow, moved(flow, known[flow][1])))
    best = min(options, key=lambda x: x.misfit)
    return best if best.misfit < 2 * fit.misfit + floor else fit
