"""What the formats share: the user's options, and putting arrays together as runs."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.core.errors import InputError, check_name
from imno_jax.data.coordinates import Coordinate
from imno_jax.data.formats import cf
from imno_jax.data.storage import Part, Variable
from imno_jax.data.trajectories import Trajectories
from imno_jax.schema.description import CLOCKS, Description, Layout

FEWEST_POINTS = 4


@dataclass(frozen=True)
class Source:
    """A file or some arrays, and the options that say how to read them.

    Attributes:
        inputs: Their names, each with the letters of its axes where the user gave them.
        like: A model's data. What these arrays do not say of themselves is taken to be alike.
        states: Whether initial states are wanted, so that an array need not have a time axis.
        in_folder: Whether it is one of several files, and so may hold a single frame.
    """

    name: str
    open: Callable[[], AbstractContextManager[Any]]
    fields: tuple[str, ...] | None = None
    inputs: Mapping[str, str] | None = None
    axes: str | None = None
    like: Description | None = None
    states: bool = False
    in_folder: bool = False

    def find(self, wanted: Collection[str], keys: Mapping[str, str], kind: str) -> list[str]:
        """The names that the user means. `keys` has the place in the file of each name."""
        names = {key.lstrip("/"): name for name, key in keys.items()} | {x: x for x in keys}
        for name in wanted:
            if name not in names:
                check_name(name, keys, f"{kind} of {self.name}")
        return [names[name] for name in wanted]

    def refuse_4d(self, shape: Shape) -> InputError:
        return InputError(
            f"{self.name}: shape {shape} seems to have more than three axes of space. If some are "
            "runs or channels, set data.axes."
        )


def variable(source: Source, name: str, array: Any, axes: str, key: str = "") -> Variable:
    """Describe an array of NumPy, h5py or xarray, given a letter for each of its axes."""
    if array.dtype.kind not in "biufc":
        raise InputError(f"{source.name}: {name} holds {array.dtype} values, not numbers.")
    if 0 in array.shape:
        raise InputError(f"{source.name}: {name} is empty, with shape {array.shape}.")
    if len(axes) != array.ndim or set(axes) - set("ntxyzc") or max(map(axes.count, "txyz")) > 1:
        raise InputError(
            f"{source.name}: the axes {axes!r} do not describe {name}, of shape {array.shape}. "
            "Give a letter per axis: n (trajectory), t (time), x, y, z (space) and c (channel)."
        )
    decode, marks_gaps = cf.decoder(array)
    dtype = decode(np.zeros(1, array.dtype)).dtype
    dims, attrs = cf.dimension_names(array), cf.attributes(array)
    return Variable(name, key or name, axes, array.shape, dtype, dims, attrs, decode, marks_gaps)


def assemble(
    source: Source,
    variables: Mapping[str, Variable],
    usual: Sequence[str],
    coordinates: Mapping[str, Coordinate],
    parameters: Mapping[str, Any] = {},
    left_out: Mapping[str, str] = {},
    **metadata: Any,
) -> Trajectories:
    """One file's runs.

    Args:
        source: The file, and the user's choice of fields and inputs.
        variables: Every array whose axes are known, by name.
        usual: The fields to use if the user names none.
        coordinates: Those that are known, by the letter of their axis.
        parameters: Numbers that the file states, for all its runs or for each.
        left_out: Other arrays, and why they cannot be used.
        **metadata: More attributes of the result, `format` among them.
    """
    keys = {name: x.key for name, x in variables.items()}
    stated = {name: np.ravel(x).astype(float) for name, x in parameters.items()}
    asked = [name for name in source.inputs or () if name not in (*CLOCKS, *GRID_PARAMETERS)]
    named = source.find(asked, {name: name for name in stated} | keys, "input")
    inputs = {given: variables[x] for given, x in zip(asked, named, strict=True) if x in variables}
    inputs |= {
        x: variables[x]
        for x in (*CLOCKS, *GRID_PARAMETERS)
        if x in (source.inputs or ()) and x in variables
    }
    chosen = source.find(source.fields or (), keys, "field") or [x for x in usual if x not in named]
    for name, x in inputs.items():
        if x.dtype.kind == "c":
            raise InputError(f"The input {name!r} is complex. Give its two parts as two inputs.")
    if both := set(chosen) & set(named):
        raise InputError(f"{both.pop()} cannot be both a field and an input.")
    fields = tuple(variables[name] for name in chosen)
    sizes = _sizes(source, fields, inputs.values())
    space = "".join(axis for axis in "xyz" if sizes[axis] > 1)
    known = {a: x for a, x in coordinates.items() if a in sizes and len(x) == sizes[a]}
    unused = {
        name: f"a {x.kind} of shape {x.shape}, which data.inputs or data.fields can name"
        if math.prod(x.shape) > 1
        else "a single number"
        for name, x in variables.items()
        if name not in (*chosen, *(x.name for x in inputs.values()))
    }
    unused |= {
        x.name: f"its {len(x)} values do not fit the {sizes.get(axis, 0)} along {axis}"
        for axis, x in coordinates.items()
        if axis not in known and axis in "t" + space
    }
    steps = {axis: x.steps(source.name, axis) for axis, x in known.items() if len(x) > 1}
    for axis, name in zip("txyz", GRID_PARAMETERS, strict=True):
        if axis in steps:
            stated[name] = np.abs(steps[axis]) * (
                (known[axis].seconds or 1) if axis == "t" else sizes[axis]
            )
    spacing = tuple(float(abs(steps[axis][0])) for axis in space if axis in steps)
    around = tuple(i for i, a in enumerate(space) if a in known and known[a].circles_the_globe)
    part = Part(source.name, source.open, fields, inputs, range(sizes["t"]), known.get("t"), stated)
    return Trajectories(
        chains=((part,),),
        points=tuple(range(sizes[axis]) for axis in space),
        coordinates=tuple(known.get(axis) for axis in space),
        layout=_layout(source, fields, [steps.get(axis) for axis in space]),
        left_out={**left_out, **unused},
        dt=float(f"{steps['t'][0]:.6g}") if "t" in steps else None,
        time_unit=known["t"].seconds if "t" in known else None,
        spacing=spacing if len(spacing) == len(space) else None,
        **{"periodic": around or None, **metadata},
    )


GRID_PARAMETERS = ("dt", "length", "width", "thickness")
"""What the frame step and the domain's sides are called, as inputs."""


def _sizes(
    source: Source, fields: Sequence[Variable], inputs: Collection[Variable]
) -> dict[str, int]:
    """The length of each axis, on which all arrays must agree."""
    if not fields:
        raise InputError(f"{source.name} holds no field that changes in time.")
    sizes = {axis: max(x.size(axis) for x in fields) for axis in "ntxyz"}
    for x in (*fields, *inputs):
        # A forecast's inputs go on after its initial state.
        axes = "nxyz" if source.states and x.name not in (y.name for y in fields) else "ntxyz"
        if any(x.size(axis) not in (1, sizes[axis]) for axis in axes):
            shapes = ", ".join(f"{x.name} {x.shape}" for x in (*fields, *inputs))
            raise InputError(f"{source.name}: these arrays differ in shape: {shapes}.")
    used = "xyz" if sizes["z"] > 1 else "xy" if sizes["y"] > 1 else "x"
    if any(sizes[axis] < FEWEST_POINTS for axis in used):
        raise InputError(
            f"{source.name}: read with the axes {fields[0].axes!r}, shape {fields[0].shape} has "
            f"fewer than {FEWEST_POINTS} points in space. If the order differs, set data.axes."
        )
    return sizes


def _layout(source: Source, fields: Sequence[Variable], steps: list[np.ndarray | None]) -> Layout:
    """Where the file has no coordinate, an axis runs as it did in the model's own data."""
    axes = max((x.axes for x in fields), key=len)
    stored = [x.dtype.kind == "c" for x in fields for _ in x.channels]
    order = ["xyz".index(axis) for axis in axes if axis in "xyz"[: len(steps)]]
    layout = Layout(
        order=() if order == sorted(order) else tuple(order),
        descending=source.like.layout.descending if source.like else (),
        complex=tuple(np.flatnonzero(stored).tolist()),
    )
    if layout.descending is None:
        return layout
    falls = (a in layout.descending if x is None else x[0] < 0 for a, x in enumerate(steps))
    return replace(layout, descending=tuple(np.flatnonzero(list(falls)).tolist()))
