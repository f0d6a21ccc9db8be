"""The Neural ODE on the manifold."""

from collections.abc import Callable

import flax.linen as nn

from imno_jax.core.arrays import Latent
from imno_jax.layers.pointwise import MLP

INTEGRATORS = ("euler", "rk4")


def integrate(
    field: Callable[[Latent], Latent], h: Latent, integrator: str, substeps: int
) -> Latent:
    """Advance ḣ = field(h) by one frame, which is the unit of latent time."""
    dt = 1 / substeps
    for _ in range(substeps):
        slope = field(h)
        if integrator == "rk4":
            second = field(h + dt / 2 * slope)
            third = field(h + dt / 2 * second)
            slope = (slope + 2 * second + 2 * third + field(h + dt * third)) / 6
        h += dt * slope
    return h


class LatentODE(nn.Module):
    """One frame of ḣ = f(h), with the paper's f."""

    latent: int
    hidden: int
    integrator: str = "euler"
    substeps: int = 1

    def setup(self) -> None:
        self.field = MLP((self.hidden, self.hidden, self.latent), gain=0.1)

    def __call__(self, h: Latent) -> Latent:
        return integrate(self.field, h, self.integrator, self.substeps)
