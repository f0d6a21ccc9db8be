"""Calibrating, on validation data, when a fast-forward may leave the full model."""

from dataclasses import replace

import numpy as np

from imno_jax.analysis.metrics import relative_l2
from imno_jax.core.arrays import HostFrames
from imno_jax.core.errors import percent
from imno_jax.data.examples import Examples
from imno_jax.data.splits import subsample
from imno_jax.inference.fast_forward import CHECK_EVERY
from imno_jax.inference.manifold import InertialManifold, encode, follow, relative_residual
from imno_jax.schema.codec import ByKind

STEPS = 20
LONG_RUN = 2000
MOST_FRAMES = 300
MOST_RUNS = 64
MOST_VALUES = 2**24
FEWEST_RUNS = 4


def calibrate_switch(
    manifold: InertialManifold, examples: Examples, tolerance: float
) -> tuple[float | None, str]:
    """The largest residual at which the manifold can take over, if any, and the evidence in words.

    Most validation runs must reach it. From where they do, and from their ends, `STEPS` steps on
    the manifold must be within `tolerance` on average, and `LONG_RUN` steps must stay in range.
    """
    part, values = examples.splits.validation, examples.data.frame_values
    affordable = max(CHECK_EVERY + STEPS + 1, MOST_VALUES // values)
    length = min(int(np.median(part.steps)) + 1, MOST_FRAMES, affordable)
    times = np.arange(CHECK_EVERY, length - STEPS, CHECK_EVERY)
    beginnings = replace(part, stops=np.minimum(part.stops, part.starts + length)).tile(length - 1)
    windows = subsample(
        beginnings, np.clip(MOST_VALUES // (length * values), FEWEST_RUNS, MOST_RUNS)
    )
    if not len(times) or len(windows) < FEWEST_RUNS:
        return (
            None,
            "The validation runs are too few or too short to tell whether it can be trusted.",
        )
    runs, inputs = examples.frames(windows, length), examples.inputs(windows, 1)
    residuals = np.concatenate(
        [
            relative_residual(follow(manifold, runs[:, [t - 1]], inputs, 1), runs[:, [t]])
            for t in times
        ],
        axis=1,
    )

    for threshold in tolerance / 2 ** np.arange(0, 6, 0.5):
        below = residuals < threshold
        settled = below.any(axis=1)
        if settled.sum() < max(FEWEST_RUNS, len(runs) / 2):
            break
        first = times[below.argmax(axis=1)]
        last = np.full_like(first, times[-1])
        error = max(_errors(manifold, runs, inputs, x)[settled].mean() for x in (first, last))
        h = encode(manifold, runs[np.arange(len(runs)), first, None], inputs)[0][settled]
        if (
            error <= tolerance
            and np.abs(manifold.paths(h, LONG_RUN)).max() <= 2 * np.abs(manifold.landmarks).max()
        ):
            return float(threshold), (
                f"It takes over below a residual of {percent(threshold)}, which {settled.sum()} of "
                f"{len(runs)} validation runs reach, typically at step "
                f"{np.median(first[settled]):.0f}. {STEPS} steps on it err by {percent(error)}."
            )
    return None, (
        f"It does not follow the validation runs to within {percent(tolerance)} for {STEPS} steps; "
        f"its residual falls to {percent(np.median(residuals.min(axis=1)))} in a typical run."
    )


def _errors(
    manifold: InertialManifold, runs: HostFrames, inputs: ByKind, starts: np.ndarray
) -> np.ndarray:
    """Relative to the variation about the mean, so that a large mean flatters nothing."""
    frames = runs[np.arange(len(runs))[:, None], starts[:, None] + np.arange(STEPS + 1)]
    forecast, truth = np.asarray(follow(manifold, frames[:, :1], inputs, STEPS)), frames[:, 1:]
    mean = truth.mean(axis=tuple(range(2, truth.ndim - 1)), keepdims=True)
    return relative_l2(forecast - mean, truth - mean)
