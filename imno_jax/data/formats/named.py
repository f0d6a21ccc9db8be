"""Arrays by name, with no fixed layout: NumPy's files, MATLAB's, plain HDF5, and xarray's."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from imno_jax.core.checks import check_memory
from imno_jax.core.errors import InputError
from imno_jax.data.coordinates import Coordinate
from imno_jax.data.formats import axes as letters
from imno_jax.data.formats import cf
from imno_jax.data.formats.common import Source, assemble, variable
from imno_jax.data.storage import Variable
from imno_jax.data.trajectories import Trajectories


def read_named(source: Source, stored: Mapping[str, Any], format: str) -> Trajectories:
    """By default, the fields are the largest array and all that share its grid and times."""
    keys = _short_names(stored)
    arrays = {name: stored[key] for name, key in keys.items()}
    asked = [*(source.fields or ()), *(source.inputs or ())]
    asked = [name for name, key in keys.items() if name in asked or key in asked]
    by_name = _coordinates_by_name(arrays, asked)
    bounds = {cf.attributes(x).get("bounds") for x in arrays.values()}
    dims = {dim for x in arrays.values() for dim in cf.dimension_names(x)}
    others = {
        name: x
        for name, x in arrays.items()
        if name in asked or name not in (*by_name, *bounds, *dims)
    }
    field, guessed = _main_field(source, others, arrays, by_name, keys)
    coordinates = _coordinates(field, arrays[field.name], arrays, by_name)
    used = {x.name for x in coordinates.values()}
    variables, left_out = {}, {}
    for name, array in arrays.items():
        if name in asked or name not in (*used, *bounds, *field.dims):
            found = [field.axes] if name == field.name else _axes_beside(source, name, array, field)
            if name not in others:
                left_out[name] = "a further coordinate"
            elif len(found) == 1 and array.dtype.kind in "biufc" and array.size:
                variables[name] = variable(source, name, array, found[0], keys[name])
            elif name in asked:
                raise _misfit(source, name, array, found, field)
            else:
                left_out[name] = f"shape {array.shape} of {array.dtype} is no field of these runs"
    usual = [
        name
        for name, x in variables.items()
        if name in others and all(x.size(axis) == field.size(axis) for axis in "ntxy")
    ]
    if not source.fields and len(usual) > 1 and len({re.sub(r"\d+", "", x) for x in usual}) == 1:
        raise InputError(
            f"{source.name}: {', '.join(usual[:4])} may be channels or separate runs. List them in "
            "data.fields if they are channels, or else stack them into one array."
        )
    data = assemble(
        source,
        variables,
        usual,
        coordinates,
        left_out=left_out,
        format=f"{format} with the axes {field.axes}",
        axes_guessed=guessed,
    )
    part = data.first_part
    if "n" in field.axes.lstrip("n") and field.size("n") > 1:
        # Runs are interleaved on disk, so reading one would take as long as reading all.
        wanted = [x.key for x in (*part.fields, *part.inputs.values())]
        check_memory(sum(stored[key].nbytes for key in wanted), f"{source.name}, read whole,")
        loaded = {key: np.array(stored[key]) for key in wanted}
        part = replace(part, open=lambda: nullcontext(loaded))
    return replace(data, chains=((part,),))


def read_matlab(source: Source, arrays: dict[str, np.ndarray]) -> Trajectories:
    """The FNO paper's files keep the first frame in `a` and the rest, time last, in `u`."""
    structs = [key for key, x in arrays.items() if x.dtype.kind in "VO"]
    matrices = [x for x in arrays.values() if x.dtype.kind in "iufc" and min(x.shape) > 1]
    if structs and not matrices:
        raise InputError(
            f"{source.name} keeps its data in a MATLAB struct or cell, {structs[0]}. Save the "
            f"arrays themselves: save('data.mat', '-struct', '{structs[0]}')."
        )
    if source.fields in (None, ("u",)) and {"a", "u"} <= set(arrays) - set(source.inputs or ()):
        a, u = arrays["a"], arrays["u"]
        if u.shape[: a.ndim] == a.shape and not (source.fields and source.axes):
            u = np.concatenate([a[..., None], u.reshape(*a.shape, -1)], axis=-1)
            source = replace(
                source, fields=("u",), axes=source.axes or "n" + "xyz"[: a.ndim - 1] + "t"
            )
            arrays = {key: x for key, x in arrays.items() if key != "a"} | {"u": u}
            if len(times := np.ravel(arrays.pop("t", []))) > 1:
                arrays["t"] = np.append(2 * times[0] - times[1], times)
    return read_named(replace(source, open=lambda: nullcontext(arrays)), arrays, "MATLAB array")


def _short_names(arrays: Mapping[str, Any]) -> dict[str, str]:
    """From the last part of each key to the key, where no other key ends alike."""
    ends = [key.rpartition("/")[2] for key in arrays]
    return {
        end if ends.count(end) == 1 else key: key for end, key in zip(ends, arrays, strict=True)
    }


def _coordinates_by_name(arrays: Mapping[str, Any], asked: list[str]) -> dict[str, Coordinate]:
    """Arrays with the name of an axis that are vectors, meshgrids, or a row for each run.

    A field may be called T or X too, but it varies along more axes than those.
    """
    found, largest = {}, max((x.size for x in arrays.values()), default=0)
    for name, array in arrays.items():
        attrs = cf.attributes(array)
        is_named = cf.axis_of(name, attrs) in ("t", "x", "y", "z")
        if not is_named or name in asked or array.dtype.kind not in "fiu" or not array.size:
            continue
        corner = np.asarray(array[(slice(16),) * array.ndim])
        varying = [axis for axis in range(array.ndim) if np.ptp(corner, axis).any()]
        has_rows = len(varying) == array.ndim == 2 and name.islower() and array.size < largest
        if has_rows and not any(cf.dimension_names(array)):
            found[name] = Coordinate.of(name, array[...], attrs)
        elif len(varying) == 1 or array.size == 1:
            line = array[tuple(slice(None) if i in varying else 0 for i in range(array.ndim))]
            found[name] = Coordinate.of(name, cf.decoder(array)[0](np.asarray(line)), attrs)
    return found if len(found) < len(arrays) else {}


def _main_field(
    source: Source,
    others: Mapping[str, Any],
    arrays: Mapping[str, Any],
    by_name: Mapping[str, Coordinate],
    keys: Mapping[str, str],
) -> tuple[Variable, bool]:
    """The array whose axes settle those of the rest, and whether they were only guessed."""
    names = source.find(source.fields or (), {name: keys[name] for name in others}, "field") or [
        name
        for name, x in others.items()
        if x.dtype.kind in "biufc" and name not in (source.inputs or ()) and x.size != 1
    ]
    fewest = 1 if source.states or source.in_folder else 2
    names = [name for name in names if others[name].ndim >= fewest]
    if not names:
        found = ", ".join(f"{name} {x.shape}" for name, x in arrays.items()) or "nothing"
        raise InputError(f"{source.name} holds {found}. Time and space take two axes of numbers.")

    def rank(name: str) -> tuple[Any, ...]:
        array = others[name]
        has_time = "t" in _named_axes(array, arrays)
        return (
            array.ndim == len(source.axes or ""),
            has_time and array.ndim > 1,
            array.ndim,
            array.size,
        )

    name = max(names, key=rank)
    array, guessed = others[name], False
    axes = source.axes or letters.by_names(source, array.shape, _named_axes(array, arrays))
    if not axes:
        lengths = {axis: len(x) for axis, x in _by_letter(by_name).items() if len(x) > 1}
        axes, guessed = letters.by_lengths(source, array, lengths)
    return variable(source, name, array, axes, keys[name]), guessed


def _named_axes(array: Any, arrays: Mapping[str, Any]) -> list[str | None]:
    def letter(dim: str) -> str | None:
        coordinate = arrays.get(dim)
        named = cf.axis_of(dim, cf.attributes(coordinate))
        return named or ("c" if coordinate is not None and coordinate.dtype.kind in "OSU" else None)

    return [letter(dim) for dim in cf.dimension_names(array)]


def _by_letter(by_name: Mapping[str, Coordinate]) -> dict[str, Coordinate]:
    """One coordinate for each axis. Of several times, CF's own comes first."""
    found: dict[str, Coordinate] = {}
    for x in sorted(by_name.values(), key=lambda x: (len(x) == 1, "standard_name" not in x.attrs)):
        if "reference" not in x.name:
            found.setdefault(str(cf.axis_of(x.name, x.attrs)), x)
    space = [found.pop(axis) for axis in "xyz" if axis in found]
    if len(space) < 3:  # the coordinates of a plane or a line may be x and z, or z alone
        space = [x for x in space if len(x) > 1]
    return found | dict(zip("xyz", space, strict=False))


def _coordinates(
    field: Variable, array: Any, arrays: Mapping[str, Any], by_name: Mapping[str, Coordinate]
) -> dict[str, Coordinate]:
    """A named axis has the coordinate of its own name, or one that lies along it."""
    found = {
        axis: x
        for axis, x in _by_letter(by_name).items()
        if set(cf.dimension_names(arrays[x.name]))
        <= {"", dict(zip(field.axes, field.dims, strict=True)).get(axis)}
    }
    for place, (axis, dim) in enumerate(zip(field.axes, field.dims, strict=True)):
        own = arrays.get(dim)
        if isinstance(array, h5py.Dataset) and len(array.dims[place]):
            own = array.dims[place][0]
            if "not a netCDF variable" in str(own.attrs.get("NAME")):
                continue
        if axis in "txy" and own is not None and own.ndim == 1 and own.dtype.kind in "fiu":
            found[axis] = Coordinate.of(
                dim, cf.decoder(own)[0](np.asarray(own)), cf.attributes(own)
            )
    return found


def _axes_beside(source: Source, name: str, array: Any, field: Variable) -> list[str]:
    """The axes that an array may have, given those of the main field."""
    if given := (source.inputs or {}).get(name):
        return [given]
    dims = cf.dimension_names(array)
    if all(dims) and all(field.dims):
        known = dict(zip(field.dims, field.axes, strict=True))
        known |= {dim: "t" for dim in dims if source.states and cf.axis_of(dim) == "t"}
        extra = [n for dim, n in zip(dims, array.shape, strict=True) if dim not in known]
        axes = "".join(known.get(dim, "c") for dim in dims)
        fits = max(extra, default=0) <= letters.MOST_CHANNELS and max(map(axes.count, "txy")) < 2
        return [axes] if fits else []
    for spec in source.like.inputs if source.like else ():
        if (
            spec.name == name
            and len(axes := letters.of_known_input(spec, array.ndim, field)) == array.ndim
        ):
            return [axes]
    return letters.fitting(array.shape, field)


def _misfit(source: Source, name: str, array: Any, found: list[str], field: Variable) -> InputError:
    if len(found) > 1:
        return InputError(
            f"{source.name}: {name}, of shape {array.shape}, may have the axes "
            f"{' or '.join(found)}. "
            f"Say which, as in data.inputs={name}:{found[0]}."
        )
    return InputError(
        f"{source.name}: {name}, with {array.dtype} values of shape {array.shape}, does not fit "
        f"{field.name}, which has the axes {field.axes} and shape {field.shape}."
    )
