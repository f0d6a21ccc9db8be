"""Stored arrays, and how to read a piece of one whatever the order of its axes."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.data.coordinates import Coordinate
from imno_jax.schema.description import FORCING, PARAMETER, SIGNAL, STEADY


@dataclass(frozen=True)
class Variable:
    """One stored array.

    Attributes:
        name, key: What users call it, and where it is in its file.
        axes: A letter for each axis: n the run, t time, x and y space, c channel. n and c may occur
            several times. Along an axis that it lacks, or has once, it is the same throughout.
        dtype: That of its values, once decoded.
        dims: The name of each axis, where the file has them.
        decode: From stored values to real ones, with NaN for those that are missing.
        marks_gaps: Whether the file has a code for a missing value.
        labels: The names of its components, where the file has them.
    """

    name: str
    key: str
    axes: str
    shape: Shape
    dtype: np.dtype
    dims: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    decode: Callable[[np.ndarray], np.ndarray] = np.asarray
    marks_gaps: bool = False
    labels: tuple[str, ...] = ()

    def sizes(self, letter: str) -> Shape:
        return tuple(n for n, axis in zip(self.shape, self.axes, strict=True) if axis == letter)

    def size(self, letter: str) -> int:
        return math.prod(self.sizes(letter))

    @property
    def kind(self) -> str:
        """What it would be as an input."""
        if max(map(self.size, "xyz")) > 1:
            return FORCING if self.size("t") > 1 else STEADY
        return SIGNAL if self.size("t") > 1 else PARAMETER

    @property
    def channels(self) -> list[str]:
        if self.size("c") == 1:
            return [self.name]
        return [f"{self.name}[{x}]" for x in self.labels or range(self.size("c"))]

    def read(self, array: Any, run: int, cuts: Mapping[str, slice]) -> np.ndarray:
        """One run as (time, *space, channels), with length one along the axes that it lacks."""
        sizes = self.sizes("n")
        position = iter(np.unravel_index(run % self.size("n"), sizes) if sizes else ())

        def index(axis: str, length: int) -> int | slice:
            if axis == "n":
                return int(next(position))
            return cuts[axis] if axis != "c" and length > 1 else slice(None)

        values = self.decode(np.asarray(array[tuple(map(index, self.axes, self.shape))]))
        axes = self.axes.replace("n", "")
        values = values.transpose(sorted(range(len(axes)), key=lambda i: "txyzc".index(axes[i])))
        lacking = [place for place, axis in enumerate("txyz"[: len(cuts)]) if axis not in axes]
        values = np.expand_dims(values, lacking)
        return values.reshape(*values.shape[: len(cuts)], self.size("c"))


@dataclass(frozen=True)
class Part:
    """Runs that are stored together. A file is open only while it is being read.

    Attributes:
        open: Gives a mapping from keys to arrays.
        fields, inputs: The arrays to forecast, and those that are given.
        frames: The stored frames that are in use.
        time: Their times, where the file has them.
        parameters: Numbers that the file states, for all its runs or for each.
        split: "train", "validation" or "test", where the user has said which.
    """

    name: str
    open: Callable[[], AbstractContextManager[Any]]
    fields: tuple[Variable, ...]
    inputs: Mapping[str, Variable]
    frames: range
    time: Coordinate | None = None
    parameters: Mapping[str, np.ndarray] = field(default_factory=dict)
    split: str | None = None

    @property
    def count(self) -> int:
        return max(variable.size("n") for variable in self.fields)
