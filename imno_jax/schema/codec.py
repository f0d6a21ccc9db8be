"""Between the user's arrays and a network's. Each function takes NumPy's arrays or JAX's.

    the user's array  --Layout-->  physical fields  --to_network-->  the network's fields

Physical fields are real, with x, y and z ascending in turn. The network's are also normalised,
and have no repeated end points. Points outside the domain are NaN in all three.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.core.checks import as_array, check_states, is_traced
from imno_jax.core.errors import InputError, check_name, counted
from imno_jax.schema.description import HARMONICS, IN_SPACE, IN_TIME, KINDS, Description, Input

Named = Mapping[str, Any]
"""Inputs by name, each (batch, time, [*space,] components). A steady one has a single frame."""
ByKind = Mapping[str, Any]
"""Normalised inputs by kind, laid out in the same way."""


def to_network(description: Description, u: Any) -> Any:
    """Physical (..., *space, channels) as the network's."""
    return description.normalisation.apply(_without_repeated_ends(description, u))


def from_network(description: Description, u: Any, dtype: Any = None) -> Any:
    """The network's (..., *space, channels) as physical fields of type `dtype`."""
    u = description.normalisation.undo(u, dtype)
    for axis in description.repeated_ends:
        axis, xp = axis - description.ndim - 1, u.__array_namespace__()
        u = xp.concat([u, xp.take(u, np.arange(1), axis=axis)], axis=axis)
    return u


def _without_repeated_ends(description: Description, u: Any) -> Any:
    inner = description.inner_shape(u.shape[-1 - description.ndim : -1])
    return u[..., *map(slice, inner), :]


def physical_states(description: Description, u: Any, masked: bool = False) -> Any:
    """Check the user's (batch, *space, channels), and return them as physical fields."""
    u, layout = as_array(u), description.layout
    if np.iscomplexobj(u) and not layout.complex:
        if is_traced(u) or np.nanstd(u.imag) > 1e-6 * np.nanstd(u.real):
            raise InputError("This model was trained on real fields, but the states are complex.")
        u = u.real
    check_states(u, description.ndim, len(description.channels) - len(layout.complex), masked)
    u = layout.inward(u.astype(np.result_type(u.dtype, np.float16)), description.ndim)
    return u.astype(np.float32) if u.dtype.itemsize < 4 else u


def check_missing_points(frames: np.ndarray, masked: bool, source: str) -> None:
    """Only a model that was trained with a mask can leave points out."""
    if not masked and np.isnan(frames).any():
        raise InputError(
            f"{source} has NaN or missing values, and the model was trained without a mask."
        )


def physical_inputs(
    description: Description, given: Mapping[str, Any], batch: int, steps: int, shape: Shape
) -> Named:
    """Check the user's inputs for `batch` forecasts of `steps` steps on a grid of `shape`."""
    names = [spec.name for spec in description.inputs]
    for name in given:
        if not names:
            raise InputError(f"This model takes no inputs, but was given {name!r}.")
        check_name(name, names, "input")
    for spec in description.inputs:
        if spec.name not in given:
            raise InputError(f"This model needs the input {spec.name!r}, a {spec.kind}.")
    return {
        spec.name: _physical_input(description, spec, given[spec.name], batch, steps, shape)
        for spec in description.inputs
    }


def _physical_input(
    description: Description, spec: Input, given: Any, batch: int, steps: int, shape: Shape
) -> Any:
    x, layout = as_array(given), description.layout
    xp, timed = x.__array_namespace__(), spec.kind in IN_TIME
    space = layout.ordered(shape) if spec.kind in IN_SPACE else ()
    frame = (*space, spec.components) if spec.components > 1 else space
    one_run = (steps + 1, *frame) if timed else frame
    wrong = InputError(
        f"The input {spec.name!r} is a {spec.kind}, so it needs the shape {(batch, *one_run)} or "
        f"{one_run}, not {x.shape}."
    )
    if x.ndim == len(one_run):
        x = x[None]
    if x.ndim != len(one_run) + 1 or x.shape[0] not in (1, batch) or np.iscomplexobj(x):
        raise wrong
    x = x[:, : steps + 1] if timed else x[:, None]
    if x.shape[2:] != frame:
        raise wrong
    if timed and x.shape[1] <= steps:
        raise InputError(
            f"The input {spec.name!r} has {counted(x.shape[1], 'frame')}, but {steps} steps need "
            f"{steps + 1}."
        )
    x = x if spec.components > 1 else x[..., None]
    x = xp.broadcast_to(x, (batch, *x.shape[1:])).astype(np.result_type(x.dtype, np.float16))
    if space:
        x = layout.flipped(layout.transposed(x, inward=True), len(space))
    return x


def check_finite_inputs(inputs: Named, outside: Any) -> None:
    """Inputs must be finite, except at the points of (batch, *space) that are `outside`."""
    for name, x in inputs.items():
        if not is_traced(x, outside):
            broken = ~np.isfinite(x)
            if (broken & ~outside[:, None, ..., None] if x.ndim > 3 else broken).any():
                raise InputError(f"The input {name!r} holds NaN or infinite values.")


def inputs_to_network(description: Description, inputs: Named) -> ByKind:
    """Normalise inputs, and join those of each kind."""
    found: dict[str, list[Any]] = {kind: [] for kind in KINDS}
    for spec in description.inputs:
        x = inputs[spec.name]
        if spec.period:
            turns = np.arange(1, HARMONICS + 1, dtype=np.float32)
            xp, angles = x.__array_namespace__(), 2 * np.pi / spec.period * turns * x
            x = xp.concat([xp.cos(angles), xp.sin(angles)], axis=-1).astype(np.float32)
        else:
            x = spec.normalisation.apply(x)
        found[spec.kind].append(
            _without_repeated_ends(description, x) if spec.kind in IN_SPACE else x
        )
    return {kind: _joined(parts) for kind, parts in found.items() if parts}


def _joined(parts: list[Any]) -> Any:
    in_jax = [x for x in parts if not isinstance(x, np.ndarray)]
    return (in_jax or parts)[0].__array_namespace__().concat(parts, axis=-1)
