"""The default model: IMNO's manifold on top of `fno_plus`."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from imno_jax.arrays import Field
from imno_jax.layers.domain import Domain
from imno_jax.layers.phase import first_modes, phase_angles
from imno_jax.models.base import Extras
from imno_jax.models.fno_plus import FNOPlus
from imno_jax.models.imno import ManifoldSettings
from imno_jax.models.manifold import Manifold, Point

FAINT = 0.05
"""A first mode this small, in normalised units, leaves the phase half trusted."""


class IMNOPlus(FNOPlus, ManifoldSettings):
    """`fno_plus` whose network is IMNO's residual operator: h modulates it, and it sees the phase.

    (h, φ) are encoded afresh from every forecast, so they cannot drift away from it. Their
    influence fades where the first mode vanishes and the phase means nothing, which keeps the step
    smooth and equivariant there.
    """

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return FNOPlus.defaults(domain) | Manifold.defaults(domain)

    @nn.nowrap
    def reduced(self) -> Manifold:
        return self.make_manifold(self.domain, hidden=64, phase_hidden=32)

    def setup(self) -> None:
        super().setup()
        self.manifold = self.reduced()

    def encode(self, u: Field) -> tuple[Point, Field]:
        return self.manifold.encode(u), u

    def advance(self, state: tuple[Point, Field]) -> tuple[Point, Field]:
        point, u = self.manifold.advance(state[0]), state[1]
        first = first_modes(self.manifold.encoded.forward(u))[:, list(self.domain.symmetric)]
        power = first.real**2 + first.imag**2
        trust = jnp.prod(power / (power + FAINT**2), axis=-1, keepdims=True)
        angles = phase_angles(u, point.phases, self.domain.symmetric)
        return point, self.step(u, trust * jnp.cos(angles), trust * point.h)

    def decode(self, state: tuple[Point, Field]) -> tuple[Field, Extras]:
        return state[1], self.manifold.decode(state[0])[1]
