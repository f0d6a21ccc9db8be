"""The scores of a model's forecasts, beside those of the baselines."""

import math
from collections.abc import Mapping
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
    return request, truth


def score(model: Surrogate, data: Trajectories, windows: Windows, steps: int) -> dict[str, Any]:
    """Forecast each window from its first frame. docs/formats.md explains the result."""
    check_grid(model.description, model.network, data.shape)
    linear = model.card.baseline if data.shape == model.description.shape else None
    own_linear = linear is not None
    linear = linear if own_linear else _linear_on(model, data, windows, steps)
    pieces = [
        _measure(model, linear, *read_forecasts(model, data, x, steps))
        for x in data.batches(windows, model.history + steps)
    ]
    each = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
    varying, deviations = _deviations(model, each)
    names = np.array(model.description.channels)[varying]
    squares = {key: each[key][..., varying] / deviations**2 for key in ("model", *BASELINES)}
    by_channel = {key: np.sqrt(x.mean(axis=1)) for key, x in squares.items()}
    at_step = {key: np.sqrt(x).mean(axis=2) for key, x in squares.items()}
    errors, relative = by_channel["model"].mean(axis=1), each["running"][:, -1]
    ranked, typical = np.sort(at_step["model"], axis=0), at_step["model"].mean(axis=0)
    return {
        "error": float(errors.mean()),
        "error_by_channel": dict(
            zip(names.tolist(), by_channel["model"].mean(axis=0).tolist(), strict=True)
        ),
        "baselines": {key: float(by_channel[key].mean()) for key in BASELINES},
        "baselines_from_training": own_linear,
        "median_error": float(np.median(errors)),
        "worst_error": float(errors.max()),
        "capped_error": float(np.minimum(errors, metrics.WORST_ERROR).mean()),
        "steps": steps,
        "forecasts": len(errors),
        "diverged": float(
            np.mean(~(each["last"] <= metrics.DIVERGED_ABOVE * each["largest"].max()))
        ),
        "steps_within": {str(x): int(np.cumprod(typical <= x).sum()) for x in (0.01, 0.1)},
        "error_at_step": typical.tolist(),
        "spread_at_step": {str(x): _quantile(ranked, x).tolist() for x in (0.1, 0.5, COVERAGE)},
        "baselines_at_step": {key: at_step[key].mean(axis=0).tolist() for key in BASELINES},
        "error_by_parameter": {
            x.name: _binned(each[f"input {x.name}"], errors)
            for x in model.description.inputs
            if x.kind == PARAMETER
        },
        "typical_window": windows[np.argsort(errors)[(len(errors) - 1) // 2]].tolist(),
        "worst_window": windows[errors.argmax()].tolist(),
        "rel_l2": float(relative.mean()),
        "median_rel_l2": float(np.median(relative)),
        "worst_rel_l2": float(relative.max()),
        "persistence_rel_l2": float(each["still"].mean()),
        "correlation_steps": float(each["correlated"].mean()),
        "conserved_mean_drift": {
            model.description.channels[c]: float(np.abs(each["drift"][:, c]).max())
            for c in model.network.domain.conserved
        },
        "rel_l2_up_to_step": each["running"].mean(axis=0).tolist(),
        "error_by_step": each["by_step"].mean(axis=0).tolist(),
        "persistence_by_step": each["still_by_step"].mean(axis=0).tolist(),
    }


def _measure(
    model: Surrogate, linear: PyTree, request: Request, truth: HostFrames
) -> dict[str, np.ndarray]:
    """What each of some forecasts contributes to the scores."""
    own, steps, start = model.description, truth.shape[1], request.start[:, None]
    truth = np.where(np.isnan(start), np.nan, truth) if model.network.domain.masked else truth
    forecast = np.asarray(model.answer(request, steps).frames)
    past, inputs = request.for_network(model.card)
    baselines = {
        "persistence": start,
        "time_mean": codec.from_network(own, linear["mean"].reshape(past.shape[2:]), truth.dtype),
        "dmd": codec.from_network(own, linear_forecast(linear, past, inputs, steps), truth.dtype),
    }
    found = {
        key: metrics.mean_squared_errors(x, truth)
        for key, x in (baselines | {"model": forecast}).items()
    }
    found |= {f"input {name}": x[:, 0, 0] for name, x in request.inputs.items() if x.ndim == 3}
    space = tuple(range(2, truth.ndim - 1))
    found |= (
        {
            "means": np.nanmean(truth[:, -1:], space, float),
            "variances": np.nanvar(truth[:, -1:], space, float),
        }
        if own.deviations is None
        else {}
    )
    with np.errstate(all="ignore"):
        scaled = [own.normalisation.apply(x) for x in (forecast, truth, start)]
        if model.network.domain.masked:
            outside = np.isnan(truth)
            forecast, truth, start, *scaled = (
                np.where(outside, 0, x) for x in (forecast, truth, start, *scaled)
            )
        found["last"] = np.abs(scaled[0][:, -1]).reshape(len(truth), -1).max(axis=1)
        found["largest"] = np.array([max(np.abs(scaled[1]).max(), np.abs(scaled[2]).max())])
        found["drift"] = metrics.mean_drift(forecast[:, -1:], start[:, 0])[:, 0]
    if own.standardised:
        forecast, truth, start = scaled
    return found | {
        "running": metrics.running_relative_l2(forecast, truth),
        "by_step": metrics.error_by_step(forecast, truth),
        "still": metrics.relative_l2(start, truth),
        "still_by_step": metrics.error_by_step(start, truth),
        "correlated": metrics.correlation_time(forecast, truth),
    }


def _deviations(model: Surrogate, each: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The channels that are scored, and the deviation of each."""
    own = model.description
    if own.deviations is not None:
        return metrics.scored_channels(np.array(own.deviations), np.array(own.normalisation.scale))
    # Format 1 did not record them. They are its scales, unless the user chose those.
    deviations = np.array(own.normalisation.scale)
    if model.config and model.config["data"]["scale"]:
        deviations = np.sqrt(each["variances"].mean(axis=(0, 1)) + each["means"].var(axis=(0, 1)))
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
