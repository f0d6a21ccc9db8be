"""What identifies a data set and each of its runs, wherever and however they are stored."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imno_jax.data.trajectories import PIECE_VALUES, Trajectories

MOST_CHECKED_VALUES = 2**28
MOST_LOADED_BYTES = 2**29
SAMPLED_FRAMES = 256


class Identity(NamedTuple):
    """A digest of the values, and for each run the first one that it is a copy of, or itself."""

    fingerprint: str
    originals: np.ndarray | None


def identify(data: Trajectories) -> tuple[Trajectories, Identity]:
    """Read and check every value once, and keep small data in memory. Above 1 GB, read a sample."""
    digest = hashlib.sha256(repr((data.count, data.frames, data.shape)).encode())
    total, shortest = int(data.lengths.sum()), int(data.lengths.min())
    starts = [hashlib.sha256() for _ in range(data.count)]
    if total * data.frame_values <= MOST_CHECKED_VALUES:
        fits = total * data.frame_values * data.dtype.itemsize <= MOST_LOADED_BYTES
        loaded = np.empty((total * fits, *data.shape, len(data.channels)), data.dtype)
        filled = 0
        for run, first, frames in _in_order(data):
            values = _comparable(frames)
            digest.update(values.data)
            if not data.case:
                starts[run].update(values[: max(0, shortest - first)].data)
            if fits:
                loaded[filled : filled + len(frames)] = frames
                filled += len(frames)
        data = replace(data, loaded=loaded) if fits else data
    else:
        windows = np.linspace([0, 0], [data.count - 1, shortest - 1], SAMPLED_FRAMES).astype(int)
        for piece in data.batches(windows, 1):
            digest.update(_comparable(data.read(piece, 1)).data)
        middles = np.outer(np.arange(data.count), [1, 0]) + np.array([0, shortest // 2])
        for piece in data.batches(middles, 1) if not data.case else ():
            for run, frames in zip(piece[:, 0], data.read(piece, 1), strict=True):
                starts[run].update(_comparable(frames).data)
    if data.input_names:
        some = np.outer(np.unique(np.linspace(0, data.count - 1, 4096).astype(int)), [1, 0])
        for piece in data.batches(some, shortest):
            length = min(shortest, max(1, PIECE_VALUES // data.frame_values))
            for values in data.read_inputs(piece, length).values():
                digest.update(_comparable(values).data)
    # A solver draws each run of a case anew.
    keys = np.arange(data.count) if data.case else [start.hexdigest() for start in starts]
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return data, Identity(digest.hexdigest()[:16], firsts[groups])


def _comparable(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, np.float32)


def _in_order(data: Trajectories) -> Iterator[tuple[int, int, np.ndarray]]:
    """(run, first frame, frames) for all the data, read in pieces of a bounded size."""
    most = max(2, PIECE_VALUES // data.frame_values)
    for runs in np.split(np.arange(data.count), np.flatnonzero(np.diff(data.lengths)) + 1):
        length = int(data.lengths[runs[0]])
        for piece in data.batches(np.outer(runs, [1, 0]), length):
            for first in range(0, length, most):
                back = min(first, 1)  # an overlap, so that a mask is seen to stay the same
                read = data.read(
                    piece + np.array([0, first - back]), min(most, length - first) + back
                )
                for run, frames in zip(piece[:, 0], read, strict=True):
                    yield run, first, frames[back:]
