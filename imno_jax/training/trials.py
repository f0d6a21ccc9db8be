"""Choosing between plausible networks by a short training of each, and timing the chosen one."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imno_jax.core.devices import from_first_process, gather
from imno_jax.core.errors import DivergenceError, percent
from imno_jax.data.examples import Examples
from imno_jax.models.base import Model
from imno_jax.models.stages import Stage, Training
from imno_jax.training import validation
from imno_jax.training.problem import CLEAR_GAIN
from imno_jax.training.stages import Job, first_state, run_stages
from imno_jax.training.state import State, of_seed

SHARE = 0.1
"""Of the run's updates, for each trial."""
FEWEST_STEPS = 100
MOST_STEPS = 2000
SHORTEST_REFINED = 3000
POOR = 0.15
"""A trial does poorly if it leaves this share of the error of persistence."""
DEARER = 4
USELESS = 0.5
EXACT = 5e-5
"""After a trial with an error this small, the others could gain nothing that matters."""
EXPLAINED = 2e-3
"""The same for an equation alone. What it leaves is rounding, which chaos magnifies, or noise."""
MIRROR_GAIN = 1.5
"""Mirror images guard against overfitting, which a short trial hardly shows."""
TIMED_STEPS = 7
"""Enough for one update on the longer windows."""
TIMED_SECONDS, TIMED_SHARE = 2, 0.03
FEWEST_BUDGETED = 30
TRAINING_SHARE = 0.8
"""Of the time that is left. The rest is for compiling, scoring, the manifold and the report."""


class Trial(NamedTuple):
    """The validation error of whole forecasts, and of their first steps."""

    error: float
    early_error: float
    has_improved: bool


class Choice(NamedTuple):
    """`is_done` says that the linear part was already exact, or that training did not beat it."""

    job: Job
    evidence: str = ""
    is_done: bool = False


def choose(jobs: dict[str, Job], deadline: float = math.inf) -> Choice:
    """The job whose trial forecasts validation data best.

    Symmetries are compared in their plainest form, and only the best is refined. A history costs
    the user their forecasts from a single state. So it is tried only if one frame does poorly, and
    taken only if it does clearly better. Likewise, a whole large grid is tried only if patches of
    it do poorly. After the `deadline`, a reading of `time.monotonic`, nothing is refined.
    """
    best, first = next(iter(jobs.items()))
    if len(jobs) == 1:
        return Choice(first)
    if is_short := first.plan.steps < 2 * FEWEST_STEPS:
        jobs = _without_untried_symmetries(jobs)
        best, first = next(iter(jobs.items()))
    needed = _firsts(jobs, _kind)
    if is_short and len(needed) == 1:
        return Choice(first, f"{best}; the run is too short to try others")
    longest = max(job.network.domain.history for job in jobs.values())
    persistence = validation.persistence_error(_scored_on(first, longest))
    trials: dict[str, Trial] = {}
    errors: dict[str, float] = {}
    plain = needed | _firsts(jobs, _structure)
    for name in sorted(jobs, key=lambda x: (jobs[x].network.domain.history, x not in plain)):
        job, leader = jobs[name], jobs[best].network
        is_longer = job.network.domain.history > leader.domain.history
        if errors and errors[best] < (POOR * persistence if is_longer else _enough(jobs[best])):
            break
        if errors and errors[best] < POOR * persistence and _is_far_dearer(job, jobs[best]):
            continue
        is_open = name in plain or _structure(job) == _structure(jobs[best])
        is_open &= not gather(time.monotonic() > deadline).any()
        if name in needed or (is_open and _repays_a_trial(job)):
            trials[name] = _trial(name, job, longest)
            errors[name] = trials[name].error
            margin = _margin(job.network) / _margin(leader) * (CLEAR_GAIN if is_longer else 1)
            # A correction may drift in long runs, where a flow does not.
            if job.network.domain.flow:
                margin = CLEAR_GAIN
            if errors[name] < errors[best] * margin:
                best = name
    is_done, span = errors[best] < EXACT or not trials[best].has_improved, ""
    early = {name: x.early_error for name, x in trials.items()}
    earliest = min(early, key=early.__getitem__)
    # Over a long horizon every short trial may fail. Their first steps still tell them apart.
    if errors[best] > USELESS and early[earliest] < CLEAR_GAIN * early[best]:
        best, errors, is_done, span = earliest, early, False, ", over their first steps"
    figures = "; ".join(f"{name} {percent(error)}" for name, error in errors.items())
    return Choice(jobs[best], f"{best}, by short trials on validation{span} ({figures})", is_done)


def steps_within(job: Job, state: State, deadline: float) -> int:
    """The updates that fit before a reading of `time.monotonic`, from timing a few."""
    before, training = _split_at_training(job, "Timing")
    state = run_stages(job.shortened(TIMED_STEPS), state, lambda _: None, before)

    def seconds_for(steps: int) -> float:
        short = job.with_settings({"steps": steps, "validations": 1})
        timed = run_stages(short, state, lambda _: None, training)
        return timed.progress.seconds - state.progress.seconds

    first = seconds_for(TIMED_STEPS)
    per_update = first / TIMED_STEPS
    seconds = max(TIMED_SECONDS, TIMED_SHARE * (deadline - time.monotonic()))
    more = int(gather(np.array(seconds / per_update)).min())
    if more > 2 * TIMED_STEPS:  # the first few are slower, so they are left out
        longer = seconds_for(more)
        per_update = max(longer - first, longer / 2) / (more - TIMED_STEPS)
    left = TRAINING_SHARE * (deadline - time.monotonic())
    # However late it is, a run that was shorter than its trial would waste that trial.
    fewest = max(FEWEST_BUDGETED, _trial_steps(job))
    steps = int(np.clip(left / per_update, fewest, job.plan.useful))
    return int(gather(np.array(steps)).min())


def _without_untried_symmetries(jobs: dict[str, Job]) -> dict[str, Job]:
    """A short run has no trial to spare for them. One with a flow has a trial in any case."""
    counts = {
        name: len(job.network.domain.symmetric) + len(job.network.domain.reflections)
        for name, job in jobs.items()
    }
    fewest = min(counts.values())
    return {name: x for name, x in jobs.items() if counts[name] == fewest or x.network.domain.flow}


def _margin(network: Model) -> float:
    """The share of another's error that it must reach. A fast start gains less in a full run."""
    margin = CLEAR_GAIN if network.starts_fast else 1
    if Training() not in network.stages():  # it has nothing more to gain
        return margin * CLEAR_GAIN
    return margin * MIRROR_GAIN if network.domain.reflections else margin


def _enough(job: Job) -> float:
    flow = job.network.domain.flow
    if flow and flow.is_supported and Training() not in job.stages:
        return EXPLAINED + 10 * job.problem.description.noise
    return EXACT


def _firsts(jobs: dict[str, Job], key: Callable[[Job], Hashable]) -> set[str]:
    """The name of the first job with each value of `key`."""
    return set({key(job): name for name, job in reversed(jobs.items())}.values())


def _kind(job: Job) -> Hashable:
    """However short the run, a history, a flow or patches are not taken or left without a trial."""
    domain, is_whole = job.network.domain, job.network.on_patches() is None
    return domain.history, domain.flow is None, Training() in job.network.stages(), is_whole


def _structure(job: Job) -> Hashable:
    domain = job.network.domain
    return domain.history, domain.symmetric, domain.reflections


def _is_far_dearer(job: Job, leader: Job) -> bool:
    """Whether `leader` trains on patches, and gets many updates for each one of `job`."""
    if not leader.network.on_patches():
        return False
    return job.plan.phases[0].work > DEARER * leader.plan.phases[0].work


def _repays_a_trial(job: Job) -> bool:
    """Each trial has to be compiled, which a short run does not repay for a mere refinement."""
    return job.plan.steps >= (SHORTEST_REFINED if job.network.starts_fast else 2 * FEWEST_STEPS)


def _scored_on(job: Job, history: int) -> Examples:
    """All trials are scored on the same forecasts, which begin after the longest `history`."""
    return replace(job.problem.examples, splits=job.problem.all_splits.with_history(history))


def _split_at_training(job: Job, name: str) -> tuple[list[Stage], list[Stage]]:
    """The stages before the main one; and that one under another name, with no validation."""
    guards, *stages = job.stages
    if Training() not in stages:
        return [guards, *(x for x in stages if x.starts_afresh)], []
    return [guards, *stages[: stages.index(Training())]], [Training(name, validates=False)]


def _trial_steps(job: Job) -> int:
    fewest = np.clip(2 * SHARE * job.plan.affordable, TIMED_STEPS, FEWEST_STEPS)
    return int(np.clip(SHARE * job.plan.steps, fewest, MOST_STEPS))


def _trial(name: str, job: Job, history: int) -> Trial:
    """The starting weights count too, where they are a linear model that a run would keep."""
    job, examples = job.shortened(_trial_steps(job)), _scored_on(job, history)
    flow, batches = job.network.domain.flow, [validation.held_out(examples)]
    if flow and not flow.is_supported:  # it may blow up from rare states, which a few would miss
        batches.append(validation.held_out(examples, 8 * validation.VALIDATION_VALUES))

    def errors(state: State) -> np.ndarray:
        params = of_seed(state.params, 0)
        found = [validation.errors_up_to(job.network, params, examples, x) for x in batches]
        return from_first_process(np.max(found, axis=0).astype(np.float32))

    before, training = _split_at_training(job, f"Trial of {name}")
    try:
        state = run_stages(job, first_state(job), lambda _: None, before)
        is_scored = not training or job.network.as_linear(job.network.domain)
        start = errors(state) if is_scored else np.full(2, np.inf)
        end = errors(run_stages(job, state, lambda _: None, training)) if training else start
    except DivergenceError:
        return Trial(math.inf, math.inf, False)
    early, whole = np.minimum(start, end).tolist()
    return Trial(whole, early, bool(end[1] < start[1]))
