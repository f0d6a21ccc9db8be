"""What a model's fields and inputs are, in the user's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from imno_jax.core.arrays import Shape
from imno_jax.core.config import frozen

PARAMETER, SIGNAL, STEADY, FORCING = "parameter", "signal", "steady field", "forcing"
KINDS = (PARAMETER, SIGNAL, STEADY, FORCING)
IN_TIME, IN_SPACE = (SIGNAL, FORCING), (STEADY, FORCING)
CLOCKS = ("time_of_day", "time_of_year")
"""Signals that come from a time coordinate, as the share of the day or the year that has passed."""
HARMONICS = 2


@dataclass(frozen=True)
class Normalisation:
    """One offset and scale per channel, so that it holds on any grid."""

    offset: tuple[float, ...]
    scale: tuple[float, ...]

    @property
    def zeros(self) -> np.ndarray:
        """Where each channel's physical zero lies."""
        return -np.divide(self.offset, self.scale)

    def apply(self, u: Any) -> Any:
        """In JAX's precision. The offset goes before the cast, so that it costs no digits."""
        u = (u - np.asarray(self.offset, u.dtype)) / np.asarray(self.scale, u.dtype)
        return u.astype(jax.dtypes.canonicalize_dtype(u.dtype), copy=False)

    def undo(self, u: Any, dtype: Any = None) -> Any:
        dtype = dtype or u.dtype
        return u * np.asarray(self.scale, dtype) + np.asarray(self.offset, dtype)


@dataclass(frozen=True)
class Layout:
    """How the user's arrays differ from ours, which are real, with x, y and z ascending in turn.

    Attributes:
        order: Our axes in the user's order, or () where the two are the same.
        descending: The axes whose coordinates fall. None where that was never recorded.
        complex: The user's channels that are complex. Each is two of ours.
    """

    order: tuple[int, ...] = ()
    descending: tuple[int, ...] | None = ()
    complex: tuple[int, ...] = ()

    def ordered(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """One value per axis, from our order to the user's."""
        return tuple(values[axis] for axis in self.order or range(len(values)))

    def as_ours(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Undo `ordered`."""
        return tuple(values[place] for place in np.argsort(self.order or range(len(values))))

    def transposed(self, u: Any, inward: bool) -> Any:
        """(..., *space, channels) from the user's order of the axes to ours, or the other way."""
        first = u.ndim - 1 - len(self.order)
        space = (self.as_ours if inward else self.ordered)(tuple(range(first, u.ndim - 1)))
        return u.transpose(*range(first), *space, u.ndim - 1) if self.order else u

    def flipped(self, u: Any, ndim: int) -> Any:
        """Reverse the descending axes of (..., *space, channels) in our order."""
        cuts = (slice(None, None, -1 if a in (self.descending or ()) else 1) for a in range(ndim))
        return u[..., *cuts, :] if self.descending else u

    def inward(self, u: Any, ndim: int) -> Any:
        """The user's (..., *space, channels) as ours."""
        u = self.flipped(self.transposed(u, inward=True), ndim)
        if not self.complex:
            return u
        parts = []
        for index in range(u.shape[-1]):
            channel = u[..., index]
            parts += [channel.real, channel.imag] if index in self.complex else [channel.real]
        return u.__array_namespace__().stack(parts, axis=-1)

    def outward(self, u: Any, ndim: int) -> Any:
        """Our (..., *space, channels) as the user's."""
        if self.complex:
            parts, channels = iter(range(u.shape[-1])), []
            for index in range(u.shape[-1] - len(self.complex)):
                real = u[..., next(parts)]
                channels.append(real + 1j * u[..., next(parts)] if index in self.complex else real)
            u = u.__array_namespace__().stack(channels, axis=-1)
        return self.transposed(self.flipped(u, ndim), inward=False)


@dataclass(frozen=True)
class Input:
    """Something that is given to a forecast, and never forecast itself.

    Attributes:
        kind: One of `KINDS`.
        normalisation: With an entry for each component.
        low, high: Its range in training.
        period: For a signal that counts up and wraps round, as the hour does, the size of a turn.
    """

    name: str
    kind: str
    normalisation: Normalisation
    low: float
    high: float
    period: float | None = None

    @property
    def components(self) -> int:
        return len(self.normalisation.offset)

    @property
    def features(self) -> int:
        """The numbers that a network sees of it. A clock is the sines and cosines of a turn."""
        return 2 * HARMONICS if self.period else self.components


@dataclass(frozen=True)
class Description:
    """The data's channels, grid and units. Axes are in our order: x, y, z.

    Attributes:
        channels: The names of the real channels. A complex field is two.
        shape: The grid of the data, as stored.
        repeated_ends: Periodic axes that are stored with both end points.
        dt, lengths: The frame step and the size of the domain, where the data state them.
        time_unit: The unit of `dt` in seconds, where the data state it.
        units: Those of each channel, where the data state them.
        deviations: Each channel's standard deviation in training, or 0 if it never changes in time.
        noise: The RMS of white noise in the data, over the deviation.
        standardised: Whether the papers' error is taken in normalised units.
        fingerprint: That of the training data.
        drawn: For generated data, their case, seed and number of trajectories.
    """

    channels: tuple[str, ...]
    shape: Shape
    normalisation: Normalisation
    repeated_ends: tuple[int, ...] = ()
    dt: float | None = None
    lengths: tuple[float, ...] | None = None
    time_unit: float | None = None
    units: tuple[str, ...] = ()
    layout: Layout = field(default_factory=Layout)
    inputs: tuple[Input, ...] = ()
    deviations: tuple[float, ...] | None = None
    noise: float = 0.0
    standardised: bool = False
    fingerprint: str = field(default="", compare=False)
    drawn: tuple[Any, ...] | None = field(default=None, compare=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def inner_shape(self, shape: Shape) -> Shape:
        """A stored grid without its repeated end points."""
        return tuple(n - (axis in self.repeated_ends) for axis, n in enumerate(shape))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        own = frozen(stored)
        own["normalisation"] = Normalisation(**own["normalisation"])
        own["layout"] = Layout(**own["layout"])
        own["inputs"] = tuple(
            Input(**x | {"normalisation": Normalisation(**x["normalisation"])})
            for x in own["inputs"]
        )
        return cls(**own)
