"""The manifold of a trained `imno_plus`, as users hold it: `model.manifold`."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from imno_jax.core.arrays import Frames, Latent, Phases, PyTree, Shape, States
from imno_jax.core.checks import check_states, check_steps
from imno_jax.core.errors import InputError
from imno_jax.models.paper.manifold import Point
from imno_jax.models.plus.reduced import ReducedModel
from imno_jax.models.rollout import begin
from imno_jax.schema.description import Description


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Reduction:
    """States as a few coordinates: a shape h, and a phase φ per axis that says where it stands.

    States are in physical units, and time is counted in frames. The first entries of h are the
    channels' means, normalised.
    """

    params: PyTree = field(repr=False)
    network: ReducedModel = field(metadata={"static": True})
    description: Description = field(metadata={"static": True})

    @property
    def landmarks(self) -> Latent:
        """A sample of h from the training runs."""
        return self.params["landmarks"]

    def encode(self, u: ArrayLike) -> tuple[Latent, Phases]:
        return _encode(self, self._check(u))

    def decode(self, h: ArrayLike, phases: ArrayLike = 0.0, shape: Shape | None = None) -> States:
        """The states at h and φ, on the data's grid or on another."""
        return _decode(self, *self._point(h, phases), shape or self.description.shape)

    def split(self, u: ArrayLike) -> tuple[States, States]:
        """u as its manifold part plus its residual."""
        u = self._check(u)
        part = self.decode(*self.encode(u), u.shape[1:-1])
        return part, u - part

    def vector_field(self, h: ArrayLike) -> tuple[Latent, Phases]:
        """(ḣ, φ̇) at h."""
        rates = self._apply("rates", self._point(h, 0.0)[0])
        return rates[:, : self.network.size], rates[:, self.network.size :]

    def step(self, h: ArrayLike, phases: ArrayLike = 0.0) -> tuple[Latent, Phases]:
        """(h, φ) one frame later."""
        return self._apply("advance", Point(*self._point(h, phases), jnp.zeros(0)))[:2]

    def paths(self, h: ArrayLike, steps: int) -> Float[Array, "batch time latent"]:
        """h and its next `steps` values."""
        h = self._point(h, 0.0)[0]
        check_steps(steps, h.nbytes)
        later = jax.lax.scan(lambda h, _: (self.step(h)[0],) * 2, h, length=steps)[1]
        return jnp.concatenate([h[None], later]).swapaxes(0, 1)

    def rollout(self, u0: ArrayLike, steps: int) -> Frames:
        """As `Surrogate.rollout`, on the manifold alone from the first step."""
        u0 = self._check(u0)
        check_steps(steps, u0.nbytes)
        frames = coast(self, self.encode(u0), jnp.ones(steps, int), u0.shape[1:-1])[1]
        return jnp.concatenate([u0[:, None], frames], axis=1)

    def residual(self, before: ArrayLike, after: ArrayLike) -> Float[Array, " batch"]:
        """What the manifold misses of the step between two states, relative to `after`'s variation.

        It is small only where a state is both near the manifold and moved as the manifold says.
        """
        return _residual(self, self._check(before), self._check(after))

    def _apply(self, method: str, *arguments: Any) -> Any:
        return self.network.apply({"params": self.params}, *arguments, method=method)

    def _check(self, u: ArrayLike) -> States:
        return check_states(u, self.network.domain.ndim, self.network.domain.channels)

    def _point(self, h: ArrayLike, phases: ArrayLike) -> tuple[Latent, Phases]:
        h = jnp.asarray(h, float)
        if h.ndim != 2 or h.shape[1] != self.network.size:
            raise InputError(f"Expected h of shape (batch, {self.network.size}), not {h.shape}.")
        return h, jnp.broadcast_to(jnp.asarray(phases, h.dtype), (len(h), self.network.domain.ndim))


@partial(jax.jit, static_argnums=3)
def coast(
    manifold: Reduction, point: tuple[Latent, Phases], gaps: Int[Array, " time"], shape: Shape
) -> tuple[tuple[Latent, Phases], Frames]:
    """Follow the manifold, and decode a frame after each of `gaps` steps."""

    def leap(point: tuple[Latent, Phases], gap: Array) -> tuple[Any, Any]:
        point = jax.lax.fori_loop(0, gap, lambda _, point: manifold.step(*point), point)
        return point, point

    point, path = jax.lax.scan(leap, point, gaps)
    # Decoded all at once, the frames take a few large products in place of many small ones.
    h, phases = (x.swapaxes(0, 1).reshape(-1, x.shape[-1]) for x in path)
    states = _decode(manifold, h, phases, shape)
    return point, states.reshape(len(point[0]), len(gaps), *states.shape[1:])


@jax.jit
def _encode(manifold: Reduction, u: States) -> tuple[Latent, Phases]:
    return begin(manifold.network, manifold.params, manifold.description.to_network(u))[:2]


@partial(jax.jit, static_argnums=3)
def _decode(manifold: Reduction, h: Latent, phases: Phases, shape: Shape) -> States:
    description, domain = manifold.description, manifold.network.domain
    grid = jnp.zeros((*description.periodic_shape(shape, domain.walled), 0))
    u = domain.crop(manifold._apply("decode", Point(h, phases, grid))[0])
    return description.from_network(jnp.moveaxis(u, -2, 0)[None])[0]


@jax.jit
def _residual(manifold: Reduction, before: States, after: States) -> Float[Array, " batch"]:
    forecast = manifold.decode(*manifold.step(*manifold.encode(before)), after.shape[1:-1])
    return relative_residual(forecast, after, manifold.description)


def relative_residual(part: Array, u: Array, description: Description) -> Array:
    """‖u - part‖ over the size of u's variation in space, for each state."""
    part, u = description.normalisation.apply(part), description.normalisation.apply(u)
    space = tuple(range(-1 - len(description.shape), -1))
    missed, variation = jnp.mean((u - part) ** 2, space), jnp.var(u, space)
    return jnp.sqrt(missed.sum(axis=-1) / (variation.sum(axis=-1) + 1e-30))
