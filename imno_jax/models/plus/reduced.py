"""The manifold of `imno_plus`: a model that stands alone, and costs next to nothing to run."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Field, Latent
from imno_jax.core.errors import check_name
from imno_jax.layers.chart import Chart
from imno_jax.layers.latent_ode import INTEGRATORS, integrate
from imno_jax.layers.phase import wrapped
from imno_jax.layers.pointwise import Affine, GatedMLP, Quadratic
from imno_jax.models.base import Extras, Inputs, Model
from imno_jax.models.paper.manifold import Point
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes

DYNAMICS = ("ode", "quadratic", "koopman")
HIDDEN = 32
LANDMARKS = 256
FARTHEST = 100.0
"""In standard deviations of the data. A latent path that gets this far is lost, but finite."""


class ManifoldSettings(Model):
    """What a reduced model shares with the full model that holds it."""

    latent: int = 32
    encoder_modes: int = 6
    decoder_modes: int = 12
    dynamics: str = "ode"
    integrator: str = "euler"
    substeps: int = 1

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        encoder, decoder = {1: (cls.encoder_modes, cls.decoder_modes), 2: (3, 5), 3: (2, 3)}[
            domain.ndim
        ]
        most = Modes.most(domain.periodic_shape)
        modes = {"encoder_modes": min(encoder, most), "decoder_modes": min(decoder, most)}
        others = ("latent", "dynamics", "integrator", "substeps")
        return modes | {name: getattr(cls, name) for name in others}


class ReducedModel(ManifoldSettings):
    """u ≈ T_φ D(h), with (ḣ, φ̇) = f(h). Conserved means are coordinates that stay put.

    With `dynamics="ode"`, f and D are networks. With "quadratic", f is a polynomial of second
    degree, which holds further from the data if it holds at all. With "koopman", h also has
    `latent` learnt observables, and f and D are affine. The parameters are the last entries of h,
    and stay put too.
    """

    block: int = 0

    fixed: ClassVar[tuple[str, ...]] = ("chart", "landmarks")

    @nn.nowrap
    def make_chart(self) -> Chart:
        return Chart(self.domain, self.latent, self.encoder_modes, self.decoder_modes, parent=None)

    @property
    def size(self) -> int:
        observables = self.latent if self.dynamics == "koopman" else 0
        return self.make_chart().size + observables + self.domain.parameters

    @property
    def moving(self) -> np.ndarray:
        """Which of (h, φ) can change."""
        domain = self.domain
        h = ~np.isin(range(self.size), domain.conserved)
        h[self.size - domain.parameters :] = False
        return np.concatenate([h, np.isin(domain.space, domain.symmetric)])

    def setup(self) -> None:
        check_name(self.dynamics, DYNAMICS, "dynamics")
        check_name(self.integrator, INTEGRATORS, "integrator")
        self.chart = self.make_chart()
        self.param("landmarks", nn.initializers.zeros, (LANDMARKS, self.size))
        self.linear = Affine(len(self.moving), gain=0.0)
        if self.dynamics == "koopman":
            self.observables = GatedMLP(HIDDEN, self.latent, depth=2)
            self.slaved: nn.Module = Affine(self.chart.centre.size, gain=0.0)
        else:
            sizes = HIDDEN, len(self.moving)
            self.nonlinear = (
                GatedMLP(*sizes, 2, 0.0) if self.dynamics == "ode" else Quadratic(*sizes)
            )
            self.slaved = GatedMLP(HIDDEN, self.chart.centre.size, depth=1, gain=0.0)

    def encode(self, u: Field, inputs: Inputs) -> Point:
        h, phases = self.chart.encode(u)
        if self.dynamics == "koopman":
            h = jnp.concatenate([h, self.observables(h)], axis=-1)
        h = jnp.concatenate([h, inputs.values[:, : self.domain.parameters]], axis=-1)
        return Point(h, phases, jnp.zeros((*u.shape[:-2], 0)))

    def rates(self, h: Latent) -> Float[Array, "batch latent+axes"]:
        """f(h): the change of h and of φ per frame."""
        rates = self.linear(h) if self.dynamics == "koopman" else self.linear(h) + self.nonlinear(h)
        return rates * self.moving

    def advance(self, state: Point) -> Point:
        size, start = self.size, jnp.concatenate([state.h, state.phases], axis=-1)
        end = integrate(lambda y: self.rates(y[:, :size]), start, self.integrator, self.substeps)
        h = jnp.clip(end[:, :size], -FARTHEST, FARTHEST)
        return state._replace(h=h, phases=wrapped(end[:, size:]))

    def decode(self, state: Point) -> tuple[Field, Extras]:
        h, shape = state.h[:, : self.chart.size], state.grid.shape[:-1]
        u = self.chart.decode(h, self.slaved(state.h), state.phases, shape)
        return u, {"manifold": u, "latent": state.h}
