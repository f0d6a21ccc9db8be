"""Scoring weights on validation forecasts during training, and keeping the best."""

import math
from dataclasses import replace

import jax
import numpy as np

from imno_jax.analysis import metrics
from imno_jax.core.arrays import PyTree
from imno_jax.core.devices import json_from_first_process
from imno_jax.data.examples import Batch, Examples
from imno_jax.data.splits import subsample
from imno_jax.data.trajectories import Windows
from imno_jax.inference.streaming import stream_forecast
from imno_jax.models.base import Model
from imno_jax.models.bound import follows_growth
from imno_jax.training.state import State, of_seed

VALIDATION_VALUES = 2**20
LARGE_GRID_VALUES = 2**25
FEWEST_FORECASTS = 8
ENOUGH_FORECASTS = 64
FIRST_STEPS = 4
LONG_RUN_POINTS = 2**12


def validation_windows(examples: Examples, most_values: int) -> Windows:
    """Whole forecasts. Where the split holds few of them end to end, they overlap."""
    part, horizon = examples.splits.validation, examples.splits.horizon
    size = horizon * math.prod(examples.shape) * len(examples.data.channels)
    most = max(min(FEWEST_FORECASTS, LARGE_GRID_VALUES // size), most_values // size)
    windows = part.tile(horizon)
    if len(windows) < ENOUGH_FORECASTS:
        windows = subsample(part.tile(horizon, 1), ENOUGH_FORECASTS)
    return subsample(windows, most)


def held_out(examples: Examples, most_values: int = VALIDATION_VALUES) -> Batch:
    return examples.read(validation_windows(examples, most_values), examples.splits.horizon)


def validation_error(network: Model, params: PyTree, examples: Examples, batch: Batch) -> float:
    """`metrics.error`, on the training grid."""
    return errors_up_to(network, params, examples, batch)[1]


def errors_up_to(
    network: Model, params: PyTree, examples: Examples, batch: Batch
) -> tuple[float, float]:
    """The same up to the first few steps, and up to the last."""
    pieces = stream_forecast(network, params, batch.past, batch.inputs, batch.future.shape[1])
    frames = np.concatenate([piece.frames for piece in pieces], axis=1)
    early = batch._replace(future=batch.future[:, :FIRST_STEPS])
    return _error(frames[:, :FIRST_STEPS], examples, early), _error(frames, examples, batch)


def persistence_error(examples: Examples) -> float:
    batch = held_out(examples)
    return _error(batch.past[:, -1:], examples, batch)


def _error(frames: np.ndarray, examples: Examples, batch: Batch) -> float:
    own, truth = examples.description, np.where(np.isnan(batch.past[:, -1:]), np.nan, batch.future)
    errors = metrics.error(frames, truth, np.divide(own.deviations or 0, own.normalisation.scale))
    return float(np.minimum(errors, metrics.WORST_ERROR).mean())


def keep_best(
    network: Model, examples: Examples, batch: Batch, long_run: int, state: State
) -> tuple[State, dict[str, float]]:
    """Keep each seed's weights if they are its best yet. Also returns the means over the seeds.

    Weights whose long runs escape count as up to three times worse.
    """
    done = state.progress
    each = [of_seed(state.params, seed) for seed in range(len(jax.tree.leaves(state.params)[0]))]
    errors = [validation_error(network, params, examples, batch) for params in each]
    escapes = [_escaped(network, params, batch, long_run) for params in each]
    errors, escapes = json_from_first_process([errors, escapes])  # all must stop at the same step
    scores = np.multiply(errors, 1 + 2 * np.array(escapes))
    better = scores < (done.best_scores or np.inf)
    best = jax.tree.map(
        lambda new, old: np.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old),
        state.params,
        state.best or state.params,
    )
    done = replace(
        done,
        best_scores=np.where(better, scores, done.best_scores or np.inf).tolist(),
        best_steps=np.where(better, done.step, done.best_steps or 0).tolist(),
    )
    means = {"validation": float(np.mean(errors)), "escaped": float(np.mean(escapes))}
    return replace(state, best=best, progress=done), means


def validate(
    network: Model, examples: Examples, batch: Batch, long_run: int, state: State
) -> State:
    """`keep_best`, and a row of the history."""
    state, means = keep_best(network, examples, batch, long_run, state)
    done = state.progress
    row = {"step": done.step, "seconds": done.seconds, "loss": done.loss_sum / done.loss_count}
    done = replace(done, loss_sum=0.0, loss_count=0, history=[*done.history, row | means])
    return replace(state, progress=done)


def _escaped(network: Model, params: PyTree, batch: Batch, steps: int) -> float:
    """The share of a few long runs that diverge, or end above twice the data's largest value."""
    domain, horizon = network.domain, batch.future.shape[1]
    if not steps or domain.signals or domain.forcings or follows_growth(params):
        return 0.0
    count = max(2, LONG_RUN_POINTS // math.prod(domain.shape))
    past, inputs = jax.tree.map(lambda x: x[:count], (batch.past, batch.inputs))
    steps = max(2, steps // horizon) * horizon
    for piece in stream_forecast(
        network, params, past, inputs, steps, at_once=horizon, out_of=len(batch.past)
    ):
        last = np.where(np.isnan(past[:, -1:]), 0, piece.frames[:, -1:])
    return float(metrics.diverged(last, np.nanmax(np.abs(batch.future)), factor=2).mean())
