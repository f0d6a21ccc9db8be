"""The default model: IMNO's manifold on top of `fno_plus`."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp

from imno_jax.core.arrays import Field, PyTree
from imno_jax.layers.phase import first_modes, phase_angles
from imno_jax.models.base import Extras
from imno_jax.models.paper.manifold import Point
from imno_jax.models.plus.fno_plus import FNOPlus
from imno_jax.models.plus.reduced import ManifoldSettings, ReducedModel
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes, resample

INFLUENCE = 0.1
"""Where the manifold explains little, h and φ are noise to N, and it is quicker to ignore them."""

FAINT = 0.05
"""A first mode this small, in normalised units, leaves the phase half trusted."""


class IMNOPlus(FNOPlus, ManifoldSettings):
    """`fno_plus` whose network is IMNO's residual operator: h modulates it, and it sees the phase.

    (h, φ) are encoded afresh from every forecast, so they cannot drift away from it. Their
    influence fades where the first mode vanishes and the phase means nothing, which keeps the step
    smooth and equivariant there. N sees only the linear part of the encoder, so the rest of the
    manifold can be trained by itself without touching the forecast.
    """

    fixed: ClassVar[tuple[str, ...]] = (*FNOPlus.fixed, "manifold")

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return FNOPlus.defaults(domain) | ManifoldSettings.defaults(domain)

    @nn.nowrap
    def reduced(self) -> ReducedModel:
        settings = {name: getattr(self, name) for name in ManifoldSettings.defaults(self.domain)}
        return ReducedModel(self.domain, **settings, parent=None)

    def setup(self) -> None:
        super().setup()
        self.manifold = self.reduced()

    def encode(self, u: Field) -> tuple[Point, Field]:
        return self.manifold.encode(u), u

    def advance(self, state: tuple[Point, Field]) -> tuple[Point, Field]:  # type: ignore[override]
        (point, given), domain = state, self.domain
        u = self.on_own_grid(given)
        first = first_modes(Modes.lowest(2, u.shape[:-2]).forward(u))[:, list(domain.symmetric)]
        power = first.real**2 + first.imag**2
        trust = jnp.prod(power / (power + FAINT**2), axis=-1, keepdims=True)
        waves = jnp.cos(phase_angles(u, point.phases, domain.symmetric))
        h = point.h[:, domain.channels : self.manifold.make_chart().size]
        u = self.step(u, INFLUENCE * trust * waves, INFLUENCE * trust * h)
        return self.manifold.advance(point), resample(u, given.shape[:-2], first_axis=0)

    def decode(self, state: tuple[Point, Field]) -> tuple[Field, Extras]:
        return state[1], self.manifold.decode(state[0])[1]

    @nn.nowrap
    def calibrate(self, params: PyTree, before: Field, after: Field) -> PyTree:
        manifold = params["manifold"] | {"chart": self.reduced().make_chart().fit(after)}
        return super().calibrate(params | {"manifold": manifold}, before, after)
