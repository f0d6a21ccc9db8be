"""Forecasting from one file to another, in constant memory."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from imno_jax.core.arrays import HostFrames, HostStates
from imno_jax.core.checks import check_memory, check_steps
from imno_jax.core.config import DataConfig
from imno_jax.core.errors import InputError
from imno_jax.core.files import atomic, check_writable
from imno_jax.data.formats.pdebench import create_layout
from imno_jax.inference.matching import open_for
from imno_jax.inference.surrogate import Surrogate
from imno_jax.spectral import Grid

BATCH_VALUES = 2**16


def initial_states(model: Surrogate, config: DataConfig, frame: int = 0) -> HostStates:
    """One frame of each trajectory in a file, or its states if it has no time axis."""
    data = open_for(model, config, states=True)
    if not -data.frames <= frame < data.frames:
        raise InputError(f"There is no frame {frame}: {config.source} has {data.frames}.")
    check_memory(8 * data.count * data.frame_values, f"One frame of {config.source}")
    return replace(data, times=data.times[frame % data.frames :][:1]).load()[:, 0]


def predict(
    model: Surrogate,
    u0: HostStates,
    steps: int,
    path: Path,
    overwrite: bool = False,
    fast_forward: bool = False,
    every: int = 1,
) -> None:
    """Write rollouts, with u0 as frame 0, as a NumPy array or in PDEBench's layout."""
    check_steps(steps, every=every)
    description, shape = model.description, (len(u0), steps // every + 1, *u0.shape[1:])
    check_writable(path, shape[1] * u0.nbytes, overwrite)
    size = max(1, BATCH_VALUES // u0[0].size)

    def pieces() -> Iterator[tuple[int, int, HostFrames]]:
        for first in range(0, len(u0), size):
            states, time = u0[first : first + size], 1
            yield first, 0, states[:, None]
            for frames in model.stream(states, steps, fast_forward, every):
                yield first, time, frames
                time += frames.shape[1]

    with atomic(path) as scratch:
        if path.suffix == ".npy":
            start = np.lib.format.open_memmap(scratch, "w+", np.float32, shape).offset
            with scratch.open("r+b") as array:  # plain writes: mapped pages would count as memory
                for first, time, frames in pieces():
                    for row, trajectory in enumerate(frames, first):
                        array.seek(start + (row * shape[1] + time) * u0[0].nbytes)
                        array.write(trajectory.astype(np.float32).tobytes())
            return
        with h5py.File(scratch, "w") as file:
            grid, dt = _grid(model, u0.shape[1:-1]), description.dt and every * description.dt
            datasets = create_layout(file, shape, description.channels, grid, dt)
            for first, time, frames in pieces():
                rows, times = slice(first, first + len(frames)), slice(time, time + frames.shape[1])
                for channel, dataset in enumerate(datasets):
                    dataset[rows, times] = frames[..., channel]


def _grid(model: Surrogate, shape: tuple[int, ...]) -> Grid:
    own = model.description
    lengths = own.lengths or (1.0,) * len(shape)
    axes = enumerate(zip(shape, lengths, strict=True))
    return Grid(shape, tuple(x * n / (n - (axis in own.closed)) for axis, (n, x) in axes))
