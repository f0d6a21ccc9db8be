"""How long to train and on which windows, where the config leaves that open."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imno_jax.core.checks import check_memory
from imno_jax.core.config import TrainConfig
from imno_jax.core.errors import InputError
from imno_jax.data.splits import LONGEST_SCORED_WHOLE
from imno_jax.models.rollout import initialise, rollout
from imno_jax.training.problem import Problem

WORK = {1: 3.0e13, 2: 1.5e14}
"""Floating-point operations in a default run, by dimension: in 1D, what two cores do in about six
minutes. Time itself is never the limit, so a run gives the same result everywhere."""
WORK_PER_CALL = 1e11
WORK_PER_WEIGHT = 1000
WORK_PER_FRAME = 3e7
BATCH_POINTS = 4096
MOST_EPOCHS = 20
FEWEST_STEPS = 3000
LONGEST_RUN = 400


@dataclass(frozen=True)
class Stage:
    """Updates before `end` use windows of this many steps, `per_call` to a compiled call."""

    window: int
    end: int
    per_call: int


@dataclass(frozen=True)
class Plan:
    config: TrainConfig
    steps: int
    batch: int
    first_frame: float
    stages: tuple[Stage, ...]

    @property
    def validations(self) -> list[int]:
        count = self.config.validations
        return sorted({math.ceil(self.steps * i / count) for i in range(1, count + 1)})

    def call_at(self, step: int) -> tuple[Stage, int]:
        """The stage that `step` is in, and how many updates the call that starts there makes."""
        stage = next(stage for stage in self.stages if step < stage.end)
        validation = next(due for due in self.validations if due > step)
        return stage, min(stage.end, validation, step + stage.per_call) - step


def make_plan(problem: Problem, config: TrainConfig) -> Plan:
    train, domain = problem.splits.train, problem.network.domain
    longest = len(train.frames) - 1
    windows, shares = _windows(problem, config, longest)
    available = len(train.trajectories) * (longest + 1 - min(windows))
    # On a small grid the optimiser takes most of the time, and a larger batch comes almost free.
    usual = min(max(4, BATCH_POINTS // math.prod(domain.periodic_shape)), 32)
    batch = config.batch or min(usual, available)
    first_frame = config.first_frame
    if first_frame is None:  # a few first frames, drawn over and over, would only be memorised
        first_frame = min(0.15, 5 / longest) if len(train.trajectories) >= 50 else 0.0

    early = config.early
    if early is None:  # long runs show their transients only briefly
        early = 0.4 * (longest > LONGEST_SCORED_WHOLE and len(train.trajectories) >= 5)

    per_frame, weights = _measure(problem)
    activations = 40 * math.prod(domain.periodic_shape) * getattr(problem.network, "width", 64)
    stored = 3 * max(windows) * problem.data.frame_values
    check_memory(
        4 * config.seeds * (batch * (activations + stored) + 12 * weights),
        "Training with this batch and model",
    )
    work = [
        (3.5 * per_frame * batch + WORK_PER_FRAME) * w + WORK_PER_WEIGHT * weights for w in windows
    ]
    affordable = WORK[domain.ndim] / np.dot(work, shares)
    useful = max(FEWEST_STEPS, MOST_EPOCHS * len(train.trajectories) * longest / batch)
    steps = config.steps or int(float(f"{max(100, min(affordable, useful)):.2g}"))

    ends = np.round(steps * np.cumsum(shares)).astype(int).tolist()
    per_call = [int(np.clip(2 ** np.floor(np.log2(WORK_PER_CALL / w)), 1, 128)) for w in work]
    stages = tuple(map(Stage, windows, ends, per_call))
    long_run = config.long_run
    if long_run is None:  # a state that is never encoded again cannot be run in pieces
        long_run = min(LONGEST_RUN, steps // 20) if problem.network.block else 0
    chosen: dict[str, Any] = {
        "windows": windows,
        "shares": shares,
        "first_frame": first_frame,
        "early": early,
    }
    resolved = replace(config, steps=steps, batch=batch, long_run=long_run, **chosen)
    return Plan(resolved, steps, batch, first_frame, stages)


def _windows(
    problem: Problem, config: TrainConfig, longest: int
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """A model's state has to be trained for as long as it is used: one frame, a block, or all."""
    block, horizon = problem.network.block, min(problem.splits.horizon, longest)
    windows: tuple[int, ...]
    shares: tuple[float, ...]
    if config.windows is not None:
        windows = tuple(window or longest for window in config.windows)
        shares = (1.0,) * len(windows)
        if not windows or max(windows) > longest:
            raise InputError(
                f"train.windows is {config.windows}, but the training data have {longest} steps."
            )
    elif block == 1:
        windows, shares = (1, min(4, longest)), (0.85, 0.15)
    else:
        length = min(block, longest) if block else horizon
        windows, shares = (min(3, length), length), (0.5, 0.5)
    shares = config.shares or shares
    if len(shares) != len(windows):
        raise InputError(f"train.shares needs one entry for each of the windows {windows}.")
    return windows, tuple(share / sum(shares) for share in shares)


def _measure(problem: Problem) -> tuple[float, int]:
    """The operations in one frame of one forecast, and the number of weights."""
    network, batch = problem.network, 8
    params = jax.eval_shape(lambda: initialise(network, jax.random.key(0)))
    u0 = jax.ShapeDtypeStruct((batch, *network.domain.shape, network.domain.channels), jnp.float32)
    program = jax.jit(lambda p, u: rollout(network, p, u, 1).frames).trace(params, u0)
    flops = operations(program.jaxpr.jaxpr) / batch
    frames = network.block if network.decodes_blocks else 1
    return flops / frames, sum(x.size for x in jax.tree.leaves(params))


def operations(jaxpr: "jax.extend.core.Jaxpr", traffic: bool = True) -> float:
    """Operations in a program's products and FFTs, with or without an allowance for traffic."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, settings = equation.primitive.name, equation.params
        if name in ("dot_general", "table_product", "fft"):
            operand, result = (x[0].aval.shape for x in (equation.invars, equation.outvars))  # type: ignore[attr-defined]
            summed = settings["dimension_numbers"][0][0] if name == "dot_general" else (1,)
            each = 200 if name == "fft" else 2 * math.prod(operand[axis] for axis in summed)
            total += (each + 20 * traffic) * math.prod(result)
        for value in settings.values():
            if hasattr(value, "eqns"):
                total += settings.get("length", 1) * operations(value, traffic)
    return total
