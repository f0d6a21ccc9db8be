"""Arrays by name, with no fixed layout: NumPy's files, MATLAB's, plain HDF5, and xarray's."""

import math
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

ATTRIBUTE = "@"
"""Marks the keys of a file's attributes among those of its arrays."""
RUN_MARKS = r"\d+|train(ing)?|val(id(ation)?)?|test"


def read_named(source: Source, stored: Mapping[str, Any], format: str) -> Trajectories:
    """By default, the fields are the largest array and all that share its grid and times."""
    keys = _short_names([key for key in stored if not key.startswith(ATTRIBUTE)])
    if "axes" in keys and not source.axes and stored[keys["axes"]].dtype.kind == "U":
        source = replace(source, axes=str(stored[keys.pop("axes")]))  # as our forecasts have it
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
    # The coordinate of the runs may well be a parameter.
    own_dims = [x for x, axis in zip(field.dims, field.axes, strict=True) if axis != "n"]
    variables, left_out = {}, {}
    for name, array in arrays.items():
        if name in asked or name not in (*used, *bounds, *own_dims):
            found = [field.axes] if name == field.name else _axes_beside(source, name, array, field)
            if name not in (*others, *field.dims):
                left_out[name] = "a further coordinate"
            elif len(found) == 1 and array.dtype.kind in "biufc" and array.size:
                variables[name] = _labelled(
                    variable(source, name, array, found[0], keys[name]), arrays
                )
            elif name in asked:
                raise _misfit(source, name, array, found, field)
            elif len(found) > 1:
                left_out[name] = f"shape {array.shape} fits the axes {' and '.join(found)} alike"
            else:
                left_out[name] = f"shape {array.shape} of {array.dtype} is no field of these runs"
    usual = [
        name
        for name, x in variables.items()
        if name in others and all(x.size(axis) == field.size(axis) for axis in "ntxy")
    ]
    if not source.fields and len(usual) > 1 and len({re.sub(RUN_MARKS, "", x) for x in usual}) == 1:
        raise InputError(
            f"{source.name}: {', '.join(usual[:4])} may be channels or separate runs. List them in "
            "data.fields if they are channels. Stack runs into one array, or name the arrays "
            "train, validation and test."
        )
    data = assemble(
        source,
        variables,
        usual,
        coordinates,
        _stated_numbers(stored, variables) if field.size("t") > 1 else {},
        left_out,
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
        is_later = u.shape[:-1] == a.shape and np.size(arrays.get("t", ())) in (0, u.shape[-1])
        is_pair = u.shape == a.shape and u.ndim == 2 and "t" not in arrays
        if (is_later or is_pair) and not (source.fields and source.axes):
            u = np.concatenate([a[..., None], u.reshape(*a.shape, -1)], axis=-1)
            source = replace(
                source, fields=("u",), axes=source.axes or "n" + "xyz"[: a.ndim - 1] + "t"
            )
            arrays = {key: x for key, x in arrays.items() if key != "a"} | {"u": u}
            if len(times := np.ravel(arrays.pop("t", []))) > 1:
                arrays["t"] = np.append(2 * times[0] - times[1], times)
    return read_named(replace(source, open=lambda: nullcontext(arrays)), arrays, "MATLAB array")


def _short_names(keys: list[str]) -> dict[str, str]:
    """From the last part of each key to the key, where no other key ends alike."""
    ends = [key.rpartition("/")[2] for key in keys]
    return {end if ends.count(end) == 1 else key: key for end, key in zip(ends, keys, strict=True)}


def _labelled(field: Variable, arrays: Mapping[str, Any]) -> Variable:
    """With the names of its components, if their axis has a coordinate of text."""
    names = arrays.get(field.dims[field.axes.find("c")]) if field.axes.count("c") == 1 else None
    if names is None or names.ndim != 1 or names.dtype.kind not in "OSUT":
        return field
    return replace(field, labels=tuple(str(cf.text(x)) for x in np.asarray(names).tolist()))


def _stated_numbers(stored: Mapping[str, Any], variables: Mapping[str, Variable]) -> dict[str, Any]:
    """Single real numbers may be parameters. Whole ones are more often seeds or counters."""
    numbers = {
        key.removeprefix(ATTRIBUTE): x for key, x in stored.items() if key.startswith(ATTRIBUTE)
    }
    for name, x in variables.items():
        if x.dtype.kind == "f" and math.prod(x.shape) == 1:
            numbers[name] = x.decode(np.asarray(stored[x.key]))
    return {name: x for name, x in numbers.items() if not cf.axis_of(name) and np.isfinite(x)}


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
        spread = np.asarray(array[tuple(slice(None, None, max(1, n // 64)) for n in array.shape)])
        varying = [axis for axis in range(array.ndim) if np.ptp(spread, axis).any()]
        has_rows = len(varying) == array.ndim == 2 and name.islower() and array.size < largest
        rows = cf.dimension_names(array)[0] if has_rows else ""
        if has_rows and (not rows or cf.axis_of(rows) == "n"):
            found[name] = Coordinate.of(name, array[...], attrs)
        elif len(varying) == 1 or array.size == 1:
            line = array[tuple(slice(None) if i in varying else 0 for i in range(array.ndim))]
            line = Coordinate.of(name, cf.decoder(array)[0](np.asarray(line)), attrs)
            found[name] = replace(line, along=varying[0] if varying else None)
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
        has_time = "t" in _named_axes(array, arrays, by_name)
        return (
            array.ndim == len(source.axes or ""),
            has_time and array.ndim > 1,
            array.ndim,
            array.size,
        )

    name = max(names, key=rank)
    array, guessed = others[name], False
    axes = source.axes or letters.by_names(source, array.shape, _named_axes(array, arrays, by_name))
    if not axes:
        lengths = {axis: len(x) for axis, x in _by_letter(by_name).items() if len(x) > 1}
        axes, guessed = letters.by_lengths(source, array, lengths)
        x = _by_letter(by_name).get("x")
        if x and lengths.get("y") == len(x) and arrays[x.name].shape == (len(x), len(x)):
            axes = re.sub("xy|yx", "yx" if x.along else "xy", axes)  # as its meshgrid lies
    return variable(source, name, array, axes, keys[name]), guessed


def _named_axes(
    array: Any, arrays: Mapping[str, Any], by_name: Mapping[str, Coordinate]
) -> list[str | None]:
    """What each dimension's name stands for, or else a coordinate that lies along it."""
    along = {_dimension(x, arrays): cf.axis_of(x.name, x.attrs) for x in by_name.values()}

    def letter(dim: str) -> str | None:
        coordinate = arrays.get(dim)
        is_text = coordinate is not None and coordinate.dtype.kind in "OSUT"
        return cf.axis_of(dim, cf.attributes(coordinate)) or ("c" if is_text else along.get(dim))

    return [letter(dim) if dim else None for dim in cf.dimension_names(array)]


def _dimension(coordinate: Coordinate, arrays: Mapping[str, Any]) -> str:
    """The name of the dimension along which a coordinate lies, or ""."""
    dims = ("", *cf.dimension_names(arrays[coordinate.name]))
    return dims[-1 if coordinate.along is None else 1 + coordinate.along]


def _by_letter(by_name: Mapping[str, Coordinate]) -> dict[str, Coordinate]:
    """One coordinate for each axis. Of several times, CF's own comes first."""

    def rank(x: Coordinate) -> tuple[bool, ...]:
        return len(x) == 1, _only_counts(x.values, x.attrs), "standard_name" not in x.attrs

    found: dict[str, Coordinate] = {}
    for x in sorted(by_name.values(), key=rank):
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
    dims = dict(zip(field.axes, field.dims, strict=True))
    found = {
        a: x for a, x in _by_letter(by_name).items() if _dimension(x, arrays) in ("", dims.get(a))
    }
    for place, (axis, dim) in enumerate(zip(field.axes, field.dims, strict=True)):
        own = arrays.get(dim)
        if isinstance(array, h5py.Dataset) and len(array.dims[place]):
            own = array.dims[place][0]
            if "not a netCDF variable" in str(own.attrs.get("NAME")):
                continue
        if axis in "txyz" and own is not None and own.ndim == 1 and own.dtype.kind in "fiu":
            values = cf.decoder(own)[0](np.asarray(own))
            if not (axis in found and _only_counts(values, cf.attributes(own))):
                found[axis] = Coordinate.of(dim, values, cf.attributes(own))
    return found


def _only_counts(values: np.ndarray, attrs: Mapping[str, Any]) -> bool:
    return "units" not in attrs and np.array_equal(values.ravel(), np.arange(values.size))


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
        fits = max(extra, default=0) <= letters.MOST_CHANNELS and max(map(axes.count, "txyz")) < 2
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
