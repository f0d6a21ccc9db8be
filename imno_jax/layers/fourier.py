"""The Fourier layer, and the stacks of it that the neural operators use."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Field, Latent
from imno_jax.layers.pointwise import Affine, gelu, matmul, pointwise, uniform
from imno_jax.schema.domain import with_channels
from imno_jax.spectral import Modes

Lift = Float[Array, "inputs width"]
SpectralWeights = Float[Array, "*modes inputs 2*outputs"]
"""One complex matrix per mode, as [real | imaginary]: optimisers then need no conjugation."""


def spectral_convolution(v: Field, weights: SpectralWeights, bias: Array | float = 0.0) -> Field:
    """F⁻¹(R · F v) + b, over the modes that R has. b joins the mean, which saves a pass."""
    modes, (*space, batch, _) = Modes(weights.shape[:-2]), v.shape
    # One product gives all four combinations of real and imaginary parts.
    products = matmul(modes.analyse(v).reshape(*modes.counts, 2 * batch, -1), weights)
    (rr, ri), (ir, ii) = (jnp.split(half, 2, axis=-1) for half in jnp.split(products, 2, axis=-2))
    mean = bias * np.all(modes.indices == 0, axis=-1)[..., None, None]
    return modes.synthesise(jnp.stack([rr - ii + mean, ri + ir], axis=-3), tuple(space))


class FourierLayer(nn.Module):
    """v ↦ W v + b + F⁻¹(R · F v), with no activation."""

    modes: Modes
    width: int
    gain: float = 1.0

    @nn.compact
    def __call__(
        self, v: Field, lift: Lift | None = None, spectral_input: Field | None = None
    ) -> Field:
        """With `lift`, the input is v @ lift. It is never formed: the few channels of v are
        transformed instead, and `lift` is folded into the weights."""
        init, square = uniform(self.width, self.gain), (self.width, self.width)
        kernel = self.param("kernel", init, square)
        bias = self.param("bias", init, (self.width,))
        spectral = self.param(
            "spectral",
            uniform(self.width, 0.2 * self.gain),
            (*self.modes.counts, self.width, 2 * self.width),
        )
        if lift is not None:
            kernel, spectral = matmul(lift, kernel), matmul(lift, spectral)
        convolved = v if spectral_input is None else spectral_input
        return spectral_convolution(convolved, spectral, bias) + pointwise(v, kernel)


class FourierStack(nn.Module):
    """Fourier layers in sequence: v ↦ α v + σ((1 + tanh γ(h)) ⊙ layer(v) + β(h)).

    Attributes:
        skip: α, as a switch.
        lifted: Whether an affine lift to the width comes first.
        plain_last: Whether the last layer leaves out σ.
        shared: Whether all layers have the same weights.
    """

    modes: Modes
    width: int
    depth: int
    skip: bool = False
    lifted: bool = True
    plain_last: bool = True
    shared: bool = False
    gain: float = 1.0

    @nn.compact
    def __call__(self, v: Field, h: Latent | None = None) -> Field:
        lift = None
        if self.lifted:
            v = with_channels(v, np.ones(1))  # its row of the lift is the bias
            lift = self.param("lift", uniform(v.shape[-1] - 1), (v.shape[-1], self.width))
        for index in range(self.depth):
            if index == 0 or not self.shared:
                layer = FourierLayer(self.modes, self.width, self.gain)
            z = layer(v, lift)
            if h is not None:
                gamma, beta = jnp.split(Affine(2 * self.width, gain=0.3)(h), 2, axis=-1)
                z = (1 + jnp.tanh(gamma)) * z + beta
            if index < self.depth - 1 or not self.plain_last:
                z = gelu(z)
            if self.skip:
                z += v if lift is None else pointwise(v, lift)
            v, lift = z, None
        return v
