"""Fast-forwarding: the full model runs through the transient, and then the manifold alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from imno_jax.core.arrays import Frames, HostFrames, Latent, Phases, PyTree, Shape
from imno_jax.core.devices import map_pieces, split_batch
from imno_jax.core.loops import Count, repeat
from imno_jax.inference.manifold import InertialManifold, decode, encode, follow, relative_residual
from imno_jax.models.base import Model
from imno_jax.models.rollout import Forecast, begin, proceed
from imno_jax.schema.codec import ByKind

Point = tuple[Latent, Phases]

CHECK_EVERY = 8
"""Steps between two looks at the residual."""

LEAP_VALUES = 2**21


def fast_forward_pieces(
    network: Model,
    params: PyTree,
    manifold: InertialManifold,
    switch: float,
    past: HostFrames,
    inputs: ByKind,
    steps: int,
    every: int,
) -> Iterator[Forecast]:
    """Yield frames `every`, 2 `every` and so on, in the network's units.

    Each trajectory moves to the manifold by itself, once its residual is below `switch`.
    """
    shape, count, u = past.shape[2:-1], len(past), np.array(past)
    point, unsettled, done = encode(manifold, u, inputs), np.arange(count), 0
    trimmed = np.zeros(count, np.int32)

    def full_steps(shared: Any, rows: np.ndarray) -> Any:
        own = jax.tree.map(lambda x: x[rows], (u, inputs, trimmed))
        return jax.device_get(_full_steps(network, *shared, *own))

    while done < steps and len(unsettled):
        single_steps = Count.of(np.ones(CHECK_EVERY))
        point, frames = jax.tree.map(np.array, _leap(manifold, point, single_steps, shape))
        rows = [unsettled[x] for x in split_batch(len(unsettled), u[0, 0, ..., 0].size, count)]
        found = map_pieces(full_steps, (params, manifold), rows)
        (
            frames[unsettled],
            trimmed[unsettled],
            point[0][unsettled],
            point[1][unsettled],
            residual,
        ) = (np.concatenate(x)[: len(unsettled)] for x in zip(*found, strict=True))
        u, unsettled = frames[:, -1:], unsettled[~(residual < switch)]
        yield Forecast(frames[:, (-done - 1) % every : steps - done : every], {})
        done += CHECK_EVERY

    def leap(gaps: np.ndarray, manifold: InertialManifold, point: Point) -> Any:
        return jax.device_get(_leap(manifold, point, Count.of(gaps, every), shape))

    shares = np.array_split(np.arange(count), min(count, jax.local_device_count()))
    points = [jax.tree.map(lambda x, rows=rows: np.asarray(x)[rows], point) for rows in shares]
    # An odd number of frames: transposing a power of two of them would thrash the cache.
    at_once = min(steps // every, 256, LEAP_VALUES // u.size) | 1
    while (left := steps // every - done // every) > 0:
        gaps = np.where(np.arange(at_once) < left, every, 0).astype(np.int32)
        gaps[0] -= done % every
        leaps = map_pieces(partial(leap, gaps), manifold, points)
        points = [x for x, _ in leaps]
        yield Forecast(np.concatenate([frames[:, :left] for _, frames in leaps]), {})
        done += int(gaps.sum())


@partial(jax.jit, static_argnums=0)
def _full_steps(
    network: Model,
    params: PyTree,
    manifold: InertialManifold,
    past: Frames,
    inputs: ByKind,
    trimmed: Array,
) -> tuple[Array, ...]:
    """A few steps of the full model, the manifold's point at their end, and the residual there."""
    carry = begin(network, params, past, inputs)._replace(trimmed=trimmed)
    carry, (frames, _) = proceed(network, params, carry, CHECK_EVERY, inputs)
    residual = relative_residual(follow(manifold, frames[:, -2:-1], inputs, 1), frames[:, -1:])
    return frames, carry.trimmed, *encode(manifold, frames[:, -1:], inputs), residual[:, 0]


@partial(jax.jit, static_argnums=3)
def _leap(
    manifold: InertialManifold, point: Point, gaps: Count, shape: Shape
) -> tuple[Point, Frames]:
    """Follow the manifold, and decode a frame after each of `gaps` steps."""

    def leap(point: Point, gap: Count) -> tuple[Point, Point]:
        point = repeat(gap, lambda _, point: manifold.step(*point), point)
        return point, point

    point, path = jax.lax.scan(leap, point, gaps)
    # Decoded all at once, the frames take a few large products in place of many small ones.
    h, phases = (x.swapaxes(0, 1).reshape(-1, x.shape[-1]) for x in path)
    states = decode(manifold, h, phases, shape)
    return point, states.reshape(len(point[0]), len(gaps.value), *states.shape[1:])
