"""The Koopman-inspired Fourier Neural Operator and its variants (flame paper, III.2)."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Field
from imno_jax.core.errors import InputError
from imno_jax.layers.fourier import FourierLayer, FourierStack
from imno_jax.layers.pointwise import MLP, Affine, in_pieces
from imno_jax.models.base import Extras, Inputs, Model
from imno_jax.models.paper.fno import HEAD_WIDTH, with_positions
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes

ADVANCE_GAIN = 0.1
"""A is applied twenty times over. At the usual initial size its output grows 10,000-fold."""


class KFNO(Model):
    """Frame j of a block is P ∘ Q ∘ Aʲ ∘ H ∘ L (u): time advances in the lifted space.

    H has `layers` Fourier layers, the advancement operator A two, and Q one. `skip` is α of
    equation 9. With `shared`, the layers of H have the same weights, as do those of A.
    """

    block: int = 20
    width: int = 30
    modes: int = 128
    layers: int = 3
    skip: bool = True
    shared: bool = False

    advance_depth: ClassVar[int] = 2

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        width, modes = (30, 128) if domain.ndim == 1 else (20, 64)
        return {
            "width": width,
            "modes": min(modes, Modes.most(domain.periodic_shape)),
            "layers": 3,
            "block": cls.block,
            "skip": True,
            "shared": domain.ndim > 1,
        }

    def setup(self) -> None:
        self.kept = Modes.lowest(self.modes, self.domain.periodic_shape)
        common: dict[str, Any] = {
            "modes": self.kept,
            "width": self.width,
            "skip": self.skip,
            "shared": self.shared,
        }
        gain = ADVANCE_GAIN if self.skip else 1.0
        self.hidden = FourierStack(depth=self.layers, plain_last=False, **common)
        self.koopman = FourierStack(depth=self.advance_depth, lifted=False, gain=gain, **common)
        self.drive = Affine(self.width, gain)
        self.output = self.output_layer()
        self.head = MLP((HEAD_WIDTH, self.domain.channels))

    @nn.nowrap
    def output_layer(self) -> nn.Module:
        return FourierLayer(self.kept, self.width)

    def encode(self, u: Field) -> Field:
        return self.hidden(with_positions(u, self.domain))

    def advance(self, state: Field, inputs: Inputs) -> Field:
        if (given := inputs.appended_to(state[..., :0])).shape[-1]:
            state += self.drive(given)
        return self.koopman(state)

    def decode(self, state: Field) -> tuple[Field, Extras]:
        v = self.output(state) + state if self.skip else self.output(state)
        return in_pieces(self.head, v), {}


class FlameFNO(KFNO):
    """The flame paper's FNO baseline: the same network with blocks of one frame."""

    block: int = 1


class LinearKFNO(KFNO):
    """kFNO*: A is a single Fourier layer with no activation, as in Koopman's theory."""

    advance_depth: ClassVar[int] = 1


class SpacetimeLayer(nn.Module):
    """A Fourier layer over time and space, with every temporal mode.

    A block is not periodic in time, so a learnt ramp tells the spectral branch its ends apart.
    """

    space: Modes
    width: int

    @nn.compact
    def __call__(self, v: Float[Array, "time *space batch width"]) -> Array:
        half, *full = self.space.counts
        modes = Modes((len(v) // 2 + 1, 2 * half, *full))
        slope = self.param("ramp", jax.nn.initializers.uniform(0.5), (self.width,))
        ramp = jnp.expand_dims(np.linspace(0, 1, len(v)), range(1, v.ndim)) * slope
        return FourierLayer(modes, self.width)(v, spectral_input=v + ramp)


class SpacetimeKFNO(KFNO):
    """kFNO†: Q acts on a whole block at once."""

    decodes_blocks: ClassVar[bool] = True

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        # The paper has no 2D form. With all its modes, Q alone would hold 144 million weights.
        defaults = super().defaults(domain)
        return defaults if domain.ndim == 1 else defaults | {"modes": min(12, defaults["modes"])}

    @nn.nowrap
    def output_layer(self) -> nn.Module:
        if self.block < 2:
            raise InputError("kfno_spacetime transforms over time, so its block needs two frames.")
        return SpacetimeLayer(self.kept, self.width)
