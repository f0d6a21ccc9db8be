"""N, the network of the `_plus` models."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Field, Latent
from imno_jax.layers.fourier import FourierLayer, spectral_convolution
from imno_jax.layers.pointwise import Affine, gelu, pointwise, uniform
from imno_jax.layers.stencil import Gather, Scatter
from imno_jax.layers.warp import Warp
from imno_jax.schema.domain import with_channels
from imno_jax.spectral import Modes

ACTIVATIONS = ("gated", "gelu", "product")

Reach = Float[Array, "2 width"]
"""The least and the greatest value of each channel."""


class Corrector(nn.Module):
    """Stencils on the way in and out, and between them layers v ↦ v + σ(z) + z ⊙ tanh(G v).

    z is a Fourier layer of v, scaled and shifted by `condition`. The stencils serve the fine scales
    and the Fourier layers the distant ones. σ suits sharp fronts, and the product with a gate G
    forms the quadratic terms that most equations have. That is the "gated" activation. "gelu" has
    no gate. "product" is z ⊙ (1 + G v) alone: a polynomial, which fits smooth dynamics sooner.

    With `warp`, the earlier layers choose a displacement. What that changes in the fields goes to
    the last layer and to the output. With a `reach`, each channel of the first v is clipped to that
    range.
    """

    modes: Modes
    width: int
    depth: int
    radius: int
    outputs: int
    activation: str
    warp: bool

    @nn.compact
    def __call__(
        self, fields: Field, coordinates: Field, condition: Latent, reach: Reach | None
    ) -> Field:
        x, width = with_channels(fields, coordinates, np.ones(1)), self.width
        inputs = x.shape[-1]
        lift = self.param("lift", uniform(inputs, 0.3), (inputs, width))
        spectral = self.param(
            "spectral", uniform(inputs, 0.1), (*self.modes.counts, inputs, 2 * width)
        )
        v = Gather(width, self.radius, name="gather")(fields)
        v += pointwise(x, lift) + spectral_convolution(x, spectral)
        self.sow("intermediates", "lifted", v)
        if reach is not None:
            v = jnp.clip(v, *reach)
        for index in range(self.depth):
            if self.warp and index == self.depth - 1:
                moved = Warp()(v, fields)
                v += Affine(width, name="moved")(moved)
            # The first layer's spectral part is the one above, where there are few channels.
            z = FourierLayer(self.modes, width)(v) if index else Affine(width)(v)
            gamma, beta = jnp.split(Affine(2 * width, gain=0.0)(condition), 2, axis=-1)
            z = (1 + jnp.tanh(gamma)) * z + beta
            if self.activation == "gelu":
                v += gelu(z)
            elif self.activation == "gated":
                v += gelu(z) + z * jnp.tanh(Affine(width, 0.5)(v) / 2)
            else:
                v += z * (1 + Affine(width, 0.5)(v)) / 2
        changes = Scatter(self.outputs, -(-self.radius // 3))(v)
        # Through random weights alone, the displacement's gradient has no sign to agree on.
        return changes + moved if self.warp else changes
