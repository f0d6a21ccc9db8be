"""From data and a config to a learning problem: splits, a survey, and the networks to try."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import flax.linen as nn
import numpy as np

from imno_jax.core.arrays import PyTree
from imno_jax.core.config import Config, DataConfig
from imno_jax.core.errors import InputError, describe_shape, percent
from imno_jax.data.examples import Examples
from imno_jax.data.identity import Identity
from imno_jax.data.splits import Splits, split
from imno_jax.data.survey.boundaries import PERIODIC, WALLS
from imno_jax.data.survey.conclusions import Survey, survey
from imno_jax.data.survey.reflections import find_reflections
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.matching import check_fit, frames_per_step
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models import registry
from imno_jax.models.base import Model
from imno_jax.models.linear import affordable_steps, fit_linear
from imno_jax.schema.codec import to_network
from imno_jax.schema.description import Description
from imno_jax.schema.domain import Domain

LONGEST_HISTORY = 3
HISTORY_STEPS = 8
PLENTY_OF_STEPS = 20_000
"""With more, a default run hardly sees a step twice, and mirror images would add nothing."""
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
        domain = self.domain
        own = Examples(self.data, self.splits, self.description, domain.shape, domain.history)
        return own.with_mirror_images(domain.reflections)

    @property
    def whole_grid(self) -> Self:
        """The same problem, not coarsened."""
        return replace(
            self, domain=replace(self.domain, shape=self.description.inner_shape(self.data.shape))
        )

    @cached_property
    def dmd(self) -> PyTree:
        """The weights of the linear baseline, on the data's own grid."""
        return self.fit_dmd(affordable_steps(self.splits.horizon, self.data.frame_values))[0]

    def fit_dmd(self, steps: int) -> tuple[PyTree, float]:
        time_mean = to_network(self.description, self.survey.time_mean)
        return fit_linear(self.whole_grid.examples, time_mean, steps)

    @property
    def held(self) -> np.ndarray:
        return self.survey.held[*map(slice, self.description.inner_shape(self.data.shape))]

    @property
    def certain_walls(self) -> set[int]:
        return {axis for axis in self.domain.walled if not self.survey.boundaries[axis].is_doubtful}

    def as_periodic(self, config: DataConfig) -> "Problem":
        """The same data, taken as periodic along the axes whose ends tell nothing."""
        return _surveyed(self.data, self.all_splits, self.description.fingerprint, config, PERIODIC)

    def for_network(self, network: Model, description: Description | None = None) -> Self:
        return replace(self, domain=network.domain, description=description or self.description)


def examine(data: Trajectories, identity: Identity, config: DataConfig) -> Problem:
    """Split the data, and survey the training split."""
    splits = split(data, config.seed, config.horizon, identity.originals)
    return _surveyed(data, splits, identity.fingerprint, config, WALLS)


def _surveyed(
    data: Trajectories, splits: Splits, fingerprint: str, config: DataConfig, in_doubt: str
) -> Problem:
    found = survey(data, splits.train, config, in_doubt)
    description = replace(found.description, fingerprint=fingerprint)
    return Problem(
        data, splits, found, description, replace(found.domain, history=config.history or 1)
    )


def likely_history(problem: Problem) -> tuple[int, str]:
    """The frames that a linear model needs in order to forecast, and the evidence."""
    steps = min(HISTORY_STEPS, problem.splits.horizon - LONGEST_HISTORY)
    if problem.data.case or steps < 2 or problem.splits.train.steps.max() < 2 * LONGEST_HISTORY:
        return 1, ""
    best, errors, steps = 1, {}, affordable_steps(steps, problem.data.frame_values)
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
    """The networks that are worth a trial, likeliest first. `history` is a proposal."""
    domain = problem.domain
    domains = {"": domain}
    if issubclass(cls, Model) and cls.tries_symmetry(settings):
        domains = _symmetries(problem, config.data)
    found: dict[str, Model] = {}
    for words, own in domains.items():
        networks = _forms(replace(problem, domain=own), cls, settings, config)
        is_named = len(networks) > 1 or len(domains) > 1
        for name, network in networks.items():
            # Patches need no help from symmetries. Their plainest form takes the first one's place.
            is_single = network.domain.flow or network.on_patches()
            found[name if is_single else f"{name * is_named} {words}".strip()] = network
    if history > 1:
        found = {f"{name} from 1 frame".removeprefix(" from "): x for name, x in found.items()}
        longer = replace(problem, domain=replace(domain, history=history, flow=None))
        with suppress(InputError):  # this model takes no history, and the user did not ask for it
            for name, network in _forms(longer, cls, settings, config).items():
                found[f"{name} from {history} frames".removeprefix(" from ")] = network
    return found


def _symmetries(problem: Problem, config: DataConfig) -> dict[str, Domain]:
    """The domain with each set of likely symmetries. The largest is first, and has the flow."""
    domain = problem.domain
    found = {"": domain}
    if domain.walled or domain.masked or domain.held_points:
        return found
    is_open = config.symmetric is None and not (problem.data.case or domain.symmetric)
    if is_open and (axes := _unforced_axes(domain)):
        domain = replace(domain, symmetric=axes)
        found = {"with shift symmetry": domain} | found
    is_scarce = problem.splits.train.steps.sum() < PLENTY_OF_STEPS
    is_wanted = is_scarce if config.mirrored is None else config.mirrored
    if (
        is_wanted
        and domain.autonomous
        and (mirrors := find_reflections(problem.examples, domain.symmetric))
    ):
        found = {"with shift and mirror symmetry": replace(domain, reflections=mirrors)} | found
    return {
        name: replace(x, flow=None) if index else x for index, (name, x) in enumerate(found.items())
    }


def _unforced_axes(domain: Domain) -> tuple[int, ...]:
    """Those along which the flow, if there is one, found no steady forcing."""
    waves = [term.wave for term in domain.flow.terms if term.wave] if domain.flow else []
    return tuple(axis for axis in domain.space if not any(wave[axis] for wave in waves))


def _forms(
    problem: Problem, cls: type[nn.Module], settings: dict[str, Any], config: Config
) -> dict[str, Model]:
    """The model's own candidates, each on the grid that it would train on."""

    @cache
    def on_grid(shape: tuple[int, ...]) -> dict[str, Model]:
        own = replace(problem, domain=replace(problem.domain, shape=shape))
        return registry.candidates(cls, own.domain, settings, own.examples)

    whole = on_grid(problem.domain.shape)
    return {name: on_grid(training_shape(problem, x, config))[name] for name, x in whole.items()}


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
    if problem.certain_walls - set(domain.walled) or found.masked > domain.masked:
        raise InputError("These data have walls or a mask, and the model to start from has not.")
    held_points = domain.held_points and found.held_points
    kept = tuple(channel for channel in domain.conserved if channel in found.conserved)
    network = start.network.clone(
        domain=replace(domain, conserved=kept, held_points=held_points, reflections=())
    )
    ranges = {x.name: x for x in new.inputs}
    inputs = (
        replace(x, low=min(x.low, ranges[x.name].low), high=max(x.high, ranges[x.name].high))
        for x in old.inputs
    )
    description = replace(new, normalisation=old.normalisation, inputs=tuple(inputs))
    return problem.for_network(network, description), network
