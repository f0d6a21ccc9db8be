"""The few windows of frames to which an equation is fitted."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from imno_jax.core.arrays import HostFrames, Shape
from imno_jax.data.examples import Examples
from imno_jax.data.splits import Split, subsample
from imno_jax.data.survey.conclusions import NOTABLE_NOISE
from imno_jax.data.survey.statistics import white_noise
from imno_jax.data.trajectories import Windows
from imno_jax.schema.description import PARAMETER
from imno_jax.spectral import resample

POOL_VALUES = 2**21
FORECAST_VALUES = 2**20
FEWEST_WINDOWS = 6
MOST_WINDOWS = 512
LARGE_FRAMES = 2**17
NOISY_STEPS = 8
ROUNDING = 1e-7
LOSSLESS = 1e-6
FEWEST_POINTS = 32


@dataclass(frozen=True)
class Samples:
    """Windows in normalised units, and in double precision.

    Attributes:
        frames: The first of each window is its start.
        parameters: As (windows, parameters).
        noise: The RMS of each channel's white noise, or of its rounding.
    """

    frames: HostFrames
    parameters: np.ndarray
    noise: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.frames.shape[2:-1]

    @property
    def steps(self) -> int:
        return self.frames.shape[1] - 1

    @property
    def changes(self) -> np.ndarray:
        """How much each window changes in its first step."""
        return (self.frames[:, 1] - self.frames[:, 0]).reshape(len(self), -1).std(axis=1)

    @property
    def is_noisy(self) -> bool:
        return self.steps > 1

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.frames[rows], self.parameters[rows], self.noise)

    def on_grid(self, shape: Shape) -> Self:
        kept = math.sqrt(math.prod(shape) / math.prod(self.shape))
        noise = np.maximum(kept * self.noise, ROUNDING)
        return replace(self, frames=resample(self.frames, shape, first_axis=2), noise=noise)

    def few(self, values: int) -> Self:
        """About that many values, from windows that range from the calmest to the liveliest."""
        size = self.frames[0, 1:].size
        count = max(2, min(FEWEST_WINDOWS, LARGE_FRAMES // size), values // size)
        if self.parameters.size:
            count = max(count, 3 * FEWEST_WINDOWS)
        places = np.unique(np.linspace(0, len(self) - 1, count).round().astype(int))
        return self[np.argsort(self.changes)[places]]


def draw(examples: Examples, part: Split) -> Samples:
    """Single steps. Noise biases those, so noisy data give longer windows."""
    description = examples.description
    steps = 1 if not description.noise else min(NOISY_STEPS + 1, -(-int(part.steps.max()) // 2))
    most = np.clip(POOL_VALUES // examples.data.frame_values, 2 * FEWEST_WINDOWS, MOST_WINDOWS)
    count = min(most, part.counts(steps).sum())
    windows = part.draw(0, 0, count, steps, first_frame=0.05, early=0.3)
    windows = np.unique([*windows, part.tile(steps)[0]], axis=0)  # at least one opens a run
    frames, parameters = _read(examples, windows, steps)
    lines = np.moveaxis(frames[:, -1], -1, 0).reshape(frames.shape[-1], -1, frames.shape[-2])
    rounding = np.finfo(examples.data.dtype).eps * np.abs(description.normalisation.zeros) / 2
    noise = white_noise(lines[:, :1024])
    if description.noise:
        noise = np.where(noise > 0, noise, description.noise)
    else:  # fine detail can look like noise, and the survey has found none to speak of
        noise *= noise < NOTABLE_NOISE
    noise = np.maximum(noise, np.maximum(rounding, ROUNDING))
    return Samples(frames, parameters, noise)


def whole_forecasts(examples: Examples) -> Samples:
    """Some of the validation split."""
    steps = examples.splits.horizon
    most = FORECAST_VALUES // (steps * examples.data.frame_values)
    windows = subsample(examples.splits.validation.tile(steps), most)
    return Samples(*_read(examples, windows, steps), np.full(1, ROUNDING))


def _read(examples: Examples, windows: Windows, steps: int) -> tuple[HostFrames, np.ndarray]:
    parameters = examples.inputs(windows, 1).get(PARAMETER, np.zeros((len(windows), 1, 0)))
    return examples.frames(windows, steps + 1).astype(float), parameters[:, 0].astype(float)


def coarsest_grid(samples: Samples) -> Shape:
    """Halve each axis for as long as that loses only rounding from the frames after the start."""
    u, shape = samples.frames[:, -1], samples.shape
    tolerance = LOSSLESS + np.where(samples.noise < NOTABLE_NOISE, 1.5 * samples.noise, 0)
    for axis in range(len(shape)):
        while shape[axis] // 2 >= FEWEST_POINTS:
            halved = (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :])
            lost = u - resample(resample(u, halved, first_axis=1), samples.shape, first_axis=1)
            if np.any(np.sqrt(np.mean(lost**2, axis=tuple(range(1, u.ndim - 1)))) > tolerance):
                break
            shape = halved
    return shape
