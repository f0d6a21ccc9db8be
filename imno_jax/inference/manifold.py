"""The manifold of a trained `imno_plus`, as users hold it: `model.manifold`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from imno_jax.core.arrays import Frames, Latent, Phases, PyTree, Shape, States
from imno_jax.core.checks import check_steps, is_traced
from imno_jax.core.errors import InputError
from imno_jax.inference.requests import Request, as_result
from imno_jax.models.paper.manifold import Point
from imno_jax.models.plus.reduced import ReducedModel
from imno_jax.models.rollout import begin, rollout
from imno_jax.schema import codec
from imno_jax.schema.description import PARAMETER, Description

Named = Mapping[str, ArrayLike] | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class InertialManifold:
    """States as a few coordinates: a shape h, and a phase φ per axis that says where it stands.

    States are in physical units, and time is counted in frames. The first entries of h are the
    channels' means and the last are the parameters, all normalised. `inputs` gives the parameters
    by name, as in `Surrogate.rollout`.
    """

    params: PyTree = field(repr=False)
    network: ReducedModel = field(metadata={"static": True})
    description: Description = field(metadata={"static": True})

    @property
    def landmarks(self) -> Latent:
        """A sample of h from the training runs."""
        return self.params["landmarks"]

    def encode(self, u: ArrayLike, inputs: Named = None) -> tuple[Latent, Phases]:
        """(h, φ) of states of shape (batch, *space, channels)."""
        return encode(self, *self._for_network(self._request(u, inputs)))

    def decode(self, h: ArrayLike, phases: ArrayLike = 0.0, shape: Shape | None = None) -> States:
        """The states at h and φ, on the data's grid or on one of `shape`."""
        own = self.description
        shape = own.inner_shape(own.layout.as_ours(shape) if shape else own.shape)
        u = decode(self, *self._point(h, phases), shape)
        return own.layout.outward(codec.from_network(own, u), own.ndim)

    def split(self, u: ArrayLike, inputs: Named = None) -> tuple[States, States]:
        """u as its manifold part and its residual."""
        part = self.decode(*self.encode(u, inputs), np.shape(u)[1:-1])
        return part, jnp.asarray(u) - part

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

    def rollout(self, u0: ArrayLike, steps: int, inputs: Named = None) -> Frames:
        """As `Surrogate.rollout`, on the manifold alone from the first step."""
        request = self._request(u0, inputs)
        check_steps(steps, request.start.nbytes)
        frames = follow(self, *self._for_network(request), steps)
        frames = request.physical(frames if is_traced(frames) else np.asarray(frames), {})
        frames = frames.__array_namespace__().concat([request.start[:, None], frames], axis=1)
        frames = self.description.layout.outward(frames, self.description.ndim)
        return as_result(frames) if isinstance(frames, np.ndarray) else frames

    def residual(
        self, before: ArrayLike, after: ArrayLike, inputs: Named = None
    ) -> Float[Array, " batch"]:
        """What the manifold misses of the step between two states, relative to `after`'s variation.

        It is small only where a state is both near the manifold and moved as the manifold says.
        """
        (past, given), (future, _) = (
            self._for_network(self._request(u, inputs)) for u in (before, after)
        )
        return relative_residual(follow(self, past, given, 1), future)[:, 0]

    def _request(self, u: ArrayLike, inputs: Named) -> Request:
        if not self.network.domain.autonomous:
            raise InputError(
                "These data have signals, input fields, masks or history, so the manifold is not "
                "used."
            )
        return Request.checked(self.description, self.network, u, 0, inputs)

    def _for_network(self, request: Request) -> tuple[Frames, codec.ByKind]:
        own = self.description
        return codec.to_network(own, request.past), codec.inputs_to_network(own, request.inputs)

    def parameters_in_h(self, inputs: Named) -> np.ndarray:
        """The last entries of h for one value of each parameter."""
        own = replace(
            self.description,
            inputs=tuple(x for x in self.description.inputs if x.kind == PARAMETER),
        )
        given = codec.inputs_to_network(
            own, codec.physical_inputs(own, inputs or {}, 1, 0, own.shape)
        )
        return np.ravel(given.get(PARAMETER, []))

    def _apply(self, method: str, *arguments: Any) -> Any:
        return self.network.apply({"params": self.params}, *arguments, method=method)

    def _point(self, h: ArrayLike, phases: ArrayLike) -> tuple[Latent, Phases]:
        h = jnp.asarray(h, float)
        if h.ndim != 2 or h.shape[1] != self.network.size:
            raise InputError(f"Expected h of shape (batch, {self.network.size}), not {h.shape}.")
        return h, jnp.broadcast_to(jnp.asarray(phases, h.dtype), (len(h), self.network.domain.ndim))


# These work in the network's units.


@jax.jit
def encode(manifold: InertialManifold, past: Frames, inputs: codec.ByKind) -> tuple[Latent, Phases]:
    return begin(manifold.network, manifold.params, past, inputs).state[:2]


@partial(jax.jit, static_argnums=3)
def decode(manifold: InertialManifold, h: Latent, phases: Phases, shape: Shape) -> States:
    domain = manifold.network.domain
    grid = jnp.zeros((*domain.mirrored(shape), 0))
    return jnp.moveaxis(domain.crop(manifold._apply("decode", Point(h, phases, grid))[0]), -2, 0)


@partial(jax.jit, static_argnums=3)
def follow(manifold: InertialManifold, past: Frames, inputs: codec.ByKind, steps: int) -> Frames:
    return rollout(manifold.network, manifold.params, past, steps, inputs).frames


def relative_residual(part: Any, u: Any) -> Any:
    """‖u - part‖ over the size of u's variation in space, as (batch, time)."""
    space = tuple(range(2, u.ndim - 1))
    missed, variation = ((u - part) ** 2).mean(space), u.var(space)
    return (missed.sum(axis=-1) / (variation.sum(axis=-1) + 1e-30)) ** 0.5
