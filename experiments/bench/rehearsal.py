"""A training run that is set up and compiled once, and can then be made at any length."""

from dataclasses import dataclass

import numpy as np

from imno_jax.analysis.metrics import relative_l2
from imno_jax.data.identity import identify
from imno_jax.inference.streaming import stream_forecast
from imno_jax.models.registry import model_class
from imno_jax.models.stages import TRAINING
from imno_jax.training.problem import examine
from imno_jax.training.stages import Job, run_stages
from imno_jax.training.state import Progress, State, of_seed
from imno_jax.training.validation import held_out
from imno_jax.workflows.building import Own, build

TIMED_STEPS = 200
SHORT_RUN = 1000


@dataclass(frozen=True)
class Rehearsal:
    job: Job
    state: State

    @classmethod
    def of(cls, data, config):
        """Everything up to the network's first update. `config` has a single length of window."""
        if config.model.name.endswith("_plus"):
            without = (*(config.model.without or ()), "flow")
            config = config.updated({"without": without, "mirrored": False})
        problem = examine(*identify(data), config.data)
        built = build(
            problem, config.updated({"steps": SHORT_RUN}), Own(model_class(config.model.name)), 0
        )
        stages = built.job.stages
        state = run_stages(built.job, built.state, id, stages[: stages.index(TRAINING)])
        rehearsal = cls(built.job, State(state.params, Progress()))
        rehearsal.train(1)
        return rehearsal

    def seconds_per_update(self):
        return self.train(TIMED_STEPS).progress.seconds / TIMED_STEPS

    def train(self, steps):
        """The state after a whole training of `steps` updates."""
        job = self.job.shortened(steps)
        return run_stages(job, self.state, id, [TRAINING])

    def relative_l2(self, state):
        """The papers' measure, on the validation forecasts of training."""
        examples = self.job.problem.examples
        past, future, inputs = held_out(examples)
        params, undo = of_seed(state.params, 0), examples.description.normalisation.undo
        pieces = stream_forecast(self.job.network, params, past, inputs, future.shape[1])
        frames = np.concatenate([piece.frames for piece in pieces], axis=1)
        return float(relative_l2(undo(frames), undo(future)).mean())
