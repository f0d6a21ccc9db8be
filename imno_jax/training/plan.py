"""How long to train and on which windows, where the config leaves that open."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from imno_jax.core.checks import check_memory
from imno_jax.core.config import Config, ManifoldConfig, TrainConfig
from imno_jax.core.devices import on_cpu
from imno_jax.core.errors import InputError
from imno_jax.data.splits import LONGEST_SCORED_WHOLE, Splits
from imno_jax.models.base import Model
from imno_jax.models.rollout import blank, initialise, rollout
from imno_jax.schema.domain import Domain

WORK = {1: 3.0e13, 2: 1.5e14, 3: 1.5e14}
"""Floating-point operations in a default run, by dimension: in 1D, what two cores do in about six
minutes. Unless `minutes` is set, time is no limit, so a run gives the same result on any CPU."""
ACCELERATOR_WORK, ACCELERATOR_BATCH = 64, 8
"""How much larger the work and the batch are on a GPU or a TPU."""
WORK_PER_MINUTE = 3e12
"""A first guess at what `minutes` allows, which sets the length of the trials."""
PATIENCE = 3
WORK_PER_CALL = 1e11
WORK_PER_WEIGHT = 1000
WORK_PER_FRAME = 3e7
BATCH_POINTS = 4096
MOST_EPOCHS = 80
FEWEST_STEPS = 3000
LONGEST_RUN = 400
MOST_MANIFOLD_STEPS = 2000
FEWEST_MANIFOLD_STEPS = 200
"""Fewer would not repay their compilation."""


@dataclass(frozen=True)
class Phase:
    """Updates before `end` use windows of this many frames, `per_call` to a compiled call.

    `work` is that of one update, in any unit.
    """

    frames: int
    end: int
    per_call: int
    work: int = 1


@dataclass(frozen=True)
class Plan:
    """`config` has a value for all that was left open. Over `useful` updates gain little, and
    the budget pays for `affordable`."""

    config: TrainConfig
    steps: int
    batch: int
    phases: tuple[Phase, ...]
    useful: float = math.inf
    affordable: float = math.inf

    @property
    def validations(self) -> list[int]:
        count = self.config.validations
        return sorted({math.ceil(self.steps * i / count) for i in range(1, count + 1)})

    def work(self, step: int) -> int:
        """That of all updates before `step`."""
        starts = [0, *(phase.end for phase in self.phases)]
        return sum(
            phase.work * max(0, min(step, phase.end) - start)
            for start, phase in zip(starts, self.phases, strict=False)
        )

    def call_at(self, step: int) -> tuple[Phase, int]:
        """The phase that `step` is in, and how many updates the call that starts there makes."""
        phase = next(phase for phase in self.phases if step < phase.end)
        validation = next(due for due in self.validations if due > step)
        return phase, min(phase.end, validation, step + phase.per_call) - step


def make_plan(network: Model, splits: Splits, config: TrainConfig) -> Plan:
    train, domain = splits.train, network.domain
    longest, runs = int(train.steps.max()), len(train.runs)
    windows, shares = _windows(network, config, longest, splits.horizon)
    patches = network.on_patches()
    trained = patches.model if patches else network
    points = math.prod(domain.periodic_shape if network.mirrors else trained.domain.shape)
    # On a small grid the optimiser takes most of the time, and a larger batch comes almost free.
    fewest = 4 if points <= (BATCH_POINTS if patches else 2**14) else 2
    usual = int(np.clip(BATCH_POINTS // points, fewest, 32))
    speed, wider = (1, 1) if on_cpu() else (ACCELERATOR_WORK, ACCELERATOR_BATCH)
    if points > 2**16:  # a few such states fill an accelerator already
        wider = min(wider, jax.device_count())
    batch = config.batch or min(wider * usual, int(train.counts(min(windows)).sum()))
    first_frame = config.first_frame
    if first_frame is None:  # a few first frames, drawn over and over, would only be memorised
        first_frame = min(0.15, 5 / longest) if runs >= 50 else 0.0
    early = config.early
    if early is None:  # long runs show their transients only briefly
        early = 0.4 if longest > LONGEST_SCORED_WHOLE and runs >= 5 else 0.0

    per_frame, weights = _measure(trained)
    values = points * (40 * network.features_per_point + 3 * max(windows) * domain.channels)
    check_memory(
        4 * config.seeds * (batch * values + 12 * weights),
        "Training with this batch and model",
        on_device=True,
    )
    work = [
        (3.5 * per_frame * batch + WORK_PER_FRAME) * w + WORK_PER_WEIGHT * weights for w in windows
    ]
    budget = WORK_PER_MINUTE * config.minutes if config.minutes else WORK[domain.ndim]
    affordable = speed * budget / np.dot(work, shares)
    useful = max(FEWEST_STEPS, MOST_EPOCHS * wider * train.steps.sum() / batch)
    if patches:  # each frame holds many
        useful *= 4
    elif train.steps.sum() < FEWEST_STEPS / 20:  # so few frames are soon learnt by heart
        useful = 20 * train.steps.sum() * min(1, 2**14 / points) + 100
    steps = config.steps or int(float(f"{max(100, min(affordable, useful)):.2g}"))

    ends = np.round(steps * np.cumsum(shares)).astype(int).tolist()
    per_call = [
        int(np.clip(2 ** np.floor(np.log2(speed * WORK_PER_CALL / w)), 1, 128)) for w in work
    ]
    frames = [window + domain.history for window in windows]
    phases = tuple(map(Phase, frames, ends, per_call, map(int, work)))
    long_run = config.long_run
    if long_run is None:  # a state that is never encoded again is not meant to last that long
        long_run = min(LONGEST_RUN, steps // 20) if network.block and not patches else 0
    chosen: dict[str, Any] = {
        "windows": windows,
        "shares": shares,
        "first_frame": first_frame,
        "early": early,
        "patience": (0 if config.steps else PATIENCE)
        if config.patience is None
        else config.patience,
    }
    return Plan(
        replace(config, steps=steps, batch=batch, long_run=long_run, **chosen),
        steps,
        batch,
        phases,
        useful,
        affordable,
    )


def manifold_plan(config: Config, steps: int, domain: Domain) -> ManifoldConfig:
    """By default a manifold takes a small share of the run, and more if it has its own data."""
    asked = config.manifold
    most = MOST_MANIFOLD_STEPS * (8 if asked.has_own_runs else 1)
    automatic = min(most, most * steps // 10_000)
    if automatic < FEWEST_MANIFOLD_STEPS:
        automatic = 0
    chosen = automatic if asked.steps is None else asked.steps
    return replace(asked, steps=chosen if domain.autonomous else 0)


def _windows(
    network: Model, config: TrainConfig, longest: int, horizon: int
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """A model's state has to be trained for as long as it is used: one frame, a block, or all."""
    windows: tuple[int, ...]
    shares: tuple[float, ...]
    if config.windows is not None:
        windows = tuple(window or longest for window in config.windows)
        shares = (1.0,) * len(windows)
        if not windows or max(windows) > longest:
            raise InputError(
                f"train.windows is {config.windows}, but the training data have {longest} steps."
            )
    elif network.block == 1:
        windows, shares = (1, min(4, longest)), (0.85, 0.15)
    else:
        length = min(network.block or horizon, longest)
        windows, shares = (min(3, length), length), (0.5, 0.5)
    shares = config.shares or shares
    if len(shares) != len(windows):
        raise InputError(f"train.shares needs one entry for each of the windows {windows}.")
    return windows, tuple(share / sum(shares) for share in shares)


@lru_cache(32)
def _measure(network: Model, batch: int = 8) -> tuple[float, int]:
    """The operations in one frame of one forecast, and the number of weights."""
    params = jax.eval_shape(lambda: initialise(network, jax.random.key(0)))
    past, inputs = jax.eval_shape(lambda: blank(network, batch, steps=1))
    program = jax.jit(lambda p, u, x: rollout(network, p, u, 1, x).frames).trace(
        params, past, inputs
    )
    frames = network.block if network.decodes_blocks else 1
    return operations(program.jaxpr.jaxpr) / (batch * frames), sum(
        x.size for x in jax.tree.leaves(params)
    )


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
        elif name == "conv_general_dilated":
            kernel, result = equation.invars[1].aval, equation.outvars[0].aval
            outputs = kernel.shape[settings["dimension_numbers"].rhs_spec[0]]  # type: ignore[attr-defined]
            total += (2 * kernel.size / outputs + 20 * traffic) * result.size  # type: ignore[attr-defined]
        for value in settings.values():
            if hasattr(value, "eqns"):
                total += settings.get("length", 1) * operations(value, traffic)
    return total
