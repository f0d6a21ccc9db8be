"""The stages of `fno_plus` before and after its training."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import Field, PyTree, Shape
from imno_jax.data.examples import FIRST_FRAMES, Batch, Examples
from imno_jax.layers.corrector import Reach
from imno_jax.layers.propagator import (
    Regression,
    driver_count,
    drivers,
    least_squares,
    means_and_units,
)
from imno_jax.layers.stencil import patches, whitening
from imno_jax.models.base import Inputs, Model
from imno_jax.models.rollout import call, first_inputs, start, to_field
from imno_jax.models.stages import Objective, StageData
from imno_jax.spectral import Modes

PIECE_VALUES = 2**21
FEWEST_PAIRS = 64
WHITENING_POINTS = 2**17
MOST_WAVE_STEPS = 4000
MOST_WAVE_PAIRS = 8192
WAVE_BATCH_MODES = 4096
REACH_VALUES = 2**22
HEADROOM = 0.125
"""The share of its range in the data by which an input of N may leave it, on either side."""


def as_fields(model: Model, batch: Batch) -> tuple[Field, Inputs, Field]:
    """A batch of single steps as the state, its inputs, and the next state."""
    carry, mirror = start(model, batch.past), model.domain.mirror
    after = jnp.nan_to_num(to_field(batch.future[:, 0]))
    return mirror(carry.past[-1]), first_inputs(model, carry, batch.inputs), mirror(after)


def fit_propagator(
    model: Model, examples: Examples, most_pairs: int = 2048
) -> tuple[PyTree, np.ndarray]:
    """P by least squares, and what it misses of each channel in units of its fluctuations."""
    fewest = max(FEWEST_PAIRS, 8 * (model.domain.channels + driver_count(model.domain)))
    count = max(fewest, min(most_pairs, PIECE_VALUES // examples.data.frame_values))

    def pieces() -> Iterator[Regression]:
        for batch in examples.pairs(count, PIECE_VALUES):
            yield jax.device_get(_regression(model, batch))

    return least_squares(model.domain, pieces)


@partial(jax.jit, static_argnums=0)
def _regression(model: Model, batch: Batch) -> Regression:
    before, inputs, after = as_fields(model, batch)
    mean, unit, summary = means_and_units(model.domain, before, inputs.values)
    others = drivers(model.domain, before, *inputs[:3])
    return Regression((before - mean) / unit, others, (after - mean) / unit, summary)


def least_squares_start(model: Any, data: StageData, params: PyTree) -> PyTree:
    """Fit P, start N at the size of what that or the flow leaves, and whiten its input."""
    if not model.domain.flow:
        weights, misfit = fit_propagator(model, data.examples)
    if "propagator" in params:
        fitted = {name: x.astype(np.float32) for name, x in weights.items()}
        params = params | {"propagator": params["propagator"] | fitted}
    if "corrector" not in params:
        return params

    @jax.jit
    def neighbourhoods_and_misses(params: PyTree, batch: Batch) -> tuple[Array, Array]:
        u, inputs, after = as_fields(model, batch)
        mean, unit, _ = means_and_units(model.domain, u, inputs.values)
        pair = model.apply({"params": params}, u, inputs, method="propagated")
        pair = model.every.inverse(pair, u.shape[:-2])
        missed = (after - mean) / unit - jnp.split(pair, 2, axis=-1)[1]
        return patches(pair, model.radius), jnp.sqrt(jnp.mean(missed**2, model.domain.space))

    count = max(2, WHITENING_POINTS // int(np.prod(model.domain.periodic_shape)))
    samples, missed = neighbourhoods_and_misses(params, next(data.examples.pairs(count, 2**40)))
    samples = np.asarray(samples)
    if model.domain.flow:
        misfit = np.nanmean(np.minimum(missed, 1), axis=0)
        samples = samples[:, np.all(np.abs(samples) < 1e3, axis=0)]  # it may have blown up
    whiten = whitening(samples, 2 * model.domain.channels)
    return params | {
        "log_gain": np.log(misfit + 1e-6).astype(np.float32),
        "corrector": params["corrector"]
        | {"gather": params["corrector"]["gather"] | {"whitening": whiten}},
    }


def wave_objective(model: Any, data: StageData, params: PyTree) -> Objective | None:
    """Fit B, the part of P that depends on the sample, to what A leaves of a step.

    B needs to see thousands of samples, while an update of the whole model affords a few. By
    itself, on the low modes, it sees them a hundred times faster.
    """
    steps = min(MOST_WAVE_STEPS, (data.config.train.steps or 0) // 2)
    if "correction" not in params.get("propagator", {}) or not steps:
        return None
    no_b = jax.tree.map(np.zeros_like, params["propagator"]["correction"])
    params = params | {"propagator": params["propagator"] | {"correction": no_b}}
    count = min(MOST_WAVE_PAIRS, max(FEWEST_PAIRS, 2**27 // data.examples.data.frame_values))
    pieces = data.examples.pairs(count, PIECE_VALUES, first_frame=2 * FIRST_FRAMES)
    found = [jax.device_get(_wave_examples(model, params, batch)) for batch in pieces]
    pool = jax.tree.map(lambda *x: np.concatenate(x)[:, None], *found)

    def loss(params: PyTree, windows: tuple[Array, ...]) -> Array:
        given, missed, summary = (to_field(x[:, 0]) for x in windows)
        waves = model.apply({"params": params}, method=lambda x: x.propagator.waves(given, summary))
        error = waves - missed
        return jnp.sqrt(jnp.sum(error.real**2 + error.imag**2, (*model.domain.space, -1)) + 1e-20)

    def draw(rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return rng.integers([len(pool[0]), 1], size=(*shape, 2))

    batch = max(8, WAVE_BATCH_MODES // pool[0][0, ..., 0].size)
    return Objective(loss, ("propagator", "correction"), pool, 1, draw, steps, batch, rate=1e-2)


@partial(jax.jit, static_argnums=0)
def _wave_examples(model: Any, params: PyTree, batch: Batch) -> tuple[Array, ...]:
    """The low modes of u, what A misses of them a step later, and what B depends on."""
    before, inputs, after = as_fields(model, batch)
    mean, unit, summary = means_and_units(model.domain, before, inputs.values)
    low = Modes.lowest(model.modes, before.shape[:-2])
    pair = model.apply({"params": params}, before, inputs, method="propagated")
    given, propagated = jnp.split(pair[np.ix_(*low.axes)], 2, axis=-1)
    missed = low.forward((after - mean) / unit) - propagated
    return jnp.moveaxis(given, -2, 0), jnp.moveaxis(missed, -2, 0), summary


def lift_reach(data: StageData, params: PyTree) -> PyTree:
    """Training never sees the clip. A fine-tuned model keeps at least the reach that it had."""
    return {"earlier_reach" if name == "reach" else name: x for name, x in params.items()}


def fit_reach(model: Model, data: StageData, params: PyTree) -> PyTree:
    """A polynomial N explodes a little way outside its data, so its input is clipped there.

    Where the clip acts, N is constant and P damps the spot away.
    """
    count = max(FEWEST_PAIRS, REACH_VALUES // data.examples.data.frame_values)
    found = np.array([_extremes(model, params, x) for x in data.examples.pairs(count, 2**16)])
    low, high = found[:, 0].min(axis=0), found[:, 1].max(axis=0)
    room, params = HEADROOM * (high - low), dict(params)
    least, most = params.pop("earlier_reach", (low, high))
    return params | {
        "reach": np.stack([np.minimum(least, low - room), np.maximum(most, high + room)])
    }


@partial(jax.jit, static_argnums=0)
def _extremes(model: Model, params: PyTree, batch: Batch) -> Reach:
    """The range of what N's layers are given, in one step."""
    u, inputs, _ = as_fields(model, batch)
    state = call(model, params, "encode", u, inputs)
    _, noted = model.apply(
        {"params": params}, state, inputs, method="advance", mutable="intermediates"
    )
    (v,) = noted["intermediates"]["corrector"]["lifted"]
    return jnp.stack([extreme(v, range(v.ndim - 1)) for extreme in (jnp.min, jnp.max)])
