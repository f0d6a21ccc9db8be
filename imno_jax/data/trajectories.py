"""Trajectories in files or in memory, read on demand in one layout."""

import hashlib
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from imno_jax.core.arrays import HostFrames, Shape
from imno_jax.core.errors import InputError

MOST_FINGERPRINTED_VALUES = 2**28


@dataclass(frozen=True)
class Variable:
    """One stored array. `axes` has a letter for each of its axes.

    n is the trajectory, t time, x and y space, c channel. n and c may occur several times, and a
    variable without n or t is the same for all trajectories or times. Stored values v stand for
    `scale · v + offset`, and `missing` for no value.
    """

    key: str
    axes: str
    shape: Shape
    scale: float = 1.0
    offset: float = 0.0
    missing: float | None = None

    def sizes(self, letter: str) -> Shape:
        return tuple(n for n, axis in zip(self.shape, self.axes, strict=True) if axis == letter)

    def size(self, letter: str) -> int:
        return math.prod(self.sizes(letter))

    def read(self, array: Any, trajectory: int, cuts: Mapping[str, slice]) -> np.ndarray:
        """One trajectory as (time, *space, channels), with length one along the axes it lacks."""
        sizes = self.sizes("n")
        position = iter(np.unravel_index(trajectory % self.size("n"), sizes) if sizes else ())
        index = tuple(
            next(position) if axis == "n" else cuts[axis] if axis != "c" and n > 1 else slice(None)
            for axis, n in zip(self.axes, self.shape, strict=True)
        )
        values, axes = np.asarray(array[index]), self.axes.replace("n", "")
        if self.missing is not None:
            values = np.where(values == self.missing, np.nan, values)
        if (self.scale, self.offset) != (1, 0):
            values = values * self.scale + self.offset
        values = values.transpose(sorted(range(len(axes)), key=lambda i: "txyc".index(axes[i])))
        values = values if "t" in axes else values[None]
        return values.reshape(*values.shape[: len(cuts)], -1)


@dataclass(frozen=True)
class Part:
    """Some trajectories that are stored together. A file is open only while it is being read."""

    name: str
    open: Callable[[], AbstractContextManager[Any]]
    variables: tuple[Variable, ...]

    @property
    def count(self) -> int:
        return max(variable.size("n") for variable in self.variables)


@dataclass(frozen=True)
class Trajectories:
    """A data set, and what its files say about it. `None` marks what they do not say.

    Attributes:
        times: The stored frames that are in use.
        points: The stored points that are in use, along each axis.
        spacing: The distance between the points in use, along each axis.
        layout: How the files were understood, in words.
        limit: Only this many trajectories are in use.
    """

    parts: tuple[Part, ...]
    times: range
    points: tuple[range, ...]
    channels: tuple[str, ...]
    layout: str
    dt: float | None = None
    spacing: tuple[float, ...] | None = None
    periodic: tuple[int, ...] | None = None
    symmetric: tuple[int, ...] = ()
    horizon: int | None = None
    standardised: bool = False
    case: str | None = None
    seed: int | None = None
    physics: Mapping[str, Any] = field(default_factory=dict)
    limit: int | None = None

    @property
    def count(self) -> int:
        return self.limit or sum(part.count for part in self.parts)

    @property
    def frames(self) -> int:
        return len(self.times)

    @property
    def shape(self) -> Shape:
        return tuple(len(points) for points in self.points)

    @property
    def frame_values(self) -> int:
        return math.prod(self.shape) * len(self.channels)

    def strided(self, time: int, space: tuple[int, ...]) -> Self:
        """Every `time`-th frame and `space`-th point from the first, unfiltered as in PDEBench."""
        spacing = self.spacing and tuple(d * s for d, s in zip(self.spacing, space, strict=True))
        points = tuple(kept[::stride] for kept, stride in zip(self.points, space, strict=True))
        dt = self.dt and self.dt * time
        return replace(self, times=self.times[::time], points=points, dt=dt, spacing=spacing)

    def without_last(self, axes: tuple[int, ...]) -> Self:
        points = (kept[:-1] if axis in axes else kept for axis, kept in enumerate(self.points))
        return replace(self, points=tuple(points))

    def read(self, windows: np.ndarray, length: int) -> HostFrames:
        """`length` frames for each row (trajectory, first frame) of `windows`, as float32."""
        result = np.empty((len(windows), length, *self.shape, len(self.channels)), np.float32)
        ends = np.cumsum([part.count for part in self.parts])
        owners = np.searchsorted(ends, windows[:, 0], side="right")
        cuts = {axis: _as_slice(kept) for axis, kept in zip("xy", self.points, strict=False)}
        for owner in np.unique(owners):
            part = self.parts[owner]
            with part.open() as store, np.errstate(over="ignore"):
                arrays = [store[variable.key] for variable in part.variables]
                for row in np.flatnonzero(owners == owner):
                    trajectory, start = windows[row, 0] - ends[owner] + part.count, windows[row, 1]
                    cuts["t"], channel = _as_slice(self.times[start : start + length]), 0
                    for variable, array in zip(part.variables, arrays, strict=True):
                        values = variable.read(array, trajectory, cuts)
                        result[row, ..., channel : channel + values.shape[-1]] = values
                        channel += values.shape[-1]
                    if not np.isfinite(result[row]).all():
                        frame = self.times[start + np.argwhere(~np.isfinite(result[row]))[0, 0]]
                        raise InputError(
                            f"{part.name}: trajectory {trajectory}, frame {frame} holds NaN, "
                            "infinite or missing values."
                        )
        return result

    def load(self) -> HostFrames:
        """Everything, as (trajectory, time, *space, channels)."""
        return self.read(np.outer(np.arange(self.count), [1, 0]), self.frames)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the contents wherever they are stored. Above 1 GB it reads a sample only."""
        digest = hashlib.sha256(repr((self.count, self.frames, self.shape)).encode())
        if self.count * self.frames * self.frame_values <= MOST_FINGERPRINTED_VALUES:
            pieces = max(1, min(self.count, self.count * self.frames * self.frame_values // 2**22))
            for windows in np.array_split(np.outer(np.arange(self.count), [1, 0]), pieces):
                digest.update(self.read(windows, self.frames).data)
        else:
            last = [self.count - 1, self.frames - 1]
            digest.update(self.read(np.linspace([0, 0], last, 256).astype(int), 1).data)
        return digest.hexdigest()[:16]


def _as_slice(kept: range) -> slice:
    return slice(kept.start, kept.stop, kept.step)
