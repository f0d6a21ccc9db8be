"""A run from start to end: open, survey, build, stages, score, write."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from imno_jax.analysis.evaluation import evaluate, open_as_trained
from imno_jax.analysis.verdict import verdict
from imno_jax.core.config import Config, DataConfig
from imno_jax.core.devices import gather, is_writer
from imno_jax.core.errors import InputError
from imno_jax.core.files import read_json, write_json
from imno_jax.data.identity import identify
from imno_jax.inference.storage import to_header
from imno_jax.inference.surrogate import Surrogate, load
from imno_jax.models.registry import model_class
from imno_jax.pdes.cases import CASES
from imno_jax.training import checkpoints, curves
from imno_jax.training.problem import examine
from imno_jax.training.stages import run_stages
from imno_jax.training.state import State
from imno_jax.training.workdir import Workdir
from imno_jax.workflows.building import Built, Own, build, find_earlier, resume
from imno_jax.workflows.refitting import refitted
from imno_jax.workflows.scoring import score_run, unscored_models


def run(
    config: Config, workdir: str | Path | None, arrays: Any = None, own: Own | None = None
) -> tuple[Surrogate, dict[str, Any]]:
    """Train or resume.

    Args:
        config: The settings, with the data's source unless they are in memory.
        workdir: The run's folder, if it is to be saved.
        arrays: The data, if they are in memory.
        own: The user's own model, loss and optimiser, if any.

    Returns:
        The best model and the run's metrics.
    """
    own, started = own or Own(), time.monotonic()
    own = replace(
        own, model=own.model or model_class(config.model.name)
    )  # before the data are made
    if config.train.tensorboard:
        curves.require_tensorboard()
    folder = None if workdir is None else Workdir(Path(workdir).expanduser())
    with ExitStack() as stack:
        if folder and is_writer():
            stack.enter_context(folder.locked())
        earlier = find_earlier(folder, config, own) if folder else None
        gather(True)  # every process has looked before the first one writes

        data, identity = identify(
            open_as_trained(config.data, arrays, earlier.description if earlier else None)
        )
        if folder and earlier:
            if earlier.record["data"] != identity.fingerprint:
                raise InputError(
                    f"{folder.path} holds a run on other data. Choose another workdir."
                )
            if finished := _finished(folder, config, own):
                return finished
            if earlier.description and earlier.description.layout.descending is None:
                identity = identity._replace(originals=None)  # format 1 did not look for copies
        problem = examine(data, identity, config.data)
        built = resume(problem, earlier, own) if earlier else build(problem, config, own, started)
        resolved = replace(built.job.config, data=_located(config.data))
        built = replace(built, job=replace(built.job, asked=resolved))
        if folder and is_writer():
            folder.write_record(replace(config, data=resolved.data), resolved, identity.fingerprint)

        state = run_stages(built.job, built.state, lambda state: _save(folder, built, state))
        models, results = score_run(built, state)
        scored, models = models[0], [refitted(built.job, model) for model in models]
        results |= {"equation": models[0].equation, "findings": models[0].card.findings}
        if folder and is_writer():
            _write(folder, built, models, replace(scored, card=models[0].card), results)
        gather(True)
        return models[0], results


def _finished(folder: Workdir, config: Config, own: Own) -> tuple[Surrogate, dict[str, Any]] | None:
    """The results of a finished run. If they are damaged, it scores its checkpoint again."""
    if not (folder.metrics.exists() and folder.report.exists() and folder.model.exists()):
        return None
    with suppress(InputError):
        model, results = load(folder.model, own.for_loading), read_json(folder.metrics)
        if not model.card.verdict and config.data.source:  # format 1 had none
            moved = {**model.config, "data": config.to_dict()["data"]}
            scores = evaluate(replace(model, card=replace(model.card, config=moved)))
            model = replace(model, card=replace(model.card, verdict=verdict(model, scores)))
        return model, results
    return None


def _located(data: DataConfig) -> DataConfig:
    """Absolute paths, so that `imno eval` finds the data from any folder."""
    names = ["folder", "validation", "test"] + ([] if data.source in CASES else ["source"])
    paths = {name: getattr(data, name) for name in names}
    return data.updated({key: Path(x).expanduser().resolve() for key, x in paths.items() if x})


def _save(folder: Workdir | None, built: Built, state: State) -> None:
    if folder is None:
        return
    job = built.job
    header = to_header(job.network, job.problem.description) | {"findings": built.findings}
    checkpoints.save(folder.checkpoints, state, header)
    if is_writer() and state.progress.history:
        unscored_models(built, state)[0].save(folder.model)
        if job.config.train.tensorboard:
            curves.write_curves(folder.path, state.progress.history)


def _write(
    folder: Workdir,
    built: Built,
    models: list[Surrogate],
    scored: Surrogate,
    results: dict[str, Any],
) -> None:
    """The report shows the `scored` model, which has not seen the test frames."""
    from imno_jax.analysis.report import write_report  # Matplotlib is slow to import

    models[0].save(folder.model)
    for model in models if len(models) > 1 else []:
        model.save(folder.path / f"seed{model.config['train']['seed']}.npz")
    write_json(folder.metrics, results)
    write_report(folder.report, scored, built.job.problem.data, built.job.problem.splits, results)
