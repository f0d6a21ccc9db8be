"""The default on periodic data: a flow or a linear propagator, corrected by a Fourier network."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from imno_jax.core.arrays import Coefficients, Field, Latent, Shape
from imno_jax.core.config import GUARDS
from imno_jax.core.errors import InputError, check_name
from imno_jax.data.examples import Examples
from imno_jax.layers.corrector import ACTIVATIONS, Corrector
from imno_jax.layers.propagator import Propagator, drivers, means_and_units
from imno_jax.models.base import Inputs, Model
from imno_jax.models.flow.search import find_flow
from imno_jax.models.plus import stages
from imno_jax.models.plus.local_plus import LocalPlus
from imno_jax.models.stages import TRAINING, Descent, Fit, Stage
from imno_jax.pdes.learnt import advance_flow
from imno_jax.schema.domain import Domain, positions, with_channels
from imno_jax.schema.flow import Flow
from imno_jax.spectral import Modes, resample

PARTS = ("flow", "propagator", "network", *GUARDS)
FOURIER_SETTINGS = {"modes", "radius", "activation", "warp", "proportional"}
WARP_MISFIT = 0.06
"""Where a linear step misses less, little moves far, and a warp only adds noise and time."""


class FNOPlus(Model):
    """u' = P(u + N₁) + N₂, where N = N(u, P u).

    As in an exponential integrator, N₁ acts early in the step and is filtered by P. Both terms work
    on fluctuations about the sample's own means, in the frame that those means carry along. The
    step runs on the training grid, whatever that of u.

    Where the domain has a flow Φ, the step is u' = Φ(u) + N(u, Φ(u)), or Φ(u) alone.

    Attributes:
        between_walls: The model that takes its place where there are walls or masks.
    """

    guards: tuple[str, ...] = GUARDS
    width: int = 32
    modes: int = 24
    layers: int = 4
    radius: int = 12
    activation: str = "gated"
    warp: bool = False
    without: tuple[str, ...] = ()

    between_walls: ClassVar[type[LocalPlus]] = LocalPlus
    fixed: ClassVar[tuple[str, ...]] = ("whitening", "fitted", "leeway", "reach", "earlier_reach")

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        width, modes, radius = {1: (32, 24, 12), 2: (16, 8, 2), 3: (12, 4, 1)}[domain.ndim]
        if domain.walled:  # a whitened stencil would magnify errors at the mirror's kink
            radius = 0
        most = Modes.most(domain.periodic_shape)
        sizes = {"width": width, "modes": min(modes, most), "radius": min(radius, most // 4)}
        # A line's stencil reads far enough, and in 3D a warp would read 64 points for each.
        warp = domain.ndim == 2 and domain.misfit > WARP_MISFIT
        return sizes | {"layers": 4, "activation": "gated", "warp": warp, "without": ()}

    @classmethod
    def measured(cls, domain: Domain, examples: Examples) -> Domain:
        if domain.ndim != 2:  # the misfit only decides the warp
            return domain
        misfit = stages.fit_propagator(cls(domain), examples, most_pairs=256)[1]
        return replace(domain, misfit=float(misfit.max()))

    @classmethod
    def tries_symmetry(cls, settings: Mapping[str, Any]) -> bool:
        return True

    @classmethod
    def learn_flow(
        cls, domain: Domain, settings: Mapping[str, Any], examples: Examples, minutes: float | None
    ) -> tuple[Flow | None, str]:
        for part in settings.get("without", ()):  # before the search takes any time
            check_name(part, PARTS, "part of the model")
        is_periodic = not (domain.walled or domain.held_points)
        if {"flow", "propagator"} & set(settings.get("without", ())) or not is_periodic:
            return None, ""
        if not domain.autonomous:
            return None, "none; it takes no mask, no history, and no inputs but parameters"
        return find_flow(domain, examples, minutes)

    @classmethod
    def candidates(
        cls, domain: Domain, settings: Mapping[str, Any], examples: Examples
    ) -> dict[str, Model]:
        has_walls = domain.walled or domain.masked or domain.held_points
        if has_walls and not FOURIER_SETTINGS & set(settings):
            return cls.between_walls.candidates(domain, settings, examples)
        flow, domain = domain.flow, replace(domain, flow=None)
        settings, plain = dict(settings), replace(domain, floors=())
        proportional = settings.pop("proportional", None)
        if proportional and not domain.floors:
            raise InputError("model.proportional is set, but no channel fluctuates with its mean.")

        def built(domain: Domain) -> Model:
            return cls.build(cls.measured(domain, examples), settings)

        with_flow: dict[str, Model] = {}
        if flow:
            corrected = cls.build(replace(plain, flow=flow), settings)
            if "network" in corrected.without:
                return {"": corrected}
            # An equation holds beyond the range of its data, where the bound would stop it.
            parts = ("network", "bound") if flow.is_supported else ("network",)
            with_flow["the flow alone"] = corrected.clone(without=(*corrected.without, *parts))
            with_flow["the flow and a network"] = corrected
        elif "network" in settings.get("without", ()):
            return {"": cls.build(plain, settings)}
        found = {} if proportional else {"the usual layers": built(plain)}
        if domain.floors and proportional is not False:
            found["fluctuations in proportion to the mean"] = built(domain)
        if "activation" not in settings:
            found["product layers"] = list(found.values())[-1].clone(activation="product")
        if not FOURIER_SETTINGS & set(settings) and set(settings.get("without", ())) <= {"flow"}:
            found = cls.between_walls.patch_candidates(domain, settings) | found
        return with_flow | found

    @property
    def trains_coarse(self) -> bool:
        return "network" not in self.without

    @property
    def starts_fast(self) -> bool:
        return self.activation == "product" or self.domain.flow is not None

    @property
    def every(self) -> Modes:
        return Modes.every(self.domain.periodic_shape)

    def setup(self) -> None:
        check_name(self.activation, ACTIVATIONS, "activation")
        for part in self.without:
            check_name(part, PARTS, "part of the model")
        modes, channels = Modes.lowest(self.modes, self.domain.periodic_shape), self.domain.channels
        sizes = self.width, self.layers, self.radius, 2 * channels
        self.propagator = Propagator(self.domain, modes)
        self.corrector = Corrector(modes, *sizes, self.activation, self.warp)
        self.log_gain = self.param("log_gain", nn.initializers.zeros, (channels,))

    def advance(self, u: Field, inputs: Inputs) -> Field:
        own = self.on_own_grid(u)
        return resample(self.step(own, inputs, own[..., :0], None), u.shape[:-2], first_axis=0)

    @nn.nowrap
    def on_own_grid(self, u: Field) -> Field:
        shape = self.domain.periodic_shape
        if not u.shape[-1]:  # an FFT needs something to transform
            return jnp.zeros((*shape, *u.shape[-2:]), u.dtype)
        return resample(u, shape, first_axis=0)

    def step(self, u: Field, inputs: Inputs, features: Field, h: Latent | None) -> Field:
        """One step, in which N also sees `features` and is also modulated by h."""
        domain, every, shape = self.domain, self.every, self.domain.periodic_shape
        if domain.flow and "network" in self.without:
            return self.flowed(u, inputs)
        inputs = Inputs(inputs.values, *map(self.on_own_grid, inputs[1:]))
        mean, unit, summary = means_and_units(domain, u, inputs.values)
        pair = self.propagated(u, inputs)
        if "network" in self.without:
            return mean + unit * every.inverse(jnp.split(pair, 2, axis=-1)[1], shape)
        angles = 2 * np.pi * positions(u)[..., list(domain.asymmetric)]
        beside = inputs.appended_to(with_channels(features, np.sin(angles), np.cos(angles)))
        signals = inputs.values[:, domain.parameters :]
        condition = jnp.concatenate([summary, signals] + ([] if h is None else [h]), axis=-1)
        reach = None if "bound" in self.without else self.get_variable("params", "reach")
        changes = every.forward(
            self.corrector(every.inverse(pair, shape), beside, condition, reach)
        )
        early, late = jnp.split(changes * jnp.tile(jnp.exp(self.log_gain), 2), 2, axis=-1)
        if "propagator" not in self.without and not domain.flow:
            early = self.propagator(early, summary)
        after = jnp.split(pair, 2, axis=-1)[1] + early + late
        return mean + unit * every.inverse(after, shape)

    def propagated(self, u: Field, inputs: Inputs) -> Coefficients:
        """The fluctuations of u and of P u, side by side, in the frame that the means carry."""
        mean, unit, summary = means_and_units(self.domain, u, inputs.values)
        c = self.every.forward((u - mean) / unit)
        if self.domain.flow:
            after = self.every.forward((self.flowed(u, inputs) - mean) / unit)
            return jnp.concatenate([c, after], axis=-1)
        if "propagator" in self.without:
            return jnp.concatenate([c, c], axis=-1)
        force = self.propagator.force(drivers(self.domain, u, *inputs[:3]))
        pair = jnp.concatenate([c, self.propagator(c, summary) + force], axis=-1)
        return self.every.shift(pair, self.propagator.drift(summary))

    @nn.nowrap
    def flowed(self, u: Field, inputs: Inputs) -> Field:
        """Φ(u)."""
        assert self.domain.flow
        after = advance_flow(self.domain.flow, jnp.moveaxis(u, -2, 0), inputs.values)
        return jnp.moveaxis(after, 0, -2)

    @nn.nowrap
    def active_guards(self) -> tuple[str, ...]:
        return tuple(name for name in self.guards if name not in self.without)

    @nn.nowrap
    def working_shape(self, shape: Shape) -> Shape:
        return tuple(map(min, shape, self.domain.shape))

    @nn.nowrap
    def stages(self) -> list[Stage]:
        if self.domain.flow and "network" in self.without:
            return []
        found: list[Stage] = [
            Fit("Least squares", partial(stages.least_squares_start, self), starts_afresh=True),
            Descent("Wave speeds", partial(stages.wave_objective, self), starts_afresh=True),
        ]
        if "network" in self.without:
            return found
        if self.activation != "product" or "bound" in self.without:
            return [*found, TRAINING]
        clip = Fit("Clip", partial(stages.fit_reach, self))
        return [*found, Fit("Lifting the clip", stages.lift_reach), TRAINING, clip]

    @nn.nowrap
    def as_linear(self, domain: Domain) -> Model:
        return self.between_walls(domain, parent=None).as_linear(domain)
