"""Scoring a trained model on trajectories."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from imno_jax.analysis import metrics
from imno_jax.core.arrays import HostFrames, HostStates
from imno_jax.core.config import Config, DataConfig
from imno_jax.core.devices import map_batch
from imno_jax.core.errors import InputError
from imno_jax.data.generation import cached_path, trajectories
from imno_jax.data.reading import open_data
from imno_jax.data.splits import Split, Windows, batches, deal, scoring_horizon, split, spread
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.matching import open_for, thinned
from imno_jax.inference.surrogate import Surrogate
from imno_jax.pdes.cases import CASES

MOST_SCORED_VALUES = 2**28

log = logging.getLogger("imno_jax")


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


def evaluate(model: Surrogate, data: Any = None, **settings: Any) -> dict[str, Any]:
    """Score a model on its own test split, or on all of `data`: an array, a path or a case name.

    Data at a finer step or on a finer grid are thinned to the model's. Keywords are data settings.
    """
    if data is None:
        return _score_test_split(model, settings)
    named = isinstance(data, str | Path)
    config = DataConfig(str(data) if named else "").updated(settings)
    given = thinned(model, open_for(model, config, None if named else data), config)
    if given.frames < 2:
        raise InputError(f"{given.parts[0].name} has a single frame, so there is nothing to score.")
    steps = scoring_horizon(given, config.horizon)
    windows = Split(np.arange(given.count), range(given.frames)).tile(steps)
    return score(model, given, windows, steps) | {"seen": _seen(model, given)}


def _seen(model: Surrogate, data: Trajectories) -> int:
    """How many trajectories are known to start as ones of the model's own data set did."""
    own = model.description
    if own.drawn and own.drawn[:2] == (data.case, data.seed):
        return min(data.count, own.drawn[2])
    return 0


def _score_test_split(model: Surrogate, settings: dict[str, Any]) -> dict[str, Any]:
    own = Config().updated(model.config).data
    asked = own.updated(settings)
    if replace(asked, horizon=own.horizon, folder=own.folder) != own:
        raise InputError(
            "Only data.horizon and data.folder can change without moving the test split."
        )
    if not own.source:
        raise InputError("This model was trained on an array, so name the data to score it on.")
    if own.source in CASES and own == DataConfig(own.source, seed=own.seed, folder=own.folder):
        case = CASES[own.source]
        if not cached_path(case, own.seed, asked.folder).exists():  # a tenth of it is enough
            log.info(f"Solving the test trajectories of {case.name}.")
            test = trajectories(case, own.seed, deal(case.samples, own.seed)[2])
            return evaluate(model, test, horizon=asked.horizon or case.horizon)
    data = open_data(asked)
    # A case made again elsewhere differs in its rounding, but splits the same way.
    if own.source not in CASES and data.fingerprint != model.description.fingerprint:
        raise InputError(f"{own.source} has changed since training, so its test split is unknown.")
    splits = split(data, own.seed, own.horizon)
    steps = asked.horizon or splits.horizon
    if steps >= len(splits.test.frames):
        raise InputError(f"The test split has {len(splits.test.frames) - 1} steps, not {steps}.")
    return score(model, data, scored_windows(data, splits.test, steps), steps)
