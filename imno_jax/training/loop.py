"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from imno_jax.analysis.metrics import diverged, relative_l2
from imno_jax.core.arrays import Frames, HostFrames, PyTree
from imno_jax.core.config import TrainConfig
from imno_jax.core.devices import gather, map_batch, progress, to_host
from imno_jax.core.errors import DivergenceError
from imno_jax.data.splits import spread
from imno_jax.models.base import Model
from imno_jax.models.rollout import rollout
from imno_jax.training.checkpoints import Progress, State
from imno_jax.training.feed import Feed, feed
from imno_jax.training.optimizers import direction, learning_rate
from imno_jax.training.plan import Plan
from imno_jax.training.problem import Problem
from imno_jax.training.updates import Weights, place, run_updates

MOST_RECOVERIES = 4
VALIDATION_VALUES = 2**20
LONG_RUN_POINTS = 2**12
SECONDS_BETWEEN_SAVES = 120


def initial_state(network: Model, params: PyTree, config: TrainConfig) -> State:
    weights = Weights(params, jax.jit(direction(config, network.fixed).init)(params))
    unscored = [math.inf] * config.seeds
    return State(weights, params, Progress(unscored, unscored, [0] * config.seeds))


def train(problem: Problem, plan: Plan, state: State, save: Callable[[State], None]) -> State:
    """Carry out the rest of the plan, saving at validations, on signals and now and then."""
    if state.progress.step >= plan.steps:
        return state
    held_out = validation_frames(problem)
    state = replace(state, weights=place(state.weights))
    with (
        feed(problem, plan) as windows,
        progress("Training", plan.steps, "updates", state.progress.step) as bar,
        _deferred_signals() as received,
        one_blas_thread(),
    ):
        saved_at = time.monotonic()
        while state.progress.step < plan.steps:
            state = advance(problem.network, plan, state, windows)
            bar.update(state.progress.step - bar.n)
            validating = state.progress.step in plan.validations
            if validating:
                state = _validate(problem, plan, state, held_out)
                bar.set_postfix_str(
                    f"validation error {state.progress.history[-1]['validation']:.3%}"
                )
            overdue = time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES
            stopping, overdue = gather(np.array([bool(received), overdue])).max(axis=0)
            if validating or stopping or overdue:
                save(replace(state, weights=to_host(state.weights)))
                saved_at = time.monotonic()
            if stopping:
                raise KeyboardInterrupt(f"Stopped after update {state.progress.step:,}.")
    return state


def validation_frames(problem: Problem) -> HostFrames:
    """A fixed sample of whole forecasts, as the network sees them."""
    horizon, domain = problem.splits.horizon, problem.network.domain
    most = max(8, VALIDATION_VALUES // (horizon * math.prod(domain.shape) * domain.channels))
    return problem.read(spread(problem.splits.validation.tile(horizon), most), horizon + 1)


def advance(network: Model, plan: Plan, state: State, windows: Feed) -> State:
    """One compiled call. If its loss is not finite, it is made again at half the rate."""
    started, done = time.monotonic(), state.progress
    stage, count = plan.call_at(done.step)
    pool, picks = windows(done.step)
    rates = learning_rate(plan.config, plan.steps, done.step + np.arange(stage.per_call))
    for recoveries in range(done.recoveries, MOST_RECOVERIES + 1):
        arguments = picks.astype(np.int32), np.float32(rates / 2**recoveries), np.int32(count)
        weights, losses = run_updates(
            network, plan.config, stage.window, state.weights, pool, *arguments
        )
        loss = float(np.mean(np.asarray(losses)))
        if math.isfinite(loss):
            done = replace(
                done,
                step=done.step + count,
                recoveries=recoveries,
                loss_sum=done.loss_sum + count * loss,
                loss_count=done.loss_count + count,
                seconds=done.seconds + time.monotonic() - started,
            )
            return State(weights, state.best, done)
    raise DivergenceError(
        f"The loss stopped being finite after update {done.step:,}, on windows of {stage.window} "
        f"steps, even at 1/{2**MOST_RECOVERIES} of the learning rate. "
        "Lower train.rate or shorten train.windows."
    )


def _validate(problem: Problem, plan: Plan, state: State, held_out: HostFrames) -> State:
    """Score whole forecasts, and keep each seed's weights if they are its best yet.

    Weights whose long runs escape count as up to three times worse. They are not ruled out: the
    true solutions may grow too.
    """
    description, done = problem.description, state.progress
    to_scored = (lambda u: u) if description.standardised else description.normalisation.undo
    params, errors, escapes = to_host(state.weights.params), [], []
    for seed in range(len(done.best_errors)):
        own = jax.tree.map(lambda x, seed=seed: x[seed], params)
        forecast = partial(_forecast, problem.network, held_out.shape[1] - 1)
        frames = map_batch(forecast, own, held_out[:, 0])
        errors.append(relative_l2(to_scored(frames), to_scored(held_out[:, 1:])).mean())
        escapes.append(_escaped(forecast, own, held_out, plan.config.long_run or 0))
    scores = np.multiply(errors, 1 + 2 * np.array(escapes))
    better = np.less(scores, done.best_scores)
    best = jax.tree.map(
        lambda new, old: np.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old),
        params,
        state.best,
    )
    row = {
        "step": done.step,
        "seconds": done.seconds,
        "loss": done.loss_sum / done.loss_count,
        "validation": float(np.mean(errors)),
        "escaped": float(np.mean(escapes)),
    }
    done = replace(
        done,
        best_errors=np.where(better, errors, done.best_errors).tolist(),
        best_scores=np.where(better, scores, done.best_scores).tolist(),
        best_steps=np.where(better, done.step, done.best_steps).tolist(),
        loss_sum=0.0,
        loss_count=0,
        history=[*done.history, row],
    )
    return State(state.weights, best, done)


def _escaped(
    forecast: Callable[..., Frames], params: PyTree, held_out: HostFrames, steps: int
) -> float:
    """The share of a few long runs that end above twice the largest value of the data."""
    if not steps:
        return 0.0
    points = held_out[0, 0, ..., 0].size
    u = held_out[: max(2, LONG_RUN_POINTS // points), 0]
    for _ in range(max(2, steps // (held_out.shape[1] - 1))):
        u = map_batch(forecast, params, u, out_of=len(held_out))[:, -1]
    return float(diverged(u[:, None], np.abs(held_out).max(), factor=2).mean())


@partial(jax.jit, static_argnums=(0, 1))
def _forecast(network: Model, steps: int, params: PyTree, u0: jnp.ndarray) -> Frames:
    return rollout(network, params, u0, steps).frames


def one_blas_thread() -> threadpool_limits:
    """Idle BLAS threads spin after each of SOAP's small eigenproblems, and starve XLA's."""
    import scipy.linalg  # noqa: F401  # its library must be loaded before it can be limited

    return threadpool_limits(1, "blas")


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM rather than act on them, so that the loop can save first."""
    received: list[int] = []
    # Only the main thread gets signals.
    names = (
        (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    previous = {
        name: signal.signal(name, lambda number, _: received.append(number)) for name in names
    }
    try:
        yield received
    finally:
        for name, handler in previous.items():
            signal.signal(name, handler)
