"""Forecasting from one file to another, in constant memory."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from imno_jax.core.checks import check_steps
from imno_jax.core.config import DataConfig
from imno_jax.core.errors import InputError, counted
from imno_jax.core.files import atomic, check_writable
from imno_jax.data.coordinates import Coordinate
from imno_jax.data.formats.writers import Output, writer_for
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.matching import field_names, frames_per_step, open_for
from imno_jax.inference.requests import Request, check_grid
from imno_jax.inference.surrogate import Surrogate
from imno_jax.schema.codec import check_missing_points
from imno_jax.schema.description import CLOCKS, IN_TIME

BATCH_VALUES = 2**16


def predict(
    model: Surrogate,
    config: DataConfig,
    steps: int,
    path: Path,
    frame: int | None = None,
    every: int = 1,
    fast_forward: bool = False,
    overwrite: bool = False,
) -> None:
    """Forecast from each trajectory or state in a file, and write the result as that file has it.

    Args:
        model: A trained model.
        config: The file, which also holds the model's inputs, and how to read it.
        steps, every, fast_forward: As in `Surrogate.rollout`.
        path: The file to write. Its ending gives the format.
        frame: The frame to start from. By default, the first that has enough frames before it.
        overwrite: Whether to replace an existing file.
    """
    check_steps(steps, every=every)
    writer, data = writer_for(path), open_for(model, config, states=True)
    check_grid(model.description, model.network, data.shape)
    if model.history > 1 or any(x.kind in IN_TIME for x in model.description.inputs):
        data = data.strided(frames_per_step(model, data) or 1, (1,) * data.ndim)
    frame = min(model.history, int(data.lengths.min())) - 1 if frame is None else frame
    if not -data.lengths.min() <= frame < data.lengths.min():
        raise InputError(f"There is no frame {frame}: {config.source} has {data.lengths.min()}.")
    windows = np.stack([np.arange(data.count), frame % data.lengths], axis=1)
    output = _output(model, data, windows, steps // every + 1, every)
    check_writable(
        path, output.count * output.frames * data.frame_values * data.dtype.itemsize, overwrite
    )
    size = max(1, BATCH_VALUES // data.frame_values)
    with atomic(path) as scratch, writer(scratch, output) as write:
        for first in range(0, data.count, size):
            request, time = _request(model, data, windows[first : first + size], steps), 1
            write(first, 0, data.layout.outward(request.start[:, None], data.ndim))
            for frames in model.pieces(request, steps, fast_forward, every, first):
                write(first, time, data.layout.outward(frames, data.ndim))
                time += frames.shape[1]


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
        times = (_times(model, data, window, steps + 1, 1) for window in windows)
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


def _output(
    model: Surrogate, data: Trajectories, windows: np.ndarray, frames: int, every: int
) -> Output:
    """The input's names and coordinates where it has them, and else the model's."""
    own, space = model.description, {}
    for axis in data.layout.ordered(tuple(range(data.ndim))):
        points = data.shape[axis]
        length = own.lengths[axis] if own.lengths else 1.0
        even = np.arange(points) * length / (points - (axis in own.repeated_ends))
        even = even[::-1] if axis in (data.layout.descending or ()) else even
        space["xy"[axis]] = data.positions(axis) or Coordinate.of(data.axis_name(axis), even)
    time = _times(model, data, windows[0], frames + 1, every)
    starts = {_times(model, data, window, 1, every).values.item() for window in windows[:64]}
    if len(starts) > 1:  # the runs start at different times, so only the lead time is shared
        time = Coordinate.of(
            "lead_time",
            time.values - time.values[0, 0],
            {"units": time.units.partition(" since")[0]},
        )
    fields = data.first_part.fields
    if (
        [x.name for x in fields] == ["u"]
        and not any(fields[0].dims)
        and len(names := field_names(own)) == 1
    ):
        fields = (replace(fields[0], name=names[0]),)
    stride = None if own.dt else every * model.config["data"]["time_stride"]
    return Output(data.count, frames, fields, data.layout.complex, data.dtype, time, space, stride)


def _times(
    model: Surrogate, data: Trajectories, window: np.ndarray, count: int, every: int
) -> Coordinate:
    own, stated = model.description, data.times(window[0])
    if own.dt is None or stated is None:
        step = own.dt or model.config["data"]["time_stride"]
        seconds = {"units": "seconds"} if own.time_unit else {}
        return Coordinate.of(
            "time", np.arange(count) * every * step * (own.time_unit or 1), seconds
        )
    units = own.time_unit / stated.seconds if own.time_unit and stated.seconds else 1
    return stated.continued(min(window[1], len(stated) - 1), every * own.dt * units, count)
