"""Calibrating, on validation data, when a fast-forward may leave the full model."""

from dataclasses import replace

import numpy as np

from imno_jax.analysis.metrics import percent, relative_l2
from imno_jax.core.arrays import HostFrames
from imno_jax.data.splits import spread
from imno_jax.inference.fast_forward import CHECK_EVERY
from imno_jax.inference.manifold import Reduction
from imno_jax.training.problem import Problem

STEPS = 20
LONG_RUN = 2000
MOST_FRAMES = 300
MOST_RUNS = 64
MOST_VALUES = 2**24
FEWEST_RUNS = 4


def calibrate_switch(
    manifold: Reduction, problem: Problem, tolerance: float
) -> tuple[float | None, str]:
    """The largest residual at which the manifold can take over, if any, and the evidence in words.

    Most validation runs must reach it. From where they do, and from their ends, `STEPS` steps on
    the manifold must be within `tolerance` on average, and `LONG_RUN` steps must stay in range.
    """
    part, data = problem.splits.validation, problem.data
    affordable = max(CHECK_EVERY + STEPS + 1, MOST_VALUES // data.frame_values)
    length = min(len(part.frames), MOST_FRAMES, affordable)
    times = np.arange(CHECK_EVERY, length - STEPS, CHECK_EVERY)
    most = np.clip(MOST_VALUES // (length * data.frame_values), FEWEST_RUNS, MOST_RUNS)
    windows = spread(replace(part, frames=part.frames[:length]).tile(length - 1), most)
    if not len(times) or len(windows) < FEWEST_RUNS:
        return (
            None,
            "The validation runs are too few or too short to tell whether it can be trusted.",
        )
    runs = data.read(windows, length)
    residuals = np.stack([manifold.residual(runs[:, t - 1], runs[:, t]) for t in times], axis=1)

    for threshold in tolerance / 2 ** np.arange(0, 6, 0.5):
        below = residuals < threshold
        settled = below.any(axis=1)
        if settled.sum() < max(FEWEST_RUNS, len(runs) / 2):
            break
        first = times[below.argmax(axis=1)]
        errors = [_errors(manifold, runs, starts) for starts in (first, 0 * first + times[-1])]
        error = max(each[settled].mean() for each in errors)
        if error <= tolerance and _stays_in_range(manifold, runs[settled, first[settled]]):
            return float(threshold), (
                f"It takes over below a residual of {percent(threshold)}, which {settled.sum()} of "
                f"{len(runs)} validation runs reach, typically at step "
                f"{np.median(first[settled]):.0f}. {STEPS} steps on it err by {percent(error)}."
            )
    return None, (
        f"It does not follow the validation runs to within {percent(tolerance)} for {STEPS} steps; "
        f"its residual falls to {percent(np.median(residuals.min(axis=1)))} in a typical run."
    )


def _errors(manifold: Reduction, runs: HostFrames, starts: np.ndarray) -> np.ndarray:
    """Relative to the variation about the mean, so that a large mean flatters nothing."""
    truth = runs[np.arange(len(runs))[:, None], starts[:, None] + np.arange(STEPS + 1)]
    forecast = np.asarray(manifold.rollout(truth[:, 0], STEPS))
    forecast, truth = (
        manifold.description.normalisation.apply(u[:, 1:]) for u in (forecast, truth)
    )
    mean = truth.mean(axis=tuple(range(2, truth.ndim - 1)), keepdims=True)
    return relative_l2(forecast - mean, truth - mean)


def _stays_in_range(manifold: Reduction, u: np.ndarray) -> bool:
    h = manifold.paths(manifold.encode(u)[0], LONG_RUN)
    return bool(np.abs(h).max() <= 2 * np.abs(manifold.landmarks).max())
