"""Getting windows to the devices: small data sets stay there, large ones stream."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import jax
import numpy as np

from imno_jax.core.arrays import Frames
from imno_jax.core.devices import put
from imno_jax.data.splits import BATCH_VALUES
from imno_jax.training.plan import Plan
from imno_jax.training.problem import Problem

RESIDENT_BYTES_ON_CPU = 1.4e9

Feed = Callable[[int], tuple[Frames, np.ndarray]]
"""From the first step of a call to a pool of frames, and where in it each window starts."""


def draw(problem: Problem, plan: Plan, step: int) -> np.ndarray:
    """The windows of one call, as (updates, seeds, batch, 2). Each seed has an order of its own."""
    config, (stage, _) = plan.config, plan.call_at(step)
    first, count = step * plan.batch, stage.per_call * plan.batch
    drawn = [
        problem.splits.train.draw(
            seed, first, count, stage.window, config.stride, plan.first_frame, config.early or 0
        )
        for seed in range(config.seed, config.seed + config.seeds)
    ]
    return np.stack(drawn).reshape(config.seeds, -1, plan.batch, 2).swapaxes(0, 1)


@contextmanager
def feed(problem: Problem, plan: Plan) -> Iterator[Feed]:
    """Both ways give the same windows, so the choice never changes a result."""
    train, domain = problem.splits.train, problem.network.domain
    shape = (len(train.trajectories), len(train.frames), *domain.shape, domain.channels)
    if 4 * np.prod(shape, dtype=float) <= _room():
        yield _resident(problem, plan, shape)
    else:
        with ThreadPoolExecutor(1) as reader:
            yield _streamed(problem, plan, reader)


def _room() -> float:
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"] / 4
    return RESIDENT_BYTES_ON_CPU / max(2, jax.local_device_count())


def _resident(problem: Problem, plan: Plan, shape: tuple[int, ...]) -> Feed:
    train, frames = problem.splits.train, np.empty(shape, np.float32)
    windows = train.tile(shape[1] - 1)
    size = max(1, BATCH_VALUES // (shape[1] * problem.data.frame_values))
    for first in range(0, len(windows), size):
        frames[first : first + size] = problem.read(windows[first : first + size], shape[1])
    pool = put(frames)

    def take(step: int) -> tuple[Frames, np.ndarray]:
        trajectories, starts = np.moveaxis(draw(problem, plan, step), -1, 0)
        rows = np.searchsorted(train.trajectories, trajectories)
        return pool, np.stack([rows, starts - train.frames.start], axis=-1)

    return take


def _streamed(problem: Problem, plan: Plan, reader: ThreadPoolExecutor) -> Feed:
    pending: dict[int, Future[tuple[Frames, np.ndarray]]] = {}

    def read(step: int) -> tuple[Frames, np.ndarray]:
        windows = draw(problem, plan, step)
        pool = problem.read(windows.reshape(-1, 2), plan.call_at(step)[0].window + 1)
        return put(pool), np.outer(np.arange(len(pool)), [1, 0]).reshape(windows.shape)

    def take(step: int) -> tuple[Frames, np.ndarray]:
        current = pending.pop(step, None) or reader.submit(read, step)
        following = step + plan.call_at(step)[1]
        if following < plan.steps and following not in pending:
            pending[following] = reader.submit(read, following)
        return current.result()

    return take
