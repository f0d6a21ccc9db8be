"""Reading other data the way that a trained model needs them, and the check that they fit it."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from imno_jax.core.config import DataConfig, flatten
from imno_jax.core.errors import InputError, counted
from imno_jax.data.coordinates import describe_step
from imno_jax.data.reading import open_data
from imno_jax.data.splits import Split, subsample
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.requests import Request
from imno_jax.inference.surrogate import Surrogate
from imno_jax.schema.description import Description


def field_names(description: Description) -> tuple[str, ...]:
    """The arrays that the channels came from: "v" for "v[0]", and "psi" for "Re psi"."""
    prefix = "^(Re|Im) |" if description.layout.complex else ""
    return tuple(dict.fromkeys(re.sub(rf"{prefix}\[.*\]$", "", x) for x in description.channels))


def open_for(
    model: Surrogate, config: DataConfig, arrays: Any = None, states: bool = False
) -> Trajectories:
    """Open data that fit the model. What they do not say is as in its training data."""
    own, axes = model.description, model.config["data"]["axes"]
    config = replace(config, inputs=config.inputs or tuple(x.name for x in own.inputs))
    errors = []

    def attempt(axes: str | None) -> Trajectories | None:
        for fields in dict.fromkeys([config.fields or field_names(own), config.fields]):
            try:
                data = open_data(replace(config, fields=fields, axes=axes), arrays, own, states)
                check_fit(own, data, walled=bool(model.network.domain.walled))
                return data
            except InputError as error:
                errors.append(error)
        return None

    data = attempt(config.axes)
    if axes and not config.axes and (data is None or data.axes_guessed):
        data = attempt(axes) or data
    if data is None:
        # That the file lacks the model's own names is the least telling of the errors.
        raise next((x for x in errors if not str(x).startswith("Unknown field")), errors[0])
    return data


def check_fit(own: Description, data: Trajectories, walled: bool) -> None:
    """Refuse data with other channels, other inputs or another domain than a model's."""
    if (data.ndim, len(data.channels)) != (own.ndim, len(own.channels)):
        raise InputError(
            f"The model takes {own.ndim}D fields with {counted(len(own.channels), 'channel')}, "
            f"but {data.name} has {data.ndim}D fields with {len(data.channels)}."
        )
    if any(a != b and a in own.channels for a, b in zip(data.channels, own.channels, strict=True)):
        raise InputError(
            f"{data.name} has the channels {', '.join(data.channels)}, in another order than the "
            f"model. Set data.fields to {','.join(field_names(own))}."
        )
    for name, ours, theirs in zip(own.channels, own.units, data.units, strict=False):
        if ours and theirs and ours != theirs:
            raise InputError(f"The model has {name} in {ours}, but {data.name} has it in {theirs}.")
    if {x.name for x in own.inputs} != set(data.input_names):
        wanted, found = (
            ", ".join(x) or "none" for x in ([x.name for x in own.inputs], data.input_names)
        )
        raise InputError(f"The model's inputs are: {wanted}. Those of {data.name} are: {found}.")
    for spec in own.inputs:
        if (kind := data.input_kinds[spec.name]) != spec.kind:
            raise InputError(
                f"The input {spec.name!r} is a {spec.kind}, but in {data.name} it is a {kind}."
            )
    if own.lengths and data.spacing:
        lengths = np.multiply(data.spacing, own.inner_shape(data.shape))
        slack = 1 / min(*data.shape, *own.shape) if walled else 1e-3
        if not np.allclose(lengths, own.lengths, rtol=slack, atol=0):
            raise InputError(
                f"The model knows a domain of size {' x '.join(f'{x:g}' for x in own.lengths)}, "
                f"but {data.name} has {' x '.join(f'{x:g}' for x in lengths)}."
            )


def frames_per_step(model: Surrogate, data: Trajectories) -> int | None:
    """How many of the data's frames make one of the model's steps, if both state their step."""
    own = model.description
    if own.dt and data.dt:
        units = own.time_unit / data.time_unit if own.time_unit and data.time_unit else 1
        ratio = own.dt * units / data.dt
        ours, theirs = describe_step(own.dt, own.time_unit), describe_step(data.dt, data.time_unit)
    elif data.stored_stride:
        ours, theirs = model.config["data"]["time_stride"], data.stored_stride * data.time_stride  # type: ignore[assignment]
        ratio = int(ours) / int(theirs)
    else:
        return None
    if round(ratio) < 1 or not math.isclose(ratio, round(ratio), rel_tol=1e-3):
        raise InputError(
            f"The model steps by {ours}, which is no multiple of {data.name}'s {theirs}."
        )
    return round(ratio)


def time_stride(model: Surrogate, data: Trajectories, settings: Mapping[str, Any]) -> int:
    """What thins data to the model's frame step. A stride among the user's settings is obeyed."""
    stride = frames_per_step(model, data)
    if not any(key.endswith("time_stride") for key in flatten(settings)):
        return stride or _likelier_stride(model, data, model.config["data"]["time_stride"])
    if (stride or 1) > 1:
        raise InputError(
            f"With this data.time_stride, {data.name} has {stride} frames to each of the "
            "model's steps."
        )
    return 1


def on_model_grid(model: Surrogate, data: Trajectories) -> Trajectories:
    """Thin data to the model's grid, where that divides theirs."""
    own = model.description
    factors = np.divide(own.inner_shape(data.shape), own.inner_shape(own.shape))
    strides = tuple(int(x) if x.is_integer() else 1 for x in factors)
    if model.network.domain.walled:  # only the stride of its training keeps the walls in place
        strides = (model.config["data"]["space_stride"],) * data.ndim
        return data.strided(1, strides) if data.strided(1, strides).shape == own.shape else data
    return data.strided(1, strides)


def _likelier_stride(model: Surrogate, data: Trajectories, trained: int) -> int:
    """Data with no times are stored like the training data, or already thinned, as forecasts are.

    One step of the model tells which.
    """

    def misfit(stride: int) -> float:
        thinned = on_model_grid(model, data.strided(stride))
        history = model.history
        windows = subsample(Split.whole(thinned).tile(history, 1), 16)
        if not len(windows):
            return np.inf
        frames = thinned.read(windows, history + 1)
        inputs = thinned.read_inputs(windows + np.array([0, history - 1]), 2)
        request = Request(model.description, model.network, frames[:, :-1], inputs)
        missed = model.answer(request, 1).frames - frames[:, -1:]
        return float(np.nanmean((missed / np.array(model.description.normalisation.scale)) ** 2))

    # Thinned frames are further apart, so that a poor model misses them by more anyway.
    return 1 if trained == 1 or misfit(1) < 0.1 * misfit(trained) else trained
