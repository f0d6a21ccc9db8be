"""Windows of the data as a network sees them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imno_jax.core.arrays import HostFrames, Shape
from imno_jax.data.splits import Splits
from imno_jax.data.trajectories import Trajectories, Windows
from imno_jax.schema.codec import ByKind, inputs_to_network, to_network
from imno_jax.schema.description import IN_SPACE, Description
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
    """`shape` is the training grid, and `history` the frames that a forecast starts from."""

    data: Trajectories
    splits: Splits
    description: Description
    shape: Shape
    history: int = 1

    def frames(self, windows: Windows, length: int) -> HostFrames:
        frames = to_network(self.description, self.data.read(windows, length))
        return resample(frames, self.shape, first_axis=2).astype(np.float32, copy=False)

    def inputs(self, windows: Windows, length: int) -> ByKind:
        inputs = inputs_to_network(self.description, self.data.read_inputs(windows, length))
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
