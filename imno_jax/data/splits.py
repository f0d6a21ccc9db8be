"""Training, validation and test splits, and the windows that are drawn from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from imno_jax.core.arrays import HostFrames
from imno_jax.core.errors import InputError
from imno_jax.data.trajectories import Trajectories

Windows = Int[np.ndarray, "windows 2"]
"""Rows of (trajectory, first frame)."""

LONGEST_SCORED_WHOLE = 200
HORIZON_WHEN_LONG = 20
BATCH_VALUES = 2**23


@dataclass(frozen=True, eq=False)
class Split:
    """Some frames of some trajectories."""

    trajectories: np.ndarray
    frames: range

    def tile(self, steps: int) -> Windows:
        """Consecutive windows of `steps` steps, each starting where the last one ended."""
        starts = self.frames[: len(self.frames) - steps : steps]
        return np.stack(np.meshgrid(self.trajectories, starts, indexing="ij"), -1).reshape(-1, 2)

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

        A share `first_frame` is moved to the start of its trajectory, where transients are rare
        and hard, and a share `early` to a time that is uniform on a logarithmic scale. An item
        depends on its number alone, so a resumed run draws the same ones.
        """
        starts = self.frames[: len(self.frames) - steps : stride]
        total = len(self.trajectories) * len(starts)
        epochs, places = np.divmod(np.arange(first, first + count), total)
        chosen, chance = np.empty(count, int), np.empty(count)
        for epoch in np.unique(epochs):
            here = epochs == epoch
            chosen[here], chance[here] = (
                x[places[here]] for x in _shuffle(seed, int(epoch), total)
            )
        rows, columns = np.divmod(chosen, len(starts))
        early_columns = ((len(starts) + 1) ** (columns / len(starts))).astype(int) - 1
        columns = np.where(chance >= 1 - early, early_columns, columns)
        offsets = np.where(chance < first_frame, 0, columns * stride)
        return np.stack([self.trajectories[rows], self.frames.start + offsets], axis=-1)


@lru_cache(maxsize=8)
def _shuffle(seed: int, epoch: int, total: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, epoch])
    return rng.permutation(total), rng.random(total, np.float32)


class Splits(NamedTuple):
    train: Split
    validation: Split
    test: Split
    horizon: int
    """The steps of a scored forecast."""


def scoring_horizon(data: Trajectories, requested: int | None) -> int:
    steps = data.frames - 1
    if requested is not None and requested > steps:
        raise InputError(f"data.horizon is {requested}, but trajectories have {steps} steps.")
    default = data.horizon or (steps if steps <= LONGEST_SCORED_WHOLE else HORIZON_WHEN_LONG)
    return requested or min(default, steps)


def deal(count: int, seed: int) -> list[np.ndarray]:
    """The trajectories for training, validation and testing."""
    held, order = max(1, count // 10), np.random.default_rng(seed).permutation(count)
    return [np.sort(group) for group in np.split(order, [count - 2 * held, count - held])]


def split(data: Trajectories, seed: int, horizon: int | None = None) -> Splits:
    """8:1:1 by trajectory at random, or in time with gaps when there are too few trajectories."""
    count, frames = data.count, data.frames
    if frames < 2:
        raise InputError(f"{data.parts[0].name} has a single frame; learning a step takes two.")
    if count >= 5 or (count >= 3 and frames <= LONGEST_SCORED_WHOLE):
        train, validation, test = (Split(group, range(frames)) for group in deal(count, seed))
        return Splits(train, validation, test, scoring_horizon(data, horizon))
    horizon = horizon or max(1, min(HORIZON_WHEN_LONG, frames // 8))
    held, gap = max(frames // 10, horizon + 1), max(1, min(horizon, frames // 20))
    end = frames - 2 * (held + gap)
    if end < 2:
        raise InputError(
            f"{count} trajectories of {frames} frames are too few to split into training, "
            f"validation and test data with a horizon of {horizon}."
        )
    spans = range(end), range(end + gap, end + gap + held), range(frames - held, frames)
    train, validation, test = (Split(np.arange(count), span) for span in spans)
    return Splits(train, validation, test, horizon)


def spread(windows: Windows, most: int) -> Windows:
    """At most `most` of the windows, always the same ones."""
    return windows[np.sort(np.random.default_rng(0).permutation(len(windows))[: max(1, most)])]


def batches(data: Trajectories, windows: Windows, length: int) -> Iterator[HostFrames]:
    """Read windows a bounded number of values at a time."""
    size = max(1, BATCH_VALUES // (length * data.frame_values))
    for first in range(0, len(windows), size):
        yield data.read(windows[first : first + size], length)
