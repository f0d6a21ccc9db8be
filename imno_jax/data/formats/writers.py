"""Writing forecasts piece by piece: HDF5 in PDEBench's layout, NetCDF, and NumPy's files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from imno_jax.core.arrays import HostFrames, Shape
from imno_jax.core.checks import check_memory
from imno_jax.core.errors import check_name
from imno_jax.data.coordinates import Coordinate
from imno_jax.data.formats.files import HDF5, NETCDF
from imno_jax.data.formats.pdebench import create_layout
from imno_jax.data.storage import Variable

Write = Callable[[int, int, HostFrames], None]
"""Takes the first run and the first frame of a piece, and the piece in the user's layout."""

KEPT_ATTRIBUTES = ("units", "calendar", "standard_name", "long_name", "axis", "positive")


@dataclass(frozen=True)
class Output:
    """What a forecast file holds.

    Attributes:
        fields: The arrays that the forecast started from, for their names and their axes.
        complex: Which of their channels are complex.
        time: With one entry to spare.
        space: The coordinate of each axis, by its letter, in the user's order.
        stride: If the model has no time step, the frames of its training data in one of these.
    """

    count: int
    frames: int
    fields: tuple[Variable, ...]
    complex: tuple[int, ...]
    dtype: np.dtype
    time: Coordinate
    space: Mapping[str, Coordinate]
    stride: int | None

    @property
    def shape(self) -> Shape:
        return (self.count, self.frames, *map(len, self.space.values()))

    @property
    def channels(self) -> dict[str, np.dtype]:
        names = [name for field in self.fields for name in field.channels]
        wide = np.result_type(self.dtype, np.complex64)
        return {name: wide if i in self.complex else self.dtype for i, name in enumerate(names)}


def writer_for(path: Path) -> Callable[[Path, Output], AbstractContextManager[Write]]:
    """The writer that a file's ending asks for."""
    writers = (
        dict.fromkeys(HDF5, _hdf5)
        | dict.fromkeys(NETCDF[:3], _netcdf)
        | {".npy": _npy, ".npz": _npz}
    )
    check_name(suffix := path.suffix.lower() or ".h5", writers, "file ending")
    return writers[suffix]


@contextmanager
def _hdf5(path: Path, output: Output) -> Iterator[Write]:
    with h5py.File(path, "w") as file:
        datasets = create_layout(
            file, output.shape, output.channels, {"t": output.time, **output.space}
        )
        if output.stride:
            file.attrs["imno_stride"] = output.stride

        def write(run: int, time: int, frames: HostFrames) -> None:
            for dataset, values in zip(datasets, np.moveaxis(frames, -1, 0), strict=True):
                values = values if dataset.dtype.kind == "c" else values.real
                dataset[run : run + len(frames), time : time + frames.shape[1]] = values

        yield write


@contextmanager
def _npy(path: Path, output: Output) -> Iterator[Write]:
    shape, dtype = (*output.shape, len(output.channels)), np.result_type(*output.channels.values())
    start = np.lib.format.open_memmap(path, "w+", dtype, shape).offset
    with path.open("r+b") as file:  # plain writes: mapped pages would count as memory

        def write(run: int, time: int, frames: HostFrames) -> None:
            for row, values in enumerate(frames.astype(dtype), run):
                file.seek(start + (row * output.frames + time) * values[0].nbytes)
                file.write(values.tobytes())

        yield write


@contextmanager
def _npz(path: Path, output: Output) -> Iterator[Write]:
    """An archive is written at once, so this forecast has to fit in memory."""
    dtype = np.result_type(*output.channels.values())
    check_memory(
        2 * dtype.itemsize * np.prod(output.shape, dtype=float) * len(output.channels),
        "An .npz file",
    )
    whole = np.empty((*output.shape, len(output.channels)), dtype)

    def write(run: int, time: int, frames: HostFrames) -> None:
        whole[run : run + len(frames), time : time + frames.shape[1]] = frames

    yield write
    arrays: dict[str, Any] = {axis: x.values[0] for axis, x in output.space.items()}
    arrays["axes"] = (
        "nt" + "".join(output.space) + ("c" if any(x.size("c") > 1 for x in output.fields) else "")
    )
    if not output.stride:
        arrays["t"] = output.time.values[0, :-1]
    arrays |= {
        field.name: x if x.shape[-1] > 1 else x[..., 0] for field, x in _by_field(output, whole)
    }
    with path.open("wb") as file:
        np.savez(file, **arrays)


@contextmanager
def _netcdf(path: Path, output: Output) -> Iterator[Write]:
    """Each field keeps the order of its axes. A complex one is NAME_real and NAME_imag."""
    import netCDF4

    coordinates = {"t": output.time[range(output.frames)], **output.space}
    with netCDF4.Dataset(path, "w") as file:
        for coordinate in coordinates.values():
            file.createDimension(coordinate.name, len(coordinate))
            stored = file.createVariable(coordinate.name, "f8", (coordinate.name,))
            stored.setncatts(_kept(coordinate.attrs))
            stored[:] = coordinate.values[0]
        orders = {}
        for field, sample in _by_field(output, np.zeros(len(output.channels), complex)):
            orders[field.name] = axes = _stored_axes(field, output)
            own = {a: dim for a, dim in zip(field.axes, field.dims, strict=False) if dim}
            names = {"n": "trajectory", "c": f"{field.name}_component"} | own
            names |= {axis: x.name for axis, x in coordinates.items()}
            for axis, size in (("n", output.count), ("c", field.size("c"))):
                if axis in axes and names[axis] not in file.dimensions:
                    file.createDimension(names[axis], size)
            if field.labels and names["c"] not in file.variables:
                file.createVariable(names["c"], str, (names["c"],))[:] = np.array(field.labels)
            for name in _parts(field, sample):
                stored = file.createVariable(
                    name, output.dtype, [names[a] for a in axes], fill_value=np.nan
                )
                stored.setncatts(_kept(field.attrs))

        def write(run: int, time: int, frames: HostFrames) -> None:
            ours = "nt" + "".join(output.space) + "c"
            cuts = {"n": slice(run, run + len(frames)), "t": slice(time, time + frames.shape[1])}
            for field, values in _by_field(output, frames):
                axes = orders[field.name]
                values = np.einsum(
                    f"{ours}->{axes}", values
                )  # an axis that is left out has length 1
                for name, part in _parts(field, values).items():
                    file[name][tuple(cuts.get(axis, slice(None)) for axis in axes)] = part

        yield write


def _by_field(output: Output, frames: np.ndarray) -> Iterator[tuple[Variable, np.ndarray]]:
    """Each field's channels of (..., channels), real unless they are truly complex."""
    first = 0
    for field in output.fields:
        own = range(first, first := first + field.size("c"))
        values = frames[..., own.start : own.stop]
        yield field, values if set(own) & set(output.complex) else values.real


def _parts(field: Variable, values: np.ndarray) -> dict[str, np.ndarray]:
    name = field.name.replace("/", "_")
    if np.iscomplexobj(values):
        return {f"{name}_real": values.real, f"{name}_imag": values.imag}
    return {name: values}


def _stored_axes(field: Variable, output: Output) -> str:
    needed = ["n"] * (output.count > 1) + ["t", *output.space] + ["c"] * (field.size("c") > 1)
    own = [axis for axis in dict.fromkeys(field.axes) if axis in needed]
    if set(output.space) - set(own):
        return "".join(needed)
    leading = [axis for axis in "nt" if axis in needed and axis not in own]
    return "".join(own[:1] + leading + own[1:] if own[0] == "n" else leading + own)


def _kept(attrs: Mapping[str, object]) -> dict[str, object]:
    return {key: attrs[key] for key in KEPT_ATTRIBUTES if key in attrs}
