"""The Recurrent Neural Operator (IMNO paper, appendix B)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from imno_jax.core.arrays import Field
from imno_jax.layers.fourier import FourierLayer
from imno_jax.layers.pointwise import MLP, in_pieces, uniform
from imno_jax.models.base import Extras, Inputs, Model
from imno_jax.models.paper.fno import HEAD_WIDTH, paper_size, with_positions
from imno_jax.schema.domain import Domain, with_channels
from imno_jax.spectral import Modes


class RNO(Model):
    """A gated recurrent unit whose six maps are Fourier layers. Its state is (u, hidden field h).

    z = σ(Φ_z v + Ψ_z h + b_z),   r = σ(Φ_r v + Ψ_r h + b_r),   v = P u,
    h' = (1 - z) h + z selu(Φ_h v + Ψ_h (r h) + b_h),   u' = Q h'.
    """

    block: int = 0
    width: int = 64
    modes: int = 24

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return paper_size(domain) | {"block": 0}

    def encode(self, u: Field) -> tuple[Field, Field]:
        return u, jnp.zeros_like(u, shape=(*u.shape[:-1], self.width))

    @nn.compact
    def advance(self, state: tuple[Field, Field], inputs: Inputs) -> tuple[Field, Field]:
        u, hidden = state
        modes = Modes.lowest(self.modes, self.domain.periodic_shape)
        v = with_channels(with_positions(inputs.appended_to(u), self.domain), np.ones(1))
        lift = self.param("lift", uniform(v.shape[-1] - 1), (v.shape[-1], self.width))

        def gate(name: str, memory: Field) -> Field:
            driven = FourierLayer(modes, self.width, name=f"{name}_input")(v, lift)
            recalled = FourierLayer(modes, self.width, name=f"{name}_hidden")(memory)
            return driven + recalled + self.param(name, nn.initializers.zeros, (self.width,))

        update, reset = nn.sigmoid(gate("update", hidden)), nn.sigmoid(gate("reset", hidden))
        hidden += update * (nn.selu(gate("candidate", reset * hidden)) - hidden)
        return in_pieces(MLP((HEAD_WIDTH, self.domain.channels)), hidden), hidden

    def decode(self, state: tuple[Field, Field]) -> tuple[Field, Extras]:
        return state[0], {}
