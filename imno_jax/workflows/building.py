"""Settling what to train: a new network, a trained one to fine-tune, or that of a stopped run."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import jax
import numpy as np
import optax

from imno_jax.core.config import Config, ModelConfig, flatten, frozen
from imno_jax.core.devices import announce, hardware, json_from_first_process
from imno_jax.core.errors import InputError, describe_shape
from imno_jax.data.examples import Examples
from imno_jax.data.reading import open_data
from imno_jax.data.splits import split
from imno_jax.inference.card import Card, as_table
from imno_jax.inference.matching import frames_per_step, on_model_grid, open_for
from imno_jax.inference.storage import from_header
from imno_jax.inference.surrogate import Surrogate, load
from imno_jax.models.base import Model
from imno_jax.models.registry import BUILT_IN, name_of
from imno_jax.models.stages import Training
from imno_jax.pdes.cases import CASES
from imno_jax.schema.description import Description
from imno_jax.schema.flow import Flow
from imno_jax.training import checkpoints, migration
from imno_jax.training.losses import OwnLoss
from imno_jax.training.plan import FEWEST_STEPS
from imno_jax.training.problem import Problem, adopt, candidates, likely_history
from imno_jax.training.stages import Job, first_state
from imno_jax.training.state import State, stacked
from imno_jax.training.trials import choose, steps_within
from imno_jax.training.workdir import Workdir
from imno_jax.workflows.inspection import findings_of

SEED_OFFSET = 1_000_003
"""Keeps a case's long runs apart from its data set, and from any likely test set."""


@dataclass(frozen=True)
class Own:
    """What a user passed as objects. `options` are those of the model that JSON cannot hold."""

    model: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    loss: OwnLoss | None = None
    optimizer: optax.GradientTransformation | None = None

    @property
    def for_loading(self) -> Any:
        """As `load` takes it. A model of ours may have been stored in another form of itself."""
        return None if self.model in BUILT_IN.values() else (self.model, self.options)


@dataclass(frozen=True)
class Built:
    job: Job
    state: State
    findings: dict[str, str]


@dataclass(frozen=True)
class Earlier:
    """What a stopped run left. One of format 1 has no `state` yet, and perhaps no `network`."""

    folder: Workdir
    record: dict[str, Any]
    description: Description
    network: Model | None = None
    state: State | None = None
    findings: dict[str, str] = field(default_factory=dict)


def build(problem: Problem, config: Config, own: Own, started: float) -> Built:
    """The job of a new run. Where several networks are plausible, trials choose.

    `minutes` count from `started`, a reading of `time.monotonic`.
    """
    findings, state, most = findings_of(problem), None, None
    announce(as_table(findings))

    def note(topic: str, words: str) -> None:
        findings[topic] = words
        announce(as_table({topic: words}))

    if config.train.start_from:
        start = load(config.train.start_from, own.for_loading)
        config = _inherit(config, start)
        if adopted := _adopted(problem, start, config, note):
            job = _job(*adopted, config, own)
            state = State(stacked([start.params] * config.train.seeds))
        else:
            config = config.updated({"start_from": None})
    if state is None:
        halfway = started + 30 * (config.train.minutes or np.inf)
        job, evidence, is_done = choose(_jobs(problem, config, own, note), halfway)
        note("Chosen", evidence)
        most = FEWEST_STEPS if is_done else None
    state = state or first_state(job)
    if config.train.steps is None:
        steps = job.plan.steps
        if config.train.minutes and Training() in job.stages:
            steps = steps_within(job, state, started + 60 * config.train.minutes)
        steps = min(steps, most or steps)
        if steps != job.plan.steps:
            job = job.with_settings({"steps": steps, "patience": job.config.train.patience})
    return _announced(Built(job, state, {key: x for key, x in findings.items() if x}))


def _adopted(
    problem: Problem, start: Surrogate, config: Config, note: Callable[[str, str], None]
) -> tuple[Problem, Model] | None:
    """A flow alone has no weights to tune, so it is learnt anew. None if these data have none."""
    problem, network = adopt(problem, start)
    if not network.domain.flow or Training() in network.stages():
        return problem, network
    flow, evidence = _learn_flow(type(network), problem, {}, config)
    if not (flow and flow.is_supported):
        note("Start", "afresh: the model to start from is a flow alone, and these data need more")
        return None
    note("Flow", evidence)
    network = network.clone(domain=replace(network.domain, flow=flow))
    return problem.for_network(network), network


def _learn_flow(
    cls: type[Model], problem: Problem, settings: Mapping[str, Any], config: Config
) -> tuple[Flow | None, str]:
    """Every process takes the flow of the first, as they all have to compile the same step."""
    flow, evidence = cls.learn_flow(
        problem.domain, settings, problem.examples, config.train.minutes
    )
    stored, evidence = json_from_first_process([flow and asdict(flow), evidence])
    return stored and Flow.from_json(frozen(stored)), evidence


def _periodic_if_explained(
    cls: type[Model],
    problem: Problem,
    settings: Mapping[str, Any],
    config: Config,
    note: Callable[[str, str], None],
) -> tuple[Problem, Flow | None]:
    """Where the ends tell nothing, as for a pattern far from them, an equation decides."""
    periodic = problem.as_periodic(config.data)
    flow, evidence = _learn_flow(cls, periodic, settings, config)
    if not (flow and flow.is_supported):
        return problem, None
    for topic, words in (periodic.survey.findings | {"Flow": evidence}).items():
        if words != problem.survey.findings.get(topic):
            note(topic, words)
    return periodic, flow


def _jobs(
    problem: Problem, config: Config, own: Own, note: Callable[[str, str], None]
) -> dict[str, Job]:
    """A job for each form of the model that is worth a trial."""
    settings, flow, history = config.model.chosen | dict(own.options), None, 1
    if issubclass(own.model, Model) and not (own.loss or own.optimizer):  # a flow would use neither
        domain = problem.domain
        if domain.walled and domain.autonomous and not problem.certain_walls:
            problem, flow = _periodic_if_explained(own.model, problem, settings, config, note)
        else:
            flow, evidence = _learn_flow(own.model, problem, settings, config)
            note("Flow", evidence)
    if not (config.data.history or (flow and flow.is_supported)):
        history, evidence = likely_history(problem)
        note("History", evidence)
    problem = replace(problem, domain=replace(problem.domain, flow=flow))
    networks = candidates(problem, own.model, settings, config, history)
    return {name: _job(problem.for_network(x), x, config, own) for name, x in networks.items()}


def find_earlier(folder: Workdir, config: Config, own: Own) -> Earlier | None:
    """The run in `folder`, if it is this same one and got anywhere."""
    if (record := folder.earlier(config)) is None:
        return None
    if (
        folder.metrics.exists()
        and folder.report.exists()
        and not checkpoints.saved_steps(folder.checkpoints)
    ):
        return Earlier(folder, record, load(folder.model, own.for_loading).description)
    if restored := checkpoints.restore(folder.checkpoints):
        state, header = restored
        network, description = from_header(header, own.for_loading)
        return Earlier(folder, record, description, network, state, header["findings"])
    if not folder.model.exists():
        return Earlier(folder, record, migration.UNKNOWN_DATA)
    model = load(folder.model, own.for_loading)
    return Earlier(folder, record, model.description, model.network)


def resume(problem: Problem, earlier: Earlier, own: Own) -> Built:
    """A resumed run keeps its network, units and schedule, whatever the defaults are now."""
    config, description = Config().updated(earlier.record["resolved"]), earlier.description
    if not checkpoints.saved_steps(earlier.folder.checkpoints):
        raise InputError(
            f"{earlier.folder.path} has no checkpoint to resume from. Choose another workdir."
        )
    network = earlier.network
    if network is None:
        network = migration.network_of_format_1(problem, own.model, config)
        description = problem.description
    description = replace(
        description, deviations=description.deviations or problem.description.deviations
    )
    job = _job(problem.for_network(network, description), network, config, own)
    state = earlier.state or migration.restore_format_1(earlier.folder.checkpoints, job)
    announce(f"Resuming after update {state.progress.updates:,}.")
    return _announced(Built(job, state, earlier.findings or findings_of(problem)))


def _job(problem: Problem, network: Model, config: Config, own: Own) -> Job:
    return Job(
        problem, network, config, _long_runs(problem, network, config), own.loss, own.optimizer
    )


def _long_runs(problem: Problem, network: Model, config: Config) -> Examples | None:
    """Longer runs for the manifold alone, where the config asks for them."""
    asked, own = config.manifold, config.data
    if not asked.has_own_runs:
        return None
    if not network.has_own_manifold:
        raise InputError(
            f"Only the default model trains a manifold by itself; {config.model.name} does not."
        )
    if asked.source is not None:
        other = replace(Config().data, source=asked.source, frames=asked.frames)
        model = Surrogate({}, network, problem.description, Card(config.to_dict()))
        data = open_for(model, other)
        data = on_model_grid(model, data.strided(frames_per_step(model, data) or own.time_stride))
    elif own.source in CASES:
        data = open_data(
            replace(own, frames=asked.frames, samples=asked.runs, seed=own.seed + SEED_OFFSET)
        )
    else:
        raise InputError("manifold.frames needs a case to solve, or a file in manifold.source.")
    return replace(problem.examples, data=data, splits=split(data, own.seed))


def _inherit(config: Config, start: Surrogate) -> Config:
    """A fine-tuned model has the architecture of the one that it starts from."""
    model = Config().updated(start.config).model
    if config.model not in (ModelConfig(), ModelConfig(model.name), model):
        raise InputError(
            "With train.start_from, the model's settings are those of the trained model."
        )
    given, recorded = flatten(config.to_dict()), flatten(start.config)
    recorded |= {"data.symmetric": start.network.domain.symmetric, "data.history": start.history}
    for key in ("data.scale", "data.symmetric", "data.history", "train.points", "train.coarsen"):
        if given[key] is not None and not np.array_equal(given[key], recorded[key]):
            raise InputError(f"With train.start_from, {key} is that of the trained model.")
    return replace(config, model=model)


def _announced(built: Built) -> Built:
    network, weights = built.job.network, jax.tree.leaves(built.state.params)
    if network.domain.flow and Training() not in network.stages():
        return built
    announce(
        f"{name_of(network)} has {sum(x[0].size for x in weights):,} weights, and trains on "
        f"{describe_shape(network.domain.shape)} points with {hardware()}."
    )
    return built
