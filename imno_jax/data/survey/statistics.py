"""What the tally shows: held values, conserved means, noise, and how fine a grid is needed."""

import math
from collections.abc import Sequence

import numpy as np

from imno_jax.core.arrays import HostStates, Shape
from imno_jax.data.survey.boundaries import Lines
from imno_jax.schema.domain import point_weights
from imno_jax.spectral import resample

STILL = 1e-7
"""A change below this share of a channel's deviation is rounding."""
CONSERVED_DRIFT = 1e-3
FEWEST_COARSE_POINTS = 32
FEWEST_RUNS_FOR_PROPORTION = 16


def held_values(
    change: np.ndarray, early_change: np.ndarray, walled: tuple[int, ...]
) -> np.ndarray:
    """The points of (*space, channels) that are held, given their changes over the deviation.

    A region that a front has not reached yet does not change either, nor does the tail of a pulse
    or the node of a standing wave. But a held region lies on a wall or is two points thick, and
    the points beside it change clearly, and from early on.
    """
    held, shape = change <= STILL, change.shape[:-1]
    on_a_wall = point_weights(shape, walled, 0) == 0
    for channel in np.flatnonzero(held.reshape(-1, held.shape[-1]).any(axis=0)):
        from scipy import ndimage

        still = held[..., channel].copy()
        thick = ndimage.binary_opening(still, np.ones((2,) * len(shape)))
        regions, count = ndimage.label(thick | (still & on_a_wall))
        for label in range(1, count + 1):
            border = ndimage.binary_dilation(regions == label) & ~still
            is_abrupt = change[border, channel].max(initial=0) > 1e3 * STILL
            is_speck = np.sum(regions == label) < 0.1 * still.size / max(shape)
            if is_speck or not (is_abrupt and np.all(early_change[border, channel] > STILL)):
                regions[regions == label] = 0
        held[..., channel] = regions > 0
    return held


def mean_drift(means: Sequence[np.ndarray]) -> np.ndarray:
    """How far each channel's mean moves, from (window, time, channels). Averaging removes noise."""
    lasting = np.concatenate([x[:, min(1, x.shape[1] - 1) :].mean(axis=1) - x[:, 0] for x in means])
    passing = np.concatenate([x.std(axis=1) for x in means]).mean(axis=0)
    return np.maximum(np.sqrt(np.mean(lasting**2, axis=0)), passing / 5)


def white_noise(lines: Lines) -> np.ndarray:
    """Each channel's noise, or 0.

    Only for white noise do differences of every order give the same estimate.
    Their medians take no notice of a few sharp fronts.
    """
    if lines.shape[-1] < 12:
        return np.zeros(len(lines))
    low, high = (
        np.median(np.abs(np.diff(lines, n)), axis=(1, 2)) / (0.6745 * math.comb(2 * n, n) ** 0.5)
        for n in (4, 8)
    )
    return np.where(high > 0.85 * low, high, 0)


def period(changes: np.ndarray) -> float | None:
    """The period of a signal with these changes, if it rises evenly and then wraps round."""
    rises, falls = changes[changes >= 0], changes[changes < 0]
    if not 0 < 2 * len(falls) < len(rises):
        return None
    turn = float(rises.mean() - falls.mean())
    is_even = max(np.ptp(rises), np.ptp(falls)) < 1e-3 * rises.mean()
    return turn if is_even else None


def proportional_floors(
    means: np.ndarray, sizes: np.ndarray, physical_zeros: np.ndarray
) -> tuple[tuple[float, ...], ...]:
    """`Domain.floors` for channels whose fluctuations grow with their mean, from (runs, channels).

    The level z at which they vanish is fitted, size ∝ mean - z, so the data may have any offset.
    That fit is loose, so physical zero is preferred wherever it does about as well.
    """
    floors: list[tuple[float, ...]] = []
    for mean, size, physical in zip(means.T, sizes.T, physical_zeros, strict=True):
        floors.append(())
        mean, size = mean[size > 1e-6], size[size > 1e-6]
        if len(mean) < FEWEST_RUNS_FOR_PROPORTION or np.ptp(mean) < 0.1:
            continue
        zeros = mean.min() - np.ptp(mean) * np.geomspace(1e-3, 3, 60)
        zeros = np.append(zeros, physical if physical < mean.min() else zeros[-1])
        scatter = np.var(np.log(size) - np.log(mean - zeros[:, None]), axis=1)
        is_physical = physical < mean.min() and scatter[-1] < 1.15 * scatter.min()
        zero = float(physical if is_physical else zeros[scatter.argmin()])
        if scatter.min() < (0.9 - 6 / len(mean)) * np.log(size).var() and zero < 0:
            floors[-1] = (float(mean.min() + zero) / 2, zero)
    return tuple(floors) if any(floors) else ()


def coarsest_shape(
    later: HostStates, starts: HostStates, axes: tuple[int, ...], fewest: int, rounding: np.ndarray
) -> Shape:
    """Halve the grid along `axes` for as long as that loses next to nothing.

    Forecast frames must survive to 2e-5, or to their `rounding`. Initial states may lose 1%:
    scales that are gone one frame later have had little time to act on the others.
    """

    def survives(u: np.ndarray, shape: Shape, tolerance: float) -> bool:
        space = tuple(range(1, u.ndim - 1))
        u = u - u.mean(axis=space, keepdims=True, dtype=float)
        lost = u - resample(resample(u, shape, first_axis=1), u.shape[1:-1], first_axis=1)
        lost_energy, energy = (np.mean(x**2, axis=(0, *space)) for x in (lost, u))
        return bool(np.all(lost_energy <= tolerance**2 * energy + rounding**2))

    shape = later.shape[1:-1]
    for axis in axes:
        while shape[axis] // 2 >= max(fewest, FEWEST_COARSE_POINTS):
            halved = (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :])
            if not (survives(later, halved, 2e-5) and survives(starts, halved, 1e-2)):
                break
            shape = halved
    return shape
