"""Named arrays with no fixed layout: plain HDF5, NetCDF-4, NumPy's files and MATLAB's."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from imno_jax.core.checks import check_memory
from imno_jax.core.errors import InputError
from imno_jax.data.formats.common import Source, assemble, variable
from imno_jax.data.trajectories import Trajectories

MOST_CHANNELS = 8
AXIS_NAMES = {
    "n": ("sample", "samples", "trajectory", "trajectories", "run", "member", "batch", "ensemble"),
    "t": ("t", "time", "times", "tt", "t-coordinate"),
    "x": ("x", "x-coordinate", "lon", "longitude"),
    "y": ("y", "y-coordinate", "lat", "latitude"),
    "z": ("z", "z-coordinate"),
    "c": ("channel", "channels", "component", "variable", "field"),
}


def read_arrays(source: Source, arrays: Mapping[str, Any], layout: str) -> Trajectories:
    """The one array of highest rank, or those that `fields` names, with any coordinates."""
    coordinates = {
        axis: np.ravel(array[...])
        for key, array in arrays.items()
        if (axis := _axis(key)) in ("t", "x", "y")
        and _rank(array) == 1
        and array.dtype.kind in "fiu"
    }
    candidates = [
        key
        for key, array in arrays.items()
        if array.ndim > (not source.states_ndim) and array.size != 1
    ]
    rank = max((arrays[key].ndim for key in candidates), default=0)
    largest = [
        key
        for key in candidates
        if arrays[key].ndim == rank and not (_axis(key) and len(candidates) > 1)
    ]
    keys = source.choose(candidates, largest)
    if not keys or (len(keys) > 1 and not source.fields):
        found = ", ".join(f"{key} {array.shape}" for key, array in arrays.items()) or "nothing"
        advice = "Choose one or more with data.fields." if keys else "Time and space take two axes."
        raise InputError(f"{source.name} holds {found}. {advice}")
    variables = [
        variable(source, key, arrays[key], source.axes or _axes(source, arrays[key], coordinates))
        for key in keys
    ]
    if any("n" in v.axes.lstrip("n") for v in variables):
        # Trajectories are interleaved on disk, so reading one would take as long as reading all.
        check_memory(sum(arrays[key].nbytes for key in keys), f"{source.name}, read whole,")
        loaded = {key: np.array(arrays[key]) for key in keys}
        source = replace(source, open=lambda: nullcontext(loaded))
    return assemble(source, variables, f"{layout} with the axes {variables[0].axes}", coordinates)


def read_matlab(source: Source, arrays: dict[str, np.ndarray]) -> Trajectories:
    """The FNO paper's files keep the first frame in `a` and the rest, time last, in `u`."""
    if not source.fields and {"a", "u"} <= set(arrays):
        a, u = arrays["a"], arrays["u"]
        if u.shape[: a.ndim] == a.shape:
            u = np.concatenate([a[..., None], u.reshape(*a.shape, -1)], axis=-1)
            source = replace(source, axes=source.axes or "n" + "xyz"[: a.ndim - 1] + "t")
            times = np.ravel(arrays.get("t", []))
            arrays = {"u": u}
            if len(times) > 1:
                arrays["t"] = np.append(2 * times[0] - times[1], times)
    return read_arrays(replace(source, open=lambda: nullcontext(arrays)), arrays, "MATLAB array")


def _axis(key: str) -> str | None:
    name = key.rsplit("/", 1)[-1].lower()
    return next((axis for axis, names in AXIS_NAMES.items() if name in names), None)


def _rank(array: Any) -> int:
    return sum(n > 1 for n in array.shape)


def _axes(source: Source, array: Any, coordinates: Mapping[str, np.ndarray]) -> str:
    """Go by the names of the axes, else by the lengths of the coordinates, else by the rule."""
    shape = array.shape
    labels = [dim.label or (dim[0].name if len(dim) else "") for dim in getattr(array, "dims", ())]
    named = "".join(_axis(label) or "?" for label in labels)
    if "t" in named and "x" in named:
        return _fill_unknown(named)
    by_rule = (
        _axes_of_states(shape, source.states_ndim) if source.states_ndim else _axes_by_rule(shape)
    )
    lengths = {axis: len(values) for axis, values in coordinates.items()}
    if by_rule and all(
        axis in by_rule and shape[by_rule.index(axis)] == n for axis, n in lengths.items()
    ):
        if "z" in by_rule:
            raise source.refuse_3d(f"shape {shape} (if channels are not last, set data.axes)")
        return by_rule
    letters = ["?"] * len(shape)
    for axis in sorted(lengths, key="txy".index):
        free = [i for i, n in enumerate(shape) if n == lengths[axis] and letters[i] == "?"]
        if free and len(free) == sum(
            lengths[a] == lengths[axis] for a in lengths if a not in letters
        ):
            letters[free[0]] = axis
    if {"t", "x", *lengths} <= set(letters) and letters.count("?") <= 2:
        return _fill_unknown("".join(letters))
    found = "".join(f", {axis} has {n} values" for axis, n in lengths.items())
    raise InputError(
        f"{source.name}: the axes of shape {shape} are ambiguous{found}. Set data.axes to a letter "
        "per axis, such as txc: n (trajectory), t (time), x, y (space), c (channel)."
    )


def _fill_unknown(axes: str) -> str:
    """An unnamed axis before time counts trajectories, and one after it channels."""
    before, after = axes.split("t", 1)
    return before.replace("?", "n") + "t" + after.replace("?", "c")


def _axes_by_rule(shape: tuple[int, ...]) -> str | None:
    channels_last = shape[-1] <= MOST_CHANNELS
    if len(shape) <= 3:
        return None if channels_last else "ntx"[-len(shape) :]
    space = len(shape) - 2 - channels_last
    if min(shape[2 : 2 + space]) <= MOST_CHANNELS // 2:  # channels before space, perhaps
        return None
    return "nt" + "xyz"[:space] + "c" * channels_last


def _axes_of_states(shape: tuple[int, ...], ndim: int) -> str | None:
    last = "xy"[:ndim] + "c" * (shape[-1] <= MOST_CHANNELS and len(shape) > ndim)
    leading = len(shape) - len(last)
    return "nt"[:leading] + last if 0 <= leading <= 2 else None
