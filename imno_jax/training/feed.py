"""Getting windows to the devices: small data sets stay there, large ones stream."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import jax
import numpy as np

from imno_jax.core.arrays import PyTree
from imno_jax.core.devices import put
from imno_jax.data.examples import Examples
from imno_jax.data.trajectories import Windows
from imno_jax.models.base import Patches
from imno_jax.schema.description import IN_TIME
from imno_jax.schema.domain import Domain
from imno_jax.training.patches import patch_pool
from imno_jax.training.plan import Plan

RESIDENT_BYTES_ON_CPU = 1.4e9
READERS = 3
"""Threads, each of which reads the windows of one of the next calls."""

Feed = Callable[[int], tuple[PyTree, np.ndarray]]
"""From the first step of a call to a pool of runs, and where in it each window starts."""


def draw(examples: Examples, plan: Plan, step: int) -> Windows:
    """The windows of one call, as (updates, seeds, batch, 2). Each begins with its past."""
    config, (phase, _), history = plan.config, plan.call_at(step), examples.history
    first, count, steps = step * plan.batch, phase.per_call * plan.batch, phase.frames - history
    drawn = [  # each seed has an order of its own
        examples.splits.train.draw(
            seed, first, count, steps, config.stride, config.first_frame or 0, config.early or 0
        )
        for seed in range(config.seed, config.seed + config.seeds)
    ]
    windows = np.stack(drawn) - np.array([0, history - 1])
    return windows.reshape(config.seeds, -1, plan.batch, 2).swapaxes(0, 1)


@contextmanager
def feed(examples: Examples, plan: Plan, patches: Patches | None = None) -> Iterator[Feed]:
    """Resident and streamed data give the same windows, so that choice never changes a result."""
    if patches:
        yield _of_patches(examples, plan, patches.model.domain)
        return
    train = examples.splits.train
    one_frame = _read(examples, np.array([[train.runs[0], 0]]), 1)
    frame_bytes = sum(x.nbytes for x in jax.tree.leaves(one_frame))
    if frame_bytes * len(train.runs) * int(train.stops.max()) <= _room():
        yield _resident(examples, plan, one_frame)
    else:
        with ThreadPoolExecutor(READERS) as reader:
            yield _streamed(examples, plan, reader)


def _read(examples: Examples, windows: Windows, length: int) -> PyTree:
    return examples.frames(windows, length), examples.inputs(windows, length)


def _room() -> float:
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"] / 4
    return RESIDENT_BYTES_ON_CPU / max(2, jax.local_device_count())


def _resident(examples: Examples, plan: Plan, one_frame: PyTree) -> Feed:
    train = examples.splits.train

    def room_for(x: np.ndarray, in_time: bool = True) -> np.ndarray:
        return np.zeros(
            (len(train.runs), train.stops.max() if in_time else 1, *x.shape[2:]), x.dtype
        )

    runs = (
        room_for(one_frame[0]),
        {kind: room_for(x, kind in IN_TIME) for kind, x in one_frame[1].items()},
    )
    for length in np.unique(train.stops):
        for windows in examples.data.batches(
            np.outer(train.runs[train.stops == length], [1, 0]), length
        ):
            rows = np.searchsorted(train.runs, windows[:, 0])
            read = _read(examples, windows, length)
            for whole, part in zip(jax.tree.leaves(runs), jax.tree.leaves(read), strict=True):
                whole[rows, : part.shape[1]] = part
    pool = jax.tree.map(put, runs)

    def take(step: int) -> tuple[PyTree, np.ndarray]:
        picks = draw(examples, plan, step)
        picks[..., 0] = np.searchsorted(train.runs, picks[..., 0])
        return pool, picks

    return take


def _of_patches(examples: Examples, plan: Plan, patch: Domain) -> Feed:
    longest, config = max(phase.frames for phase in plan.phases), plan.config
    pool = jax.tree.map(put, patch_pool(examples, patch.shape, patch.walled, longest))

    def take(step: int) -> tuple[PyTree, np.ndarray]:
        phase = plan.call_at(step)[0]
        ends, size = (len(pool[0]), longest - phase.frames + 1), (phase.per_call, plan.batch, 2)
        rngs = (np.random.default_rng([config.seed + i, step]) for i in range(config.seeds))
        return pool, np.stack([rng.integers(ends, size=size) for rng in rngs], axis=1)

    return take


def _streamed(examples: Examples, plan: Plan, reader: ThreadPoolExecutor) -> Feed:
    pending: dict[int, Future[tuple[PyTree, np.ndarray]]] = {}

    def read(step: int) -> tuple[PyTree, np.ndarray]:
        windows = draw(examples, plan, step)
        pool = _read(examples, windows.reshape(-1, 2), plan.call_at(step)[0].frames)
        picks = np.outer(np.arange(math.prod(windows.shape[:-1])), [1, 0]).reshape(windows.shape)
        return jax.tree.map(put, pool), picks

    def take(step: int) -> tuple[PyTree, np.ndarray]:
        ahead = step
        for _ in range(1 + READERS):
            if ahead < plan.steps:
                pending[ahead] = pending.get(ahead) or reader.submit(read, ahead)
                ahead += plan.call_at(ahead)[1]
        return pending.pop(step).result()

    return take
