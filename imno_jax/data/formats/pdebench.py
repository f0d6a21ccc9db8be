"""PDEBench's layouts. The data sets that this package writes have the first of them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.core.errors import InputError
from imno_jax.data.formats.common import Source, assemble, text, variable
from imno_jax.data.trajectories import Part, Trajectories
from imno_jax.spectral import Grid

FORMAT_VERSION = 1
CHANNELS = ("tensor", "density", "pressure", "Vx", "Vy")


def create_layout(
    file: h5py.File, shape: Shape, channels: tuple[str, ...], grid: Grid, dt: float | None
) -> list[h5py.Dataset]:
    """Write the coordinates, and return an empty (sample, time, *space) dataset per channel."""
    if len(set(channels)) < len(channels):
        channels = tuple(f"{name}_{index}" for index, name in enumerate(channels))
    file.attrs.update(imno_format=FORMAT_VERSION, channels=list(channels))
    file["t-coordinate"] = (dt or 1) * np.arange(shape[1] + 1.0)  # PDEBench has one to spare
    for axis, coordinates in zip("xy", grid.coordinates, strict=False):
        file[f"{axis}-coordinate"] = coordinates
    names = channels if len(channels) > 1 else ("tensor",)
    return [file.create_dataset(name, shape[:-1], np.float32) for name in names]


def has_root_arrays(file: h5py.File) -> bool:
    return "x-coordinate" in file and (
        "imno_format" in file.attrs or any(c in file for c in CHANNELS)
    )


def read_root_arrays(source: Source, file: h5py.File) -> Trajectories:
    """One (sample, time, *space) array per channel. Coordinates tell how many axes are space."""
    if "nu" in file:
        raise InputError(f"{source.name} is a steady Darcy flow: it has no trajectories.")
    coordinates = {a: file[f"{a}-coordinate"][()] for a in "txyz" if f"{a}-coordinate" in file}
    space = "".join(a for a in "xyz" if len(coordinates.get(a, ())) > 1)
    metadata = _own_metadata(source, file, len(space))
    stored = [key for key in (*metadata.get("channels", ()), *CHANNELS) if key in file]
    keys = source.choose(list(file), list(dict.fromkeys(stored)))
    # There may be no sample axis, or a device axis before it.
    axes = "n" * (file[keys[0]].ndim - len(space) - 1) + "t" + space
    variables = [variable(source, key, file[key], axes) for key in keys]
    if source.fields:
        metadata.pop("channels", None)
    if "_trans_" in Path(source.name).name:  # only the name tells of outflow boundaries
        metadata["periodic"] = ()
    return assemble(source, variables, "PDEBench arrays", coordinates, **metadata)


def _own_metadata(source: Source, file: h5py.File, ndim: int) -> dict[str, Any]:
    attributes = file.attrs
    if "imno_format" not in attributes:
        return {}
    if attributes["imno_format"] > FORMAT_VERSION:
        raise InputError(f"{source.name} was written by a newer imno-jax. Upgrade to read it.")
    metadata: dict[str, Any] = {"channels": tuple(map(text, attributes["channels"]))}
    if "case" in attributes:
        metadata.update(
            case=text(attributes["case"]),
            seed=int(attributes["seed"]),
            physics=json.loads(attributes["settings"])["physics"],
            periodic=tuple(range(ndim)),
            symmetric=tuple(attributes["symmetric"].tolist()),
            horizon=int(attributes["horizon"]) or None,
            standardised=bool(attributes["standardised"]),
        )
    return metadata


def has_sample_groups(file: h5py.File) -> bool:
    first = next(iter(file), "")
    return first.isdigit() and isinstance(file[first], h5py.Group) and "data" in file[first]


def read_sample_groups(source: Source, file: h5py.File) -> Trajectories:
    """A group per sample, each with (time, *space, channel) data and its grid."""
    names = sorted((name for name in file if name.isdigit()), key=int)
    first = file[names[0]]
    axes = "t" + "xyz"[: first["data"].ndim - 2] + "c"
    variables = [variable(source, f"{name}/data", file[name]["data"], axes) for name in names]
    if len({v.shape for v in variables}) > 1:
        raise InputError(f"{source.name}: its samples differ in shape.")
    coordinates = {axis: values[()] for axis, values in first.get("grid", {}).items()}
    data = assemble(source, variables[:1], "PDEBench groups", coordinates)
    parts = (Part(f"{source.name}:{v.key}", source.open, (v,)) for v in variables)
    return replace(data, parts=tuple(parts))


def is_incompressible(file: h5py.File) -> bool:
    return all(key in file for key in ("velocity", "particles", "force", "t"))


def read_incompressible(source: Source, file: h5py.File) -> Trajectories:
    """The steady force differs between samples, so it comes along as two constant channels."""
    axes = {"velocity": "ntxyc", "particles": "ntxyc", "force": "nxyc"}
    keys = source.choose(list(axes), list(axes))
    variables = [variable(source, key, file[key], axes[key]) for key in keys]
    return assemble(
        source, variables, "PDEBench incompressible flow", {"t": file["t"][()]}, periodic=()
    )
