"""The scores of a model's forecasts, beside those of the baselines."""

import math
from typing import Any

import numpy as np

from imno_jax.analysis import metrics
from imno_jax.core.arrays import HostFrames, PyTree
from imno_jax.data.examples import Examples
from imno_jax.data.splits import Split, Splits, subsample
from imno_jax.data.trajectories import Trajectories, Windows
from imno_jax.inference.requests import Request, check_grid
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models.linear import fit_linear, linear_forecast, without_modes
from imno_jax.schema import codec
from imno_jax.schema.description import PARAMETER

MOST_SCORED_VALUES = 2**28
BASELINES = ("persistence", "time_mean", "dmd")
COVERAGE = 0.9
MOST_BINS = 12

Each = dict[str, np.ndarray]
"""Measures by name, with a first axis of forecasts."""


def scored_windows(data: Trajectories, part: Split, steps: int) -> Windows:
    """All of a held-out split, or of a huge one a fixed random gigabyte."""
    return subsample(part.tile(steps), MOST_SCORED_VALUES // (steps * data.frame_values))


def read_forecasts(
    model: Surrogate, data: Trajectories, windows: Windows, steps: int
) -> tuple[Request, HostFrames]:
    """The request for each window's forecast, and the truth."""
    frames = data.read(windows - np.array([0, model.history - 1]), model.history + steps)
    past, truth = np.split(frames, [model.history], axis=1)
    codec.check_missing_points(past, model.network.domain.masked, data.name)
    request = Request(model.description, model.network, past, data.read_inputs(windows, steps + 1))
    request.check_values()
    # A point that is missing at the start is not forecast, so it is not scored either.
    is_masked = model.network.domain.masked
    return request, np.where(np.isnan(past[:, -1:]), np.nan, truth) if is_masked else truth


def score(model: Surrogate, data: Trajectories, windows: Windows, steps: int) -> dict[str, Any]:
    """Forecast each window from its first frame. docs/formats.md explains the result."""
    check_grid(model.description, model.network, data.shape)
    from_training = model.card.baseline is not None and data.shape == model.description.shape
    linear = model.card.baseline if from_training else _linear_on(model, data, windows, steps)
    pieces = []
    for piece in data.batches(windows, model.history + steps):
        request, truth = read_forecasts(model, data, piece, steps)
        forecast = np.asarray(model.answer(request, steps).frames)
        squares = _squared_errors(model, linear, request, forecast, truth)
        pieces.append(squares | _papers_measures(model, request, forecast, truth))
    each = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
    counts = {"steps": steps, "forecasts": len(windows), "baselines_from_training": from_training}
    return _headline_scores(model, each, windows) | counts | _papers_scores(model, each)


def _squared_errors(
    model: Surrogate, linear: PyTree, request: Request, forecast: HostFrames, truth: HostFrames
) -> Each:
    """Those of the model and of the baselines, and what else the headline scores need."""
    own, (past, inputs) = model.description, request.for_network(model.card)
    dmd = linear_forecast(linear, past, inputs, truth.shape[1])
    forecasts = {
        "model": forecast,
        "persistence": request.start[:, None],
        "time_mean": codec.from_network(own, linear["mean"].reshape(past.shape[2:]), truth.dtype),
        "dmd": codec.from_network(own, dmd, truth.dtype),
    }
    found = {key: metrics.mean_squared_errors(x, truth) for key, x in forecasts.items()}
    found |= {f"input {name}": x[:, 0, 0] for name, x in request.inputs.items() if x.ndim == 3}
    last = truth[:, -1].reshape(len(truth), -1, truth.shape[-1])
    return found | {"means": np.nanmean(last, 1, float), "variances": np.nanvar(last, 1, float)}


def _headline_scores(model: Surrogate, each: Each, windows: Windows) -> dict[str, Any]:
    scored, deviations = _deviations(model, each)
    squares = {key: each[key][..., scored] / deviations**2 for key in ("model", *BASELINES)}
    by_channel = {key: np.sqrt(x.mean(axis=1)) for key, x in squares.items()}
    at_step = {key: np.sqrt(x).mean(axis=2) for key, x in squares.items()}
    errors, mean_at_step = by_channel["model"].mean(axis=1), at_step["model"].mean(axis=0)
    ranked = np.sort(at_step["model"], axis=0)
    names = [model.description.channels[channel] for channel in scored]
    parameters = [x.name for x in model.description.inputs if x.kind == PARAMETER]
    return {
        "error": float(errors.mean()),
        "error_by_channel": dict(zip(names, by_channel["model"].mean(0).tolist(), strict=True)),
        "baselines": {key: float(by_channel[key].mean()) for key in BASELINES},
        "median_error": float(np.median(errors)),
        "worst_error": float(errors.max()),
        "capped_error": float(np.minimum(errors, metrics.WORST_ERROR).mean()),
        "steps_within": {str(x): int(np.cumprod(mean_at_step <= x).sum()) for x in (0.01, 0.1)},
        "error_at_step": mean_at_step.tolist(),
        "spread_at_step": {str(x): _quantile(ranked, x).tolist() for x in (0.1, 0.5, COVERAGE)},
        "baselines_at_step": {key: at_step[key].mean(axis=0).tolist() for key in BASELINES},
        "error_by_parameter": {x: _binned(each[f"input {x}"], errors) for x in parameters},
        "typical_window": windows[np.argsort(errors)[(len(errors) - 1) // 2]].tolist(),
        "worst_window": windows[errors.argmax()].tolist(),
    }


def _papers_measures(
    model: Surrogate, request: Request, forecast: HostFrames, truth: HostFrames
) -> Each:
    """Each forecast's relative errors, its correlation time, its size and its drift."""
    physical = [forecast, truth, request.start[:, None]]
    with np.errstate(all="ignore"):
        scaled = [model.description.normalisation.apply(x) for x in physical]
        if model.network.domain.masked:
            physical, scaled = (
                [np.where(np.isnan(truth), 0, x) for x in both] for both in (physical, scaled)
            )
        drift = metrics.mean_drift(physical[0][:, -1:], physical[2][:, 0])[:, 0]
    forecast, truth, start = scaled if model.description.standardised else physical
    return {
        "running": metrics.running_relative_l2(forecast, truth),
        "by_step": metrics.error_by_step(forecast, truth),
        "still": metrics.relative_l2(start, truth),
        "still_by_step": metrics.error_by_step(start, truth),
        "correlated": metrics.correlation_time(forecast, truth),
        "last": np.abs(scaled[0][:, -1]).reshape(len(truth), -1).max(axis=1),
        "largest": np.array([np.abs(x).max() for x in scaled[1:]]),
        "drift": drift,
    }


def _papers_scores(model: Surrogate, each: Each) -> dict[str, Any]:
    errors, drifts = each["running"][:, -1], np.abs(each["drift"]).max(axis=0).tolist()
    is_sound = each["last"] <= metrics.DIVERGED_ABOVE * each["largest"].max()
    names, conserved = model.description.channels, model.network.domain.conserved
    return {
        "rel_l2": float(errors.mean()),
        "median_rel_l2": float(np.median(errors)),
        "worst_rel_l2": float(errors.max()),
        "persistence_rel_l2": float(each["still"].mean()),
        "correlation_steps": float(each["correlated"].mean()),
        "diverged": float(np.mean(~is_sound)),
        "conserved_mean_drift": {names[channel]: drifts[channel] for channel in conserved},
        "rel_l2_up_to_step": each["running"].mean(axis=0).tolist(),
        "error_by_step": each["by_step"].mean(axis=0).tolist(),
        "persistence_by_step": each["still_by_step"].mean(axis=0).tolist(),
    }


def _deviations(model: Surrogate, each: Each) -> tuple[np.ndarray, np.ndarray]:
    """The channels that are scored, and the deviation of each."""
    own = model.description
    if own.deviations is not None:
        return metrics.scored_channels(np.array(own.deviations), np.array(own.normalisation.scale))
    # Format 1 did not record them. They are its scales, unless the user chose those.
    deviations = np.array(own.normalisation.scale)
    if model.config and model.config["data"]["scale"]:
        deviations = np.sqrt(each["variances"].mean(axis=0) + each["means"].var(axis=0))
    changes = each["persistence"].max(axis=(0, 1)) > 0
    return metrics.scored_channels(deviations * changes, np.array(own.normalisation.scale))


def _linear_on(model: Surrogate, data: Trajectories, windows: Windows, steps: int) -> PyTree:
    """Where a model brings no baselines for this grid, they are fitted to the scored data."""
    runs = np.unique(windows[:, 0])
    starts = np.array([windows[windows[:, 0] == run, 1].min() for run in runs])
    part = Split(runs, starts, data.lengths[runs])
    shape = model.description.inner_shape(data.shape)
    examples = Examples(
        data, Splits(part, part, part, steps, ""), model.description, shape, model.history
    )
    means = [
        np.nanmean(np.nan_to_num(batch.future), axis=(0, 1))
        for batch in examples.pairs(1024, 2**22, 0)
    ]
    return fit_linear(examples, np.mean(means, axis=0), steps)[0]


def baseline_weights(linear: PyTree, name: str) -> PyTree:
    """One of `BASELINES` as the weights of a linear model, given those of DMD."""
    return linear if name == "dmd" else without_modes(linear, persists=name == "persistence")


def _quantile(ranked: np.ndarray, share: float) -> np.ndarray:
    """The order statistic that a further forecast stays under with a chance of at least `share`."""
    return ranked[min(len(ranked), math.ceil(share * (len(ranked) + 1))) - 1]


def _binned(values: np.ndarray, errors: np.ndarray) -> list[list[float]]:
    """(value, mean error) for each value of a parameter, or for a dozen bins of many values."""
    distinct, groups = np.unique(values, return_inverse=True)
    groups = groups * min(MOST_BINS, len(distinct)) // len(distinct)
    return [[float(x[groups == i].mean()) for x in (values, errors)] for i in np.unique(groups)]
