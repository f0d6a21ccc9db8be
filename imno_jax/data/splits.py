"""Training, validation and test splits, and the windows that are drawn from them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from imno_jax.core.errors import InputError, counted
from imno_jax.data.trajectories import Trajectories, Windows

NAMES = ("train", "validation", "test")
LONGEST_SCORED_WHOLE = 200
HORIZON_WHEN_LONG = 20
FORECAST_VALUES = 20 * 2**20


@dataclass(frozen=True, eq=False)
class Split:
    """Some runs, and for each the frames from `starts` up to `stops`."""

    runs: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def whole(cls, data: Trajectories, runs: np.ndarray | None = None) -> Self:
        runs = np.arange(data.count) if runs is None else runs
        return cls(runs, np.zeros_like(runs), data.lengths[runs])

    @property
    def steps(self) -> np.ndarray:
        """The number of steps in each run."""
        return np.maximum(self.stops - self.starts - 1, 0)

    def after(self, frames: int) -> Self:
        """Without the first frames of each run, which a model with history needs as its past."""
        return replace(self, starts=np.maximum(self.starts, frames))

    def counts(self, steps: int, stride: int = 1) -> np.ndarray:
        """How many windows of `steps` steps each run has, with starts `stride` frames apart."""
        return np.maximum((self.stops - self.starts - 1 - steps) // stride + 1, 0)

    def tile(self, steps: int, stride: int | None = None) -> Windows:
        """Windows of `steps` steps. By default each starts where the last one ended."""
        counts = self.counts(steps, stride := stride or steps)
        rows = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(counts.sum()) - (np.cumsum(counts) - counts)[rows]
        return np.stack([self.runs[rows], self.starts[rows] + stride * places], axis=-1)

    def draw(
        self,
        seed: int,
        first: int,
        count: int,
        steps: int,
        stride: int = 1,
        first_frame: float = 0,
        early: float = 0,
    ) -> Windows:
        """Items `first` to `first + count` of an endless shuffle of the windows, epoch by epoch.

        A share `first_frame` is moved to the start of its run, where transients are rare and hard,
        and a share `early` to a time that is uniform on a logarithmic scale. An item depends on
        its number alone, so a resumed run draws the same ones.
        """
        counts = self.counts(steps, stride)
        ends = np.cumsum(counts)
        epochs, places = np.divmod(np.arange(first, first + count), ends[-1])
        chosen, chance = np.empty(count, int), np.empty(count)
        for epoch in np.unique(epochs):
            here = epochs == epoch
            order, chances = _shuffle(seed, int(epoch), int(ends[-1]))
            chosen[here], chance[here] = order[places[here]], chances[places[here]]
        rows = np.searchsorted(ends, chosen, side="right")
        columns = chosen - ends[rows] + counts[rows]
        early_columns = ((counts[rows] + 1) ** (columns / counts[rows])).astype(int) - 1
        columns = np.where(chance >= 1 - early, early_columns, columns)
        offsets = np.where(chance < first_frame, 0, columns * stride)
        return np.stack([self.runs[rows], self.starts[rows] + offsets], axis=-1)


@lru_cache(maxsize=8)
def _shuffle(seed: int, epoch: int, total: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, epoch])
    return rng.permutation(total), rng.random(total, np.float32)


@dataclass(frozen=True)
class Splits:
    """`horizon` is the steps of a scored forecast, and `method` says how the split was made."""

    train: Split
    validation: Split
    test: Split
    horizon: int
    method: str

    @property
    def is_in_time(self) -> bool:
        """Whether the same runs give the training frames and the test frames."""
        return bool(np.isin(self.test.runs, self.train.runs).any())

    def with_history(self, history: int) -> Self:
        """The same splits, for a model that reads `history` frames."""
        train, validation, test = (getattr(self, name).after(history - 1) for name in NAMES)
        most = min(int(part.steps.max()) for part in (validation, test))
        if not (most and train.steps.max()):
            raise InputError(f"The runs are too short for a history of {history} frames.")
        return type(self)(train, validation, test, min(self.horizon, most), self.method)

    def __str__(self) -> str:
        def size(part: Split) -> str:
            frames = int((part.stops - part.starts).sum())
            return f"{counted(len(part.runs), 'run')}, {counted(frames, 'frame')}"

        return "; ".join(f"{name} {size(getattr(self, name))}" for name in NAMES)


def scoring_horizon(data: Trajectories, part: Split, requested: int | None) -> int:
    """The steps of a scored forecast on whole runs: by default, all that the shortest has."""
    shortest, longest = int(part.steps[part.steps > 0].min()), int(part.steps.max())
    if requested is not None and requested > longest:
        raise InputError(f"data.horizon is {requested}, but trajectories have {longest} steps.")
    default = data.horizon or (shortest if shortest <= LONGEST_SCORED_WHOLE else HORIZON_WHEN_LONG)
    return requested or min(default, shortest, _longest_forecast(data))


def _longest_forecast(data: Trajectories) -> int:
    """On a large grid, a forecast is scored over as many steps as can be held at once."""
    return max(1, FORECAST_VALUES // data.frame_values)


def split_at_random(count: int, seed: int) -> list[np.ndarray]:
    """The runs for training, validation and testing, 8:1:1."""
    held, order = max(1, count // 10), np.random.default_rng(seed).permutation(count)
    return [np.sort(group) for group in np.split(order, [count - 2 * held, count - held])]


def split(
    data: Trajectories, seed: int, horizon: int | None = None, originals: np.ndarray | None = None
) -> Splits:
    """As the user gave them; or 8:1:1 by run; or in time, when there are too few runs.

    `originals` has for each run the first one that it is a copy of. Copies share a split.
    """
    if data.lengths.min() < 2:
        raise InputError(
            f"{data.locate(int(data.lengths.argmin()))[0][0].name} has a single frame; learning a "
            "step takes two. If its axes were misread, set data.axes."
        )
    originals = np.arange(data.count) if originals is None else originals
    if len({chain[0].split or "train" for chain in data.chains}) > 1:
        groups, method = _as_given(data, seed, originals)
    else:
        distinct = np.unique(originals)
        if len(distinct) < (3 if data.frames <= LONGEST_SCORED_WHOLE else 5):
            return _in_time(data, horizon)
        chosen = split_at_random(len(distinct), seed)
        groups = [np.flatnonzero(np.isin(originals, distinct[rows])) for rows in chosen]
        copies = data.count - len(distinct)
        method = "by run, at random" + (
            f"; {copies:,} copies stay with their originals" * (copies > 0)
        )
    train, validation, test = (Split.whole(data, runs) for runs in groups)
    steps = min(scoring_horizon(data, part, horizon) for part in (validation, test))
    return Splits(train, validation, test, steps, method)


def _as_given(data: Trajectories, seed: int, originals: np.ndarray) -> tuple[list[np.ndarray], str]:
    """A held-out split that was not given is taken from the training runs."""
    labels = data.for_each_run([NAMES.index(chain[0].split or "train") for chain in data.chains])
    leaked = (labels == 0) & np.isin(originals, originals[labels > 0])
    labels[leaked] = -1
    method = "as given"
    if leaked.any():
        method += f"; training leaves out {leaked.sum():,} copies of held-out runs"
    spare = np.random.default_rng(seed).permutation(np.unique(originals[labels == 0]))
    share = max(1, len(spare) // 10)
    for label in (1, 2):
        if label not in labels:
            labels[np.isin(originals, spare[:share])], spare = label, spare[share:]
            method += f"; {NAMES[label]} runs are drawn from the training ones"
    if not len(spare):
        raise InputError(f"The given splits of {data.name} leave no run to train on.")
    return [np.flatnonzero(labels == label) for label in range(3)], method


def _in_time(data: Trajectories, horizon: int | None) -> Splits:
    """The last two tenths of each run are held out, with gaps. A short run only trains."""
    frames, runs = data.lengths, np.arange(data.count)
    horizon = horizon or max(1, min(HORIZON_WHEN_LONG, data.frames // 8, _longest_forecast(data)))
    held, gap = np.maximum(frames // 10, horizon + 1), np.clip(frames // 20, 1, horizon)
    end = frames - 2 * (held + gap)
    long = end >= 2
    if not long.any():
        raise InputError(
            f"{data.count} trajectories of {data.frames} frames are too few to split into "
            f"training, validation and test data with a horizon of {horizon}."
        )
    return Splits(
        Split(runs, 0 * runs, np.where(long, end, frames)),
        Split(runs[long], (end + gap)[long], (end + gap + held)[long]),
        Split(runs[long], (frames - held)[long], frames[long]),
        horizon,
        "in time, as there are few runs",
    )


def subsample(windows: Windows, most: int) -> Windows:
    """At most `most` of the windows, always the same ones."""
    return windows[np.sort(np.random.default_rng(0).permutation(len(windows))[: max(1, most)])]
