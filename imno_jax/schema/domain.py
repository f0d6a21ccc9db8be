"""What a model knows about the fields that it forecasts."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from imno_jax.core.arrays import Field, Shape


@dataclass(frozen=True)
class Domain:
    """The training grid and the structure of the data, in normalised units.

    Attributes:
        shape: The grid that the model was trained on, before any mirroring.
        symmetric: Axes along which the dynamics commute with shifts.
        walled: Axes that are not periodic. Models see fields mirrored along them.
        conserved: Channels whose spatial mean does not change.
        floors: For each channel that is always positive, a level below every sample's mean and
            the level of physical zero. Empty for the other channels.
        fluctuations: Each channel's typical deviation from its spatial mean.
        misfit: The share of that which a linear step fails to predict, in the worst channel.
    """

    shape: Shape
    channels: int = 1
    symmetric: tuple[int, ...] = ()
    walled: tuple[int, ...] = ()
    conserved: tuple[int, ...] = ()
    floors: tuple[tuple[float, ...], ...] = ()
    fluctuations: tuple[float, ...] = ()
    misfit: float = 0.0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def space(self) -> tuple[int, ...]:
        """The spatial axes of a field."""
        return tuple(range(self.ndim))

    @property
    def asymmetric(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.space if axis not in self.symmetric)

    @property
    def periodic_shape(self) -> Shape:
        """The grid of a mirrored field."""
        return tuple(2 * n if axis in self.walled else n for axis, n in enumerate(self.shape))

    def mirror(self, u: Field) -> Field:
        """Append u's mirror image along each walled axis, which makes it periodic with no jump."""
        for axis in self.walled:
            u = jnp.concatenate([u, jnp.flip(u, axis)], axis)
        return u

    def crop(self, u: Field) -> Field:
        for axis in self.walled:
            u = jnp.split(u, 2, axis)[0]
        return u


def positions(u: Field) -> Float[np.ndarray, "*space 1 axes"]:
    """x / L at the points of u."""
    axes = [np.arange(n) / n for n in u.shape[:-2]]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)[..., None, :]


def with_channels(u: Field, *more: Field | np.ndarray) -> Field:
    """Append channels, broadcasting them over space and batch."""
    filled = (jnp.broadcast_to(x, (*u.shape[:-1], x.shape[-1])).astype(u.dtype) for x in more)
    return jnp.concatenate([u, *filled], axis=-1)
