"""Scoring a trained model on data that the user names, or on its own test split."""

from dataclasses import replace
from typing import Any

import numpy as np

from imno_jax.analysis.scores import score, scored_windows
from imno_jax.core.config import Config, DataConfig
from imno_jax.core.devices import announce
from imno_jax.core.errors import InputError
from imno_jax.data.generation import cached_path, trajectories
from imno_jax.data.identity import identify
from imno_jax.data.reading import as_config, open_data
from imno_jax.data.splits import Split, scoring_horizon, split, split_at_random
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.matching import field_names, on_model_grid, open_for, time_stride
from imno_jax.inference.surrogate import Surrogate
from imno_jax.pdes.cases import CASES
from imno_jax.schema.description import Description


def evaluate(model: Surrogate, data: Any = None, **settings: Any) -> dict[str, Any]:
    """Score a model.

    Args:
        model: A trained model.
        data: Anything that `fit` takes, with the model's inputs. All of it is scored, thinned to
            the model's frame step and grid if it is finer. None means the model's own test split.
        **settings: Data settings, such as `horizon`.

    Returns:
        The metrics of docs/formats.md. `error` is the headline, to be read beside `baselines`.

    Example:
        >>> scores = evaluate(load("ks_4pi"), "ks_4pi", samples=4, seed=1)
        >>> scores["error"] < scores["baselines"]["persistence"] / 100
        True
    """
    if data is None:
        return _score_test_split(model, settings)
    config, arrays = as_config(data, settings)
    given = open_for(model, config, arrays)
    given = on_model_grid(model, given.strided(time_stride(model, given, settings)))
    part = Split.whole(given).after(model.history - 1)
    if not part.steps.any():
        frames = "a single frame" if given.frames == 1 else "only the frames to start from"
        raise InputError(f"{given.name} has {frames}, so there is nothing to score.")
    steps = scoring_horizon(given, part, config.horizon)
    return score(model, given, part.tile(steps), steps) | {"seen": _seen(model, given)}


def _seen(model: Surrogate, data: Trajectories) -> int:
    """How many trajectories are known to start as ones of the model's own data set did."""
    own = model.description
    if own.drawn and own.drawn[:2] == (data.case, data.seed):
        return min(data.count, own.drawn[2])
    return 0


def _score_test_split(model: Surrogate, settings: dict[str, Any]) -> dict[str, Any]:
    own, description = Config().updated(model.config).data, model.description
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
            announce(f"Solving the test trajectories of {case.name}.")
            test = trajectories(case, own.seed, split_at_random(case.samples, own.seed)[2])
            return evaluate(model, test, horizon=asked.horizon or case.horizon)
    data, originals = reopen(asked, description)
    splits = split(data, own.seed, own.horizon, originals).with_history(model.history)
    steps, most = asked.horizon or splits.horizon, int(splits.test.steps.max())
    if steps > most:
        raise InputError(f"The test split has {most} steps, not {steps}.")
    scores = score(model, data, scored_windows(data, splits.test, steps), steps)
    return scores | {"refitted": "Refitted" in (model.card.findings or {})}


def reopen(config: DataConfig, description: Description) -> tuple[Trajectories, np.ndarray | None]:
    """A model's own data, and which of their runs it knew to be copies."""
    if config.source in CASES:  # made again elsewhere, a case differs in its rounding only
        return open_data(config), None
    data, identity = identify(open_as_trained(config, None, description))
    if identity.fingerprint != description.fingerprint:
        raise InputError(
            f"{config.source} has changed since training, so its test split is unknown."
        )
    return data, None if description.layout.descending is None else identity.originals


def open_as_trained(
    config: DataConfig, arrays: Any, description: Description | None
) -> Trajectories:
    """Format 1 read fewer arrays of a file, and took each file as it came."""
    if description is None or description.layout.descending is not None:
        return open_data(config, arrays)
    fields = config.fields or (field_names(description) if description.channels else None)
    return open_data(replace(config, fields=fields), arrays, like=description)
