"""Whether the values of a bare array clearly ask for another order of its axes.

Each check needs smooth structure to fire, so noise passes them all. Runs that repeat themselves
pass too: a limit cycle may well end where it began.
"""

import numpy as np

from imno_jax.core.errors import InputError
from imno_jax.data.trajectories import Trajectories

MOST_VALUES = 2**22
FEWEST_RUNS = 8
FEWEST_FRAMES = 9


def check_order(data: Trajectories) -> None:
    """Stop, naming the likely value of `data.axes`, if the rule for bare arrays misreads these."""
    axes, frames = data.first_part.fields[0].axes, int(data.lengths.min())
    if frames < 2 or frames * data.frame_values > 16 * MOST_VALUES:
        return
    count = int(np.clip(MOST_VALUES // (frames * data.frame_values), FEWEST_RUNS, 256))
    runs = np.arange(min(data.count, count))
    u = _standardised(data.read(np.outer(runs, [1, 0]), frames))
    space = "xyz"[: data.ndim]
    reason: str | None
    if _runs_are_frames(u):
        reason = "successive runs are as alike as successive frames"
        likely = axes.lstrip("n").replace("y", "z").replace("x", "y").replace("t", "x")
        likely = "t" + likely if "n" in axes else likely
    elif _frames_are_channels(u):
        reason = "its few frames are unrelated"
        likely = axes.replace("t", "c").replace("x", "t").replace("y", "x")
    elif reason := _time_looks_like_space(u):
        leading = axes[: axes.index("t")]
        likely = leading + "xyz"[: len(axes) - len(leading) - 1] + "t"
        if axes == "t" + space and _is_flattened(u):
            likely += ", or first reshape it if its rows are a flattened 2D grid"
    else:
        return
    raise InputError(
        f"{data.name}: the axes of shape {data.first_part.fields[0].shape} are ambiguous. By the "
        f"rule they are {axes}, but then {reason}. Set data.axes, probably to {likely}; "
        f"data.axes={axes} keeps the rule."
    )


def _standardised(u: np.ndarray) -> np.ndarray:
    u = u.astype(float)
    u = np.nan_to_num(u - np.nanmean(u, tuple(range(u.ndim - 1))))
    size = u.std(tuple(range(u.ndim - 1)))
    return u / np.where(size > 0, size, 1)


def _distance(u: np.ndarray, axis: int, lag: int = 1) -> float:
    """The RMS difference between slices that are `lag` apart along an axis."""
    u = np.moveaxis(u, axis, 0)
    return float(np.sqrt(np.mean((u[lag:] - u[:-lag]) ** 2)))


def wraps_round(u: np.ndarray, axis: int) -> bool:
    """Whether the last slice along an axis leads to the first as each one leads to the next."""
    u = np.moveaxis(u, axis, 0)
    seam = np.sqrt(np.mean((u[0] - u[-1]) ** 2))
    return bool(seam < 1.5 * _distance(u, 0) < 0.5 * np.sqrt(2 * u.var(axis=0).mean()))


def _runs_are_frames(u: np.ndarray) -> bool:
    """A sweep from one initial state has alike runs too, but they all start the same."""
    if len(u) < FEWEST_RUNS:
        return False
    near, far = _distance(u, 0), np.sqrt(2 * u.var(axis=0).mean())
    starts_alike = _distance(u[:, :1], 0) < 0.01 * near < _distance(u[:, -1:], 0)
    return near < 0.45 * far and near < 3 * _distance(u, 1) and not starts_alike


def _frames_are_channels(u: np.ndarray) -> bool:
    if u.shape[1] > 4 or u.shape[-1] > 1:
        return False
    is_smooth = _distance(u, 2) < 0.3 * _distance(u, 1) and _distance(u, 1) > 0.7
    return u.ndim == 5 and is_smooth and not wraps_round(u, 2) and wraps_round(u, 3)


def _time_looks_like_space(u: np.ndarray) -> str | None:
    """What time has of space here, while the last axis has none of it."""
    last, frames = u.ndim - 2, u.shape[1]
    if u.shape[-1] > 2:  # a short last axis, read as channels, may be the time
        last += 1
    if frames < FEWEST_FRAMES or not u.any():
        return None
    spatial = u.var(axis=tuple(range(2, u.ndim)))
    is_uniform = spatial.max(axis=0) < 1e-3 * spatial.mean()
    walls = "the first and the last frames are uniform, like two walls"
    if is_uniform[[0, 1, -2, -1]].all() and _is_flattened(u):
        return walls
    if wraps_round(u, last):
        return None
    typical = np.sqrt(2 * u.var(axis=1).mean())
    lags = np.unique(np.linspace(frames // 8 + 1, 2 * frames // 3, 128).astype(int))
    few = u[:4].reshape(len(u[:4]), frames, -1)[..., :: max(1, u[0, 0].size // 64)]
    if min(_distance(few, 1, lag) for lag in lags) < 0.35 * typical:  # a cycle, or a slow change
        return None
    if is_uniform[[0, -1]].all():
        return walls
    if wraps_round(u, 1):
        return "time ends where it began, as periodic space does, and the last axis does not"
    means = (u.mean(axis=1), np.trapezoid(u, axis=1) / (frames - 1))
    drift = min(np.ptp(x, axis=-2).max() for x in means)
    if (
        last == u.ndim - 2
        and drift < 1e-3 * typical < np.ptp(u.mean(axis=last), axis=1).max() / 100
    ):
        return "the mean over time is the same at every point, as a conserved mean would be"
    return None


def _is_flattened(u: np.ndarray) -> bool:
    """Whether frames √count apart are alike, as the rows of a flattened square grid are."""
    side = round(u.shape[1] ** 0.5)
    return side > 3 and _distance(u, 1, side) < _distance(u, 1, side // 2)
