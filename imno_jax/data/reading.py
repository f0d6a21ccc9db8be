"""Opening whatever holds the runs: arrays, a file, a folder of files or a case."""

import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from imno_jax.core.arrays import HostFrames
from imno_jax.core.checks import check_memory
from imno_jax.core.config import DataConfig
from imno_jax.core.errors import InputError, check_name, describe_shape
from imno_jax.data.formats import files
from imno_jax.data.formats.common import GRID_PARAMETERS, Source
from imno_jax.data.generation import ensure, sized
from imno_jax.data.joining import differing_parameters, join
from imno_jax.data.orders import check_order
from imno_jax.data.survey.boundaries import WALLS, boundaries, lines_along
from imno_jax.data.trajectories import Trajectories
from imno_jax.pdes.case import Case
from imno_jax.pdes.cases import CASES, get_case
from imno_jax.schema.description import CLOCKS, Description


def read(source: Any, **settings: Any) -> HostFrames:
    """All the runs of a file, a folder or a case, as one array.

    Args:
        source: A path, the name of a case, or anything else that `fit` takes.
        **settings: Data settings, such as `fields`, `axes` or `time_stride`.

    Returns:
        (trajectory, time, *space, channels), with space in the order and the direction of the file.
        It is float32, or float64 or complex if the file is. Points outside the domain are NaN.

    Example:
        >>> read("ks_4pi", samples=2, frames=11).shape
        (2, 11, 256, 1)
    """
    config, arrays = as_config(source, settings)
    data = open_data(config, arrays)
    check_memory(data.dtype.itemsize * data.count * data.frames * data.frame_values, data.name)
    return data.load()


def as_config(data: Any, settings: dict[str, Any]) -> tuple[DataConfig, Any]:
    """What a user passed as data: the config that names it, and the data if they are in memory."""
    is_named = isinstance(data, str | Path)
    return DataConfig(str(data) if is_named else "").updated(settings), None if is_named else data


def open_data(
    config: DataConfig, arrays: Any = None, like: Description | None = None, states: bool = False
) -> Trajectories:
    """Open `arrays` if there are any, or else `config.source`. A case's data are made if missing.

    `like` describes a model's own data, for what these do not say of themselves. With `states`,
    a bare array need not have a time axis.
    """
    inputs = dict(x.partition(":")[::2] for x in config.inputs or ())
    options = Source("The array", nullcontext, config.fields, inputs, config.axes, like, states)
    # A model of format 1 knows its own data in the order of their file names, each a run.
    as_released = like is not None and like.layout.descending is None
    if isinstance(arrays, Case) or (arrays is None and config.source in CASES):
        found = files.read_file(case_file(config, arrays), options)
    elif config.physics:
        raise InputError("data.physics changes a case's solver; a file or an array has none.")
    elif arrays is not None:
        found = files.read_object(arrays, options)
    else:
        found = _read_path(config.source, options, as_released)
    for name, path in (("validation", config.validation), ("test", config.test)):
        found += [files.in_split(x, name) for x in _read_path(path, options)] if path else []
    data = _with_real_fields(join(found, not as_released, states), like)
    if data.axes_guessed and not (like or states):
        check_order(data)
    automatic = [] if like or config.inputs == () else differing_parameters(data)
    return _select(_with_inputs(data, [*inputs, *automatic]), config)


def case_file(config: DataConfig, case: Case | None = None) -> Path:
    """Where training finds the data of `case` or of `config.source`, made now if need be."""
    case = get_case(case or config.source).configured(**config.physics)
    needed = ((config.frames or 1) - 1) * config.time_stride + 1
    # Fewer frames are cut from the full set, so that all horizons share one file.
    case = sized(case, config.samples, max(case.frames, needed))
    return ensure(case, config.seed, config.folder)


def _read_path(name: str, options: Source, as_released: bool = False) -> list[Trajectories]:
    path = Path(name).expanduser()
    if not name or not path.exists():
        if not path.suffix and len(path.parts) <= 1:
            check_name(name, CASES, "case or file")
        raise InputError(f"There is no file or folder {path}.")
    if not path.is_dir() or files.is_zarr(path):
        return files.read_file(path, options)
    paths = [
        file
        for file in sorted(path.rglob("*"), key=None if as_released else files.natural_order)
        if file.suffix.lower() in files.SUFFIXES
        and not any(
            (folder / "run.json").exists() for folder in file.parents[:3] if file.suffix == ".npz"
        )
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not paths:
        raise InputError(f"{path} holds no files that end in {', '.join(files.SUFFIXES)}.")
    found = []
    for file in paths:
        for data in files.read_file(file, replace(options, in_folder=len(paths) > 1)):
            for word in (
                ()
                if as_released
                else (*file.relative_to(path).parent.parts, *re.split("[-_.]", file.stem))
            ):
                data = files.in_split(data, word)
            found.append(data)
    return found


def _sample(data: Trajectories, length: int = 1) -> HostFrames:
    """Frames from the start, the middle and the end of a few runs."""
    length = min(length, int(data.lengths.min()))
    runs = np.unique(np.linspace(0, data.count - 1, 8).astype(int))
    windows = [(run, (data.lengths[run] - length) * half // 2) for run in runs for half in range(3)]
    return data.read(data.batches(np.array(windows), length)[0], length)


def _with_real_fields(data: Trajectories, like: Description | None) -> Trajectories:
    """Drop imaginary parts that are only a spectral solver's rounding."""
    if like and like.layout.complex:
        return replace(data, layout=replace(data.layout, complex=like.layout.complex))
    if not data.layout.complex:
        return data
    u = data.layout.outward(_sample(data), data.ndim)
    kept = (
        c
        for c in data.layout.complex
        if np.nanstd(u[..., c].imag) > 1e-6 * np.nanstd(u[..., c].real)
    )
    return replace(data, layout=replace(data.layout, complex=tuple(kept)))


def _with_inputs(data: Trajectories, names: list[str]) -> Trajectories:
    part = data.first_part
    for name in set(names) - set(part.inputs) - set(part.parameters):
        if not (name in CLOCKS and part.time and part.time.has_dates):
            needed = "a time coordinate with dates" if name in CLOCKS else "coordinates"
            raise InputError(f"The input {name!r} needs {needed}, and {data.name} has none.")
    data = replace(data, input_names=tuple(dict.fromkeys(names)))
    # A step or a size that is an input is no longer a fact about all the data.
    if GRID_PARAMETERS[0] in names:
        data = replace(data, dt=None)
    return replace(data, spacing=None) if set(GRID_PARAMETERS[1:]) & set(names) else data


def _select(data: Trajectories, config: DataConfig) -> Trajectories:
    """Apply the strides, limits and declarations of the config."""
    for name in ("periodic", "symmetric", "repeated_ends"):
        if max(getattr(config, name) or (0,)) >= data.ndim:
            raise InputError(f"data.{name} names axis 1, but the data are 1D.")
    if config.periodic is not None:
        data = replace(data, periodic=tuple(sorted(set(config.periodic))))
    if config.symmetric is not None:
        data = replace(data, symmetric=tuple(sorted(set(config.symmetric))))
    if config.space_stride > 1:
        _check_stride(data, config)
    data = data.strided(config.time_stride, (config.space_stride,) * data.ndim)
    for name, available in (("frames", data.frames), ("samples", data.count)):
        if (getattr(config, name) or 0) > available:
            raise InputError(f"data.{name} is {getattr(config, name)}, but there are {available}.")
    return replace(data, most_frames=config.frames, most_runs=config.samples)


def _check_stride(data: Trajectories, config: DataConfig) -> None:
    """A stride must divide the period of a periodic axis, or the seam would become a wall."""
    u = _sample(data, 20)
    found = boundaries(data, config, [[lines_along(u, axis)] for axis in range(data.ndim)])

    def fits(stride: int) -> bool:
        return all(
            n >= 4 * stride
            and (n % stride < 2 if x.kind == WALLS else (n - x.repeats_end) % stride == 0)
            for n, x in zip(data.shape, found, strict=True)
        )

    if not fits(config.space_stride):
        others = [str(stride) for stride in range(2, 33) if fits(stride)]
        raise InputError(
            f"data.space_stride {config.space_stride} does not give an even grid from "
            f"{describe_shape(data.shape)} points. "
            + (f"These do: {', '.join(others)}." if others else "No small stride does.")
        )
