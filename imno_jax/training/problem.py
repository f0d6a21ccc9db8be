"""From data and a config to a learning problem: splits, a survey, and the networks to try."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np

from imno_jax.core.arrays import PyTree
from imno_jax.core.config import Config, DataConfig
from imno_jax.core.errors import InputError, counted, describe_shape, percent
from imno_jax.data.examples import Examples
from imno_jax.data.identity import Identity
from imno_jax.data.splits import Splits, split
from imno_jax.data.survey.conclusions import Survey, survey
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.matching import check_fit, frames_per_step
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models import registry
from imno_jax.models.base import Model
from imno_jax.models.linear import fit_linear
from imno_jax.models.rollout import initialise
from imno_jax.schema.codec import to_network
from imno_jax.schema.description import Description
from imno_jax.schema.domain import Domain

LONGEST_HISTORY = 3
HISTORY_STEPS = 8
CLEAR_GAIN = 0.5
"""A longer history is a burden to the user, so it has to cut the error to this share."""


@dataclass(frozen=True)
class Problem:
    """Data, what their training split shows, and the description and domain that a model gets."""

    data: Trajectories
    all_splits: Splits
    survey: Survey
    description: Description
    domain: Domain

    @cached_property
    def splits(self) -> Splits:
        return self.all_splits.with_history(self.domain.history)

    @cached_property
    def examples(self) -> Examples:
        return Examples(
            self.data, self.splits, self.description, self.domain.shape, self.domain.history
        )

    @property
    def whole_grid(self) -> Self:
        """The same problem, not coarsened."""
        return replace(
            self, domain=replace(self.domain, shape=self.description.inner_shape(self.data.shape))
        )

    @cached_property
    def dmd(self) -> PyTree:
        """The weights of the linear baseline, on the data's own grid."""
        return self.fit_dmd(self.splits.horizon)[0]

    def fit_dmd(self, steps: int) -> tuple[PyTree, float]:
        time_mean = to_network(self.description, self.survey.time_mean)
        return fit_linear(self.whole_grid.examples, time_mean, steps)

    @property
    def held(self) -> np.ndarray:
        return self.survey.held[*map(slice, self.description.inner_shape(self.data.shape))]

    def for_network(self, network: Model, description: Description | None = None) -> Self:
        return replace(self, domain=network.domain, description=description or self.description)


def examine(data: Trajectories, identity: Identity, config: DataConfig) -> Problem:
    """Split the data, and survey the training split."""
    splits = split(data, config.seed, config.horizon, identity.originals)
    found = survey(data, splits.train, config)
    description = replace(found.description, fingerprint=identity.fingerprint)
    return Problem(
        data, splits, found, description, replace(found.domain, history=config.history or 1)
    )


def likely_history(problem: Problem) -> tuple[int, str]:
    """The frames that a linear model needs in order to forecast, and the evidence."""
    steps = min(HISTORY_STEPS, problem.splits.horizon - LONGEST_HISTORY)
    if problem.data.case or steps < 2 or problem.splits.train.steps.max() < 2 * LONGEST_HISTORY:
        return 1, ""
    best, errors = 1, {}
    for history in range(1, LONGEST_HISTORY + 1):
        errors[history] = replace(problem, domain=replace(problem.domain, history=history)).fit_dmd(
            steps
        )[1]
        if errors[history] < CLEAR_GAIN * errors[best]:
            best = history
        if history > best or errors[best] < 1e-4:
            break
    figures = ", ".join(f"{percent(x)} from {history}" for history, x in errors.items())
    return best, f"over {steps} steps, DMD errs by {figures}"


def candidates(
    problem: Problem,
    cls: type[nn.Module],
    settings: dict[str, Any],
    config: Config,
    history: int = 1,
) -> dict[str, Model]:
    """The networks that are worth a trial, simplest first. `history` is a proposal."""
    found: dict[str, Model] = {}
    for frames in [1, history] if history > 1 else [problem.domain.history]:
        own = replace(problem, domain=replace(problem.domain, history=frames))
        try:
            networks = registry.candidates(cls, own.domain, settings, own.examples)
        except InputError:
            if (
                frames == history > 1
            ):  # this model takes no history, and the user did not ask for it
                continue
            raise
        shape = training_shape(own, next(iter(networks.values())), config)
        if shape != own.domain.shape:
            own = replace(own, domain=replace(own.domain, shape=shape))
            networks = registry.candidates(cls, own.domain, settings, own.examples)
        for name, network in networks.items():
            jax.eval_shape(
                lambda network=network: initialise(network, jax.random.key(0))
            )  # refuse bad settings now
            words = [name] * (len(networks) > 1) + [counted(frames, "frame")] * (history > 1)
            found[" from ".join(words)] = network
    return found


def training_shape(problem: Problem, network: Model, config: Config) -> tuple[int, ...]:
    """The grid to train on: the data's own, or a coarser one that loses nothing."""
    domain, train = problem.domain, config.train
    is_tied = network.fixed_grid or not network.mirrors or domain.masked or domain.held_points
    if train.points:
        if is_tied:
            raise InputError(
                "This model runs on the data's own grid, so train.points cannot be set."
            )
        return tuple(
            n if a in domain.walled else min(n, train.points) for a, n in enumerate(domain.shape)
        )
    coarsen = network.trains_coarse if train.coarsen is None else train.coarsen
    if not coarsen or is_tied or domain.input_fields:
        return domain.shape
    return problem.survey.coarsest_shape(2 * getattr(network, "modes", 0))


def adopt(problem: Problem, start: Surrogate) -> tuple[Problem, Model]:
    """Keep a trained model's units and structure, provided that the new data have them too."""
    old = start.description
    new = problem.description
    domain = start.network.domain
    found = problem.domain
    check_fit(old, problem.data, walled=bool(domain.walled))
    if (old.shape, old.repeated_ends) != (new.shape, new.repeated_ends):
        grids = (f"{describe_shape(x.inner_shape(x.shape))} distinct points" for x in (old, new))
        raise InputError("The model to start from has {}, but the data have {}.".format(*grids))
    if (stride := frames_per_step(start, problem.data) or 1) > 1:
        raise InputError(
            f"The model to start from steps by {stride} of these frames. Set data.time_stride."
        )
    if set(found.walled) - set(domain.walled) or found.masked > domain.masked:
        raise InputError("These data have walls or a mask, and the model to start from has not.")
    held_points = domain.held_points and found.held_points
    kept = tuple(channel for channel in domain.conserved if channel in found.conserved)
    network = start.network.clone(domain=replace(domain, conserved=kept, held_points=held_points))
    ranges = {x.name: x for x in new.inputs}
    inputs = (
        replace(x, low=min(x.low, ranges[x.name].low), high=max(x.high, ranges[x.name].high))
        for x in old.inputs
    )
    description = replace(new, normalisation=old.normalisation, inputs=tuple(inputs))
    return problem.for_network(network, description), network
