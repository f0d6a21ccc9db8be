"""The main job, end to end: read or make data, train, score and report."""

import logging
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from imno_jax.analysis.evaluation import score, scored_windows
from imno_jax.core.config import Config, DataConfig, ModelConfig, flatten
from imno_jax.core.devices import gather, is_writer
from imno_jax.core.errors import DivergenceError, InputError, describe_shape
from imno_jax.core.files import read_json, write_json
from imno_jax.data.reading import open_data
from imno_jax.data.splits import batches
from imno_jax.data.survey import ranges
from imno_jax.inference.card import Card, source_commit
from imno_jax.inference.surrogate import Surrogate, load
from imno_jax.models import model_class
from imno_jax.models.plus import manifold_stage as reduction
from imno_jax.models.plus.waves import fit_waves
from imno_jax.pdes.cases import CASES
from imno_jax.training import checkpoints, curves, loop
from imno_jax.training.checkpoints import State
from imno_jax.training.plan import make_plan
from imno_jax.training.problem import Problem, pose
from imno_jax.training.workdir import Workdir

log = logging.getLogger("imno_jax")


def fit(
    data: Any,
    workdir: str | Path | None = None,
    config: Config | Mapping[str, Any] | None = None,
    **settings: Any,
) -> Surrogate:
    """Train a model on an array of (trajectory, time, *space[, channel]), a path or a case name.

    Settings come from `config` and from keywords such as `model="fno"` or `steps=2000`. With a
    `workdir` the run is saved and resumable, and leaves `metrics.json` and `report.html` there.
    """
    base = config if isinstance(config, Config) else Config().updated(config or {})
    named = isinstance(data, str | Path)
    full = base.updated({**settings, "data.source": str(data) if named else ""})
    return run(full, workdir, None if named else data)[0]


def run(
    config: Config, workdir: str | Path | None, array: Any = None
) -> tuple[Surrogate, dict[str, Any]]:
    """Train or resume. Returns the best model and the run's metrics."""
    model_class(config.model.name)  # a misspelling should not wait for the data
    if config.train.tensorboard:
        curves.require_tensorboard()
    folder = None if workdir is None else Workdir(Path(workdir).expanduser())
    writes = folder is not None and is_writer()
    with ExitStack() as stack:
        if folder and writes:
            stack.enter_context(folder.locked())
        earlier = folder and folder.earlier(config)
        gather(True)  # every process has looked before the first one writes
        data = open_data(config.data, array)
        fingerprint = data.fingerprint
        if folder and earlier:
            if earlier["data"] != fingerprint:
                raise InputError(
                    f"{folder.path} holds a run on other data. Choose another workdir."
                )
            if folder.metrics.exists() and folder.report.exists() and folder.model.exists():
                return load(folder.model), read_json(folder.metrics)
        start = None if config.train.start_from is None else load(config.train.start_from)
        # A resumed run keeps the schedule that it began with, whatever the defaults are now.
        settled = Config().updated(earlier["resolved"]) if earlier else _inherit(config, start)
        problem = pose(data, settled, start)
        plan = make_plan(problem, settled.train)
        resolved = replace(settled, data=_located(config.data), train=plan.config)
        resolved = replace(resolved, manifold=reduction.settled(resolved))
        horizon = problem.splits.horizon
        for held_out in (
            problem.splits.validation,
            problem.splits.test,
        ):  # fail now, not at the end
            for _ in batches(data, scored_windows(data, held_out, horizon), horizon + 1):
                pass
        params = _first_params(problem, resolved, start)
        state = loop.initial_state(problem.network, params, plan.config)
        valid = ranges(problem.survey(), data.channels)
        card = Card({}, version("imno-jax"), source_commit(), hardware(), valid=valid)
        if folder:
            state = checkpoints.restore(folder.checkpoints, state)
            gather(True)
        long_runs = reduction.long_runs(
            problem, resolved, _surrogate(problem, resolved, card, state, 0)
        )
        if folder and writes:
            folder.write_record(replace(config, data=resolved.data), resolved, fingerprint)
        _announce(problem, resolved, state)

        def surrogates(state: State) -> list[Surrogate]:
            """One for each seed, the best on validation first."""
            order = np.argsort(state.progress.best_scores, kind="stable")
            models = (_surrogate(problem, resolved, card, state, int(index)) for index in order)
            return [_confined(problem, model, start) for model in models]

        def save(state: State) -> None:
            if folder:
                checkpoints.save(folder.checkpoints, state)
            if folder and writes:
                if np.isfinite(state.progress.best_errors).any():
                    surrogates(state)[0].save(folder.model)
                if config.train.tensorboard:
                    curves.write_curves(folder.path, state.progress.history)

        state = loop.train(problem, plan, state, save)
        if not np.isfinite(state.progress.best_errors).any():
            raise DivergenceError(
                "Every validation forecast diverged. Train longer, or on longer windows."
            )
        models = [reduction.with_manifold(model, long_runs) for model in surrogates(state)]
        models, results = _results(problem, models, state)
        if folder and writes:
            from imno_jax.analysis.report import write_report  # Matplotlib is slow to import

            models[0].save(folder.model)
            for model in models if len(models) > 1 else []:
                model.save(folder.path / f"seed{model.config['train']['seed']}.npz")
            write_json(folder.metrics, results)
            write_report(folder.report, models[0], data, problem.splits, results)
        gather(True)
        return models[0], results


def _inherit(config: Config, start: Surrogate | None) -> Config:
    """A fine-tuned model has the architecture of the one that it starts from."""
    if start is None:
        return config
    model = Config().updated(start.config).model
    if config.model not in (ModelConfig(), ModelConfig(model.name), model):
        raise InputError(
            "With train.start_from, the model's settings are those of the trained model."
        )
    given, recorded = flatten(config.to_dict()), flatten(start.config)
    recorded["data.symmetric"] = start.network.domain.symmetric
    for key in ("data.scale", "data.symmetric", "train.points", "train.coarsen"):
        if given[key] is not None and not np.array_equal(given[key], recorded[key]):
            raise InputError(f"With train.start_from, {key} is that of the trained model.")
    return replace(config, model=model)


def _located(data: DataConfig) -> DataConfig:
    """Absolute paths, so that `imno eval` finds the data from any folder."""
    is_path = data.source and data.source not in CASES
    source = str(Path(data.source).expanduser().resolve()) if is_path else data.source
    return replace(data, source=source, folder=str(Path(data.folder).expanduser().resolve()))


def _first_params(problem: Problem, config: Config, start: Surrogate | None) -> Any:
    first, count = config.train.seed, config.train.seeds
    if start is None:
        params = problem.fresh_params(range(first, first + count))
        return fit_waves(problem, params, config.train.steps or 0)
    params = {name: x for name, x in start.params.items() if name != "reach"}
    return problem.enclose(jax.tree.map(lambda x: np.stack([x] * count), params))


def _surrogate(problem: Problem, config: Config, card: Card, state: State, index: int) -> Surrogate:
    own = config.updated({"train.seed": config.train.seed + index, "train.seeds": 1})
    card = replace(card, config=own.to_dict(), train_seconds=state.progress.seconds)
    params = jax.device_put(jax.tree.map(lambda x: x[index], state.best))
    return Surrogate(params, problem.network, problem.description, card)


def _confined(problem: Problem, model: Surrogate, start: Surrogate | None) -> Surrogate:
    """A fine-tuned model keeps at least the reach of the one that it started from."""
    inherited = start.params if start else {}
    return replace(model, params=problem.confine(inherited | model.params))


def _announce(problem: Problem, config: Config, state: State) -> None:
    if not is_writer():
        return
    data, domain, step = problem.data, problem.network.domain, state.progress.step
    parameters = sum(x[0].size for x in jax.tree.leaves(state.best))
    log.info(
        f"{data.count:,} trajectories of {data.frames} frames on {describe_shape(data.shape)} "
        f"points. {config.model.name} has {parameters:,} parameters and trains on "
        f"{describe_shape(domain.shape)} points, with {hardware()}."
    )
    if step:
        log.info(f"Resuming after update {step:,}.")


def hardware() -> str:
    device = jax.devices()[0]
    kind = f"{platform.machine()} CPU" if device.platform == "cpu" else device.device_kind
    return f"{jax.device_count()} {kind} device{'s' * (jax.device_count() > 1)}"


def _with_errors(model: Surrogate, test: dict[str, Any]) -> Surrogate:
    horizons = sorted({-(-test["steps"] // share) for share in (4, 2, 1)})
    errors = {str(steps): test["rel_l2_up_to_step"][steps - 1] for steps in horizons}
    return replace(model, card=replace(model.card, errors=errors))


def _results(
    problem: Problem, models: list[Surrogate], state: State
) -> tuple[list[Surrogate], dict[str, Any]]:
    """The test split is scored here, once, after all choices have been made."""
    data, splits, done, best = problem.data, problem.splits, state.progress, models[0]
    windows = scored_windows(data, splits.test, splits.horizon)
    tests = [score(model, data, windows, splits.horizon) for model in models]
    config, chosen = best.config, int(np.argmin(done.best_scores))
    return list(map(_with_errors, models, tests)), {
        "format": 1,
        "model": config["model"]["name"],
        "data": data.case or Path(config["data"]["source"]).name or "an array",
        "test": tests[0],
        "validation": {"rel_l2": done.best_errors[chosen]},
        "seeds": {
            str(model.config["train"]["seed"]): test["rel_l2"]
            for model, test in zip(models, tests, strict=True)
        },
        "parameters": best.parameter_count,
        "updates": done.step,
        "best_update": done.best_steps[chosen],
        "recoveries": done.recoveries,
        "train_seconds": best.card.train_seconds,
        "hardware": hardware(),
        "jax": jax.__version__,
        "history": done.history,
    }
