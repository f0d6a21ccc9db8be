"""From data and a config to a learning problem: splits, units, structure, and a network."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import numpy as np

from imno_jax.core.arrays import HostFrames, PyTree
from imno_jax.core.config import Config
from imno_jax.core.errors import InputError, describe_shape
from imno_jax.data import survey as examination
from imno_jax.data.splits import Splits, Windows, batches, split, spread
from imno_jax.data.survey import Normalisation, sample_windows
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models import build
from imno_jax.models.base import Model
from imno_jax.models.plus.fno_plus import linear_fit
from imno_jax.models.rollout import initialise, to_field
from imno_jax.schema.description import Description
from imno_jax.schema.domain import Domain
from imno_jax.spectral import resample

CALIBRATION_FIRST_FRAMES = 0.1
SURVEY_VALUES = 2**25
PIECE_VALUES = 2**16
GUARD_PIECES = 64
MISFIT_PAIRS = 256


@dataclass(frozen=True)
class Problem:
    data: Trajectories
    splits: Splits
    description: Description
    network: Model

    def read(self, windows: Windows, length: int) -> HostFrames:
        """Windows as the network sees them: normalised, and on its training grid."""
        return self._as_seen(self.inner.read(windows, length))

    @property
    def inner(self) -> Trajectories:
        """The data without repeated end points."""
        return self.data.without_last(self.description.closed)

    def _as_seen(self, frames: HostFrames) -> HostFrames:
        frames = self.description.normalisation.apply(frames)
        return resample(frames, self.network.domain.shape, first_axis=2)

    def survey(self) -> Iterator[HostFrames]:
        """The training frames in physical units, or of a large set a fixed random part."""
        train = self.splits.train
        steps = min(len(train.frames) - 1, 50, max(1, 2**18 // self.data.frame_values))
        most = SURVEY_VALUES // (steps * self.data.frame_values)
        windows = train.tile(steps)
        if (len(train.frames) - 1) % steps:  # the last frames may be the largest
            ends = replace(train, frames=train.frames[-steps - 1 :]).tile(steps)
            windows = np.concatenate([windows, ends])
        return batches(self.inner, spread(windows, most), steps + 1)

    def enclose(self, params: PyTree) -> PyTree:
        """Widen the bounds in each seed's weights until they hold the training data."""
        network = self.network
        if type(network).enclose is Model.enclose:
            return params
        widen = jax.jit(
            jax.vmap(lambda p, u: network.enclose(p, network.domain.mirror(to_field(u))), (0, None))
        )
        for frames in map(self._as_seen, self.survey()):
            params = widen(params, frames[:, 1:].reshape(-1, *frames.shape[2:]))
        return jax.device_get(params)

    def confine(self, params: PyTree) -> PyTree:
        """Guard one seed's trained weights against states unlike the training data."""
        train, domain = self.splits.train, self.network.domain
        size = max(1, PIECE_VALUES // self.data.frame_values)
        windows = train.draw(0, 0, size * GUARD_PIECES, 1, first_frame=CALIBRATION_FIRST_FRAMES)
        pieces = (self.read(piece, 1)[:, 0] for piece in np.split(windows, GUARD_PIECES))
        return self.network.confine(params, (domain.mirror(to_field(u)) for u in pieces))

    def fresh_params(self, seeds: range) -> PyTree:
        """Initial weights for each seed, stacked."""
        network, train = self.network, self.splits.train
        count = min(2048, max(16, 2**21 // self.data.frame_values))
        pairs = self.read(train.draw(0, 0, count, 1, first_frame=CALIBRATION_FIRST_FRAMES), 2)
        before, after = (network.domain.mirror(to_field(pairs[:, t])) for t in (0, 1))
        quickly = {"xla_backend_optimization_level": 0}  # halves the compilation of what runs once
        draw = jax.jit(initialise, static_argnums=0, compiler_options=quickly)
        each = [network.calibrate(draw(network, jax.random.key(s)), before, after) for s in seeds]
        return self.enclose(jax.tree.map(lambda *leaves: np.stack(leaves), *each))


def pose(data: Trajectories, config: Config, start: Surrogate | None = None) -> Problem:
    """Examine the training split, and build the network for it or take that of `start`."""
    splits = split(data, config.data.seed, config.data.horizon)
    pairs = sample_windows(data, splits.train, steps=1)
    kinds = examination.boundaries(data, pairs)
    periodic, closed, walled = (
        tuple(axis for axis, kind in enumerate(kinds) if kind in wanted)
        for wanted in (("periodic", "closed"), ("closed",), ("walled",))
    )
    if config.data.symmetric and set(config.data.symmetric) & set(walled):
        raise InputError("data.symmetric names an axis that is not periodic.")
    inner = data.without_last(closed)
    pairs = pairs[(slice(None), slice(None), *map(slice, inner.shape))]
    scaling = examination.fit_normalisation(inner, splits.train)
    if config.data.scale is not None:
        scaling = Normalisation(
            (0.0,) * len(data.channels), (config.data.scale,) * len(data.channels)
        )
    lengths = data.spacing and tuple(d * n for d, n in zip(data.spacing, inner.shape, strict=True))
    description = Description(
        data.channels,
        data.shape,
        scaling,
        closed,
        data.dt,
        lengths,
        data.standardised,
        data.fingerprint,
        drawn=(data.case, data.seed, data.count) if data.case else None,
    )

    runs = sample_windows(inner, splits.train, min(len(splits.train.frames) - 1, 200), most=64)
    conserved = () if walled else examination.conserved_channels(scaling.apply(runs))
    domain = Domain(
        inner.shape,
        len(data.channels),
        symmetric=tuple(axis for axis in data.symmetric if axis in periodic),
        walled=walled,
        conserved=conserved,
        floors=examination.positive_floors(pairs, scaling),
        fluctuations=tuple(examination.fluctuations(scaling.apply(pairs)).tolist()),
    )
    if start is not None:
        return _adopt(start, Problem(data, splits, description, start.network), domain)
    few = scaling.apply(pairs[:MISFIT_PAIRS])
    _, misfit = linear_fit(domain, *(domain.mirror(to_field(few[:, t])) for t in (0, 1)))
    domain = replace(domain, misfit=float(misfit.max()))
    network = build(config.model.name, domain, config.model.chosen)
    coarsen = network.trains_coarse if config.train.coarsen is None else config.train.coarsen
    if points := config.train.points:
        if network.fixed_grid:
            raise InputError(
                f"{config.model.name} runs on one grid, so train.points cannot be set."
            )
        shape = tuple(min(n, points) if a in periodic else n for a, n in enumerate(inner.shape))
        network = build(config.model.name, replace(domain, shape=shape), config.model.chosen)
    elif coarsen and not network.fixed_grid:
        starts = sample_windows(inner, splits.train, 1, first_frame=1, most=256)
        shape = examination.coarsest_shape(
            np.concatenate([pairs[:256], starts]),
            starts[:, :1],
            periodic,
            fewest=2 * getattr(network, "modes", 0),
        )
        network = build(config.model.name, replace(domain, shape=shape), config.model.chosen)
    jax.eval_shape(lambda: initialise(network, jax.random.key(0)))  # refuse bad settings now
    return Problem(data, splits, description, network)


def _adopt(start: Surrogate, problem: Problem, found: Domain) -> Problem:
    """Keep a trained model's units and structure, provided that the new data have them too."""
    old, new, domain = start.description, problem.description, start.network.domain
    if (len(old.channels), old.shape, old.closed) != (len(new.channels), new.shape, new.closed):
        raise InputError(
            f"The model to start from has {len(old.channels)} channels on "
            f"{describe_shape(old.shape)} points, but the data have {len(new.channels)} on "
            f"{describe_shape(new.shape)}."
        )
    if set(found.walled) - set(domain.walled):
        raise InputError("The model to start from is periodic, but the data are not.")
    kept = tuple(channel for channel in domain.conserved if channel in found.conserved)
    return replace(
        problem,
        description=replace(new, normalisation=old.normalisation),
        network=start.network.clone(domain=replace(domain, conserved=kept)),
    )
