"""Fitting a flow's coefficients through the integrator, and dropping the terms that do nothing."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imno_jax.models.flow.library import powers
from imno_jax.models.flow.proposals import Column, columns_of, with_columns
from imno_jax.models.flow.samples import Samples
from imno_jax.models.flow.selection import backward, compress, least_squares, stepwise
from imno_jax.models.flow.solver import Solver
from imno_jax.schema.flow import Flow

EXACT = 2e-6
"""A misfit this small is the rounding of single precision."""
WORST = 3.0
"""What a forecast that blows up counts for, in normalised units."""
MOST_SUBSTEPS = 256
MOST_ROWS = 2**15
MOST_ENTRIES = 2**23
DAMPINGS = (0.0, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
PRICE = math.log(1.2)
"""A term has to remove this much of the squared misfit that noise does not account for."""
SIGNIFICANT = 60.0
"""It also has to remove this many times the variance of one value's noise."""


def sizes(missed: np.ndarray) -> np.ndarray:
    """Each window's RMS error."""
    with np.errstate(over="ignore"):
        return np.fmin(np.sqrt(np.mean(missed**2, axis=1)), WORST)


@dataclass(frozen=True)
class Fitted:
    """A flow, and what it misses of the samples as (windows, values)."""

    flow: Flow
    missed: np.ndarray

    @property
    def misfit(self) -> float:
        """The mean of the windows' errors, on which a few hard windows have little hold."""
        return float(sizes(self.missed).mean())

    @property
    def typical(self) -> float:
        """Their geometric mean, which shows progress even while a few forecasts blow up."""
        return float(np.exp(np.log(sizes(self.missed) + EXACT).mean()))

    @property
    def blown(self) -> int:
        return int(np.sum(sizes(self.missed) == WORST))


@dataclass(frozen=True)
class Linearised:
    """How forecasts change with the coefficients, near one flow.

    Attributes:
        slopes: For each of the `columns`, on some of the values: (columns, windows, values).
        weights: Of the windows. They make least squares lower the mean of their errors.
        values: Which values of a window those are.
    """

    columns: list[Column]
    slopes: np.ndarray
    weights: np.ndarray
    values: np.ndarray

    def rows(self, missed: np.ndarray) -> np.ndarray:
        """What a forecast missed, as a target for the `matrix`."""
        clipped = np.clip(np.nan_to_num(missed[:, self.values], nan=WORST), -WORST, WORST)
        return (self.weights * clipped).ravel()

    @property
    def matrix(self) -> np.ndarray:
        return self.slopes.reshape(len(self.columns), -1).T


def linearise(
    solver: Solver, fit: Fitted, samples: Samples, every_power: bool = False
) -> Linearised:
    """With `every_power`, also for the powers of the parameters that the flow's terms lack."""
    flow, errors = fit.flow, sizes(fit.missed)
    parameters, columns = samples.parameters - flow.parameter_origins, list(columns_of(flow))
    if every_power:
        columns = [(term, power) for term in flow.distinct_terms for power in powers(parameters)]
    rows = MOST_ENTRIES // len(columns) if samples.is_noisy else MOST_ROWS  # noise needs them all
    values = np.random.default_rng(0).permutation(fit.missed.shape[1])[: rows // len(samples) + 1]
    slopes = solver.jacobian(flow, samples, values)
    is_sound = (errors < WORST) & np.isfinite(slopes).all(axis=(0, 2))
    weights = is_sound / np.sqrt(np.maximum(errors, np.median(errors) / 10) + 1e-300)
    weights = weights[:, None] / (math.sqrt(np.mean(weights**2) * slopes[0].size) + 1e-300)
    by_term = dict(
        zip(flow.distinct_terms, np.where(weights > 0, slopes, 0) * weights, strict=True)
    )
    found = [by_term[x] * (parameters[:, [index]] ** n if n else 1) for x, (index, n) in columns]
    return Linearised(columns, np.stack(found), weights, values)


def attempt(solver: Solver, flow: Flow, samples: Samples) -> Fitted:
    return Fitted(flow, solver.missed(flow, samples))


def attempt_steadily(solver: Solver, flow: Flow, samples: Samples, before: Fitted) -> Fitted:
    """Better coefficients may need more substeps: try those if more forecasts blow up."""
    fit, substeps = attempt(solver, flow, samples), 4 * flow.scheme.substeps
    if fit.blown <= before.blown or substeps > MOST_SUBSTEPS:
        return fit
    finer = attempt(solver, solved_with(flow, substeps=substeps), samples)
    return finer if finer.blown < fit.blown and finer.typical < before.typical else fit


def solved_with(flow: Flow, **changes: Any) -> Flow:
    return replace(flow, scheme=replace(flow.scheme, **changes))


def moved(flow: Flow, steps: np.ndarray) -> Flow:
    return replace(flow, coefficients=tuple((flow.coefficients + steps).tolist()))


def improve(solver: Solver, fit: Fitted, samples: Samples, local: Linearised) -> Fitted:
    """A step of Levenberg-Marquardt: the least damped of those that lower the misfit, or better."""
    matrix, target = compress(local.matrix, local.rows(fit.missed))
    best, expected = fit, target[:-1] @ target[:-1] / (target @ target + 1e-300)
    for damping in DAMPINGS:
        flow = moved(fit.flow, least_squares(matrix, target, damping))
        found = attempt_steadily(solver, flow, samples, fit)
        if found.misfit > 1.05 * best.misfit and best is not fit:
            break
        best = min(best, found, key=lambda x: x.misfit)
        if 1 - (best.misfit / fit.misfit) ** 2 > 0.8 * expected or expected < 1e-4:
            break
    return best


def prune(fit: Fitted, samples: Samples, local: Linearised, floor: float) -> Flow:
    """Keep the terms and powers that earn their place in the linearised problem.

    Args:
        floor: The misfit that noise or rounding leaves to the true equation.
    """
    own = columns_of(fit.flow)
    now = np.array([own.get(x, 0.0) for x in local.columns])
    matrix, target = compress(local.matrix, local.rows(fit.missed))
    systematic = max(0.0, 1 - (1.2 * floor / fit.misfit) ** 2)
    price = PRICE * systematic + SIGNIFICANT * samples.steps / len(local.matrix)
    degrees = np.array([len(term.factors) + abs(power[1]) for term, power in local.columns])
    prices = price * (0.9 + 0.15 * np.log1p(degrees))  # a near tie goes to the simpler term
    target = target + matrix @ now
    start = [index for index, x in enumerate(local.columns) if x in own]
    fewer = backward(matrix, target, [], max(1, len(start) // 2))
    chosen = stepwise(matrix, target, [start, fewer], prices, floor=EXACT**2)
    if not chosen:
        return with_columns(fit.flow, {})
    steps = least_squares(matrix[:, chosen], target - matrix[:, chosen] @ now[chosen])
    return with_columns(
        fit.flow, {local.columns[x]: now[x] + step for x, step in zip(chosen, steps, strict=True)}
    )


def uncertainties(fit: Fitted, local: Linearised, floor: float) -> np.ndarray:
    """Each coefficient's scatter between windows, and the bias that the misfit allows."""
    norms = np.linalg.norm(local.matrix, axis=0) + 1e-300
    estimator = np.linalg.pinv(local.matrix / norms, rcond=1e-9) / norms[:, None]
    missed = local.rows(fit.missed)
    by_window = (estimator * missed).reshape(local.slopes.shape).sum(axis=2)
    systematic = max(0.0, 1 - (1.2 * floor / fit.misfit) ** 2) * (missed @ missed)
    return np.sqrt(np.sum(by_window**2, axis=1) + systematic * np.sum(estimator**2, axis=1))


def noise_floor(solver: Solver, flow: Flow, samples: Samples) -> float:
    """The misfit that noise alone would leave: that of the later frames, and of the start."""
    noise = samples.noise * np.random.default_rng(0).standard_normal(samples.frames.shape)
    forecast = np.concatenate([samples.frames[:, :1], solver.forecast(flow, samples)], axis=1)
    missed = solver.missed(flow, replace(samples, frames=forecast + noise))
    return float(min(np.median(sizes(missed)), 3 * noise.std()))  # an unstable flow has no excuse


def without_bias(solver: Solver, flow: Flow, samples: Samples) -> Samples:
    """The same misses from each window's second frame on, but from a start with other noise.

    Least squares shrinks a step to damp the noise in its start. Derivatives at the forecast of that
    start from the frame before know nothing of that noise: they are instrumental variables.
    """
    later = replace(samples, frames=samples.frames[:, 1:])
    missed = later.frames[:, 1:] - solver.forecast(flow, later)
    frames = solver.forecast(flow, samples)
    frames = np.concatenate([frames[:, :1], frames[:, 1:] + missed], axis=1)
    return replace(samples, frames=np.nan_to_num(frames).clip(-1e3, 1e3))
