"""Long rollouts, a few frames at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np

from imno_jax.core.arrays import Frames, HostFrames, HostStates, PyTree, States
from imno_jax.core.errors import DivergenceError
from imno_jax.models.rollout import begin, proceed

if TYPE_CHECKING:
    from imno_jax.inference.surrogate import Surrogate

STREAM_VALUES = 2**20


def step_by_step(model: "Surrogate", u0: States, steps: int, every: int) -> Iterator[HostFrames]:
    """Yield frames `every`, 2 `every` and so on, from the full model."""
    block = max(model.network.block, 1)
    size = block * -(-max(1, min(steps, 256, STREAM_VALUES // u0.size)) // block)
    carry = _begin(model, u0)
    for done in range(0, steps - steps % every, size):
        carry, frames = _proceed(model, carry, size)
        yield np.asarray(frames)[:, (-done - 1) % every : steps - done : every]


def checked(pieces: Iterator[HostFrames], every: int, first_row: int = 0) -> Iterator[HostFrames]:
    step = every
    for frames in pieces:
        if frames.shape[1]:
            yield check_finite(frames, step, every, first_row)
        step += every * frames.shape[1]


def collect(
    stepper: Callable[..., Iterator[HostFrames]], u0: HostStates, steps: int, every: int
) -> Frames:
    """Stream a share of the batch in each of a few threads, into one array."""
    size = (steps // every + 1) * u0.nbytes
    memory = np.empty(size + 64, np.uint8)  # once it is aligned, JAX adopts it without a copy
    frames = memory[-memory.ctypes.data % 64 :][:size].view(u0.dtype)
    frames = frames.reshape(len(u0), -1, *u0.shape[1:])
    share = -(-len(u0) // jax.local_device_count())

    def fill(first: int) -> None:
        rows, filled = slice(first, first + share), 1
        for piece in checked(stepper(u0[rows], steps, every), every, first):
            frames[rows, filled : filled + piece.shape[1]] = piece
            filled += piece.shape[1]

    frames[:, 0] = u0
    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, len(u0), share)))
    return jax.device_put(frames, may_alias=True)


def check_finite(
    frames: HostFrames, first_step: int, every: int = 1, first_row: int = 0
) -> HostFrames:
    broken = ~np.isfinite(frames).all(axis=tuple(range(2, frames.ndim)))
    if broken.any():
        step, trajectory = np.argwhere(broken.T)[0]
        raise DivergenceError(
            f"The forecast of trajectory {first_row + trajectory} diverged at step "
            f"{first_step + every * step}. "
            "Its state may be unlike those that the model was trained on."
        )
    return frames


@jax.jit
def _begin(model: "Surrogate", u0: States) -> PyTree:
    return begin(model.network, model.params, model.description.to_network(u0))


@partial(jax.jit, static_argnums=2)
def _proceed(model: "Surrogate", carry: PyTree, steps: int) -> tuple[PyTree, Frames]:
    carry, forecast = proceed(model.network, model.params, carry, steps)
    return carry, model.description.from_network(forecast.frames)
