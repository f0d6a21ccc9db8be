"""Forecasting from one file to another, in constant memory."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from imno_jax.core.checks import check_steps
from imno_jax.core.config import DataConfig
from imno_jax.core.errors import InputError, counted
from imno_jax.core.files import atomic, check_writable
from imno_jax.data.coordinates import Coordinate
from imno_jax.data.formats.writers import Output, writer_for
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.matching import field_names, open_for, time_stride
from imno_jax.inference.requests import Request, check_grid
from imno_jax.inference.surrogate import Surrogate
from imno_jax.schema.codec import check_missing_points
from imno_jax.schema.description import CLOCKS, IN_TIME

BATCH_VALUES = 2**16
COUNTED = "step"
"""What the time axis of a forecast is called where its times are unknown."""


def predict(
    model: Surrogate,
    source: str,
    steps: int,
    path: Path,
    settings: Mapping[str, Any] = {},
    frame: int | None = None,
    every: int = 1,
    fast_forward: bool = False,
    overwrite: bool = False,
) -> None:
    """Forecast from each trajectory or state in a file, and write the result as that file has it.

    Args:
        model: A trained model.
        source: The file or folder, which also holds the model's inputs.
        steps, every, fast_forward: As in `Surrogate.rollout`.
        path: The file to write. Its ending gives the format.
        settings: Data settings, which say how to read `source`.
        frame: The frame to start from. By default, the first that has enough frames before it.
        overwrite: Whether to replace an existing file.
    """
    check_steps(steps, every=every)
    writer, data = writer_for(path), _open(model, DataConfig(source).updated(settings), frame)
    check_grid(model.description, model.network, data.shape)
    stride = 1  # the frames of `data` in one of the model's steps
    if model.history > 1 or any(x.kind in IN_TIME for x in model.description.inputs):
        data = data.strided(time_stride(model, data, settings))
    elif model.description.dt is None and data.frames > 1:
        stride = time_stride(model, data, settings)
    frame = min(model.history, int(data.lengths.min())) - 1 if frame is None else frame
    if not -data.lengths.min() <= frame < data.lengths.min():
        raise InputError(f"There is no frame {frame}: {source} has {data.lengths.min()}.")
    windows = np.stack([np.arange(data.count), frame % data.lengths], axis=1)
    time = _shared_times(model, data, windows, steps // every + 2, every, stride)
    output = _output(model, data, time, every)
    check_writable(
        path, output.count * output.frames * data.frame_values * data.dtype.itemsize, overwrite
    )
    size = max(1, BATCH_VALUES // data.frame_values)
    with atomic(path) as scratch, writer(scratch, output) as write:
        for first in range(0, data.count, size):
            request, done = _request(model, data, windows[first : first + size], steps), 1
            write(first, 0, data.layout.outward(request.start[:, None], data.ndim))
            for frames in model.pieces(request, steps, fast_forward, every, first):
                write(first, done, data.layout.outward(frames, data.ndim))
                done += frames.shape[1]


def _open(model: Surrogate, config: DataConfig, frame: int | None) -> Trajectories:
    """A bare array may be states or one run. It is a run if a later frame is asked for."""
    is_own = Path(config.source).expanduser().resolve() == Path(model.config["data"]["source"])
    if frame or is_own:
        with suppress(InputError):
            return open_for(model, config)
    return open_for(model, config, states=True)


def _request(model: Surrogate, data: Trajectories, windows: np.ndarray, steps: int) -> Request:
    history = min(model.history, int(windows[:, 1].min()) + 1)
    past = data.read(windows - np.array([0, history - 1]), history)
    check_missing_points(past, model.network.domain.masked, data.name)
    clocks = [
        name for name in data.input_names if name in CLOCKS and name not in data.first_part.inputs
    ]
    stored = replace(
        data, input_names=tuple(name for name in data.input_names if name not in clocks)
    )
    inputs = stored.read_inputs(windows, steps + 1)
    for name in clocks:  # a clock goes on past the end of the file
        times = (_times(model, data, window, steps + 1) for window in windows)
        inputs[name] = np.stack([x.share_of(name.removeprefix("time_of_")) for x in times])[
            ..., None
        ]
    for spec in model.description.inputs:
        if spec.kind in IN_TIME and (found := inputs[spec.name].shape[1]) <= steps:
            raise InputError(
                f"The input {spec.name!r} has {counted(found, 'frame')} from the start of the "
                f"forecast, but {steps} steps need {steps + 1}."
            )
    request = Request(model.description, model.network, past, inputs)
    request.check_values()
    return request


def _output(model: Surrogate, data: Trajectories, time: Coordinate, every: int) -> Output:
    """The input's names and coordinates where it has them, and else the model's."""
    own, space = model.description, {}
    for axis in data.layout.ordered(tuple(range(data.ndim))):
        points = data.shape[axis]
        length = own.lengths[axis] if own.lengths else 1.0
        even = np.arange(points) * length / (points - (axis in own.repeated_ends))
        even = even[::-1] if axis in (data.layout.descending or ()) else even
        space["xyz"[axis]] = data.positions(axis) or Coordinate.of(data.axis_name(axis), even)
    fields, names = data.first_part.fields, field_names(own)
    is_bare = [x.name for x in fields] == ["u"] and not any(fields[0].dims)
    if is_bare and len(names) == 1:
        fields = (replace(fields[0], name=names[0]),)
    stride = every * model.config["data"]["time_stride"] if time.name == COUNTED else None
    frames = len(time) - 1
    return Output(data.count, frames, fields, data.layout.complex, data.dtype, time, space, stride)


def _shared_times(
    model: Surrogate, data: Trajectories, windows: np.ndarray, count: int, every: int, stride: int
) -> Coordinate:
    """The times of the forecasts if all have the same; else their lead times, or their steps."""
    some = windows[np.unique(np.linspace(0, len(windows) - 1, 64).astype(int))]
    first, *others = (_times(model, data, window, count, every, stride) for window in some)
    instants = np.array([x.instants for x in (first, *others)])
    leads, slack = instants - instants[:, :1], 1e-3 * (instants[0, 1] - instants[0, 0])
    if np.ptp(instants, axis=0).max() < slack:
        return first
    if np.ptp(leads, axis=0).max() < slack * count:
        units = {"units": first.units.partition(" since")[0]}
        return Coordinate.of("lead_time", first.values - first.values[0, 0], units)
    return Coordinate.of(COUNTED, every * np.arange(count))


def _times(
    model: Surrogate,
    data: Trajectories,
    window: np.ndarray,
    count: int,
    every: int = 1,
    stride: int = 1,
) -> Coordinate:
    """`count` times, `every` steps apart, from the start of one forecast."""
    own, stated, steps = model.description, data.times(window[0]), every * np.arange(count)
    if stated and own.dt:
        units = own.time_unit / stated.seconds if own.time_unit and stated.seconds else 1
        return stated.continued(window[1], every * own.dt * units, count)
    if stated and len(stated) > 1:
        return stated.continued(window[1], every * stride * stated.steps(data.name, "t")[0], count)
    if own.dt and own.time_unit:
        return Coordinate.of("time", steps * own.dt * own.time_unit, {"units": "seconds"})
    return Coordinate.of("time", steps * own.dt) if own.dt else Coordinate.of(COUNTED, steps)
