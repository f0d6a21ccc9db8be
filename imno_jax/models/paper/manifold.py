"""The reduced model inside the paper's IMNO: an encoder, latent dynamics and a decoder."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import Field, Latent, Phases
from imno_jax.core.errors import check_name
from imno_jax.layers.autoencoder import Decoder, Encoder
from imno_jax.layers.latent_ode import INTEGRATORS, LatentODE
from imno_jax.layers.phase import gauge, phase, wrapped
from imno_jax.layers.pointwise import MLP
from imno_jax.models.base import Extras, Model
from imno_jax.schema.domain import Domain, positions, with_channels
from imno_jax.spectral import Modes


class Point(NamedTuple):
    """A point of the manifold: a shape h, and a phase φ per axis that says where it stands."""

    h: Latent
    phases: Phases
    grid: Array
    """An empty array of shape (*space, 0), which carries the grid to decode on."""


class Manifold(Model):
    """u ≈ T_φ D(h), with ḣ = f(h) and φ̇ = g(h) (IMNO paper, equations 18 to 20).

    φ is zero along axes without shift symmetry. `lift` is the width of the encoder.
    """

    block: int = 0
    latent: int = 32
    encoder_modes: int = 6
    decoder_modes: int = 8
    integrator: str = "euler"
    substeps: int = 1
    lift: int = 64
    hidden: int = 128
    phase_hidden: int = 200

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        encoder, decoder = (6, 8) if domain.ndim == 1 else (3, 4)
        most = Modes.most(domain.periodic_shape)
        return {
            "latent": 32,
            "encoder_modes": min(encoder, most),
            "decoder_modes": min(decoder, most),
            "integrator": "euler",
            "substeps": 1,
        }

    def setup(self) -> None:
        check_name(self.integrator, INTEGRATORS, "integrator")
        domain, shape = self.domain, self.domain.periodic_shape
        self.encoded = Modes.lowest(self.encoder_modes, shape)
        self.decoded = Modes.lowest(self.decoder_modes, shape)
        self.encoder = Encoder(self.latent, self.lift)
        self.decoder = Decoder(self.decoded, domain.channels, self.hidden, bool(domain.symmetric))
        self.ode = LatentODE(self.latent, self.hidden, self.integrator, self.substeps)
        if domain.symmetric:
            sizes = (self.phase_hidden, self.phase_hidden, len(domain.symmetric))
            self.phase_rate = MLP(sizes, gain=0.1)

    def encode(self, u: Field) -> Point:
        # The lift's coordinates, and a channel for its bias.
        axes = [] if self.domain.symmetric else list(self.domain.space)
        c = self.encoded.forward(with_channels(u, positions(u)[..., axes], np.ones(1)))
        phases = phase(c, self.domain.symmetric)
        h = self.encoder(self.encoded.shift(c, -phases))
        return Point(h, phases, jnp.zeros((*u.shape[:-2], 0)))

    def advance(self, state: Point) -> Point:
        h, phases = self.ode(state.h), state.phases
        if self.domain.symmetric:
            phases = phases.at[:, np.array(self.domain.symmetric)].add(self.phase_rate(h))
        return state._replace(h=h, phases=wrapped(phases))

    def decode(self, state: Point) -> tuple[Field, Extras]:
        c = self.decoded.shift(gauge(self.decoder(state.h), self.domain.symmetric), state.phases)
        u = self.decoded.inverse(c, state.grid.shape[:-1])
        return u, {"manifold": u, "latent": state.h}
