"""Which axis of an array is which: by names, else by coordinates, else by the documented rule."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.core.errors import InputError
from imno_jax.data.formats.common import Source
from imno_jax.data.orders import wraps_round
from imno_jax.data.storage import Variable
from imno_jax.schema.description import IN_SPACE, IN_TIME, Input

MOST_CHANNELS = 8
LETTERS = "n (trajectory), t (time), x, y, z (space), c (channel)"


def by_names(source: Source, shape: Shape, named: Sequence[str | None]) -> str | None:
    """The axes, given the letters that their names stand for, if those settle the matter.

    An unnamed axis before time counts runs. After time it is space, or channels if it is short.
    """
    axes = [x or "?" for x in named]
    for i, length in enumerate(shape):
        if length == 1 and (axes[i] != "t" or axes.count("t") > 1):
            axes[i] = "n"
    if axes.count("t") > 1:
        likely = "".join(axes).replace("t", "n", 1)
        raise InputError(
            f"{source.name} has two axes of time. Set data.axes, probably to {likely}."
        )
    is_frame = "t" not in axes and "?" not in axes and (source.states or source.in_folder)
    if axes.count("t") != 1 and not is_frame:
        return None
    for i, length in enumerate(shape):
        if axes[i] == "?":
            has_space = any(x in "xyzs" for x in axes)
            if i < axes.index("t") and (has_space or axes[-1] != "t"):
                axes[i] = "n"
            else:
                axes[i] = "c" if length <= MOST_CHANNELS and has_space else "s"
    space = [i for i, x in enumerate(axes) if x in "xyzs"]
    if len(space) > 3:
        raise source.refuse_4d(shape)
    if "s" not in axes:
        space.sort(key=lambda i: axes[i])
    elif axes[space[-1]] == "x" or axes[space[0]] in "yz":
        space.reverse()
    for i, letter in zip(space, "xyz", strict=False):
        axes[i] = letter
    return "".join(axes) if space else None


def by_lengths(source: Source, array: Any, lengths: Mapping[str, int]) -> tuple[str, bool]:
    """The axes, given the lengths of coordinates, and whether the rule had to decide."""
    shape = array.shape
    lengths = {axis: n for axis, n in lengths.items() if n in shape}
    ruled = _by_rule(source, shape)
    orders = []
    for places in itertools.permutations(range(len(shape)), len(lengths)):
        if all(shape[i] == n for i, n in zip(places, lengths.values(), strict=True)):
            letters = dict(zip(places, lengths, strict=True))
            orders.append([letters.get(i) for i in range(len(shape))])
    agrees = ruled and any(
        all(x in (None, y) for x, y in zip(order, ruled, strict=True)) for order in orders
    )
    found = list(dict.fromkeys(filter(None, (by_names(source, shape, x) for x in orders))))
    if (
        "t" in lengths
        and lengths["t"] in (lengths.get(axis) for axis in "xyz")
        and found
        and not source.like
    ):
        raise _tie(source, array, found)
    if ruled and agrees:
        return ruled, len(found) != 1
    if found and len({re.sub("[yz]", "x", x) for x in found}) == 1:
        return _as_trained(source, found[0]) if len(found) > 1 else found[0], False
    known = "".join(f", {axis} has {n} values" for axis, n in lengths.items())
    raise InputError(
        f"{source.name}: the axes of shape {shape} are ambiguous{known}. Set data.axes to a letter "
        f"per axis, such as txc: {LETTERS}."
    )


def _tie(source: Source, array: Any, orders: list[str]) -> InputError:
    """Time seldom ends where it began, and space often does."""
    values = np.asarray(array[tuple(slice(4 if x in "nc" else None) for x in orders[0])]).real
    likely = min(orders, key=lambda axes: wraps_round(values, axes.index("t")))
    return InputError(
        f"{source.name}: t is as long as a spatial coordinate, so the axes of shape {array.shape} "
        f"are ambiguous. Set data.axes, probably to {likely}."
    )


def _by_rule(source: Source, shape: Shape) -> str | None:
    channels_last = shape[-1] <= MOST_CHANNELS
    if source.states and source.like:
        ndim = source.like.ndim
        last = "xyz"[:ndim] + "c" * (channels_last and len(shape) > ndim)
        leading = len(shape) - len(last)
        return _as_trained(source, "nt"[:leading] + last) if 0 <= leading <= 2 else None
    if len(shape) <= 3:
        return None if channels_last else "ntx"[-len(shape) :]
    space = len(shape) - 2 - channels_last
    if space > 3:
        raise source.refuse_4d(shape)
    if min(shape[2 : 2 + space]) <= MOST_CHANNELS // 2:  # channels before space, perhaps
        return None
    return _as_trained(source, "nt" + "xyz"[:space] + "c" * channels_last)


def _as_trained(source: Source, axes: str) -> str:
    """A bare array for a model has its axes of space in the order of that model's own data."""
    order = source.like.layout.order if source.like else ()
    return axes.replace("xyz"[: len(order)], "".join("xyz"[axis] for axis in order))


def fitting(shape: Shape, field: Variable) -> list[str]:
    """The axes that another array may have, beside `field`. More than one means a doubt."""
    own = [(x, n) for x, n in zip(field.axes, field.shape, strict=True) if x != "c"]
    letters, lengths = "".join(x for x, _ in own), tuple(n for _, n in own)
    for axes, full in ((field.axes, field.shape), (letters, lengths)):
        if len(shape) == len(full) and all(a in (1, b) for a, b in zip(shape, full, strict=True)):
            return [axes]
    found: list[str] = []
    for kept in ("n", "t", "nt", "xyz", "nxyz", "txyz", "ntxyz"):
        axes = "".join(x for x, _ in own if x in kept)
        wanted = tuple(n for x, n in own if x in kept)
        if [n for n in shape if n > 1] == [n for n in wanted if n > 1]:
            remaining = (x for x, n in zip(axes, wanted, strict=True) if n > 1)
            found.append("".join(next(remaining) if n > 1 else "c" for n in shape))
        elif shape[:-1] == wanted and "x" in axes and shape[-1] <= MOST_CHANNELS:
            found.append(axes + "c")
    if np.prod(shape) == 1:
        return ["c" * len(shape)]
    return list(dict.fromkeys(found))


def of_known_input(spec: Input, ndim: int, field: Variable) -> str:
    """The axes of an array with `ndim` of them, which a model takes as the input `spec`."""
    kept = ("t" if spec.kind in IN_TIME else "") + ("xyz" if spec.kind in IN_SPACE else "")
    order = field.axes if "t" in field.axes else "t" + field.axes
    axes = "".join(x for x in order if x in kept) + ("c" if spec.components > 1 else "")
    return "n" * (ndim - len(axes)) + axes
