"""The Fourier Neural Operator, as the IMNO paper's baseline."""

from typing import Any

import flax.linen as nn

from imno_jax.core.arrays import Field
from imno_jax.layers.fourier import FourierStack
from imno_jax.layers.pointwise import MLP, in_pieces
from imno_jax.models.base import Inputs, Model
from imno_jax.schema.domain import Domain, positions, with_channels
from imno_jax.spectral import Modes

HEAD_WIDTH = 128


def paper_size(domain: Domain) -> dict[str, Any]:
    """The IMNO paper's width and modes."""
    width, modes = {1: (64, 24), 2: (20, 12), 3: (20, 6)}[domain.ndim]
    return {"width": width, "modes": min(modes, Modes.most(domain.periodic_shape))}


def with_positions(u: Field, domain: Domain) -> Field:
    """Append a coordinate for each axis that has no shift symmetry."""
    return with_channels(u, positions(u)[..., list(domain.asymmetric)])


class FNO(Model):
    """u' = Q ∘ L_n ∘ … ∘ L_1 ∘ P (u), with no activation after the last layer and no skip."""

    width: int = 64
    modes: int = 24
    layers: int = 4

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        return paper_size(domain) | {"layers": 4}

    @nn.compact
    def advance(self, u: Field, inputs: Inputs) -> Field:
        modes = Modes.lowest(self.modes, self.domain.periodic_shape)
        v = FourierStack(modes, self.width, self.layers)(
            with_positions(inputs.appended_to(u), self.domain)
        )
        return in_pieces(MLP((HEAD_WIDTH, self.domain.channels)), v)
