"""Whether periodic data evolve alike when they are mirrored."""

import itertools
from dataclasses import replace

import numpy as np

from imno_jax.core.arrays import HostFrames
from imno_jax.data.examples import Examples
from imno_jax.schema.domain import Reflection

SAMPLE_VALUES = 2**16
MOST_CHANNELS = 4
OFFSETS = (-4, -2, -1, 0, 1, 2, 4)
ALIKE = 1.05


def find_reflections(examples: Examples, axes: tuple[int, ...]) -> tuple[Reflection, ...]:
    """For each of the `axes` that has one, a mirror symmetry, with the sign of each channel.

    A quadratic stencil is fitted to some steps together with their mirror images. If the images are
    steps of the same system, it forecasts other steps as well as one fitted to the steps alone.
    """
    channels = len(examples.description.channels)
    count = max(8, SAMPLE_VALUES // examples.data.frame_values)
    windows = np.unique(examples.splits.train.draw(0, 0, count, 1), axis=0)
    if channels > MOST_CHANNELS or len(windows) < 4:
        return ()
    steps, others = np.array_split(examples.frames(windows, 2), 2)
    found = []
    for axis in axes:
        own, (x, y) = _regression(steps, axis), _regression(others, axis)

        def error(
            *parts: tuple[np.ndarray, np.ndarray], x: np.ndarray = x, y: np.ndarray = y
        ) -> float:
            features, changes = map(np.concatenate, zip(*parts, strict=True))
            gram = features.T @ features + 1e-9 * len(features) * np.eye(features.shape[1])
            return float(np.std(y - x @ np.linalg.solve(gram, features.T @ changes)))

        errors = {}
        for signs in itertools.product((1, -1), repeat=channels):
            mirrored = replace(examples, reflections=((axis, signs),)).reflected(steps, 0)
            errors[signs] = error(own, _regression(mirrored, axis))
        signs = min(errors, key=errors.__getitem__)
        if errors[signs] < ALIKE * error(own):
            found.append((axis, signs))
    return tuple(found)


def _regression(steps: HostFrames, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """At some points: neighbours along `axis`, their products with the point, and its change."""
    u, channels = steps[:, 0].astype(float), steps.shape[-1]
    rows = np.random.default_rng(0).permutation(u.size // channels)[: SAMPLE_VALUES // 8]
    near = np.hstack([np.roll(u, n, 1 + axis).reshape(-1, channels)[rows] for n in OFFSETS])
    here = u.reshape(-1, channels)[rows]
    products = (near[:, :, None] * here[:, None]).reshape(len(rows), -1)
    features = np.hstack([near, products, np.ones((len(rows), 1))])
    return features, steps[:, 1].reshape(-1, channels)[rows] - here
