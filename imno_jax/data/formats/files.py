"""Opening a file or an object in memory, and handing it to the format that it has."""

import re
import sys
import threading
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from imno_jax.core.checks import check_memory
from imno_jax.core.errors import InputError
from imno_jax.data.formats import cf, named, pdebench, well
from imno_jax.data.formats.common import Source
from imno_jax.data.trajectories import Trajectories

NETCDF = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
HDF5 = (".h5", ".hdf5", ".hdf")
SUFFIXES = (*HDF5, *NETCDF, ".zarr", ".npy", ".npz", ".mat")
NETCDF_LOCK = threading.RLock()
"""NetCDF's library may crash if two threads use it at once."""
UNREAD = {
    r"\.(pt|pth)": "a PyTorch file, which is a pickle, and pickles are never loaded. If you trust "
    "it, load it with torch and write its arrays with numpy.savez",
    r"\.(pkl|pickle)": "a pickle, and pickles are never loaded. If you trust it, load it yourself "
    "and write its arrays with numpy.savez",
    r"\.(grib|grb)[12]?": "a GRIB file. Open it with xarray and cfgrib, and pass the Dataset to "
    "imno_jax.fit or write it with to_netcdf",
    r"\.(csv|tsv|txt|dat)": "a text table. Load it with numpy.loadtxt, and write it with "
    "numpy.save",
}
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def read_file(path: Path, options: Source) -> list[Trajectories]:
    """The runs in one file. Those in different groups of it are separate entries."""
    source = replace(options, name=str(path), open=lambda: _open(path))
    with source.open() as file:
        if path.suffix.lower() == ".mat":
            return [named.read_matlab(source, file)]
        if not isinstance(file, h5py.File):
            if path.suffix.lower() == ".npz":  # an archive cannot be read in pieces
                source = replace(source, open=lambda: nullcontext(file))
            return _read_groups(source, file, _format(path))
        if well.is_well(file):
            return [well.read_well(source, file)]
        if pdebench.has_root_arrays(file):
            return [pdebench.read_root_arrays(source, file)]
        if pdebench.has_sample_groups(file):
            return pdebench.read_sample_groups(source, file)
        if pdebench.is_incompressible(file):
            return [pdebench.read_incompressible(source, file)]
        return _read_groups(source, _datasets(file) | _attributes(file.attrs), "HDF5")


def read_object(data: Any, options: Source) -> list[Trajectories]:
    """An array, an xarray object, a mapping of arrays, a list of runs, or a mapping of splits."""
    if _is_xarray(data):
        arrays = _variables(
            data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "u")
        )
    elif isinstance(data, Mapping):
        if data and all(str(key).lower() in SPLIT_NAMES for key in data):
            each = {
                key: read_object(x, replace(options, name=f"The {key} data"))
                for key, x in data.items()
            }
            return [in_split(x, key) for key, found in each.items() for x in found]
        arrays = {str(key): _array(x) for key, x in data.items()}
        for x in filter(_is_xarray, data.values()):
            arrays = _variables(x.coords.to_dataset()) | arrays
    elif isinstance(data, list | tuple) and _are_separate_runs(data, options):
        runs = enumerate(_as_one_run(run, options) for run in data)
        return [x for i, run in runs for x in read_object(run, replace(options, name=f"Run {i}"))]
    else:
        arrays = {"u": _array(data)}
    return _read_groups(replace(options, open=lambda: nullcontext(arrays)), arrays, "Array")


def in_split(data: Trajectories, name: str) -> Trajectories:
    """Mark runs as belonging to the split that `name` stands for, if it stands for one."""
    if (split := SPLIT_NAMES.get(name.lower())) is None:
        return data
    chains = (tuple(replace(part, split=split) for part in chain) for chain in data.chains)
    return replace(data, chains=tuple(chains))


def _read_groups(source: Source, arrays: Mapping[str, Any], format: str) -> list[Trajectories]:
    """Groups with the same contents hold different runs, and so do arrays named after splits."""
    groups: dict[str, dict[str, Any]] = {}
    for key, array in arrays.items():
        top = key.partition("/")[0]
        is_group = "/" in key or top.lower() in SPLIT_NAMES
        groups.setdefault(top if is_group else "", {})[key] = array
    shared = groups.pop("", {})
    contents = {frozenset(key.partition("/")[2] for key in group) for group in groups.values()}
    are_splits = all(name.lower() in SPLIT_NAMES for name in groups)
    are_runs = len(contents) == 1 and len({re.sub(r"\d+", "", name) for name in groups}) == 1
    if len(groups) < 2 or not (are_splits or are_runs) or set(source.fields or ()) & set(arrays):
        return [named.read_named(source, arrays, format)]
    found = []
    for name in sorted(groups, key=natural_order):
        data = named.read_named(
            replace(source, name=f"{source.name}:{name}"), shared | groups[name], format
        )
        if name in arrays:  # the array's name is that of its split, so the field has none
            fields = tuple(replace(x, name="u") for x in data.first_part.fields)
            data = replace(data, chains=((replace(data.first_part, fields=fields),),))
        found.append(in_split(data, name))
    return found


def natural_order(name: Any) -> list[Any]:
    """A sort key by which run_2 comes before run_10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", str(name)))]


def _is_xarray(data: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(data, xarray.Dataset | xarray.DataArray)


def _are_separate_runs(items: Any, options: Source) -> bool:
    """Whether a list cannot simply be stacked."""
    if any(isinstance(x, Mapping | np.ma.MaskedArray) or _is_xarray(x) for x in items):
        return True
    shapes = {np.shape(x) for x in items}
    return len(shapes) > 1 or any(len(shape) == len(options.axes or "") > 0 for shape in shapes)


def _as_one_run(run: Any, options: Source) -> Any:
    """A list of arrays reads like the stack of them, had they been equally long."""
    is_bare = not (isinstance(run, Mapping) or _is_xarray(run))
    return _array(run)[None] if is_bare and len(options.axes or "") != np.ndim(run) else run


def _array(values: Any) -> Any:
    if _is_xarray(values):
        return values.variable
    if isinstance(values, h5py.Dataset):
        return values
    try:
        array = np.asanyarray(values)
    except ValueError as error:
        raise InputError(
            "The arrays differ in shape. Give a list with an entry for each run."
        ) from error
    if np.ma.is_masked(array):
        return np.ma.filled(array.astype(np.result_type(array, np.float32)), np.nan)
    if array.dtype.kind in "Mm":
        import xarray

        return _as_numbers(xarray.Variable([f"dim_{i}" for i in range(array.ndim)], array))
    return np.asarray(array)


def _variables(dataset: Any) -> dict[str, Any]:
    arrays = {str(name): _as_numbers(x) for name, x in dataset.variables.items()}
    return arrays | _attributes(dataset.attrs)


def _as_numbers(variable: Any) -> Any:
    """Dates and durations as CF stores them: numbers, with units."""
    import xarray

    if variable.dtype.kind not in "MmO" or variable.ndim > 2:
        return variable
    bare = xarray.Variable(variable.dims, variable.values, variable.attrs)
    try:
        return xarray.conventions.encode_cf_variable(bare)
    except ValueError:  # objects other than dates
        return variable


def _format(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix == ".zarr" or path.is_dir():
        return "Zarr"
    if suffix in (".npy", ".npz", ".mat"):
        return suffix
    with path.open("rb") as file:
        start = file.read(4)
    for pattern, what in UNREAD.items():
        if re.fullmatch(pattern, ".grib" if start == b"GRIB" else suffix) and start != b"\x89HDF":
            raise InputError(f"{path} is {what}.")
    return "NetCDF" if suffix in NETCDF or start[:3] == b"CDF" else "HDF5"


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """A mapping from names to arrays. Damage may show at any read, and is reported alike."""
    format = _format(path)
    try:
        if format == ".npy":
            yield {"u": np.load(path, mmap_mode="r", allow_pickle=False)}
        elif format == ".npz":
            with zipfile.ZipFile(path) as archive:
                check_memory(sum(item.file_size for item in archive.infolist()), str(path))
            with np.load(path, allow_pickle=False) as arrays:
                yield _plain_entries(arrays)
        elif format == ".mat":
            yield _load_matlab(path)
        elif format == "HDF5":
            with h5py.File(path, "r") as file:
                yield file
        else:
            with (
                NETCDF_LOCK if format == "NetCDF" else nullcontext(),
                _open_with_xarray(path, format) as arrays,
            ):
                yield arrays
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = "it is empty" if path.is_file() and not path.stat().st_size else str(error)
        if "pickle" in cause or "Python objects" in cause:
            cause = "it does not hold plain numbers, and pickles are never loaded"
        raise InputError(f"Cannot read {path} as a {format} file: {cause}") from error


@contextmanager
def _open_with_xarray(path: Path, format: str) -> Iterator[dict[str, Any]]:
    """Values stay packed until they are read, so that `cf.decoder` can see what is missing."""
    import xarray

    if format == "Zarr":
        import zarr

        if isinstance(array := zarr.open(path, mode="r"), zarr.Array):
            yield {"u": array}
            return
    options: dict[str, Any] = {"engine": "zarr", "consolidated": False}
    if format == "NetCDF":
        with path.open("rb") as file:
            # NetCDF's own library reads zeros past the end of a cut classic file. SciPy's refuses.
            options = {"engine": "scipy" if file.read(4) in (b"CDF\x01", b"CDF\x02") else "netcdf4"}
    options |= {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
    try:
        if options["engine"] == "scipy":  # a classic file has no groups
            groups = {"/": xarray.open_dataset(path, cache=False, **options)}
        else:
            groups = xarray.open_groups(path, cache=False, **options)
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError(error) from error
    try:
        yield _attributes(groups["/"].attrs) | {
            f"{group}/{name}".lstrip("/"): x
            for group, dataset in groups.items()
            for name, x in dataset.variables.items()
        }
    finally:
        for dataset in groups.values():
            dataset.close()


def _plain_entries(archive: Any) -> dict[str, Any]:
    """A pickled entry is listed and not loaded. An archive of nothing else is refused."""
    arrays, refusals = {}, []
    for key in archive:
        try:
            arrays[key] = _array(archive[key])
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            arrays[key] = np.empty((), object)
            refusals.append(error)
    if refusals and len(refusals) == len(arrays):
        raise refusals[0]
    return arrays


def _attributes(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """A file's attributes that are single real numbers, under keys that no array can have."""
    numbers = {key: np.asarray(x) for key, x in attrs.items() if isinstance(x, float | np.floating)}
    return {named.ATTRIBUTE + str(key): x for key, x in numbers.items()}


def _load_matlab(path: Path) -> dict[str, np.ndarray]:
    if h5py.is_hdf5(path):  # version 7.3, which reverses the axes
        with h5py.File(path, "r") as file:
            stored = {key: x for key, x in file.items() if isinstance(x, h5py.Dataset)}
            check_memory(2 * sum(x.nbytes for x in stored.values()), str(path))
            structs = {
                key: np.empty((), object) for key in file if key not in stored and key[0] != "#"
            }
            return structs | {
                key: (x["real"] + 1j * x["imag"] if x.dtype.names else x[...]).T
                for key, x in stored.items()
            }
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
        if dataset.shape is not None
        and "not a netCDF variable" not in str(cf.text(dataset.attrs.get("NAME")))
    }
