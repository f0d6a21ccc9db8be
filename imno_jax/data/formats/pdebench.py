"""PDEBench's layouts. The data sets and forecasts that this package writes have the first."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from imno_jax.core.arrays import Shape
from imno_jax.core.errors import InputError
from imno_jax.data.coordinates import Coordinate
from imno_jax.data.formats import cf
from imno_jax.data.formats.axes import fitting
from imno_jax.data.formats.common import Source, assemble, variable
from imno_jax.data.trajectories import Trajectories

FORMAT_VERSION = 2
CHANNELS = ("tensor", "density", "pressure", "Vx", "Vy", "Vz")


def create_layout(
    file: h5py.File,
    shape: Shape,
    channels: Mapping[str, DTypeLike],
    coordinates: Mapping[str, Coordinate],
) -> list[h5py.Dataset]:
    """Write the coordinates, and return an empty (sample, time, *space) dataset per channel.

    `coordinates` has time, with one to spare as in PDEBench, and then space in its stored order.
    """
    file.attrs.update(imno_format=FORMAT_VERSION, channels=list(channels))
    file.attrs["axes"] = "n" + "".join(coordinates)
    for axis, coordinate in coordinates.items():
        file[f"{axis}-coordinate"] = coordinate.values[0]
        for key in {"units", "calendar"} & set(coordinate.attrs):
            file[f"{axis}-coordinate"].attrs[key] = coordinate.attrs[key]
    names = channels if len(channels) > 1 else ("tensor",)
    return [
        file.create_dataset(*x)
        for x in zip(names, [shape] * len(names), channels.values(), strict=True)
    ]


def has_root_arrays(file: h5py.File) -> bool:
    is_ours = "imno_format" in file.attrs
    return "x-coordinate" in file and (is_ours or any(name in file for name in CHANNELS))


def read_root_arrays(source: Source, file: h5py.File) -> Trajectories:
    """One (sample, time, *space) array per channel. Coordinates tell how many axes are space."""
    coordinates = {
        axis: Coordinate.of(axis, stored[()], cf.attributes(stored))
        for axis in "txyz"
        if (stored := file.get(f"{axis}-coordinate")) is not None
    }
    space = "".join(axis for axis in "xyz" if len(coordinates.get(axis, ())) > 1)
    metadata = _own_metadata(source, file, len(space))
    arrays = {key: x for key, x in file.items() if isinstance(x, h5py.Dataset)}
    own = [cf.text(name) for name in file.attrs["channels"]] if "imno_format" in file.attrs else []
    keys = dict(zip(own, own if len(own) > 1 else ["tensor"], strict=False))
    keys = keys or {key: key for key in CHANNELS if key in arrays}
    keys |= {key: key for key in arrays if key not in keys.values() and "-coordinate" not in key}
    (name, key), *rest = keys.items()
    # There may be no sample axis, or a device axis before it.
    axes = "n" * (arrays[key].ndim - len(space) - 1) + "t" + space
    first = variable(
        source,
        name,
        arrays[key],
        str(file.attrs["axes"]) if own and "axes" in file.attrs else axes,
        key,
    )
    if not own and first.size("t") == 1 < len(coordinates.get("t", ())) - 1:
        raise InputError(f"{source.name} holds steady solutions, not trajectories.")
    variables, left_out = {name: first}, {}
    swept = [cf.text(name) for name in file.attrs.get("swept", ())]
    for name, key in rest:
        found = ["n"] if key in swept else fitting(arrays[key].shape, first)
        found = [given] if (given := (source.inputs or {}).get(name)) else found
        if len(found) == 1 and arrays[key].dtype.kind in "biufc":
            variables[name] = variable(source, name, arrays[key], found[0], key)
        else:
            left_out[name] = f"shape {arrays[key].shape} is no field of these runs"
    if len(coordinates.get("t", ())) == first.size("t") + 1:
        coordinates["t"] = coordinates["t"][range(first.size("t"))]
    if metadata.get("stored_stride"):
        del coordinates["t"]
    numbers = _numbers(metadata.get("physics", {}) if own else file.attrs)
    return assemble(
        source,
        {name: x for name, x in variables.items() if name not in swept},
        [name for name, x in variables.items() if x.shape == first.shape],
        coordinates,
        numbers | {name: arrays[name][()] for name in swept},
        left_out,
        format="PDEBench arrays",
        **metadata,
    )


def _numbers(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        k: x for k, x in attributes.items() if np.size(x) == 1 and np.asarray(x).dtype.kind in "fiu"
    }


def _own_metadata(source: Source, file: h5py.File, ndim: int) -> dict[str, Any]:
    attributes = file.attrs
    if attributes.get("imno_format", 0) > FORMAT_VERSION:
        raise InputError(f"{source.name} was written by a newer imno-jax. Upgrade to read it.")
    if "imno_format" not in attributes or "case" not in attributes:
        return {"stored_stride": int(attributes.get("imno_stride", 0)) or None}
    return {
        "case": cf.text(attributes["case"]),
        "seed": int(attributes["seed"]),
        "physics": json.loads(attributes["settings"])["physics"],
        "periodic": tuple(range(ndim)),
        "symmetric": tuple(attributes["symmetric"].tolist()),
        "horizon": int(attributes["horizon"]) or None,
        "standardised": bool(attributes["standardised"]),
    }


def has_sample_groups(file: h5py.File) -> bool:
    first = next(iter(file), "")
    return first.isdigit() and isinstance(file[first], h5py.Group) and "data" in file[first]


def read_sample_groups(source: Source, file: h5py.File) -> list[Trajectories]:
    """A group per sample, each with (time, *space, channel) data and its grid."""
    names = sorted((name for name in file if name.isdigit()), key=int)

    def sample(name: str) -> Trajectories:
        array, grid = file[name]["data"], file[name].get("grid", file[names[0]].get("grid", {}))
        axes = "t" + "xyz"[: array.ndim - 2] + "c"
        return assemble(
            replace(source, name=f"{source.name}:{name}"),
            {"data": variable(source, "data", array, axes, f"{name}/data")},
            ["data"],
            {axis: Coordinate.of(axis, values[()]) for axis, values in grid.items()},
            format="PDEBench groups",
        )

    return [sample(name) for name in names]


def is_incompressible(file: h5py.File) -> bool:
    return all(key in file for key in ("velocity", "particles", "force", "t"))


def read_incompressible(source: Source, file: h5py.File) -> Trajectories:
    """The steady force differs between samples, so it comes along as two constant channels."""
    axes = {"velocity": "ntxyc", "particles": "ntxyc", "force": "nxyc"}
    return assemble(
        source,
        {key: variable(source, key, file[key], letters) for key, letters in axes.items()},
        list(axes),
        {"t": Coordinate.of("t", file["t"][()])},
        format="PDEBench incompressible flow",
        periodic=(),
    )
