"""Windows of the data as a network sees them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from imno_jax.core.arrays import HostFrames, Shape
from imno_jax.data.splits import Split, Splits
from imno_jax.data.trajectories import Trajectories, Windows
from imno_jax.schema.codec import ByKind, inputs_to_network, to_network
from imno_jax.schema.description import IN_SPACE, Description
from imno_jax.schema.domain import Reflection
from imno_jax.spectral import resample

FIRST_FRAMES = 0.1
"""The share of a sample that is drawn at the start of a run, where states are roughest."""


class Batch(NamedTuple):
    """The frames that a forecast starts from, those that it should reach, and its inputs."""

    past: HostFrames
    future: HostFrames
    inputs: ByKind


@dataclass(frozen=True)
class Examples:
    """`shape` is the training grid, and `history` the frames that a forecast starts from.

    With `reflections`, mirror images of the runs are numbered on from the data's own.
    """

    data: Trajectories
    splits: Splits
    description: Description
    shape: Shape
    history: int = 1
    reflections: tuple[Reflection, ...] = ()

    def with_mirror_images(self, reflections: tuple[Reflection, ...]) -> Self:
        """Add every combination of the reflections of each run to the training split."""
        own, copies = self.splits.train, 2 ** len(reflections)
        runs = (own.runs + self.data.count * np.arange(copies)[:, None]).ravel()
        train = Split(runs, np.tile(own.starts, copies), np.tile(own.stops, copies))
        return replace(self, splits=replace(self.splits, train=train), reflections=reflections)

    def reflected(self, frames: HostFrames, index: int) -> HostFrames:
        """A channel that changes sign does so about its physical zero."""
        axis, signs = self.reflections[index]
        zeros = self.description.normalisation.zeros.astype(frames.dtype)
        flipped = np.flip(frames, 2 + axis)
        return np.where(np.array(signs) < 0, 2 * zeros - flipped, flipped)

    def frames(self, windows: Windows, length: int) -> HostFrames:
        frames = to_network(self.description, self.data.read(self._original(windows), length))
        for index in range(len(self.reflections)):
            rows = (windows[:, 0] // self.data.count >> index) % 2 == 1
            frames[rows] = self.reflected(frames[rows], index)
        return resample(frames, self.shape, first_axis=2).astype(np.float32, copy=False)

    def inputs(self, windows: Windows, length: int) -> ByKind:
        inputs = inputs_to_network(
            self.description, self.data.read_inputs(self._original(windows), length)
        )
        return {
            kind: (resample(x, self.shape, first_axis=2) if kind in IN_SPACE else x).astype(
                np.float32
            )
            for kind, x in inputs.items()
        }

    def read(self, windows: Windows, steps: int) -> Batch:
        """Forecasts of `steps` steps, from the frames that `windows` name."""
        frames = self.frames(windows - np.array([0, self.history - 1]), self.history + steps)
        past, future = np.split(frames, [self.history], axis=1)
        return Batch(past, future, self.inputs(windows, steps + 1))

    def pairs(
        self, count: int, piece_values: int, first_frame: float | None = None
    ) -> Iterator[Batch]:
        """Single steps of the training split, at most `count` of them, in equal pieces.

        A share `first_frame` starts a run: by default FIRST_FRAMES, unless every step is taken.
        """
        train = self.splits.train
        available = int(train.steps.sum())
        count = min(count, available)
        pieces = -(-count // max(1, piece_values // self.data.frame_values))
        size = -(-count // pieces)
        if first_frame is None:
            first_frame = FIRST_FRAMES * (count < available)
        windows = train.draw(0, 0, pieces * size, 1, first_frame=first_frame)
        return (self.read(piece, 1) for piece in np.split(windows, pieces))

    def _original(self, windows: Windows) -> Windows:
        return np.stack([windows[:, 0] % self.data.count, windows[:, 1]], axis=-1)
