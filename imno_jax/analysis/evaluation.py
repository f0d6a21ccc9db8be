"""Scoring a trained model on trajectories."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from imno_jax.analysis import metrics
from imno_jax.arrays import HostFrames, HostStates
from imno_jax.config import Config, DataConfig
from imno_jax.data.reading import open_data
from imno_jax.data.splits import Split, Windows, batches, scoring_horizon, split, spread
from imno_jax.data.trajectories import Trajectories
from imno_jax.devices import map_batch
from imno_jax.errors import InputError
from imno_jax.surrogate import Surrogate

MOST_SCORED_VALUES = 2**28


def forecast_on_host(model: Surrogate, u0: HostStates, steps: int) -> HostFrames:
    """The frames after u0, finite or not, computed on every local device."""
    return map_batch(partial(_frames, steps), model, u0)


def _frames(steps: int, model: Surrogate, u0: HostStates) -> Any:
    return model.forecast(u0, steps, extras=False).frames


def scored_windows(data: Trajectories, part: Split, steps: int) -> Windows:
    """All of a held-out split, or of a huge one a fixed random gigabyte."""
    return spread(part.tile(steps), MOST_SCORED_VALUES // (steps * data.frame_values))


def score(model: Surrogate, data: Trajectories, windows: Windows, steps: int) -> dict[str, Any]:
    """Forecast each window from its first frame. Errors are fractions, averaged over windows."""
    description, largest = model.description, 0.0
    scored = description.normalisation.apply if description.standardised else np.asarray
    parts: list[dict[str, np.ndarray]] = []
    for frames in batches(data, windows, steps + 1):
        largest = max(largest, np.abs(frames).max())
        physical = forecast_on_host(model, frames[:, 0], steps)
        forecast, truth, start = scored(physical), scored(frames[:, 1:]), scored(frames[:, :1])
        with np.errstate(all="ignore"):
            drift = metrics.mean_drift(physical, frames[:, 0])
        parts.append(
            {
                "running": metrics.running_relative_l2(forecast, truth),
                "by_step": metrics.error_by_step(forecast, truth),
                "still": metrics.relative_l2(start, truth),
                "still_by_step": metrics.error_by_step(start, truth),
                "correlated": metrics.correlation_time(forecast, truth),
                "last": np.abs(physical[:, -1:]).reshape(len(frames), 1, -1).max(axis=-1),
                "drift": drift[:, -1],
            }
        )
    each = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    errors = each["running"][:, -1]
    return {
        "rel_l2": float(errors.mean()),
        "median_rel_l2": float(np.median(errors)),
        "worst_rel_l2": float(errors.max()),
        "persistence_rel_l2": float(each["still"].mean()),
        "steps": steps,
        "forecasts": len(errors),
        "correlation_steps": float(each["correlated"].mean()),
        "diverged": float(metrics.diverged(each["last"], largest).mean()),
        "conserved_mean_drift": {
            description.channels[channel]: float(np.abs(each["drift"][:, channel]).max())
            for channel in model.network.domain.conserved
        },
        "rel_l2_up_to_step": each["running"].mean(axis=0).tolist(),
        "error_by_step": each["by_step"].mean(axis=0).tolist(),
        "persistence_by_step": each["still_by_step"].mean(axis=0).tolist(),
    }


def score_all(model: Surrogate, data: Trajectories, horizon: int | None = None) -> dict[str, Any]:
    """Score every trajectory of data that the model was not trained on."""
    data = matched(model, data)
    if data.frames < 2:
        raise InputError(f"{data.parts[0].name} has a single frame, so there is nothing to score.")
    steps = scoring_horizon(data, horizon)
    return score(model, data, Split(np.arange(data.count), range(data.frames)).tile(steps), steps)


def matched(model: Surrogate, data: Trajectories) -> Trajectories:
    """Thin data to the model's frame step and, where it divides theirs, to its grid."""
    own, name = model.description, data.parts[0].name
    check_same_domain(model, data)
    ratio = own.dt / data.dt if own.dt and data.dt else 1
    if round(ratio) < 1 or not math.isclose(ratio, round(ratio), rel_tol=1e-3):
        raise InputError(
            f"The model steps by {own.dt:g}, which is no multiple of {name}'s {data.dt:g}."
        )
    cells = zip(data.without_last(own.closed).shape, own.shape, strict=True)
    factors = [n / (m - (axis in own.closed)) for axis, (n, m) in enumerate(cells)]
    strides = tuple(
        int(f) if f.is_integer() and not model.network.domain.walled else 1 for f in factors
    )
    return data.strided(round(ratio), strides)


def check_same_domain(model: Surrogate, data: Trajectories) -> None:
    own, name = model.description, data.parts[0].name
    if (len(data.shape), len(data.channels)) != (len(own.shape), len(own.channels)):
        raise InputError(
            f"The model takes {len(own.shape)}D fields with {len(own.channels)} channel(s), "
            f"but {name} has {len(data.shape)}D fields with {len(data.channels)}."
        )
    if data.channels != own.channels and sorted(data.channels) == sorted(own.channels):
        raise InputError(
            f"{name} orders its channels otherwise. Set data.fields to {','.join(own.channels)}."
        )
    if own.lengths and data.spacing:
        lengths = np.multiply(data.spacing, data.without_last(own.closed).shape)
        slack = 1 / min(*data.shape, *own.shape) if model.network.domain.walled else 1e-3
        if not np.allclose(lengths, own.lengths, rtol=slack):
            raise InputError(
                f"The model knows a domain of size {' x '.join(f'{x:g}' for x in own.lengths)}, "
                f"but {name} has {' x '.join(f'{x:g}' for x in lengths)}."
            )


def evaluate(model: Surrogate, data: Any = None, **settings: Any) -> dict[str, Any]:
    """Score a model on its own test split, or on all of `data`: an array, a path or a case name.

    Data at a finer step or on a finer grid are thinned to the model's. Keywords are data settings.
    """
    if data is None:
        own = Config().updated(model.config).data.updated(settings)
        if not own.source:
            raise InputError("This model was trained on an array, so name the data to score it on.")
        trajectories = open_data(own)
        splits = split(trajectories, own.seed, own.horizon)
        return score(
            model,
            trajectories,
            scored_windows(trajectories, splits.test, splits.horizon),
            splits.horizon,
        )
    named = isinstance(data, str | Path)
    given = DataConfig(str(data) if named else "").updated(settings)
    return score_all(model, open_data(given, None if named else data), given.horizon)
