"""The default model: IMNO's manifold on top of `fno_plus`, or between walls of `local_plus`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp

from imno_jax.core.arrays import Field
from imno_jax.core.config import GUARDS
from imno_jax.layers.phase import first_modes, phase_angles
from imno_jax.models.base import Extras, Inputs, Model
from imno_jax.models.paper.manifold import Point
from imno_jax.models.plus import manifold_stages
from imno_jax.models.plus.fno_plus import FNOPlus
from imno_jax.models.plus.local_plus import LocalPlus
from imno_jax.models.plus.reduced import ManifoldSettings, ReducedModel
from imno_jax.models.stages import Descent, Fit, Stage
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes, resample

State = tuple[Point, Field]

INFLUENCE = 0.1
"""Where the manifold explains little, h and φ are noise to N, and it is quicker to ignore them."""

FAINT = 0.05
"""A first mode this small, in normalised units, leaves the phase half trusted."""


class WithManifold(ManifoldSettings):
    """A model whose state also holds a point of its manifold, encoded afresh at every step."""

    guards: tuple[str, ...] = GUARDS

    has_own_manifold: ClassVar[bool] = True

    @nn.nowrap
    def reduced(self) -> ReducedModel:
        settings = {name: getattr(self, name) for name in ManifoldSettings.defaults(self.domain)}
        return ReducedModel(self.domain, **settings, parent=None)

    def encode(self, u: Field, inputs: Inputs) -> State:
        return self.manifold.encode(u if self.mirrors else self.domain.mirror(u), inputs), u

    def decode(self, state: State) -> tuple[Field, Extras]:
        extras = self.manifold.decode(state[0])[1]
        part = extras["manifold"] if self.mirrors else self.domain.crop(extras["manifold"])
        return state[1], extras | {"manifold": part}

    @nn.nowrap
    def around(self, stages: list[Stage]) -> list[Stage]:
        """The manifold's coordinates come first, and its dynamics last."""
        manifold = self.reduced()
        return [
            Fit("Manifold coordinates", partial(manifold_stages.fit_chart, manifold), True),
            *stages,
            Fit("Linear manifold", partial(manifold_stages.fit_linear_dynamics, manifold)),
            Descent("Manifold", partial(manifold_stages.manifold_objective, manifold)),
            Fit("Landmarks", partial(manifold_stages.fit_landmarks, manifold)),
        ]

    @nn.nowrap
    def as_linear(self, domain: Domain) -> Model:
        settings = {name: getattr(self, name) for name in ManifoldSettings.defaults(self.domain)}
        return IMNOLocal(
            domain, without=("network", "conservation", "bound"), **settings, parent=None
        )


class IMNOLocal(WithManifold, LocalPlus):
    """`local_plus` with a manifold beside it, which does not touch the forecast."""

    fixed: ClassVar[tuple[str, ...]] = (*LocalPlus.fixed, "manifold")

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return LocalPlus.defaults(domain) | ManifoldSettings.defaults(domain)

    def setup(self) -> None:
        super().setup()
        self.manifold = self.reduced()

    def advance(self, state: State, inputs: Inputs) -> State:
        return self.manifold.advance(state[0]), super().advance(state[1], inputs)

    @nn.nowrap
    def stages(self) -> list[Stage]:
        return self.around(super().stages())


class IMNOPlus(WithManifold, FNOPlus):
    """`fno_plus` whose network is IMNO's residual operator: h modulates it, and it sees the phase.

    The influence of (h, φ) fades where the first mode vanishes and the phase means nothing, which
    keeps the step smooth and equivariant there. N sees only the linear part of the encoder, so the
    rest of the manifold can be trained by itself without touching the forecast.
    """

    between_walls: ClassVar[type[LocalPlus]] = IMNOLocal
    fixed: ClassVar[tuple[str, ...]] = (*FNOPlus.fixed, "manifold")

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return FNOPlus.defaults(domain) | ManifoldSettings.defaults(domain)

    @classmethod
    def tries_symmetry(cls, settings: Mapping[str, Any]) -> bool:
        """A phase would take the frequencies out of the Koopman eigenvalues."""
        return settings.get("dynamics") != "koopman"

    def setup(self) -> None:
        super().setup()
        self.manifold = self.reduced()

    def advance(self, state: State, inputs: Inputs) -> State:
        (point, given), domain = state, self.domain
        u = self.on_own_grid(given)
        first = first_modes(Modes.lowest(2, u.shape[:-2]).forward(u))[:, list(domain.symmetric)]
        power = first.real**2 + first.imag**2
        trust = jnp.prod(power / (power + FAINT**2), axis=-1, keepdims=True)
        waves = jnp.cos(phase_angles(u, point.phases, domain.symmetric))
        h = point.h[:, domain.channels : self.manifold.make_chart().size]
        u = self.step(u, inputs, INFLUENCE * trust * waves, INFLUENCE * trust * h)
        return self.manifold.advance(point), resample(u, given.shape[:-2], first_axis=0)

    @nn.nowrap
    def stages(self) -> list[Stage]:
        return self.around(super().stages())
