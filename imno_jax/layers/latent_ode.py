"""The Neural ODE on the manifold."""

import flax.linen as nn

from imno_jax.arrays import Latent
from imno_jax.layers.pointwise import MLP

INTEGRATORS = ("euler", "rk4")


class LatentODE(nn.Module):
    """Advances ḣ = f(h) by one frame, which is the unit of latent time."""

    latent: int
    hidden: int
    integrator: str = "euler"
    substeps: int = 1

    def setup(self) -> None:
        self.field = MLP((self.hidden, self.hidden, self.latent), gain=0.1)

    def __call__(self, h: Latent) -> Latent:
        dt = 1 / self.substeps
        for _ in range(self.substeps):
            slope = self.field(h)
            if self.integrator == "rk4":
                second = self.field(h + dt / 2 * slope)
                third = self.field(h + dt / 2 * second)
                slope = (slope + 2 * second + 2 * third + self.field(h + dt * third)) / 6
            h += dt * slope
        return h
