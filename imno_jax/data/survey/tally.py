"""The one pass over the training split: what it adds up and what it keeps, in bounded memory."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imno_jax.core.arrays import HostFrames
from imno_jax.data.splits import Split, subsample
from imno_jax.data.survey.boundaries import MOST_LINES, Lines, lines_along
from imno_jax.data.trajectories import Trajectories, Windows
from imno_jax.schema.codec import check_finite_inputs

MOST_VALUES = 2**24
FEWEST_FRAMES = 64
WINDOW_VALUES = 2**20
LONGEST_WINDOW = 200
KEPT_VALUES = 2**20


@dataclass
class Moments:
    """The mean, the deviation and the range of each channel, over the values that are not NaN."""

    pieces: list[np.ndarray] = field(default_factory=list)

    def add(self, u: np.ndarray, weight: float = 1) -> None:
        """At a `weight` of 0, `u` only widens the range."""
        rows = []
        for x in np.moveaxis(u, -1, 0):
            x = x[~np.isnan(x)].astype(float) if np.isnan(x).any() else x.astype(float)
            rows.append(
                (weight * x.size, x.mean(), x.var(), x.min(), x.max())
                if x.size
                else (0, 0, 0, np.inf, -np.inf)
            )
        self.pieces.append(np.transpose(rows))

    def total(self) -> tuple[np.ndarray, ...]:
        """(mean, deviation, least, greatest)."""
        counts, means, variances, lows, highs = np.stack(self.pieces, axis=1)
        shares, low, high = counts / counts.sum(axis=0), lows.min(axis=0), highs.max(axis=0)
        mean = np.sum(shares * means, axis=0)
        variance = np.sum(shares * (variances + (means - mean) ** 2), axis=0)
        return mean, np.where(high > low, np.sqrt(variance), 0), low, high


@dataclass
class Tally:
    """Lists have an entry for each piece that was read.

    Attributes:
        means: Each window's spatial means, as (window, time, *end weights, channels). Along each
            axis, the end points weigh 1 or 1/2.
        sizes: The RMS deviation from the spatial mean, as (window, time, channels).
        openings: The spatial mean of each run's first frame and the RMS deviation from it, as
            (2, run, channels).
        change, early_change: The most that each point changes in a window, and in the first half of
            a run.
        outside, missing: The points that are ever missing, and the share of values that are.
        signals: The change of each scalar signal in each step.
        sums, counts: Of the values at each point.
        starts, later: A few first frames of runs, and a few frames after them.
    """

    change: np.ndarray
    early_change: np.ndarray
    outside: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    lines: list[list[Lines]]
    values: Moments = field(default_factory=Moments)
    inputs: dict[str, Moments] = field(default_factory=dict)
    signals: dict[str, list[np.ndarray]] = field(default_factory=dict)
    means: list[np.ndarray] = field(default_factory=list)
    sizes: list[np.ndarray] = field(default_factory=list)
    openings: list[np.ndarray] = field(default_factory=list)
    starts: list[np.ndarray] = field(default_factory=list)
    later: list[np.ndarray] = field(default_factory=list)
    missing: list[float] = field(default_factory=list)
    frames: int = 0

    def means_with(self, halved: list[int]) -> list[np.ndarray]:
        """The means as (window, time, channels), with half weight at the ends of some axes."""
        index: tuple[Any, ...] = (slice(None), slice(None), *halved)
        return [x[index] for x in self.means]


def tally(data: Trajectories, part: Split) -> Tally:
    """Read the frames of `part` once, or of a large one a fixed random sample."""
    still = np.zeros((*data.shape, len(data.channels)))
    found = Tally(still, still, still > 0, still, still, [[] for _ in data.shape])
    pieces = list(covering(data, part, MOST_VALUES))
    total = sum(len(windows) for windows, _ in pieces)
    for windows, length in pieces:
        frames, share = data.read(windows, length), len(windows) / total
        missing = np.isnan(frames)
        found.frames += len(windows) * length
        found.values.add(frames)
        found.sums = found.sums + np.sum(frames, axis=(0, 1), dtype=float, where=~missing)
        found.counts = found.counts + np.sum(~missing, axis=(0, 1))
        found.missing.append(float(missing.mean()))
        found.outside |= missing.any(axis=(0, 1))
        inputs = data.read_inputs(windows, length)
        check_finite_inputs(inputs, missing.any(axis=(1, -1)))
        for name, values in inputs.items():
            found.inputs.setdefault(name, Moments()).add(values)
            if values.shape[1:] == (length, 1):
                found.signals.setdefault(name, []).append(np.diff(values, axis=1).ravel())
        for axis, lines in enumerate(found.lines):
            lines.append(lines_along(frames, axis, math.ceil(share * MOST_LINES)))
        rows = np.searchsorted(part.runs, windows[:, 0])
        times = windows[:, 1, None] + np.arange(length)
        _add_changes(
            found, frames, times <= np.ceil((part.starts + part.stops - 1) / 2)[rows, None]
        )
        means, sizes = _means_and_sizes(frames, missing)
        found.means.append(means)
        found.sizes.append(sizes)
        kept = math.ceil(share * np.clip(KEPT_VALUES // data.frame_values, 4, 256))
        found.starts.append(frames[times == part.starts[rows, None]][:kept])
        moments = np.unique(np.geomspace(1, length - 1, 4).astype(int)) if length > 1 else [0]
        found.later.append(np.concatenate(frames[:kept, moments]))
    _add_openings(found, data, part)
    return found


def covering(data: Trajectories, part: Split, most_values: int) -> Iterator[tuple[Windows, int]]:
    """(windows, their length) that hold every frame of `part`, or a sample with the runs' ends."""
    longest = min(LONGEST_WINDOW, max(7, WINDOW_VALUES // data.frame_values))
    most_frames = max(FEWEST_FRAMES, most_values // data.frame_values)
    share = min(1.0, most_frames / (part.stops - part.starts).sum())
    lengths = np.minimum(part.steps, longest)
    for steps in np.unique(lengths):
        own = Split(*(x[lengths == steps] for x in (part.runs, part.starts, part.stops)))
        firsts = replace(own, stops=own.starts + steps + 1).tile(steps, 1)
        lasts = replace(own, starts=own.stops - steps - 1).tile(steps, 1)
        every = np.unique(np.concatenate([own.tile(steps, max(1, steps)), lasts]), axis=0)
        count = math.ceil(share * len(every))
        ends = (subsample(x, min(count // 8, math.ceil(share * len(x)))) for x in (firsts, lasts))
        windows = np.unique(np.concatenate([subsample(every, count), *ends]), axis=0)
        yield from ((piece, steps + 1) for piece in data.batches(windows, steps + 1))


def _add_changes(found: Tally, frames: HostFrames, is_early: np.ndarray) -> None:
    change = np.abs(frames - frames[:, :1])
    found.change = np.fmax(found.change, np.fmax.reduce(change, axis=(0, 1)))
    found.early_change = np.fmax(found.early_change, np.fmax.reduce(change[is_early], initial=0))


def _add_openings(found: Tally, data: Trajectories, part: Split) -> None:
    """A sample skips whole runs, and with them the rare ones. One frame of each is cheap."""
    firsts = np.stack([part.runs, part.starts], axis=-1)
    most = max(FEWEST_FRAMES, 4 * MOST_VALUES // data.frame_values)
    for windows in data.batches(subsample(firsts, most), 1):
        frames = data.read(windows, 1)
        found.values.add(frames, weight=0)
        for name, values in data.read_inputs(windows, 1).items():
            found.inputs[name].add(values, weight=0)
        means, sizes = _means_and_sizes(frames, np.isnan(frames))
        found.openings.append(
            np.stack([means.reshape(len(means), -1, means.shape[-1])[:, 0], sizes[:, 0]])
        )


def _means_and_sizes(frames: HostFrames, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shape = frames.shape[2:-1]
    weights = np.ones((*shape, 2 ** len(shape)))
    for column, ends in enumerate(itertools.product((1, 0.5), repeat=len(shape))):
        for axis, end in enumerate(ends):
            np.moveaxis(weights[..., column], axis, 0)[[0, -1]] *= end
    weights = weights.reshape(math.prod(shape), -1)
    u, inside = (
        np.moveaxis(x, -1, 2).reshape(*x.shape[:2], x.shape[-1], -1) for x in (frames, ~missing)
    )
    is_whole = not missing.any()
    u = (u if is_whole else np.where(inside, u, 0)).astype(float)
    means = u @ weights / (weights.sum(axis=0) if is_whole else np.maximum(inside @ weights, 1))
    u -= means[..., :1]
    u = u if is_whole else u * inside
    sizes = np.sqrt(np.einsum("...p,...p->...", u, u) / np.maximum(inside.sum(axis=-1), 1))
    return means.swapaxes(2, 3).reshape(*means.shape[:2], *[2] * len(shape), -1), sizes
