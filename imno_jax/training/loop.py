"""The one loop of gradient descent, which every stage shares."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from imno_jax.core.arrays import PyTree
from imno_jax.core.devices import gather, progress, put, to_host
from imno_jax.core.errors import DivergenceError, percent
from imno_jax.core.loops import Count
from imno_jax.core.signals import handled_by
from imno_jax.training.feed import Feed
from imno_jax.training.optimizers import Optimizer, learning_rate, merged
from imno_jax.training.plan import Plan
from imno_jax.training.state import Progress, State, from_named, to_named
from imno_jax.training.updates import Loss, Weights, place, run_updates

MOST_RECOVERIES = 4
SECONDS_BETWEEN_SAVES = 120


@dataclass(frozen=True)
class Course:
    """A stage of gradient descent, ready to run. `validate` also keeps the best weights."""

    name: str
    plan: Plan
    loss: Loss
    optimizer: Optimizer
    feed: Feed
    validate: Callable[[State], State] | None = None


def descend(course: Course, state: State, save: Callable[[State], None]) -> State:
    """Carry out the rest of the plan, saving at validations, on signals and now and then."""
    plan, done, stops = course.plan, state.progress, list[bool]()
    weights, frozen = on_devices(course.optimizer, state)
    with (
        progress(course.name, plan.work(plan.steps), None, plan.work(done.step)) as bar,
        handled_by(lambda: stops.append(True)),
        one_blas_thread(),
    ):
        saved_at, compiled = time.monotonic(), set()
        while done.step < plan.steps and not _is_stale(plan, done):
            if (phase := plan.call_at(done.step)[0]) not in compiled:
                advance(course, weights, frozen, done, count=0)
                compiled.add(phase)
                bar.unpause()  # compiling would spoil the time left
            weights, done = advance(course, weights, frozen, done)
            bar.set_postfix_str(_status(plan, done), refresh=False)
            bar.update(plan.work(done.step) - bar.n)
            is_due = done.step == plan.steps or (
                course.validate is not None and done.step in plan.validations
            )
            overdue = time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES
            stopping, overdue = gather(np.array([bool(stops), overdue])).max(axis=0)
            if is_due or stopping or overdue:
                params, moments = to_host(weights)
                params = merged(params, course.optimizer.split(state.params)[1])
                state = State(params, done, to_named(moments), state.best)
                if is_due and course.validate:
                    state = course.validate(state)
                    done = state.progress
                    bar.set_postfix_str(_status(plan, done))
                save(state)
                saved_at = time.monotonic()
            if gather(bool(stops)).any() if is_due else stopping:
                raise KeyboardInterrupt(
                    f"Stopped after update {done.step:,} of the stage {course.name!r}."
                )
    return state


def _status(plan: Plan, done: Progress) -> str:
    errors = [f"validation error {percent(row['validation'])}" for row in done.history[-1:]]
    return ", ".join([f"{done.step:,} of {plan.steps:,} updates", *errors])


def _is_stale(plan: Plan, done: Progress) -> bool:
    """Whether `patience` validations in a row have brought no seed a better score."""
    since = [row for row in done.history if row["step"] > max(done.best_steps, default=0)]
    return 0 < (plan.config.patience or 0) <= len(since)


def on_devices(optimizer: Optimizer, state: State) -> tuple[Weights, PyTree]:
    """What updates change, and the frozen weights."""
    params, frozen = optimizer.split(state.params)
    if state.optimizer is None:
        moments = jax.jit(optimizer.direction().init)(params)
    else:
        moments = from_named(state.optimizer, jax.eval_shape(optimizer.direction().init, params))
    return place(optimizer, Weights(params, moments)), jax.tree.map(put, frozen)


def advance(
    course: Course, weights: Weights, frozen: PyTree, done: Progress, count: int | None = None
) -> tuple[Weights, Progress]:
    """One compiled call. If its loss is not finite, it is made again at half the rate."""
    started, plan = time.monotonic(), course.plan
    phase, most = plan.call_at(done.step)
    count = most if count is None else count
    pool, picks = course.feed(done.step)
    rates = learning_rate(plan.config, plan.steps, done.step + np.arange(phase.per_call))
    turns = Count.of(count, phase.per_call)
    for recoveries in range(done.recoveries, MOST_RECOVERIES + 1):
        arguments = picks.astype(np.int32), np.float32(rates / 2**recoveries), turns
        updated, losses = run_updates(
            course.loss, course.optimizer, phase.frames, weights, frozen, pool, *arguments
        )
        loss = float(np.mean(np.asarray(losses))) if count else 0.0
        if math.isfinite(loss):
            return updated, replace(
                done,
                step=done.step + count,
                recoveries=recoveries,
                loss_sum=done.loss_sum + count * loss,
                loss_count=done.loss_count + count,
                seconds=done.seconds + time.monotonic() - started,
            )
    raise DivergenceError(
        f"The loss stopped being finite after update {done.step:,}, on windows of {phase.frames} "
        f"frames, even at 1/{2**MOST_RECOVERIES} of the learning rate. "
        "Lower train.rate or shorten train.windows."
    )


def one_blas_thread() -> threadpool_limits:
    """Idle BLAS threads spin after each of SOAP's small eigenproblems, and starve XLA's."""
    import scipy.linalg  # noqa: F401  # its library must be loaded before it can be limited

    return threadpool_limits(1, "blas")
