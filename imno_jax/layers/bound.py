"""A dissipative bound, which keeps a forecast finite however long it runs."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Coefficients, PyTree
from imno_jax.layers.pointwise import matmul
from imno_jax.spectral import Modes

MARGIN = 2.0
FLOOR = 1e-3
"""In normalised units. It leaves room in the octaves that the data hardly use."""


class Bound(nn.Module):
    """No octave of wavenumbers grows past twice the largest amplitude that it has in the data.

    Within that envelope a step is left exactly as it is. Beyond it an octave is scaled back to the
    envelope or to what it was before the step, whichever is larger: E' ≤ max(E, limit). The limit
    of a fine scale is small, so an instability is cut off long before it shows in the field.
    """

    modes: Modes

    @nn.compact
    def __call__(self, before: Coefficients, after: Coefficients) -> Coefficients:
        octaves = self.octaves
        peak = self.param("peak", nn.initializers.zeros, (len(octaves), 1, after.shape[-1]))
        allowed = jnp.maximum(self.energy(before), (MARGIN * peak) ** 2 + FLOOR**2)
        excess = 1 - jnp.sqrt(allowed / jnp.maximum(self.energy(after), allowed))
        return after * (1 - matmul(octaves.T, excess.reshape(len(octaves), -1))).reshape(
            after.shape
        )

    @property
    def octaves(self) -> Float[np.ndarray, "octaves modes"]:
        """Which modes belong to the mean, to |k| = 1, to 2 ≤ |k| < 4, and so on."""
        octave = np.frexp(np.linalg.norm(self.modes.indices, axis=-1).ravel())[1]
        return np.float32(np.arange(octave.max() + 1)[:, None] == octave)  # type: ignore[return-value]

    @nn.nowrap
    def energy(self, c: Coefficients) -> Float[Array, "octaves batch channels"]:
        octaves = self.octaves
        power = (c.real**2 + c.imag**2).reshape(octaves.shape[1], -1)
        return matmul(octaves, power).reshape(len(octaves), *c.shape[-2:])

    @nn.nowrap
    def widened(self, params: PyTree, c: Coefficients) -> PyTree:
        """Weights whose envelope holds these fields too."""
        peak = jnp.sqrt(self.energy(c).max(axis=1, keepdims=True))
        return {"peak": jnp.maximum(params["peak"], peak)}
