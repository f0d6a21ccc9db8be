"""Making a case's data set and writing it in PDEBench's layout."""

import hashlib
import json
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from operator import attrgetter
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import h5py
import jax
import numpy as np

from imno_jax.core.arrays import HostFrames, HostStates
from imno_jax.core.checks import check_memory
from imno_jax.core.devices import gather, is_writer, on_cpu, progress
from imno_jax.core.errors import DivergenceError, InputError
from imno_jax.core.files import atomic, check_writable
from imno_jax.data.coordinates import Coordinate
from imno_jax.data.formats.pdebench import create_layout
from imno_jax.pdes.case import Case
from imno_jax.pdes.cases import SHIPPED, get_case
from imno_jax.pdes.simulation import solve_frames
from imno_jax.spectral import sample

SOLVER_VERSION = 1
"""Raise this when a change alters the data, so that sets made before it are not reused."""

CHUNK_VALUES = 2**23
MOST_DRAWS = 5


def generate(
    case: str | Case,
    path: str | Path,
    *,
    samples: int | None = None,
    frames: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **settings: Any,
) -> Path:
    """Solve a case from random states, and write the trajectories to an HDF5 file.

    The file appears only when it is complete and finite.

    Args:
        case: The name of a case, or a `Case` of your own.
        path: The file to write.
        samples, frames: How many trajectories and frames, if not the case's.
        seed: For the initial states.
        overwrite: Whether to replace an existing file.
        **settings: Those of `simulate`. A list of values for a physical parameter makes a sweep:
            the trajectories take the values in turn, and the file stores them as an input.

    Returns:
        The path.

    Example:
        >>> generate("flame_ks_10", "flames.h5", samples=6, frames=11, beta=[6, 9, 12]).name
        'flames.h5'
    """
    case = sized(get_case(case).configured(**settings), samples, frames)
    path, variants = Path(path).expanduser(), case.variants()
    check_writable(path, 4 * case.samples * _values_per_trajectory(case), overwrite)
    if case.samples < len(variants):
        raise InputError(f"A sweep of {len(variants)} values needs at least as many samples.")
    with ExitStack() as stack:
        if is_writer():
            file = stack.enter_context(h5py.File(stack.enter_context(atomic(path)), "w"))
            datasets = _create(file, case, seed)
        bar = stack.enter_context(progress(f"Solving {case.name}", case.samples, "trajectories"))
        for first, chunk, redrawn in chunks(case, seed):
            if is_writer():
                for channel, dataset in enumerate(datasets):
                    dataset[first : first + len(chunk)] = chunk[..., channel]
                file.attrs["redrawn"] += redrawn
            bar.update(len(chunk))
    gather(True)  # no process reads the file before it is there
    return path


def _create(file: h5py.File, case: Case, seed: int) -> list[h5py.Dataset]:
    values = (case.dt * np.arange(case.frames + 1.0), *case.grid.coordinates)
    coordinates = {axis: Coordinate.of(axis, x) for axis, x in zip("txyz", values, strict=False)}
    shape, channels = (case.samples, case.frames, *case.grid.shape), case.channels
    datasets = create_layout(file, shape, dict.fromkeys(channels, np.float32), coordinates)
    file.attrs.update(_attributes(case, seed))
    if case.swept:
        file.attrs["swept"] = list(case.swept)
    for name in case.swept:
        file[name] = np.resize([x.physics[name] for x in case.variants()], case.samples)
    return datasets


def ensure(case: Case, seed: int, folder: str | Path) -> Path:
    """The case's data set in `folder`, made now unless one with the very same settings is there."""
    path = cached_path(case, seed, folder)
    return path if gather(path.exists())[0] else generate(case, path, seed=seed)


def cached_path(case: Case, seed: int, folder: str | Path) -> Path:
    digest = hashlib.sha256(_settings(case, seed).encode())
    if not _is_shipped(case):
        # A user's code may change at any time, so it is known by what it computes.
        draws = (case.variants()[0].draw(np.random.default_rng(i)) for i in range(64))
        digest.update(np.stack(list(draws)).tobytes())
        digest.update(trajectories(case, seed, np.arange(max(2, len(case.variants())))).tobytes())
        digest.update(
            repr((case.channels, case.symmetric, case.horizon, case.standardised)).encode()
        )
    return Path(folder).expanduser() / f"{case.name}-{digest.hexdigest()[:12]}.h5"


def _is_shipped(case: Case) -> bool:
    functions = attrgetter("equation", "initial", "resolution", "admissible")
    return case.name in SHIPPED and functions(case) == functions(SHIPPED[case.name])


def trajectories(case: Case, seed: int, indices: np.ndarray) -> HostFrames:
    """Some trajectories of a data set, in memory."""
    shape = (len(indices), case.frames, *case.grid.shape, len(case.channels))
    check_memory(8 * math.prod(shape), f"{len(indices):,} trajectories of {case.name}")
    frames = np.empty(shape, np.float32)
    _fill(frames, case, seed, indices)
    return frames


def sized(case: Case, samples: int | None, frames: int | None) -> Case:
    samples = case.samples if samples is None else samples
    frames = case.frames if frames is None else frames
    if samples < 1 or frames < 2:
        raise InputError(f"A data set needs a sample and two frames, not {samples} and {frames}.")
    return replace(case, samples=samples, frames=frames)


def chunks(case: Case, seed: int) -> Iterator[tuple[int, HostFrames, int]]:
    """Yield (first index, trajectories, number redrawn). Processes take chunks in turn."""
    if seed < 0:
        raise InputError(f"The seed must not be negative, but is {seed}.")
    size = max(2, CHUNK_VALUES // _values_per_trajectory(case))
    size = min(size * _shares(), case.samples)
    for first in range(0, case.samples, size * jax.process_count()):
        own = first + size * jax.process_index()
        indices = np.arange(own, min(own + size, case.samples))
        chunk = np.zeros((size, case.frames, *case.grid.shape, len(case.channels)), np.float32)
        redrawn = _fill(chunk, case, seed, indices)
        for part, count in zip(gather(chunk), gather(np.array(redrawn)), strict=True):
            if first < case.samples:
                yield first, part[: case.samples - first], int(count)
            first += size


def _fill(chunk: HostFrames, case: Case, seed: int, indices: np.ndarray) -> int:
    """Solve the given trajectories into `chunk`, and count those that had to be redrawn."""
    rows, redrawn, variants = np.arange(len(indices)), 0, case.variants()
    for attempt in range(MOST_DRAWS if case.admissible else 1):
        for turn, variant in enumerate(variants):
            if len(own := rows[indices[rows] % len(variants) == turn]):
                rngs = (np.random.default_rng([seed, index, attempt]) for index in indices[own])
                chunk[own] = solve(variant, np.stack([variant.draw(rng) for rng in rngs]))
        rows = np.array([row for row in rows if not _is_sound(case, chunk[row])], int)
        redrawn += len(rows)
    if len(rows):
        raise DivergenceError(
            f"Trajectory {indices[rows[0]]} of {case.name} blew up, so nothing was written. "
            "More substeps or points may help."
        )
    return redrawn


def _is_sound(case: Case, trajectory: np.ndarray) -> bool:
    bounded = np.abs(trajectory).max() < 1e12
    return bool(bounded) and (case.admissible is None or case.admissible(trajectory))


def solve(case: Case, u0: HostStates) -> HostFrames:
    """Trajectories on the case's grid, solved in batches on every local device."""
    shape = case.grid.shape
    result = np.empty((len(u0), case.frames, *shape, u0.shape[-1]), np.float32)
    result[:, 0] = sample(u0, shape, first_axis=1)
    # A CPU wants batches that stay in its cache, an accelerator large ones.
    values = 2**13 if on_cpu() else 2**20
    # A batch is solved as finely as its hardest member needs, so like goes with like.
    points, substeps = np.transpose([_needs(case, state) for state in u0])
    order = np.argsort(points * substeps, kind="stable")[::-1]
    each = u0.shape[-1] * np.clip(points.max(), 1, math.prod(shape))
    size = int(np.clip(values // each, 1, -(-len(u0) // _shares())))
    needs_cpu = case.double and jax.default_backend() == "tpu"  # it has no FFT in double precision
    idle: SimpleQueue[Any] = SimpleQueue()
    for device in jax.local_devices(backend="cpu" if needs_cpu else None):
        idle.put(device)

    def solve_batch(rows: np.ndarray) -> None:
        device = idle.get()
        try:
            with jax.default_device(device), jax.enable_x64(case.double), np.errstate(all="ignore"):
                batch = u0[np.resize(rows, size)].astype(float if case.double else np.float32)
                for time, frame in enumerate(solve_frames(case, batch, case.frames - 1), 1):
                    result[rows, time] = frame[: len(rows)]
        finally:
            idle.put(device)

    with ThreadPoolExecutor(jax.local_device_count()) as pool:
        list(pool.map(solve_batch, np.split(order, range(size, len(order), size))))
    return result


def _shares() -> int:
    """Each accelerator gets a share of a chunk. CPU cores take its many small batches in turn."""
    return 1 if on_cpu() else jax.local_device_count()


def _needs(case: Case, state: np.ndarray) -> tuple[int, int]:
    """The solver's points and time steps for the first frame."""
    if case.admissible is not None and not case.admissible(state):
        return 0, 0
    shape, substeps = case.resolve(state[None])
    return math.prod(shape), substeps


def _values_per_trajectory(case: Case) -> int:
    return case.frames * math.prod(case.grid.shape) * len(case.channels)


def _settings(case: Case, seed: int) -> str:
    names = ("name", "dt", "frames", "samples", "points", "substeps", "refine", "double")
    settings = {name: getattr(case, name) for name in names} | asdict(case.grid)
    physics = {
        k: v if isinstance(v, str) else np.asarray(v, float).tolist()
        for k, v in case.physics.items()
    }
    extras = {"physics": physics, "seed": seed, "solver": SOLVER_VERSION}
    return json.dumps(settings | extras, sort_keys=True)


def _attributes(case: Case, seed: int) -> dict[str, Any]:
    return {
        **case.physics,
        "case": case.name,
        "seed": seed,
        "redrawn": 0,
        "symmetric": np.array(case.symmetric, int),
        "horizon": case.horizon or 0,
        "standardised": case.standardised,
        "settings": _settings(case, seed),
        "jax_version": jax.__version__,
    }
