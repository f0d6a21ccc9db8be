"""Choosing between plausible networks by a short training of each."""

from dataclasses import replace

from imno_jax.core.errors import DivergenceError, percent
from imno_jax.models.stages import Training
from imno_jax.training import validation
from imno_jax.training.problem import CLEAR_GAIN
from imno_jax.training.stages import Job, first_state, run_stages
from imno_jax.training.state import of_seed

SHARE = 0.1
"""Of the run's updates, for each trial."""
FEWEST_STEPS = 100


def choose(jobs: dict[str, Job]) -> tuple[Job, str]:
    """The job whose trial forecasts validation data best, and the evidence in words."""
    (name, first), *others = jobs.items()
    if not others:
        return first, ""
    if first.plan.steps < 2 * FEWEST_STEPS:
        return first, f"{name}; the run is too short to try the others"
    history = max(job.network.domain.history for job in jobs.values())
    errors = {name: _trial(name, job, history) for name, job in jobs.items()}
    best = min(
        errors, key=lambda x: errors[x] / (CLEAR_GAIN if jobs[x].network.domain.history > 1 else 1)
    )
    figures = "; ".join(f"{name} {percent(error)}" for name, error in errors.items())
    return jobs[best], f"{best}, by short trials on validation ({figures})"


def _trial(name: str, job: Job, history: int) -> float:
    """All trials are scored on the same forecasts, which begin after the longest `history`."""
    plan = job.plan.shortened(max(FEWEST_STEPS, int(SHARE * job.plan.steps)))
    job = replace(job, plan=plan, config=replace(job.config, train=plan.config))
    stages, state = job.stages, first_state(job)
    if Training() in stages:
        stages = [*stages[: stages.index(Training())], Training(f"Trial of {name}")]
    try:
        state = run_stages(job, state, lambda _: None, stages)
    except DivergenceError:
        return float("inf")
    examples = replace(job.problem.examples, splits=job.problem.all_splits.with_history(history))
    return validation.validation_error(
        job.network, of_seed(state.params, 0), examples, validation.held_out(examples)
    )
