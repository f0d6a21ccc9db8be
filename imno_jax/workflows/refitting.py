"""With few runs, the held-out frames are too precious to waste once they have given their score."""

from dataclasses import replace

import jax
import numpy as np

from imno_jax.data.splits import Split
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models.flow.search import refit_flow
from imno_jax.models.stages import Training
from imno_jax.training.stages import Job, run_stages
from imno_jax.training.state import State, of_seed, stacked

SHARE = 0.1
"""Of the run's updates, and of its learning rate."""
FEWEST_STEPS = 20


def refitted(job: Job, model: Surrogate) -> Surrogate:
    """The model after it has also learnt from the validation and test frames, if that is due."""
    problem, network, train = job.problem, model.network, job.config.train
    steps, flow = int(SHARE * job.plan.steps), network.domain.flow
    is_trained = Training() in job.stages
    if not (train.refit and problem.splits.is_in_time) or network != job.network:
        return model
    if is_trained and steps < FEWEST_STEPS:
        return model
    problem = replace(
        problem, all_splits=replace(problem.all_splits, train=Split.whole(problem.data))
    )
    if flow and not is_trained:
        flow = refit_flow(flow, problem.examples)
        network = network.clone(domain=replace(network.domain, flow=flow))
    settings = {"steps": max(1, steps), "train.rate": SHARE * train.rate, "validations": 1}
    settings |= {"train.seed": model.config["train"]["seed"], "seeds": 1, "manifold.steps": 0}
    job = replace(job, problem=problem, network=network, long_runs=None).with_settings(settings)
    state = State(stacked([jax.tree.map(np.asarray, model.params)]))
    state = run_stages(job, state, lambda _: None, [x for x in job.stages if not x.starts_afresh])
    model = replace(model, network=network, params=jax.device_put(of_seed(state.params, 0)))
    words = "after it was scored, it also learnt from the validation and test frames (train.refit)"
    findings = {**(model.card.findings or {}), "Refitted": words}
    return replace(
        model, card=replace(model.card, findings=findings, equation=model.equation or "")
    )
