"""Carrying out a model's stages, one after another."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict

from imno_jax.core.arrays import PyTree
from imno_jax.core.config import Config, TrainConfig
from imno_jax.core.devices import announce, from_first_process, put
from imno_jax.core.errors import DivergenceError
from imno_jax.data.examples import Examples
from imno_jax.models.base import Model, weight_label
from imno_jax.models.guards import fit_guards
from imno_jax.models.rollout import initialise
from imno_jax.models.stages import Descent, Fit, Stage, StageData, Training
from imno_jax.training import validation
from imno_jax.training.feed import feed
from imno_jax.training.loop import Course, descend
from imno_jax.training.losses import OwnLoss, WindowLoss
from imno_jax.training.optimizers import Optimizer, labels_of
from imno_jax.training.plan import Phase, Plan, make_plan, manifold_plan
from imno_jax.training.problem import Problem
from imno_jax.training.state import State, of_seed, stacked

PER_CALL = 100

Save = Callable[[State], None]


@dataclass(frozen=True)
class Job:
    """A network to fit to a problem.

    Attributes:
        asked: The config as the user gave it.
        long_runs: The manifold's own data, if it has any.
        loss, optimizer: The user's own, if any.
    """

    problem: Problem
    network: Model
    asked: Config
    long_runs: Examples | None = None
    loss: OwnLoss | None = None
    optimizer: optax.GradientTransformation | None = None

    @cached_property
    def plan(self) -> Plan:
        """Made when it is first needed: that takes time, and many candidates are never tried."""
        return make_plan(self.network, self.problem.splits, self.asked.train)

    @cached_property
    def config(self) -> Config:
        """With a value for everything that the user left open."""
        manifold = manifold_plan(self.asked, self.plan.steps, self.network.domain)
        return replace(self.asked, train=self.plan.config, manifold=manifold)

    def with_settings(self, settings: Mapping[str, Any]) -> "Job":
        return replace(self, asked=self.asked.updated(settings))

    def shortened(self, steps: int) -> "Job":
        """Only the first length of window, with one validation and no long runs."""
        first = {"windows": self.config.train.windows[:1], "shares": 1}  # type: ignore[index]
        return self.with_settings(first | {"steps": steps, "validations": 1, "long_run": 0})

    @property
    def seeds(self) -> range:
        return range(self.config.train.seed, self.config.train.seed + self.config.train.seeds)

    @property
    def stages(self) -> list[Stage]:
        stages = [fit_guards(self.network), *self.network.stages()]
        return [x for x in stages if not (x.starts_afresh and self.config.train.start_from)]

    @property
    def data(self) -> StageData:
        problem = self.problem
        long_runs = self.long_runs or problem.examples
        return StageData(
            problem.examples, long_runs, self.config, problem.held, lambda: problem.dmd
        )

    def main_optimizer(self, params: PyTree) -> Optimizer:
        return Optimizer.of(labels_of(self.network, params), self.config.train, self.optimizer)


def first_state(job: Job) -> State:
    quickly = {"xla_backend_optimization_level": 0}  # halves the compilation of what runs once
    draw = jax.jit(initialise, static_argnums=0, compiler_options=quickly)
    return State(stacked([draw(job.network, jax.random.key(seed)) for seed in job.seeds]))


def run_stages(job: Job, state: State, save: Save, stages: list[Stage] | None = None) -> State:
    """Carry out the stages that `state` has not finished, and save after each."""
    for stage in job.stages if stages is None else stages:
        if stage.name in state.progress.finished:
            continue
        if isinstance(stage, Fit):
            state = _fit(job, stage, state)
        elif isinstance(stage, Descent):
            state = _descend(job, stage, state, save)
        else:
            state = _train(job, stage, state, save)
        done = state.progress
        fresh = {"step": 0, "recoveries": 0, "loss_sum": 0.0, "loss_count": 0}
        state = State(state.params, replace(done, finished=[*done.finished, stage.name], **fresh))  # type: ignore[arg-type]
        save(state)
    return state


def _fit(job: Job, stage: Fit, state: State) -> State:
    started, done = time.monotonic(), state.progress
    each = [stage.fit(job.data, of_seed(state.params, index)) for index in range(len(job.seeds))]
    params = from_first_process(stacked(each))
    return State(params, replace(done, seconds=done.seconds + time.monotonic() - started))


def _descend(job: Job, stage: Descent, state: State, save: Save) -> State:
    objective = stage.objective(job.data, of_seed(state.params, 0))
    if objective is None:
        return state
    prefix, pool = objective.trains, jax.tree.map(put, objective.pool)
    labels = {
        path: weight_label(path, x.ndim - 1)
        for path, x in flatten_dict(state.params).items()
        if path[: len(prefix)] == prefix and not set(path) & set(objective.fixed)
    }

    def windows(step: int) -> tuple[PyTree, np.ndarray]:
        rngs = (np.random.default_rng([seed, step]) for seed in job.seeds)
        return pool, np.stack(
            [objective.draw(rng, (PER_CALL, objective.batch)) for rng in rngs], axis=1
        )

    own = job.config.train
    config = TrainConfig(
        optimizer=own.optimizer, epsilon=own.epsilon, rate=objective.rate, validations=1
    )
    plan = Plan(
        config,
        objective.steps,
        objective.batch,
        (Phase(objective.frames, objective.steps, PER_CALL),),
    )
    try:
        return descend(
            Course(stage.name, plan, objective.loss, Optimizer.of(labels, config), windows),
            state,
            save,
        )
    except DivergenceError:  # a side stage must not cost the run its forecast
        announce(f"The stage {stage.name!r} diverged, and is left out.")
        return state


def _train(job: Job, stage: Training, state: State, save: Save) -> State:
    """The main stage. It ends on the weights that were best on validation."""
    network, examples, plan = job.network, job.problem.examples, job.plan
    arguments = network, examples, validation.held_out(examples), plan.config.long_run or 0

    def counted(state: State) -> State:
        done = state.progress
        return replace(
            state, progress=replace(done, updates=done.step, training_recoveries=done.recoveries)
        )

    has_start = state.best or network.as_linear(network.domain)
    if stage.validates and has_start and not state.progress.best_scores:
        # The weights to beat: the linear part alone, or the best of a run of format 1.
        scored = validation.keep_best(
            *arguments, replace(state, params=state.best or state.params)
        )[0]
        state = replace(scored, params=state.params)
    loss = WindowLoss.of(network, plan.config, job.loss)
    optimizer = job.main_optimizer(state.params)
    with feed(examples, plan, network.on_patches()) as windows:
        validate = partial(validation.validate, *arguments) if stage.validates else None
        course = Course(stage.name, plan, loss, optimizer, windows, validate)
        state = counted(descend(course, state, lambda state: save(counted(state))))
    return replace(state, params=state.best or state.params)
