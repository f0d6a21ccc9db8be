"""How a model says what fits its weights. The trainer carries each stage out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jax import Array

from imno_jax.core.arrays import PyTree, Shape
from imno_jax.core.config import Config
from imno_jax.data.examples import Examples


@dataclass(frozen=True)
class StageData:
    """What a stage may learn from.

    Attributes:
        long_runs: The runs for the manifold, which may be the same as `examples`.
        held: The values of (*space, channels) that never change along a run.
        dmd: Gives the weights of the least-squares linear model.
    """

    examples: Examples
    long_runs: Examples
    config: Config
    held: np.ndarray
    dmd: Callable[[], PyTree]


@dataclass(frozen=True)
class Fit:
    """A stage in closed form: `fit(data, params)` returns better weights.

    Fine-tuning skips a stage that `starts_afresh`.
    """

    name: str
    fit: Callable[[StageData, PyTree], PyTree]
    starts_afresh: bool = False


@dataclass(frozen=True)
class Objective:
    """A loss to minimise over some of the weights.

    Attributes:
        loss: From all weights and a batch of windows, to a loss for each window.
        trains: The path of the weights to change, but for those with a name in `fixed`.
        pool: Arrays of (runs, time, ...), from which windows of `frames` frames are cut.
        draw: From a generator and a shape, to the (run, first frame) of that many windows.
    """

    loss: Callable[[PyTree, PyTree], Array]
    trains: tuple[str, ...]
    pool: PyTree
    frames: int
    draw: Callable[[np.random.Generator, Shape], np.ndarray]
    steps: int
    batch: int
    rate: float
    fixed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Descent:
    """A stage of gradient descent on `objective(data, params)`. None skips it."""

    name: str
    objective: Callable[[StageData, PyTree], Objective | None]
    starts_afresh: bool = False


@dataclass(frozen=True)
class Training:
    """The main stage, on forecasts, as the config's `train` section sets it out."""

    name: str = "Training"
    starts_afresh: bool = False
    validates: bool = True


TRAINING = Training()
Stage = Fit | Descent | Training
