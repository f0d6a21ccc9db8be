"""Choosing between plausible networks by a short training of each."""

from dataclasses import replace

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
POOR = 0.15
"""One frame does poorly if it leaves this share of the error of persistence."""
BEYOND_DOUBT = 2e-4
"""After a trial with an error this small, the others could gain nothing that matters."""


def choose(jobs: dict[str, Job]) -> tuple[Job, str]:
    """The job whose trial forecasts validation data best, and the evidence in words.

    A history costs the user their forecasts from a single state. So it is tried only if one frame
    does poorly, and taken only if it does clearly better.
    """
    (name, first), *others = jobs.items()
    longest = max(job.network.domain.history for job in jobs.values())
    if not others:
        return first, ""
    if first.plan.steps < 2 * FEWEST_STEPS and longest == first.network.domain.history:
        return first, f"{name}; the run is too short to try the others"
    errors: dict[str, float] = {}
    best, persistence = name, validation.persistence_error(_scored_on(first, longest))
    for name, job in jobs.items():
        is_longer = job.network.domain.history > jobs[best].network.domain.history
        if errors and errors[best] < (POOR * persistence if is_longer else BEYOND_DOUBT):
            break
        errors[name] = _trial(name, job, longest)
        if errors[name] < errors[best] * (CLEAR_GAIN if is_longer else 1):
            best = name
    figures = "; ".join(f"{name} {percent(error)}" for name, error in errors.items())
    return jobs[best], f"{best}, by short trials on validation ({figures})"


def _scored_on(job: Job, history: int) -> Examples:
    """All trials are scored on the same forecasts, which begin after the longest `history`."""
    return replace(job.problem.examples, splits=job.problem.all_splits.with_history(history))


def _trial(name: str, job: Job, history: int) -> float:
    plan = job.plan.shortened(min(max(FEWEST_STEPS, int(SHARE * job.plan.steps)), MOST_STEPS))
    job = replace(job, plan=plan, config=replace(job.config, train=plan.config))
    stages, state = job.stages, first_state(job)
    if Training() in stages:
        stages = [*stages[: stages.index(Training())], Training(f"Trial of {name}")]
    try:
        state = run_stages(job, state, lambda _: None, stages)
    except DivergenceError:
        return float("inf")
    examples = _scored_on(job, history)
    return validation.validation_error(
        job.network, of_seed(state.params, 0), examples, validation.held_out(examples)
    )
