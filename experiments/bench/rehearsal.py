"""A training run that is set up and compiled once, and can then be made at any length."""

from dataclasses import dataclass, replace

from imno_jax.training import loop
from imno_jax.training.checkpoints import State
from imno_jax.training.feed import feed
from imno_jax.training.plan import Plan, make_plan
from imno_jax.training.problem import Problem, pose
from imno_jax.training.updates import place


@dataclass(frozen=True)
class Rehearsal:
    problem: Problem
    plan: Plan
    state: State
    seconds_per_update: float

    @classmethod
    def of(cls, data, config):
        """`config` has a single length of window."""
        problem = pose(data, config)
        params = problem.fresh_params(range(1))
        plan = make_plan(problem, replace(config.train, steps=10**6))
        state = loop.initial_state(problem.network, params, plan.config)
        with feed(problem, plan) as windows, loop.one_blas_thread():
            placed = replace(state, weights=place(state.weights))
            compiled = loop.advance(problem.network, plan, placed, windows)
            timed = loop.advance(problem.network, plan, compiled, windows).progress
        seconds = timed.seconds - compiled.progress.seconds
        return cls(problem, plan, state, seconds / (timed.step - compiled.progress.step))

    def train(self, steps):
        """The progress of a whole run of `steps` updates."""
        plan = replace(self.plan, steps=steps, stages=(replace(self.plan.stages[0], end=steps),))
        return loop.train(self.problem, plan, self.state, save=id).progress
