"""Errors of forecasts. Arrays are (batch, time, *space, channels), without the initial frame."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

EPSILON = 1e-150
"""It only keeps a truth of zero from dividing, so that no choice of units flatters an error."""
DIVERGED_ABOVE = 5.0
WORST_ERROR = 10.0
"""When models are compared, a forecast counts as at most this wrong, even if it diverged."""


def _over_frame(u: np.ndarray) -> tuple[int, ...]:
    return tuple(range(2, u.ndim))


def _energies(forecast: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mean squares of the error and of the truth, as (batch, time). NaN counts as infinite."""
    forecast, truth = np.asarray(forecast), np.asarray(truth)
    with np.errstate(all="ignore"):
        error, size = (
            np.mean(np.square(np.abs(u), dtype=float), _over_frame(u))
            for u in (forecast - truth, truth)
        )
    return np.where(np.isnan(error), np.inf, error), size


def mean_squared_errors(
    forecast: ArrayLike, truth: ArrayLike
) -> Float[np.ndarray, "batch time channels"]:
    """Over the points where the truth is not NaN. A NaN in the forecast counts as infinite."""
    truth = np.asarray(truth)
    with np.errstate(all="ignore"):
        missed, counted = np.asarray(forecast) - truth, ~np.isnan(truth)
        missed = np.moveaxis(missed if counted.all() else np.where(counted, missed, 0), -1, 2)
        missed = missed.reshape(*missed.shape[:3], -1).astype(float)
        points = missed.shape[-1] if counted.all() else counted.sum(_over_frame(truth)[:-1])
        squares = np.einsum("...p,...p->...", missed, missed) / np.maximum(points, 1)
    return np.where(np.isnan(squares), np.inf, squares)


def scored_channels(deviations: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The channels that vary, and their deviations. If none does, all count, by their scales."""
    varying = np.flatnonzero(deviations)
    return (varying, deviations[varying]) if len(varying) else (np.arange(len(scales)), scales)


def error(
    forecast: ArrayLike, truth: ArrayLike, deviations: ArrayLike
) -> Float[np.ndarray, " batch"]:
    """The headline error: each channel's RMS error over its deviation, averaged over channels.

    Args:
        forecast, truth: (batch, time, *space, channels). NaN in the truth marks a mask.
        deviations: Each channel's standard deviation in training, as in
            `model.description.deviations`. A channel with 0 is left out.

    Example:
        >>> error(np.full((1, 2, 8, 1), 300.1), np.full((1, 2, 8, 1), 300.0), [2.0]).round(3)
        array([0.05])
    """
    varying, sizes = scored_channels(np.asarray(deviations), np.ones(np.shape(deviations)))
    return np.mean(
        np.sqrt(mean_squared_errors(forecast, truth).mean(axis=1))[:, varying] / sizes, axis=1
    )


def relative_l2(
    forecast: ArrayLike, truth: ArrayLike, epsilon: float = EPSILON
) -> Float[np.ndarray, " batch"]:
    """Both papers' error: ‖forecast - truth‖ / ‖truth‖, one norm over frames, points and channels.

    A truth whose RMS is below `epsilon` counts as that large.
    """
    return running_relative_l2(forecast, truth, epsilon)[:, -1]


def running_relative_l2(
    forecast: ArrayLike, truth: ArrayLike, epsilon: float = EPSILON
) -> Float[np.ndarray, "batch time"]:
    """`relative_l2` for every horizon at once."""
    error, size = _energies(forecast, truth)
    floor = epsilon**2 * np.arange(1, size.shape[1] + 1)
    return np.sqrt(error.cumsum(axis=1) / np.maximum(size.cumsum(axis=1), floor))


def error_by_step(
    forecast: ArrayLike, truth: ArrayLike, epsilon: float = EPSILON
) -> Float[np.ndarray, "batch time"]:
    """Each frame's RMS error over the RMS of the whole true trajectory.

    The frame's own RMS would do badly as a yardstick where solutions decay.
    """
    error, size = _energies(forecast, truth)
    return np.sqrt(error / np.maximum(size.mean(axis=1, keepdims=True), epsilon**2))


def absolute_error_by_step(
    forecast: ArrayLike, truth: ArrayLike, epsilon: float = EPSILON
) -> Float[np.ndarray, "batch time"]:
    """The flame paper's figures 7 and 12: as `error_by_step`, with the mean absolute error."""
    error = np.abs(np.asarray(forecast) - np.asarray(truth))
    size = np.sqrt(_energies(truth, truth)[1].mean(axis=1, keepdims=True))
    return error.mean(_over_frame(error)) / np.maximum(size, epsilon)


def correlation(forecast: ArrayLike, truth: ArrayLike) -> Float[np.ndarray, "batch time"]:
    """Pearson's correlation over space, averaged over the channels that are not uniform."""
    a, b = np.asarray(forecast, float), np.asarray(truth, float)
    space = _over_frame(a)[:-1]
    with np.errstate(all="ignore"):
        a, b = (u - u.mean(space, keepdims=True) for u in (a, b))
        varying = np.sum(b**2, space) > 0
        each = np.nan_to_num(
            np.sum(a * b, space) / np.sqrt(np.sum(a**2, space) * np.sum(b**2, space))
        )
    return np.where(varying.any(-1), np.sum(each * varying, -1) / np.maximum(varying.sum(-1), 1), 1)


def correlation_time(
    forecast: ArrayLike, truth: ArrayLike, threshold: float = 0.9
) -> Float[np.ndarray, " batch"]:
    """The number of steps for which the correlation stays at or above `threshold`."""
    return np.cumprod(correlation(forecast, truth) >= threshold, axis=1).sum(axis=1)


def diverged(
    forecast: ArrayLike, largest: float, factor: float = DIVERGED_ABOVE
) -> Bool[np.ndarray, " batch"]:
    """Whether a rollout ends non-finite, or above five times the largest value in the data."""
    last = np.abs(np.asarray(forecast)[:, -1])
    return ~(last.reshape(len(last), -1).max(axis=1) <= factor * largest)


def mean_drift(frames: ArrayLike, u0: ArrayLike) -> Float[np.ndarray, "batch time channels"]:
    """How far each channel's spatial mean has moved from that of the initial state."""
    frames, start = np.asarray(frames), np.asarray(u0)[:, None]
    space = _over_frame(frames)[:-1]
    return frames.mean(space, dtype=float) - start.mean(space, dtype=float)
