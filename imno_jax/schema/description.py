"""What ties a network to the physical data."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from imno_jax.core.arrays import Frames, Shape, States
from imno_jax.data.survey import Normalisation


@dataclass(frozen=True)
class Description:
    """The data's channels, grid and units.

    Attributes:
        shape: The grid of the data, as stored.
        closed: Periodic axes that are stored with both end points.
        dt, lengths: The frame step and the size of the domain, where the data state them.
        standardised: Whether errors are taken in normalised units.
        fingerprint: That of the training data.
        drawn: For generated data, their case, seed and number of trajectories.
    """

    channels: tuple[str, ...]
    shape: Shape
    normalisation: Normalisation
    closed: tuple[int, ...] = ()
    dt: float | None = None
    lengths: tuple[float, ...] | None = None
    standardised: bool = False
    fingerprint: str = field(default="", compare=False)
    drawn: tuple[Any, ...] | None = field(default=None, compare=False)

    def to_network(self, u: States) -> States:
        for axis in self.closed:
            u = jax.lax.slice_in_dim(u, 0, u.shape[1 + axis] - 1, axis=1 + axis)
        return self.normalisation.apply(u)

    def from_network(self, frames: Frames) -> Frames:
        widths = [(0, int(axis - 2 in self.closed)) for axis in range(frames.ndim)]
        return jnp.pad(self.normalisation.undo(frames), widths, mode="wrap")

    def periodic_shape(self, shape: Shape, walled: tuple[int, ...]) -> Shape:
        """The grid on which a network sees states that are stored on `shape`."""
        return tuple((n - (a in self.closed)) * (1 + (a in walled)) for a, n in enumerate(shape))
