"""What a model knows about the fields that it forecasts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from imno_jax.core.arrays import Field, Shape
from imno_jax.core.config import frozen
from imno_jax.schema.flow import Flow

Reflection = tuple[int, tuple[int, ...]]
"""An axis to flip, and the sign that each channel then takes."""


@dataclass(frozen=True)
class Domain:
    """The training grid and the structure of the data, in normalised units.

    Attributes:
        shape: The grid that the model was trained on, before any mirroring.
        symmetric: Axes along which the dynamics commute with shifts.
        reflections: The mirror symmetries that training makes use of.
        walled: Axes that are not periodic.
        masked: Whether some points are outside the domain.
        conserved: Channels whose spatial mean does not change.
        end_weight: The weight in that mean of a point at a wall: 1, or 1/2 if it lies on the wall.
        drifting: Channels whose spatial mean does change.
        held_points: Whether some points of a channel never change, while others do.
        history: The frames that a step reads.
        parameters, signals, steady_fields, forcings: The number of inputs of each kind.
        floors: For each channel that fluctuates in proportion to its mean, a level below every
            sample's mean, and the level at which the fluctuations vanish. Empty for the others.
        fluctuations: Each channel's typical deviation from its spatial mean.
        misfit: The share of that which a linear step fails to predict, in the worst channel.
        flow: The equation that was learnt from the data, if the model uses one.
    """

    shape: Shape
    channels: int = 1
    symmetric: tuple[int, ...] = ()
    walled: tuple[int, ...] = ()
    masked: bool = False
    conserved: tuple[int, ...] = ()
    end_weight: float = 1.0
    drifting: tuple[int, ...] = ()
    held_points: bool = False
    history: int = 1
    parameters: int = 0
    signals: int = 0
    steady_fields: int = 0
    forcings: int = 0
    floors: tuple[tuple[float, ...], ...] = ()
    fluctuations: tuple[float, ...] = ()
    misfit: float = 0.0
    flow: Flow | None = None
    reflections: tuple[Reflection, ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        own = frozen(stored)
        return cls(**own | {"flow": Flow.from_json(own["flow"]) if own.get("flow") else None})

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
    def input_values(self) -> int:
        """The numbers that a step is given. It sees what varies in time at both its ends."""
        return self.parameters + 2 * self.signals

    @property
    def input_fields(self) -> int:
        return self.steady_fields + 2 * self.forcings

    @property
    def autonomous(self) -> bool:
        """Whether one frame and the parameters are all that the next frame depends on."""
        return not (self.signals or self.input_fields or self.masked) and self.history == 1

    @property
    def periodic_shape(self) -> Shape:
        """The grid of a mirrored field."""
        return self.mirrored(self.shape)

    def mirrored(self, shape: Shape) -> Shape:
        return tuple(2 * n if axis in self.walled else n for axis, n in enumerate(shape))

    def mirror(self, u: Any) -> Any:
        """Append a field's mirror image along each walled axis, which makes it periodic."""
        xp = u.__array_namespace__()
        for axis in self.walled:
            u = xp.concat([u, xp.flip(u, axis=axis)], axis=axis)
        return u

    def crop(self, u: Field) -> Field:
        """Undo `mirror`."""
        for axis in self.walled:
            u = jnp.split(u, 2, axis)[0]
        return u


def point_weights(shape: Shape, walled: tuple[int, ...], end_weight: float) -> np.ndarray:
    """The weight of each point in a spatial mean."""
    weights = np.ones(shape, np.float32)
    for axis in walled:
        np.moveaxis(weights, axis, 0)[[0, -1]] *= end_weight
    return weights


def positions(u: Field) -> Float[np.ndarray, "*space 1 axes"]:
    """x / L at the points of u."""
    axes = [np.arange(n) / n for n in u.shape[:-2]]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)[..., None, :]


def with_channels(u: Field, *more: Field | np.ndarray) -> Field:
    """Append channels, broadcasting them over space and batch."""
    filled = (jnp.broadcast_to(x, (*u.shape[:-1], x.shape[-1])).astype(u.dtype) for x in more)
    return jnp.concatenate([u, *filled], axis=-1)
