"""What the layouts share: open files, coordinates, and putting variables together."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from imno_jax.core.errors import InputError, check_name
from imno_jax.data.trajectories import Part, Trajectories, Variable

FEWEST_POINTS = 4


@dataclass(frozen=True)
class Source:
    """A file or an array, and the options that say how to read it."""

    name: str
    open: Callable[[], AbstractContextManager[Any]]
    fields: tuple[str, ...] | None = None
    axes: str | None = None
    states_ndim: int | None = None
    """Given when initial states are wanted, so that a bare array need not have a time axis."""

    def choose(self, available: Sequence[str], default: Sequence[str]) -> Sequence[str]:
        for field in self.fields or ():
            check_name(field, available, f"field of {self.name}")
        return self.fields or default

    def refuse_3d(self, found: str) -> InputError:
        return InputError(f"{self.name} has {found}. Only 1D and 2D data are supported, not 3D.")


def variable(source: Source, key: str, array: Any, axes: str) -> Variable:
    if array.dtype.kind not in "fiu":
        raise InputError(f"{source.name}: {key} holds {array.dtype} values, not real numbers.")
    if 0 in array.shape:
        raise InputError(f"{source.name}: {key} is empty, with shape {array.shape}.")
    if "z" in axes:
        raise source.refuse_3d("three spatial axes")
    once = axes.count("x") == 1 and axes.count("y") <= 1 and axes.count("t") <= 1
    if len(axes) != array.ndim or set(axes) - set("ntxyc") or not once:
        raise InputError(
            f"{source.name}: the axes {axes!r} do not describe {key}, of shape {array.shape}. "
            "Give a letter per axis: n (trajectory), t (time), x, y (space) and c (channel)."
        )
    attributes: Any = getattr(array, "attrs", {})  # NetCDF packs values and marks missing ones
    scale, offset, missing = (
        np.ravel(attributes.get(name, default)).tolist()[0]
        for name, default in (("scale_factor", 1.0), ("add_offset", 0.0), ("_FillValue", None))
    )
    return Variable(key, axes, array.shape, scale, offset, missing)


def assemble(
    source: Source,
    variables: Sequence[Variable],
    layout: str,
    coordinates: dict[str, Any],
    **metadata: Any,
) -> Trajectories:
    """Join variables as channels. `coordinates` holds the values along t, x and y, where known."""
    if not variables:
        raise InputError(f"{source.name} holds no field that changes in time.")
    space = "xy" if "y" in variables[0].axes else "x"
    sizes = {axis: max(v.size(axis) for v in variables) for axis in "ntxy"}
    for v in variables:
        if ("y" in v.axes) != ("y" in space) or any(
            v.sizes(axis) not in ((), (1,)) and v.size(axis) != size for axis, size in sizes.items()
        ):
            shapes = ", ".join(f"{v.key} {v.shape}" for v in variables)
            raise InputError(f"{source.name}: these fields differ in shape: {shapes}.")
    if min(sizes[axis] for axis in space) < FEWEST_POINTS:
        raise InputError(
            f"{source.name}: read with the axes {variables[0].axes!r}, shape {variables[0].shape} "
            f"has fewer than {FEWEST_POINTS} points in space. If the order differs, set data.axes."
        )
    steps = {axis: _step(source, axis, coordinates.get(axis), sizes[axis]) for axis in "t" + space}
    spacing = tuple(steps[axis] for axis in space)
    metadata.setdefault("channels", tuple(name for v in variables for name in _channel_names(v)))
    return Trajectories(
        parts=(Part(source.name, source.open, tuple(variables)),),
        times=range(sizes["t"]),
        points=tuple(range(sizes[axis]) for axis in space),
        layout=layout,
        dt=steps["t"],
        spacing=None if None in spacing else spacing,  # type: ignore[arg-type]
        **metadata,
    )


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _channel_names(v: Variable) -> list[str]:
    name = v.key.rsplit("/", 1)[-1]
    return [name] if v.size("c") == 1 else [f"{name}[{i}]" for i in range(v.size("c"))]


def _step(source: Source, axis: str, values: Any, size: int) -> float | None:
    """The spacing of a coordinate, which must be even to within its rounding."""
    if values is None or size < 2 or np.shape(values)[-1] < size:
        return None
    values = np.atleast_2d(values)[:, :size].astype(float)  # some files have a row per trajectory
    steps = np.diff(values)
    step = (values[0, -1] - values[0, 0]) / (size - 1)
    rounding = min(2.4e-7 * np.abs(values).max(), 0.2 * abs(step))
    uneven = ~(np.abs(steps - step) <= 0.01 * abs(step) + rounding)
    if uneven.any() or step == 0 or (axis == "t" and step < 0):
        what = "time steps" if axis == "t" else f"grid spacings along {axis}"
        raise InputError(
            f"{source.name} has uneven {what}, from {steps.min():.6g} to {steps.max():.6g}. "
            "Interpolate it to even, increasing ones."
        )
    return float(f"{abs(step):.6g}") if axis == "t" else float(abs(step))
