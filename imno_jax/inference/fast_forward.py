"""Fast-forwarding: the full model runs through the transient, and then the manifold alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from imno_jax.core.arrays import HostFrames, HostStates, States
from imno_jax.core.devices import map_batch
from imno_jax.inference.manifold import coast

if TYPE_CHECKING:
    from imno_jax.inference.surrogate import Surrogate

CHECK_EVERY = 8
"""Steps between two looks at the residual."""

COAST_VALUES = 2**20


def settle_and_coast(
    model: "Surrogate", u0: States, steps: int, every: int
) -> Iterator[HostFrames]:
    """Yield frames `every`, 2 `every` and so on. Each trajectory switches by itself."""
    manifold, shape, u = model.manifold, u0.shape[1:-1], np.array(u0)
    point, unsettled, done = manifold.encode(u), np.arange(len(u)), 0
    while done < steps and len(unsettled):
        point, frames = jax.tree.map(
            np.array, coast(manifold, point, np.ones(CHECK_EVERY, np.int32), shape)
        )
        frames[unsettled], point[0][unsettled], point[1][unsettled], residual = map_batch(
            _settle, model, u[unsettled], out_of=len(u)
        )
        u, unsettled = frames[:, -1], unsettled[~(residual < model.card.switch)]
        yield frames[:, (-done - 1) % every : steps - done : every]
        done += CHECK_EVERY

    # An odd count: transposing a power of two of frames would thrash the cache.
    count = min(steps // every, 256, COAST_VALUES // u.size) | 1
    while (left := steps // every - done // every) > 0:
        gaps = np.where(np.arange(count) < left, every, 0).astype(np.int32)
        gaps[0] -= done % every
        point, frames = coast(manifold, point, gaps, shape)
        yield np.asarray(frames)[:, :left]
        done += int(gaps.sum())


@jax.jit
def _settle(model: "Surrogate", u: HostStates) -> tuple[Any, ...]:
    """A few steps of the full model, the manifold's point at their end, and the residual there."""
    frames, manifold = model.forecast(u, CHECK_EVERY, extras=False).frames, model.manifold
    return frames, *manifold.encode(frames[:, -1]), manifold.residual(frames[:, -2], frames[:, -1])
