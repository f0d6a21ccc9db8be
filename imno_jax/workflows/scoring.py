"""The end of a run: validation settles what is kept, and then the test split is scored, once."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from imno_jax.analysis import metrics
from imno_jax.analysis.scores import (
    COVERAGE,
    baseline_weights,
    read_forecasts,
    score,
    scored_windows,
)
from imno_jax.analysis.switch import calibrate_switch
from imno_jax.analysis.verdict import NAMES, verdict
from imno_jax.core.devices import hardware
from imno_jax.core.errors import DivergenceError, percent
from imno_jax.data.trajectories import Windows
from imno_jax.inference.card import Card, source_commit
from imno_jax.inference.surrogate import Surrogate
from imno_jax.training.stages import Job
from imno_jax.training.state import State, of_seed
from imno_jax.training.validation import validation_windows
from imno_jax.workflows.building import Built

METRICS_VERSION = 2
VALIDATION_VALUES = 2**23
CLEARLY_WORSE = 1.1
GOOD_ENOUGH = 1e-3
"""Below this error a network is kept even if DMD is better, since it can reach other states."""


def unscored_models(built: Built, state: State) -> list[Surrogate]:
    """The best weights so far for each seed, the best on validation first."""
    job, done = built.job, state.progress
    card = Card(
        version=version("imno-jax"),
        commit=source_commit(),
        hardware=hardware(),
        train_seconds=done.seconds,
        train_frames=int(job.problem.splits.train.steps.sum()) + len(job.problem.splits.train.runs),
        findings=built.findings,
        valid=job.problem.survey.ranges,
    )

    def model(index: int) -> Surrogate:
        config = job.config.updated({"train.seed": job.seeds[index], "train.seeds": 1}).to_dict()
        params = jax.device_put(of_seed(state.best or state.params, index))
        return Surrogate(params, job.network, job.problem.description, replace(card, config=config))

    return [
        model(index)
        for index in np.argsort(done.best_scores or [0] * len(job.seeds), kind="stable")
    ]


def score_run(built: Built, state: State) -> tuple[list[Surrogate], dict[str, Any]]:
    """A finished model for each seed, the best first, and the run's metrics."""
    job, done = built.job, state.progress
    data, splits = job.problem.data, job.problem.splits
    models, tests, validations = [], [], []
    for model in unscored_models(built, state):
        model = _with_facts(model, baseline=job.problem.dmd)
        model, validation = _validated(job, model, done.best_steps)
        test = score(model, data, scored_windows(data, splits.test, splits.horizon), splits.horizon)
        horizons = sorted({-(-test["steps"] // share) for share in (4, 2, 1)})
        errors = {str(steps): test["rel_l2_up_to_step"][steps - 1] for steps in horizons}
        facts = {"errors": errors, "equation": model.equation or ""}
        models.append(_with_facts(model, **facts, verdict=verdict(model, test)))
        tests.append(test)
        validations.append(validation)
    best = models[0]
    return models, {
        "format": METRICS_VERSION,
        "model": job.config.model.name,
        "data": data.case or Path(job.config.data.source).name or "an array",
        "verdict": best.card.verdict,
        "test": tests[0],
        "validation": {
            key: validations[0][key] for key in ("error", "rel_l2", "baselines", "forecasts")
        },
        "seeds": {
            str(x.config["train"]["seed"]): test["rel_l2"]
            for x, test in zip(models, tests, strict=True)
        },
        "parameters": best.parameter_count,
        "updates": done.updates,
        "best_update": done.best_steps[np.argmin(done.best_scores)] if done.best_scores else 0,
        "recoveries": done.training_recoveries,
        "train_seconds": done.seconds,
        "hardware": hardware(),
        "jax": jax.__version__,
        "history": done.history,
    }


def _validated(
    job: Job, model: Surrogate, best_steps: list[int]
) -> tuple[Surrogate, dict[str, Any]]:
    """The model or the baseline that beats it, with all that validation says of it on its card."""
    problem = job.problem.whole_grid
    windows, steps = validation_windows(problem.examples, VALIDATION_VALUES), problem.splits.horizon
    scores, findings = score(model, problem.data, windows, steps), dict(model.card.findings or {})
    name, error = min(scores["baselines"].items(), key=lambda item: item[1])
    linear = model.network.as_linear(replace(problem.domain, floors=(), flow=None))
    if linear and scores["capped_error"] > max(CLEARLY_WORSE * error, GOOD_ENOUGH):
        findings["Kept"] = (
            f"The network is replaced by {NAMES[name]}, which on validation errs by "
            f"{percent(error)} against {percent(scores['error'])}."
        )
        params = {key: x for key, x in model.params.items() if key in ("held", "manifold")}
        params["dmd"] = jax.device_put(baseline_weights(problem.dmd, name))
        model = replace(model, params=params, network=linear)
        scores = score(model, problem.data, windows, steps)
    elif linear and best_steps and best_steps[job.seeds.index(model.config["train"]["seed"])] == 0:
        findings["Kept"] = "Training did not improve on its starting weights, which are kept."
    if scores["diverged"] == 1:
        raise DivergenceError(
            "Every validation forecast diverged. Train longer, or on longer windows."
        )
    persistence = scores["baselines"]["persistence"]
    model = _with_facts(
        model,
        findings=findings,
        expected_error=scores["spread_at_step"][str(COVERAGE)],
        expected_from=scores["forecasts"],
        single_state_error=_single_state_error(job, model, windows, persistence),
    )
    return _with_switch(job, model), scores


def _with_facts(model: Surrogate, **facts: Any) -> Surrogate:
    return replace(model, card=replace(model.card, **facts))


def _single_state_error(
    job: Job, model: Surrogate, windows: Windows, persistence: float
) -> float | None:
    if model.history == 1:
        return None
    data, steps, errors = job.problem.data, job.problem.splits.horizon, []
    for piece in data.batches(windows, model.history + steps):
        request, truth = read_forecasts(model, data, piece, steps)
        still = replace(request, past=request.past[:, [-1] * model.history])
        errors.append(
            metrics.error(
                model.answer(still, steps).frames, truth, model.description.deviations or ()
            )
        )
    error = float(np.concatenate(errors).mean())
    return error if error < persistence else None


def _with_switch(job: Job, model: Surrogate) -> Surrogate:
    if not model.network.has_own_manifold:
        return model
    asked, examples = job.config.manifold, job.data.long_runs
    switch, evidence = None, "It has had no training on these data."
    if asked.steps:
        switch, evidence = calibrate_switch(model.manifold, examples, asked.tolerance)
        runs = "runs of its own" if asked.has_own_runs else "the training data"
        evidence = f"It was trained on {runs}, of {examples.data.frames:,} frames. {evidence}"
    return _with_facts(model, switch=switch, manifold=evidence)
