"""Opening whatever holds the trajectories: an array, a file, a folder of files or a case."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from imno_jax.core.arrays import HostFrames
from imno_jax.core.checks import check_memory
from imno_jax.core.config import DataConfig
from imno_jax.core.errors import InputError, check_name, describe_shape
from imno_jax.data.formats import pdebench, plain, well
from imno_jax.data.formats.common import Source
from imno_jax.data.generation import ensure, sized
from imno_jax.data.trajectories import Trajectories
from imno_jax.pdes.cases import CASES, get_case

SUFFIXES = (".h5", ".hdf5", ".hdf", ".nc", ".nc4", ".npy", ".npz", ".mat")


def read(source: str | Path, **settings: Any) -> HostFrames:
    """All of a file, folder or case, as (trajectory, time, *space, channels)."""
    data = open_data(DataConfig(str(source)).updated(settings))
    check_memory(4 * data.count * data.frames * data.frame_values, str(source))
    return data.load()


def open_data(
    config: DataConfig, array: Any = None, states_ndim: int | None = None
) -> Trajectories:
    """The array if there is one, or else `config.source`. A case's data are made when missing."""
    options = Source("The array", nullcontext, config.fields, config.axes, states_ndim)
    if array is None and config.source in CASES:
        data = _read_file(case_file(config), options)
    elif config.physics:
        raise InputError("data.physics changes a case's solver; a file or an array has none.")
    elif array is not None:
        data = _read_array(array, options)
    else:
        data = _read_path(config.source, options)
    return _select(data, config)


def case_file(config: DataConfig) -> Path:
    """Where training finds the data of the case `config.source`, made now if need be."""
    case = get_case(config.source).configured(**config.physics)
    needed = ((config.frames or 1) - 1) * config.time_stride + 1
    # Fewer frames are cut from the full set, so that all horizons share one file.
    case = sized(case, config.samples, max(case.frames, needed))
    return ensure(case, config.seed, config.folder)


def _read_array(array: Any, options: Source) -> Trajectories:
    try:
        arrays = {"u": np.asarray(array)}
    except ValueError as error:
        raise InputError("The trajectories differ in shape; cut them to one length.") from error
    if np.ma.is_masked(array):
        arrays["u"] = np.ma.filled(array.astype(float), np.nan)
    return plain.read_arrays(replace(options, open=lambda: nullcontext(arrays)), arrays, "Array")


def _read_path(name: str, options: Source) -> Trajectories:
    path = Path(name).expanduser()
    if not name or not path.exists():
        if not path.suffix and len(path.parts) <= 1:
            check_name(name, CASES, "case or file")
        raise InputError(f"There is no file or folder {path}.")
    if not path.is_dir():
        return _read_file(path, options)
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and not (file.suffix == ".npz" and file.with_name("run.json").exists())  # a run's models
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path} holds no files that end in {', '.join(SUFFIXES)}.")
    first, *others = (_read_file(file, options) for file in files)
    for other in others:
        _check_alike(first, other)
    return replace(first, parts=tuple(part for data in (first, *others) for part in data.parts))


def _read_file(path: Path, options: Source) -> Trajectories:
    source = replace(options, name=str(path), open=lambda: _open(path))
    with source.open() as file:
        if path.suffix.lower() == ".mat":
            return plain.read_matlab(source, file)
        if not isinstance(file, h5py.File):
            if path.suffix.lower() == ".npz":  # an archive cannot be read in pieces
                source = replace(source, open=lambda: nullcontext(file))
            return plain.read_arrays(source, file, "NumPy array")
        if well.is_well(file):
            return well.read_well(source, file)
        if pdebench.has_root_arrays(file):
            return pdebench.read_root_arrays(source, file)
        if pdebench.has_sample_groups(file):
            return pdebench.read_sample_groups(source, file)
        if pdebench.is_incompressible(file):
            return pdebench.read_incompressible(source, file)
        return plain.read_arrays(source, _datasets(file), "HDF5 dataset")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """A mapping from names to arrays. Damage may show at any read, and is reported alike."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            yield {"u": np.load(path, mmap_mode="r", allow_pickle=False)}
        elif suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                check_memory(sum(item.file_size for item in archive.infolist()), str(path))
            with np.load(path, allow_pickle=False) as arrays:
                yield dict(arrays)
        elif suffix == ".mat":
            yield _load_matlab(path)
        else:
            with h5py.File(path, "r") as file:
                yield file
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        kind = suffix if suffix in (".npy", ".npz", ".mat") else "HDF5"
        cause = "it is empty" if path.is_file() and not path.stat().st_size else str(error)
        if "pickle" in cause or "Python objects" in cause:
            cause = "it does not hold plain numbers, and pickles are never loaded"
        raise InputError(f"Cannot read {path} as a {kind} file: {cause}") from error


def _load_matlab(path: Path) -> dict[str, np.ndarray]:
    if h5py.is_hdf5(path):  # version 7.3, which reverses the axes
        with h5py.File(path, "r") as file:
            stored = {key: x for key, x in file.items() if isinstance(x, h5py.Dataset)}
            check_memory(2 * sum(x.nbytes for x in stored.values()), str(path))
            return {key: x[...].T for key, x in stored.items()}
    import scipy.io

    try:
        return {k: x for k, x in scipy.io.loadmat(path).items() if isinstance(x, np.ndarray)}
    except (scipy.io.matlab.MatReadError, IndexError) as error:
        raise ValueError(error) from error


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    keys: list[str] = []
    file.visit(keys.append)
    datasets = {key: file[key] for key in keys if isinstance(file[key], h5py.Dataset)}
    # NetCDF stores a dimension without coordinates as a dataset of zeros.
    return {
        key: dataset
        for key, dataset in datasets.items()
        if dataset.shape and "not a netCDF variable" not in str(dataset.attrs.get("NAME"))
    }


def _check_alike(first: Trajectories, other: Trajectories) -> None:
    def summary(data: Trajectories) -> str:
        step = f", time step {data.dt:.4g}" if data.dt else ""
        spacing = f", spacing {', '.join(f'{d:.4g}' for d in data.spacing)}" if data.spacing else ""
        grid = describe_shape(data.shape)
        origin = f", case {data.case} with {dict(data.physics)}" if data.case else ""
        origin += "" if data.periodic is None else f", periodic axes {data.periodic}"
        frames = f"{data.frames} frames of {', '.join(data.channels)}"
        return f"{frames} on {grid} points{step}{spacing}{origin}"

    if summary(first) != summary(other):
        raise InputError(
            f"The files differ: {first.parts[0].name} has {summary(first)}, "
            f"but {other.parts[0].name} has {summary(other)}."
        )


def _select(data: Trajectories, config: DataConfig) -> Trajectories:
    """Apply the strides, limits and declarations of the config."""
    for name in ("periodic", "symmetric"):
        if (axes := getattr(config, name)) is not None:
            if max(axes, default=0) >= len(data.shape):
                raise InputError(f"data.{name} names axis {max(axes)}, but the data are 1D.")
            declared: dict[str, Any] = {name: tuple(sorted(set(axes)))}
            data = replace(data, **declared)
    stride = config.space_stride
    spare = 0 if data.case else 1  # a file may store both end points
    if any(n % stride > spare or n < 4 * stride for n in data.shape):
        grid = describe_shape(data.shape)
        raise InputError(
            f"data.space_stride {stride} does not give an even grid from {grid} points."
        )
    data = data.strided(config.time_stride, (stride,) * len(data.shape))
    for name, available in (("frames", data.frames), ("samples", data.count)):
        if (getattr(config, name) or 0) > available:
            raise InputError(f"data.{name} is {getattr(config, name)}, but there are {available}.")
    return replace(data, times=data.times[: config.frames], limit=config.samples)
