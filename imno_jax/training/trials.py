"""Choosing between plausible networks by a short training of each."""

from dataclasses import replace
from typing import NamedTuple

from imno_jax.core.errors import DivergenceError, percent
from imno_jax.data.examples import Examples
from imno_jax.models.stages import Training
from imno_jax.training import validation
from imno_jax.training.problem import CLEAR_GAIN
from imno_jax.training.stages import Job, first_state, run_stages
from imno_jax.training.state import of_seed

SHARE = 0.1
"""Of the run's updates, for each trial."""
FEWEST_STEPS = 100
MOST_STEPS = 2000
SHORTEST_REFINED = 3000
POOR = 0.15
"""One frame does poorly if it leaves this share of the error of persistence."""
EXACT = 5e-5
"""After a trial with an error this small, the others could gain nothing that matters."""


class Choice(NamedTuple):
    """`is_done` says that the linear part was already exact, or that training did not beat it."""

    job: Job
    evidence: str = ""
    is_done: bool = False


def choose(jobs: dict[str, Job]) -> Choice:
    """The job whose trial forecasts validation data best.

    A history costs the user their forecasts from a single state. So it is tried only if one frame
    does poorly, and taken only if it does clearly better.
    """
    name, first = next(iter(jobs.items()))
    longest = max(job.network.domain.history for job in jobs.values())
    worthwhile = {
        name: job
        for name, job in jobs.items()
        if _repays_a_trial(job) or _is_first_with_its_history(job, jobs)
    }
    if len(worthwhile) == 1:
        return Choice(first, f"{name}; the run is too short to try others" if len(jobs) > 1 else "")
    errors: dict[str, float] = {}
    improved: dict[str, bool] = {}
    best, persistence = name, validation.persistence_error(_scored_on(first, longest))
    for name, job in worthwhile.items():
        is_longer = job.network.domain.history > jobs[best].network.domain.history
        if errors and errors[best] < (POOR * persistence if is_longer else EXACT):
            break
        errors[name], improved[name] = _trial(name, job, longest)
        if errors[name] < errors[best] * (
            CLEAR_GAIN if is_longer or job.network.starts_fast else 1
        ):
            best = name
    figures = "; ".join(f"{name} {percent(error)}" for name, error in errors.items())
    is_done = errors[best] < EXACT or not improved[best]
    return Choice(jobs[best], f"{best}, by short trials on validation ({figures})", is_done)


def _repays_a_trial(job: Job) -> bool:
    """Each trial has to be compiled, which a short run does not repay for a mere refinement."""
    return job.plan.steps >= (SHORTEST_REFINED if job.network.starts_fast else 2 * FEWEST_STEPS)


def _is_first_with_its_history(job: Job, jobs: dict[str, Job]) -> bool:
    history = job.network.domain.history
    return job is next(x for x in jobs.values() if x.network.domain.history == history)


def _scored_on(job: Job, history: int) -> Examples:
    """All trials are scored on the same forecasts, which begin after the longest `history`."""
    return replace(job.problem.examples, splits=job.problem.all_splits.with_history(history))


def _trial(name: str, job: Job, history: int) -> tuple[float, bool]:
    """The validation error, and whether training improved on the starting weights."""
    plan = job.plan.shortened(min(max(FEWEST_STEPS, int(SHARE * job.plan.steps)), MOST_STEPS))
    job = replace(job, plan=plan, config=replace(job.config, train=plan.config))
    stages, state = job.stages, first_state(job)
    if Training() in stages:
        stages = [*stages[: stages.index(Training())], Training(f"Trial of {name}")]
    try:
        state = run_stages(job, state, lambda _: None, stages)
    except DivergenceError:
        return float("inf"), False
    examples = _scored_on(job, history)
    params, held_out = of_seed(state.params, 0), validation.held_out(examples)
    error = validation.validation_error(job.network, params, examples, held_out)
    return error, any(state.progress.best_steps)
