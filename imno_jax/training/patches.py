"""Training a local model on patches, so that an update costs the same on any large grid."""

import math

import jax
import numpy as np

from imno_jax.core.arrays import PyTree, Shape
from imno_jax.data.examples import Examples
from imno_jax.schema.description import IN_SPACE

POOL_VALUES = 2**26
MOST_WINDOWS = 128
READ_VALUES = 2**28


def patch_pool(examples: Examples, shape: Shape, walled: tuple[int, ...], frames: int) -> PyTree:
    """Patches of `shape` and their inputs, cut at random from windows of `frames` frames.

    A patch wraps round a periodic axis. It may reach past a wall, and is NaN there.
    """
    history, values = examples.history, frames * examples.data.frame_values
    count = int(np.clip(READ_VALUES // values, 8, MOST_WINDOWS))
    each = max(1, POOL_VALUES * math.prod(examples.shape) // (count * values * math.prod(shape)))
    each = min(each, 2 * math.prod(examples.shape) // math.prod(shape))
    windows = examples.splits.train.draw(0, 0, count, frames - history, first_frame=0.1)
    rng, pool = np.random.default_rng(0), None
    for index, window in enumerate(windows[:, None] - np.array([0, history - 1])):
        whole = examples.frames(window, frames), examples.inputs(window, frames)
        for row in range(index * each, (index + 1) * each):
            patch = cut_patch(whole, _random_points(rng, examples.shape, shape, walled))
            pool = pool or jax.tree.map(
                lambda x: np.empty((count * each, *x.shape[1:]), "f"), patch
            )
            for room, x in zip(jax.tree.leaves(pool), jax.tree.leaves(patch), strict=True):
                room[row] = x[0]
    return pool


def _random_points(
    rng: np.random.Generator, grid: Shape, shape: Shape, walled: tuple[int, ...]
) -> list[np.ndarray]:
    """The indices of one patch along each axis."""
    points = []
    for axis, (n, size) in enumerate(zip(grid, shape, strict=True)):
        # Centred on any point, so that walls are seen about as often as the rest.
        own = np.arange(size) + (rng.integers(n) - size // 2 if size < n else 0)
        points.append(own if axis in walled else own % n)
    return points


def cut_patch(whole: PyTree, points: list[np.ndarray]) -> PyTree:
    """Frames and their inputs at these indices along each axis. Past the grid, frames are NaN."""
    frames, inputs = whole
    where, grid = np.ix_(*points), frames.shape[2:-1]
    nearest = tuple(np.clip(x, 0, n - 1) for x, n in zip(where, grid, strict=True))
    is_inside = math.prod(x == y for x, y in zip(where, nearest, strict=True))
    patch = np.where(np.expand_dims(is_inside, -1), frames[:, :, *nearest], np.nan)
    return patch, {kind: x[:, :, *nearest] if kind in IN_SPACE else x for kind, x in inputs.items()}
