"""A request for a forecast: its checks, its warnings, and its result as physical fields."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from imno_jax.core.arrays import HostFrames, PyTree, Shape
from imno_jax.core.checks import as_array, is_traced
from imno_jax.core.devices import on_cpu
from imno_jax.core.errors import DivergenceError, InputError, describe_range
from imno_jax.inference.card import Card
from imno_jax.models.base import Model
from imno_jax.models.rollout import MOST_TRIMMED_STEPS, Forecast
from imno_jax.schema import codec
from imno_jax.schema.description import Description
from imno_jax.spectral import Modes

DEVICE_VALUES = 2**28
FAMILIAR = 0.05
"""The training data are a sample, so ordinary states may pass their range by this share of it."""


@dataclass(frozen=True)
class Request:
    """The physical fields that a forecast starts from, as (batch, history, ...), and its inputs."""

    description: Description
    network: Model
    past: Any
    inputs: codec.Named

    @classmethod
    def checked(
        cls,
        description: Description,
        network: Model,
        u0: Any,
        steps: int,
        inputs: Mapping[str, Any] | None,
    ) -> Self:
        """From the user's arrays. `u0` may have a time axis, of which the last frames are used."""
        u0, history = as_array(u0), network.domain.history
        if u0.ndim == description.ndim + 3 and u0.shape[1]:
            frames = [u0[:, time] for time in range(u0.shape[1])[-history:]]
        else:
            frames = [u0]
        frames = [codec.physical_states(description, u, network.domain.masked) for u in frames]
        past = frames[0].__array_namespace__().stack(frames, axis=1)
        shape = past.shape[2:-1]
        check_grid(description, network, shape)
        named = codec.physical_inputs(description, inputs or {}, past.shape[0], steps, shape)
        request = cls(description, network, past, named)
        if not is_traced(past):
            request.check_values()
        return request

    def check_values(self) -> None:
        description, start = self.description, np.asarray(self.start)
        outside = np.isnan(start)
        if outside.reshape(len(start), -1).all(axis=1).any():
            raise InputError("A state holds nothing but NaN.")
        codec.check_finite_inputs(self.inputs, outside.any(axis=-1))
        for axis in description.repeated_ends if start.shape[1:-1] != description.shape else ():
            ends = np.take(description.normalisation.apply(start), [0, -1], 1 + axis)
            if np.abs(np.diff(ends, axis=1 + axis)).max() > 1e-3 + 10 * description.noise:
                raise InputError(
                    f"This model's states end on a copy of their first point along axis {axis}."
                )

    @property
    def start(self) -> Any:
        """Frame 0 of the forecast."""
        return self.past[:, -1]

    def can_stay_on_device(self, steps: int) -> bool:
        """Whether an accelerator should make and keep the whole forecast.

        Several of them share out a NumPy batch through the host. A JAX array says where it belongs.
        """
        has_place = isinstance(self.past, jax.Array) or jax.local_device_count() == 1
        fits = self.past.dtype == np.float32 and steps * self.start.size <= DEVICE_VALUES
        return not on_cpu() and has_place and fits

    def for_network(self, card: Card) -> tuple[Any, codec.ByKind]:
        """The past and the inputs. A past that is too short repeats its first frame."""
        past, history = codec.to_network(self.description, self.past), self.network.domain.history
        if (given := past.shape[1]) < history:
            needed = f"This model reads {history} frames, as (batch, {history}, *space, channels)"
            if card.single_state_error is None:
                raise InputError(
                    f"{needed}. From fewer, its forecasts are no better than persistence."
                )
            warnings.warn(
                f"{needed}. From one it errs by about {card.single_state_error:.1%}.", stacklevel=4
            )
            past = past[:, np.maximum(np.arange(given - history, given), 0)]
        return past, codec.inputs_to_network(self.description, self.inputs)

    def physical(self, frames: Any, params: PyTree) -> Any:
        """The network's frames as physical fields, as precise as the states that were given."""
        dtype = self.past.dtype if isinstance(frames, np.ndarray) else None
        frames, held = codec.from_network(self.description, frames, dtype), params.get("held")
        if held is None or "held" not in self.network.active_guards():
            return frames
        xp = frames.__array_namespace__()
        held = xp.asarray(held)[..., 0, :]
        if self.network.domain.held_points:
            if frames.shape[2:-1] != self.description.shape:
                return frames
            held = xp.pad(
                held,
                [(0, n - m) for n, m in zip(frames.shape[2:], held.shape, strict=True)],
                "wrap",
            )
        # Normalising and undoing it would round what should not change at all.
        return xp.where((held > 0) & ~xp.isnan(frames), self.start[:, None], frames)

    def checked_pieces(
        self, pieces: Iterator[Forecast], every: int = 1, first_row: int = 0
    ) -> Iterator[HostFrames]:
        """Pass on frames that are `every` steps apart, until a forecast diverges."""
        step = every
        inside = ~np.isnan(codec.to_network(self.description, np.asarray(self.start)))[:, None]
        for frames, extras in pieces:
            sums = np.where(inside, frames, 0) if self.network.domain.masked else frames
            with np.errstate(all="ignore"):
                broken = ~np.isfinite(sums.reshape(*frames.shape[:2], inside[0].size).sum(axis=-1))
            if broken.any():
                time, row = np.argwhere(broken.T)[0]
                held = "trimmed" in extras and extras["trimmed"][row, time, 0] > MOST_TRIMMED_STEPS
                cause = (
                    f"The bound has had to hold it for over {MOST_TRIMMED_STEPS} steps in a row: "
                    "it "
                    "is unstable, or grows as nothing in the training data did."
                    if held
                    else "Its state may be unlike those that the model was trained on."
                )
                raise DivergenceError(
                    f"The forecast of trajectory {first_row + row} diverged at step "
                    f"{step + every * time}. {cause}"
                )
            step += every * frames.shape[1]
            if frames.shape[1]:
                yield np.asarray(frames)

    def warn_if_unfamiliar(self, card: Card) -> None:
        """Say so where the states or the inputs leave their range in training."""

        def compare(what: str, x: np.ndarray, low: float, high: float, slack: float) -> None:
            slack += 2e-7 * max(abs(low), abs(high))
            least, most = np.fmin.reduce(x, axis=None), np.fmax.reduce(x, axis=None)
            if least < low - slack or most > high + slack:
                warnings.warn(
                    f"The model was trained on {what} {describe_range(low, high)}, and is given "
                    f"{least if least < low - slack else most:.7g}, which is outside that range. "
                    "Its forecast may be poor.",
                    stacklevel=5,
                )

        description, start = self.description, np.asarray(self.start)
        for c, (name, valid) in enumerate((card.valid or {}).items()):
            u = start[..., c].reshape(len(start), -1)
            is_steady = description.deviations is not None and not description.deviations[c]
            slack = np.ptp(valid["values"]) * (1e-3 if is_steady else FAMILIAR)
            found = {"values": u, "means": np.nanmean(u, axis=1, dtype=float)}
            for kind in ["values"] if is_steady else found:
                low, high = valid[kind]
                compare(f"{kind} of {name}", found[kind], low, high, slack)
        for spec in description.inputs:
            if not spec.period:
                slack = 1e-3 * (spec.high - spec.low)
                x = np.asarray(self.inputs[spec.name])
                if x.ndim > 3:  # values under the mask have no effect
                    x = np.where(np.isnan(start).any(axis=-1)[:, None, ..., None], np.nan, x)
                compare(spec.name, x, spec.low, spec.high, slack)


def check_grid(description: Description, network: Model, shape: Shape) -> None:
    """Refuse a grid, in our order of the axes, that the model cannot run on."""
    domain, own = network.domain, description.shape
    # Data do not say where their walls lie, so another grid would put them somewhere else.
    is_fixed = network.fixed_grid or domain.masked or (domain.held_points and network.mirrors)
    for axis in domain.space if is_fixed else domain.walled:
        if shape[axis] != own[axis]:
            raise InputError(
                f"Along axis {description.layout.as_ours(domain.space)[axis]} this model only runs "
                f"on the grid that it was trained on, {own[axis]} points, not {shape[axis]}."
            )
    if shape != own and shape == own[::-1]:
        raise InputError(
            f"The states' axes are swapped: this model takes {description.layout.ordered(own)} "
            "points."
        )
    for name in ("modes", "encoder_modes", "decoder_modes") if shape != own else ():
        if isinstance(modes := getattr(network, name, 0), int):
            Modes.lowest(modes, domain.mirrored(description.inner_shape(shape)))


def as_result(frames: np.ndarray) -> Any:
    """A JAX array, unless JAX would have to round it."""
    is_kept = jax.dtypes.canonicalize_dtype(frames.dtype) == frames.dtype
    return jax.device_put(frames, may_alias=True) if is_kept else frames
