"""The Inertial Manifold Neural Operator and its shift-equivariant form, as in the paper."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from imno_jax.core.arrays import Field
from imno_jax.layers.fourier import FourierStack
from imno_jax.layers.phase import phase_angles
from imno_jax.layers.pointwise import MLP, in_pieces
from imno_jax.models.base import Extras, Inputs, Model
from imno_jax.models.paper.fno import HEAD_WIDTH, paper_size, with_positions
from imno_jax.models.paper.manifold import Manifold, Point
from imno_jax.schema.domain import Domain, with_channels
from imno_jax.spectral import Modes


class IMNOSE(Model):
    """u = T_φ D(h) + r, where (h, φ) evolve by themselves and r' = R(r, h', φ') (equations 18-26).

    The residual operator R is an FNO whose layers h modulates, and which sees cos(φ + 2πx/L) in
    place of each symmetric coordinate.
    """

    block: int = 0
    width: int = 64
    modes: int = 24
    layers: int = 4
    latent: int = 32
    encoder_modes: int = 6
    decoder_modes: int = 8
    integrator: str = "euler"
    substeps: int = 1

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return paper_size(domain) | Manifold.defaults(domain) | {"layers": 4, "block": 0}

    @nn.nowrap
    def reduced(self) -> Manifold:
        settings = {name: getattr(self, name) for name in Manifold.defaults(self.domain)}
        return Manifold(self.domain, **settings, lift=self.width, parent=None)

    def setup(self) -> None:
        self.manifold = self.reduced()
        modes = Modes.lowest(self.modes, self.domain.periodic_shape)
        self.stack = FourierStack(modes, self.width, self.layers)
        self.head = MLP((HEAD_WIDTH, self.domain.channels))

    def encode(self, u: Field) -> tuple[Point, Field]:
        point = self.manifold.encode(u)
        return point, u - self.manifold.decode(point)[0]

    def advance(self, state: tuple[Point, Field], inputs: Inputs) -> tuple[Point, Field]:
        point, residual = self.manifold.advance(state[0]), state[1]
        domain = self.manifold.domain
        moving = jnp.cos(phase_angles(residual, point.phases, domain.symmetric))
        v = inputs.appended_to(with_channels(with_positions(residual, domain), moving))
        return point, in_pieces(self.head, self.stack(v, point.h))

    def decode(self, state: tuple[Point, Field]) -> tuple[Field, Extras]:
        on_manifold, extras = self.manifold.decode(state[0])
        return on_manifold + state[1], extras


class IMNO(IMNOSE):
    """u = D(h) + r (equations 7 to 10): the same model, told of no symmetry."""

    @nn.nowrap
    def reduced(self) -> Manifold:
        return super().reduced().clone(domain=replace(self.domain, symmetric=()))
