"""Runs in files or in memory, read on demand as physical fields."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from imno_jax.core.arrays import HostFrames, Shape
from imno_jax.core.errors import InputError
from imno_jax.data.coordinates import Coordinate, plain_units
from imno_jax.data.storage import Part, Variable
from imno_jax.schema.description import CLOCKS, IN_SPACE, IN_TIME, PARAMETER, SIGNAL, Layout

Windows = Int[np.ndarray, "windows 2"]
"""Rows of (run, first frame)."""
Chain = tuple[Part, ...]
"""Parts that hold the same runs, one after another in time."""

PIECE_VALUES = 2**23
LARGEST = 9e36
"""A larger value is a blow-up, or stands for one that was never written."""
MOST_GAPS = 1e-3
"""The share of a frame that a file may mark as missing, beyond the points that always are."""


@dataclass(frozen=True)
class Trajectories:
    """A data set, and what its files say about it. `None` marks what they do not say.

    Axes are in our order, x and then y, whatever the order of the files.

    Attributes:
        points: The stored points that are in use, along each axis.
        coordinates: The positions of all stored points, along each axis.
        format: How the files were understood, in words.
        input_names: The arrays, stated parameters and clocks that are given, and not forecast.
        left_out: Each array that is not used, and why.
        axes_guessed: Whether nothing but the rule for bare arrays told the axes apart.
        time_unit: The unit of `dt` in seconds.
        stored_stride: For a forecast with no `dt`, its step in frames of the model's data.
        time_stride, most_frames, most_runs: Which frames and runs are in use.
        loaded: Every frame in use, run after run, once they are in memory.
    """

    chains: tuple[Chain, ...]
    points: tuple[range, ...]
    coordinates: tuple[Coordinate | None, ...]
    format: str
    layout: Layout = field(default_factory=Layout)
    input_names: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    axes_guessed: bool = False
    dt: float | None = None
    time_unit: float | None = None
    stored_stride: int | None = None
    spacing: tuple[float, ...] | None = None
    periodic: tuple[int, ...] | None = None
    symmetric: tuple[int, ...] = ()
    horizon: int | None = None
    standardised: bool = False
    case: str | None = None
    seed: int | None = None
    physics: Mapping[str, Any] = field(default_factory=dict)
    time_stride: int = 1
    most_frames: int | None = None
    most_runs: int | None = None
    loaded: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def first_part(self) -> Part:
        return self.chains[0][0]

    @property
    def name(self) -> str:
        return self.first_part.name

    @cached_property
    def lengths(self) -> Int[np.ndarray, " runs"]:
        """The number of frames in each run."""
        stored = [sum(len(part.frames) for part in chain) for chain in self.chains]
        strided = -(-np.array(stored) // self.time_stride)
        return self.for_each_run(np.minimum(strided, self.most_frames or strided))

    def for_each_run(self, by_chain: Any) -> np.ndarray:
        return np.repeat(by_chain, [chain[0].count for chain in self.chains])[: self.most_runs]

    @property
    def count(self) -> int:
        return len(self.lengths)

    @property
    def frames(self) -> int:
        """Those of the longest run."""
        return int(self.lengths.max())

    @property
    def shape(self) -> Shape:
        return tuple(len(points) for points in self.points)

    @property
    def ndim(self) -> int:
        return len(self.points)

    @cached_property
    def channels(self) -> tuple[str, ...]:
        """The names of the real channels. A complex one is two."""
        stored = (name for variable in self.first_part.fields for name in variable.channels)
        names: list[str] = []
        for index, name in enumerate(stored):
            names += [f"Re {name}", f"Im {name}"] if index in self.layout.complex else [name]
        return tuple(names)

    @property
    def units(self) -> tuple[str, ...]:
        """Those of each real channel, or "" where the file states none."""
        stored = [plain_units(x.attrs) for x in self.first_part.fields for _ in x.channels]
        counts = [2 if index in self.layout.complex else 1 for index in range(len(stored))]
        return tuple(np.repeat(stored, counts).tolist())

    @cached_property
    def dtype(self) -> np.dtype:
        """float32, or float64 where the files are that precise."""
        stored = {variable.dtype for chain in self.chains for variable in chain[0].fields}
        return np.finfo(np.result_type(np.float32, *stored)).dtype

    @property
    def frame_values(self) -> int:
        return math.prod(self.shape) * len(self.channels)

    @property
    def input_kinds(self) -> dict[str, str]:
        stored = {name: variable.kind for name, variable in self.first_part.inputs.items()}
        return {
            name: stored.get(name, SIGNAL if name in CLOCKS else PARAMETER)
            for name in self.input_names
        }

    def axis_name(self, axis: int) -> str:
        variable, letter = self.first_part.fields[0], "xyz"[axis]
        if coordinate := self.coordinates[axis]:
            return coordinate.name
        return dict(zip(variable.axes, variable.dims, strict=False)).get(letter) or letter

    def positions(self, axis: int) -> Coordinate | None:
        """Where the points in use lie along an axis, in the order of the file."""
        coordinate = self.coordinates[axis]
        return coordinate and coordinate[self.points[axis]]

    def times(self, run: int) -> Coordinate | None:
        """When the frames of a run lie, in the units of its first file."""
        chain, row = self.locate(run)
        times = [part.time for part in chain if part.time is not None]
        if len(times) < len(chain):
            return None
        rows = [replace(time, values=time.values[row % len(time.values), None]) for time in times]
        return rows[0].at(np.concatenate([time.instants for time in rows])[:: self.time_stride])

    def strided(self, time: int, space: tuple[int, ...] = ()) -> Self:
        """Every `time`-th frame and `space`-th point from the first, unfiltered as in PDEBench."""
        space = space or (1,) * self.ndim
        spacing = self.spacing and tuple(d * s for d, s in zip(self.spacing, space, strict=True))
        return replace(
            self,
            points=tuple(kept[::stride] for kept, stride in zip(self.points, space, strict=True)),
            spacing=spacing,
            dt=self.dt and self.dt * time,
            time_stride=self.time_stride * time,
            most_frames=self.most_frames and -(-self.most_frames // time),
            loaded=None,
        )

    def read(self, windows: Windows, length: int) -> HostFrames:
        """`length` frames for each row of `windows`, as (window, time, *space, channels)."""
        if self.loaded is not None:
            firsts = self._firsts[windows[:, 0]] + windows[:, 1]
            return self.loaded[firsts[:, None] + np.arange(length)]
        stored = len(self.channels) - len(self.layout.complex)
        dtype = np.result_type(self.dtype, np.complex64) if self.layout.complex else self.dtype
        result = np.empty((len(windows), length, *self.shape, stored), dtype)
        for part, store, row, run, times, cuts in self._visit(windows, length):
            first = 0
            for variable in part.fields:
                values = variable.read(store(variable), run, cuts)
                last = first + values.shape[-1]
                result[row, times, ..., first:last] = values if self.layout.complex else values.real
                first = last
        result = replace(self.layout, order=()).inward(result, self.ndim)
        for row in np.flatnonzero(~(np.abs(result) < LARGEST).reshape(len(result), -1).all(axis=1)):
            self.check_missing(result[row], *windows[row])
        return result

    def read_inputs(self, windows: Windows, length: int) -> dict[str, np.ndarray]:
        """Each input as (window, time, [*space,] components). A steady one has a single frame."""
        kinds = self.input_kinds
        found: dict[str, list[list[np.ndarray]]] = {name: [[] for _ in windows] for name in kinds}
        for part, store, row, run, times, cuts in self._visit(windows, length) if kinds else ():
            for name, kind in kinds.items():
                if kind in IN_TIME or times.start == 0:
                    found[name][row].append(self._input(part, store, name, kind, run, cuts))
        return {name: np.stack([np.concatenate(x) for x in rows]) for name, rows in found.items()}

    def _input(
        self, part: Part, store: Any, name: str, kind: str, run: int, cuts: Mapping[str, slice]
    ) -> np.ndarray:
        if name in part.inputs:
            values = part.inputs[name].read(store(part.inputs[name]), run, cuts)
            values = values.astype(np.result_type(values, np.float32))
            if kind not in IN_SPACE:
                return values.reshape(len(values), values.shape[-1])
            values = np.broadcast_to(values, (len(values), *self.shape, values.shape[-1]))
            return self.layout.flipped(values, self.ndim)
        if name in CLOCKS and part.time:
            cut = cuts["t"]
            kept = slice(cut.start - part.frames.start, cut.stop - part.frames.start, cut.step)
            return part.time.share_of(name.removeprefix("time_of_"))[kept, None]
        stated = part.parameters[name]
        return stated[run % len(stated)].reshape(1, 1)

    def _visit(self, windows: Windows, length: int) -> Iterator[tuple[Any, ...]]:
        """Open each part that the windows need, once.

        Yields (part, its arrays, row of `windows`, run in the part, frames of the window, cuts).
        """
        space = {axis: _as_slice(kept) for axis, kept in zip("xyz", self.points, strict=False)}
        owners = np.searchsorted(self._ends, windows[:, 0], side="right")
        for owner in np.unique(owners):
            chain, rows = self.chains[owner], np.flatnonzero(owners == owner)
            wanted = (windows[rows, 1, None] + np.arange(length)) * self.time_stride
            ends = np.cumsum([len(part.frames) for part in chain])
            holders = np.searchsorted(ends[:-1], wanted, side="right")
            for index in np.unique(holders):
                part = chain[index]
                with part.open() as file:
                    arrays = _Arrays(file)
                    for i in np.flatnonzero((holders == index).any(axis=1)):
                        here = np.flatnonzero(holders[i] == index)
                        stored = wanted[i, here] - ends[index] + part.frames.stop
                        cuts = {"t": slice(stored[0], stored[-1] + 1, self.time_stride), **space}
                        run = windows[rows[i], 0] - self._ends[owner] + part.count
                        yield part, arrays, rows[i], run, slice(here[0], here[-1] + 1), cuts

    def check_missing(self, frames: np.ndarray, run: int, start: int) -> None:
        """Points that are missing throughout are a mask. Others are refused, but for small gaps."""
        chain, index = self.locate(run)
        missing = np.isnan(frames).reshape(len(frames), -1)
        gaps = (missing & ~missing.all(axis=0)).mean(axis=1)
        allowed = MOST_GAPS if any(x.marks_gaps for x in chain[0].fields) else 0
        flat = frames.reshape(len(frames), -1)
        broken = (gaps > allowed) | missing.all(axis=1) | (np.abs(flat) >= LARGEST).any(axis=1)
        if broken.any():
            frame = (start + np.argmax(broken)) * self.time_stride
            raise InputError(
                f"{chain[0].name}: trajectory {index}, frame {frame} holds NaN, infinite or "
                "missing "
                "values. Only points that are missing throughout a run count as a mask."
            )

    def locate(self, run: int) -> tuple[Chain, int]:
        """The chain that holds a run, and the run's number within it."""
        owner = np.searchsorted(self._ends, run, side="right")
        return self.chains[owner], int(run - self._ends[owner] + self.chains[owner][0].count)

    def batches(self, windows: Windows, length: int) -> list[Windows]:
        """Windows in groups that are small enough to read at once."""
        size = max(1, PIECE_VALUES // (length * self.frame_values))
        return [windows[first : first + size] for first in range(0, len(windows), size)]

    def load(self) -> HostFrames:
        """Everything, as (run, time, *space, channels) in the user's own layout."""
        if np.ptp(self.lengths):
            raise InputError(
                f"The runs of {self.name} have {self.lengths.min()} to {self.frames} frames, so "
                f"they make no one array. Set data.frames to {self.lengths.min()}."
            )
        frames = self.read(np.outer(np.arange(self.count), [1, 0]), self.frames)
        return self.layout.outward(frames, self.ndim)

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum([chain[0].count for chain in self.chains])

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths


class _Arrays:
    """Looks each variable up once: HDF5 takes longer to find an array than to read a frame."""

    def __init__(self, file: Any) -> None:
        self.file, self.found = file, dict[str, Any]()

    def __call__(self, variable: Variable) -> Any:
        if variable.key not in self.found:
            self.found[variable.key] = self.file[variable.key]
        return self.found[variable.key]


def _as_slice(kept: range) -> slice:
    return slice(kept.start, kept.stop, kept.step)
