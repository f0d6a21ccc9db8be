"""A trained model as users hold it."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from imno_jax.core.arrays import Frames, HostFrames, PyTree, Shape, States
from imno_jax.core.checks import check_steps, is_traced
from imno_jax.core.errors import InputError
from imno_jax.inference import storage
from imno_jax.inference.card import Card
from imno_jax.inference.equation import equation_text
from imno_jax.inference.fast_forward import fast_forward_pieces
from imno_jax.inference.manifold import InertialManifold
from imno_jax.inference.requests import Request, as_result, check_grid
from imno_jax.inference.streaming import stream_forecast
from imno_jax.models.base import Model
from imno_jax.models.rollout import Forecast, rollout
from imno_jax.schema.codec import ByKind
from imno_jax.schema.description import IN_SPACE, IN_TIME, Description

Named = Mapping[str, ArrayLike] | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Surrogate:
    """A trained model. Its methods are pure functions that `jit`, `vmap` and `grad` accept.

    It is a pytree whose leaves are the weights. Its arrays have the orientation and the units of
    the data that it was trained on.

    Example:
        >>> model = load("burgers")
        >>> u0 = np.sin(2 * np.pi * np.arange(256) / 256)[None, :, None]
        >>> model.rollout(0.5 * u0, steps=40).shape
        (1, 41, 256, 1)
    """

    params: PyTree = field(repr=False)
    network: Model = field(metadata={"static": True})
    description: Description = field(metadata={"static": True})
    card: Card = field(repr=False, metadata={"static": True})

    @property
    def config(self) -> Mapping[str, Any]:
        """Every setting of the run that made it."""
        return self.card.config

    @property
    def history(self) -> int:
        """The frames that a forecast starts from: 1 for most models."""
        return self.network.domain.history

    @property
    def equation(self) -> str | None:
        """The equation that was learnt, in the data's units, if held-out frames support one."""
        flow = self.network.domain.flow
        return equation_text(flow, self.description) if flow and flow.is_supported else None

    @property
    def manifold(self) -> InertialManifold:
        """The reduced model inside an `imno_plus`."""
        if not self.network.has_own_manifold:
            raise InputError("Only imno_plus has a manifold that stands alone.")
        return InertialManifold(self.params["manifold"], self.network.reduced(), self.description)  # type: ignore[arg-type]

    @property
    def parameter_count(self) -> int:
        """In real numbers: a complex weight counts twice."""
        return sum(x.size for x in jax.tree.leaves(self.params))

    def __call__(self, u: ArrayLike, inputs: Named = None) -> States:
        """The states one step after `u`. The arguments are those of `rollout`."""
        return self.rollout(u, 1, inputs=inputs)[:, 1]

    def rollout(
        self,
        u0: ArrayLike,
        steps: int,
        fast_forward: bool = False,
        every: int = 1,
        inputs: Named = None,
    ) -> Frames:
        """Forecast from some states.

        Args:
            u0: (batch, *space, channels), or (batch, frames, *space, channels) to give the frames
                before it too. NaN marks points outside the domain, if the training data had any.
            steps: How many steps to take.
            fast_forward: Let the manifold carry on each trajectory that has settled onto it.
            every: Keep only every k-th frame.
            inputs: By name: a parameter as (batch,), a signal as (batch, steps + 1), a steady field
                as (batch, *space), a forcing as (batch, steps + 1, *space). Leave out the batch
                axis to give all the same.

        Returns:
            (batch, steps // every + 1, *space, channels), frame 0 being the last state of `u0`.
            It is a JAX array, or NumPy's where `u0` is in double precision and JAX is not.

        Raises:
            DivergenceError: If a forecast blows up, or the bound has to keep holding it. Under
                `jit`, `vmap` and `grad` it turns to NaN instead.
        """
        check_steps(steps, every=every)
        request = self.request(u0, steps, inputs)
        if is_traced(request.past, request.inputs, self):
            if fast_forward:
                raise InputError("A fast-forward decides as it goes, so it cannot be transformed.")
            return self._on_device(request, steps)[:, ::every]
        check_steps(steps, request.start.nbytes, every)
        if request.can_stay_on_device(steps) and not fast_forward:
            whole = self._on_device(request, steps)
            # Otherwise the way through the host says which forecast diverged, and why.
            if jnp.all(jnp.isfinite(whole) == jnp.isfinite(whole[:, :1])):
                request.warn_if_unfamiliar(self.card)
                return whole[:, ::every]
        frames = _aligned(
            (len(request.start), steps // every + 1, *request.start.shape[1:]),
            request.start.dtype,
        )
        filled = 1
        frames[:, 0] = request.start
        for piece in self.pieces(request, steps, fast_forward, every):
            frames[:, filled : filled + piece.shape[1]] = piece
            filled += piece.shape[1]
        return as_result(self._outward(frames))

    def forecast(
        self, u0: ArrayLike, steps: int, extras: bool = True, inputs: Named = None
    ) -> Forecast:
        """As `rollout`, but without frame 0, and with no error where a forecast diverges.

        Returns:
            (frames, extras). With `extras`, those of an IMNO are its "manifold" part and its
            "latent" path.
        """
        check_steps(steps)
        request = self.request(u0, steps, inputs)
        check_steps(steps, request.start.nbytes)
        frames, found = self.answer(request, steps, extras)
        if "manifold" in found:
            found["manifold"] = self._outward(found["manifold"])
        result = Forecast(self._outward(frames), found)
        return jax.tree.map(as_result, result) if isinstance(frames, np.ndarray) else result

    def stream(
        self,
        u0: ArrayLike,
        steps: int,
        fast_forward: bool = False,
        every: int = 1,
        inputs: Named = None,
    ) -> Iterator[HostFrames]:
        """Yield the frames of `rollout` after frame 0, a few at a time, in constant memory."""
        check_steps(steps, every=every)
        return map(
            self._outward, self.pieces(self.request(u0, steps, inputs), steps, fast_forward, every)
        )

    def expected_error(self, steps: int) -> np.ndarray:
        """The error that 90% of forecasts stay under, at each lead time from 1 to `steps`.

        It is a frame's RMS error over the channel's deviation in training, averaged over the
        channels. It comes from validation forecasts, and is NaN past their horizon.
        """
        check_steps(steps, 8)
        known = np.array(self.card.expected_error or [], float)[:steps]
        return np.pad(known, (0, steps - len(known)), constant_values=np.nan)

    def export(self, steps: int, shape: Shape | None = None) -> "jax.export.Exported":
        """The rollout as a `jax.export` program, for any batch size.

        Args:
            steps: The length of its forecasts.
            shape: Its grid, if not that of the training data.

        Returns:
            A program that takes `u0` in single precision, with a time axis if the model has a
            history. If the model has inputs, it also takes a dict of them, each with a batch axis.
        """
        description, layout = self.description, self.description.layout
        shape = shape or layout.ordered(description.shape)
        check_steps(steps)
        if np.shape(shape) != (description.ndim,):
            raise InputError(f"This model is {description.ndim}D, so {shape} is not a grid for it.")
        check_grid(description, self.network, layout.as_ours(tuple(shape)))
        (batch,) = jax.export.symbolic_shape("batch")
        lead = (batch, self.history) if self.history > 1 else (batch,)
        size = (*lead, *shape, len(description.channels) - len(layout.complex))
        u0 = jax.ShapeDtypeStruct(size, jnp.complex64 if layout.complex else jnp.float32)
        inputs = {}
        for spec in description.inputs:
            time = [steps + 1] if spec.kind in IN_TIME else []
            space = shape if spec.kind in IN_SPACE else ()
            components = [spec.components] if spec.components > 1 else []
            inputs[spec.name] = jax.ShapeDtypeStruct(
                (batch, *time, *space, *components), jnp.float32
            )
        function = jax.jit(lambda u0, inputs=None: self.rollout(u0, steps, inputs=inputs))
        return jax.export.export(function)(*((u0, inputs) if inputs else (u0,)))

    def save(self, path: str | Path) -> None:
        """Write one file, at `path`, that holds everything that `load` needs."""
        storage.write_model(
            Path(path).expanduser(), self.params, self.network, self.description, self.card
        )

    def request(self, u0: ArrayLike, steps: int, inputs: Named) -> Request:
        """The arguments of `rollout`, checked and as physical fields."""
        return Request.checked(self.description, self.network, u0, steps, inputs)

    def answer(self, request: Request, steps: int, extras: bool = False) -> Forecast:
        """The physical fields after a request's start, finite or not."""
        past, inputs = request.for_network(self.card)
        if is_traced(past, inputs, self) or not steps:
            frames, found = _rollout(self.network, self.params, past, steps, inputs)
        else:
            pieces = stream_forecast(
                self.network, self.params, np.asarray(past), jax.device_get(inputs), steps, extras
            )
            frames, found = jax.tree.map(lambda *x: np.concatenate(x, axis=1), *pieces)
        found = {name: x for name, x in found.items() if extras and name != "trimmed"}
        if "manifold" in found:
            found["manifold"] = request.physical(found["manifold"], {})
        return Forecast(request.physical(frames, self.params), found)

    def pieces(
        self, request: Request, steps: int, fast_forward: bool, every: int, first_row: int = 0
    ) -> Iterator[HostFrames]:
        """Every `every`-th physical field after a request's start, until one diverges."""
        request.warn_if_unfamiliar(self.card)
        past, inputs = jax.device_get(request.for_network(self.card))
        if fast_forward and self.card.switch is not None:
            found = fast_forward_pieces(
                self.network,
                self.params,
                self.manifold,
                self.card.switch,
                past,
                inputs,
                steps,
                every,
            )
            kept = request.checked_pieces(found, every, first_row)
        else:
            if fast_forward:
                warnings.warn(f"This model never fast-forwards. {self.card.manifold}", stacklevel=3)
            found = stream_forecast(self.network, self.params, past, inputs, steps - steps % every)
            kept = _thinned(request.checked_pieces(found, 1, first_row), every)
        return (request.physical(frames, self.params) for frames in kept)

    def _on_device(self, request: Request, steps: int) -> Frames:
        """The whole rollout from one compiled call."""
        past, inputs = request.for_network(self.card)
        later = _rollout(self.network, self.params, past, steps, inputs).frames
        frames = [request.start[:, None], request.physical(later, self.params)]
        return self._outward(jnp.concatenate(frames, axis=1))

    def _outward(self, frames: Any) -> Any:
        return self.description.layout.outward(frames, self.description.ndim)


def load(path: str | Path, model: Any = None) -> Surrogate:
    """Load a trained model.

    Args:
        path: A run's folder, a file written by `Surrogate.save`, or the name of a case.
        model: For a module of your own: its class, an instance, or "package.module:Class". Loading
            never imports code unless you name it here.

    Returns:
        The run's best model, the one in the file, or the one that is shipped for the case.

    Example:
        >>> load("ks_4pi").description.shape
        (256,)
    """
    return Surrogate(*storage.read_model(storage.find_model(Path(path).expanduser()), model))


@partial(jax.jit, static_argnums=(0, 3))
def _rollout(network: Model, params: PyTree, past: Frames, steps: int, inputs: ByKind) -> Forecast:
    def forecast(params: PyTree, past: Frames, inputs: ByKind) -> Forecast:
        return rollout(network, params, past, steps, inputs)

    sharding = jax.typeof(past).sharding
    if not sharding.mesh.explicit_axes:
        return forecast(params, past, inputs)
    # On such a mesh each reshape would have to say how it is laid out. XLA can work that out.
    by_batch = sharding.update(spec=jax.P(sharding.spec[0]))
    return jax.sharding.auto_axes(forecast, out_sharding=by_batch)(params, past, inputs)


def _thinned(pieces: Iterator[HostFrames], every: int) -> Iterator[HostFrames]:
    done = 0
    for frames in pieces:
        if (kept := frames[:, (-done - 1) % every :: every]).shape[1]:
            yield kept
        done += frames.shape[1]


def _aligned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An empty array that JAX can adopt without a copy."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
