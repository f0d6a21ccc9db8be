"""A trained model as users hold it, and the file that it is saved in."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import ArrayLike

from imno_jax.arrays import Frames, HostFrames, PyTree, Shape, States
from imno_jax.checks import check_states, check_steps, is_traced
from imno_jax.data.examination import Normalisation
from imno_jax.devices import map_batch
from imno_jax.errors import DivergenceError, InputError, describe_shape
from imno_jax.files import atomic
from imno_jax.layers.domain import Domain
from imno_jax.models import build
from imno_jax.models.base import Model
from imno_jax.models.rollout import Forecast, begin, proceed, rollout
from imno_jax.spectral import Modes

FORMAT_VERSION = 1
MODEL_FILE = "model.npz"
STREAM_VALUES = 2**20


@dataclass(frozen=True)
class Description:
    """What ties a network to the physical data.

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Surrogate:
    """A trained model. Its methods are pure functions that `jit`, `vmap` and `grad` accept.

    It is a pytree whose leaves are the weights. `card` holds the run's config, as JSON.
    """

    params: PyTree = field(repr=False)
    network: Model = field(metadata={"static": True})
    description: Description = field(metadata={"static": True})
    card: str = field(repr=False, metadata={"static": True})

    @property
    def config(self) -> dict[str, Any]:
        return json.loads(self.card)

    @property
    def parameter_count(self) -> int:
        """In real numbers: a complex weight counts twice."""
        return sum(x.size for x in jax.tree.leaves(self.params))

    def __call__(self, u: ArrayLike) -> States:
        """One step."""
        return self.rollout(u, 1)[:, 1]

    def rollout(self, u0: ArrayLike, steps: int) -> Frames:
        """Forecast from states of shape (batch, *space, channels), in physical units.

        Returns (batch, steps + 1, *space, channels), frame 0 being `u0`. Outside `jit`, `vmap` and
        `grad`, a forecast that stops being finite raises `DivergenceError`.
        """
        u0 = self._check(u0)
        check_steps(steps, u0.nbytes)
        if is_traced(u0, self):
            return _with_start(self, u0, steps)
        frames = map_batch(partial(_with_start, steps=steps), self, np.asarray(u0))
        return jnp.asarray(_check_finite(frames, first_step=0))

    def forecast(self, u0: ArrayLike, steps: int, extras: bool = True) -> Forecast:
        """The frames after `u0`, finite or not, and an IMNO's extras "manifold" and "latent"."""
        u0 = self._check(u0)
        check_steps(steps, u0.nbytes)
        return _forecast(self, u0, steps, extras)

    def stream(self, u0: ArrayLike, steps: int) -> Iterator[HostFrames]:
        """Yield the frames after `u0` a few at a time, in constant memory."""
        u0 = self._check(u0)
        check_steps(steps)
        block = max(self.network.block, 1)
        size = block * -(-max(1, min(steps, 256, STREAM_VALUES // u0.size)) // block)
        carry = _begin(self, u0)
        for done in range(0, steps, size):
            carry, frames = _proceed(self, carry, size)
            yield _check_finite(np.asarray(frames)[:, : steps - done], first_step=done + 1)

    def export(self, steps: int, shape: Shape | None = None) -> "jax.export.Exported":
        """The rollout as a `jax.export` program for one grid and any batch size."""
        (batch,) = jax.export.symbolic_shape("batch")
        size = (batch, *(shape or self.description.shape), len(self.description.channels))
        function = jax.jit(lambda u0: _with_start(self, u0, steps))
        return jax.export.export(function)(jax.ShapeDtypeStruct(size, jnp.float32))

    def save(self, path: str | Path) -> None:
        """Write one file that holds everything that `load` needs."""
        domain = self.network.domain
        header = {
            "format": FORMAT_VERSION,
            "config": self.config,
            "settings": {key: getattr(self.network, key) for key in self.network.defaults(domain)},
            "domain": asdict(domain),
            "description": asdict(self.description),
        }
        weights = flatten_dict(self.params, sep="/")
        with atomic(Path(path).expanduser()) as scratch, scratch.open("wb") as file:
            np.savez(file, header=json.dumps(header), **weights)

    def _check(self, u0: ArrayLike) -> States:
        domain, description = self.network.domain, self.description
        u0 = check_states(u0, domain.ndim, domain.channels)
        shape = u0.shape[1:-1]
        if self.network.fixed_grid and shape != description.shape:
            raise InputError(
                f"This model only runs on the grid that it was trained on, "
                f"{describe_shape(description.shape)} points, not {describe_shape(shape)}."
            )
        for axis in description.closed if shape != description.shape and not is_traced(u0) else ():
            first, last = np.take(description.normalisation.apply(u0), [0, -1], 1 + axis).swapaxes(
                0, 1 + axis
            )
            if np.abs(first - last).max() > 1e-3:
                raise InputError(
                    f"This model's states end on a copy of their first point along axis {axis}."
                )
        seen = [
            (n - (a in description.closed)) * (1 + (a in domain.walled))
            for a, n in enumerate(shape)
        ]
        for name in ("modes", "encoder_modes", "decoder_modes"):
            Modes.lowest(getattr(self.network, name, 0), tuple(seen))
        return u0


def load(path: str | Path) -> Surrogate:
    """Load a run folder's best model, or a file written by `Surrogate.save`."""
    path = Path(path).expanduser()
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"There is no trained model at {path}. `imno train` makes one.")
    try:
        with np.load(file, allow_pickle=False) as stored:
            header = json.loads(str(stored["header"]))
            weights = {key: stored[key] for key in stored if key != "header"}
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is damaged, or is not an imno-jax model.") from error
    if header["format"] > FORMAT_VERSION:
        raise InputError(f"{file} was written by a newer imno-jax. Upgrade to load it.")
    description = _frozen(header["description"])
    description["normalisation"] = Normalisation(**description["normalisation"])
    domain = Domain(**_frozen(header["domain"]))
    network = build(header["config"]["model"]["name"], domain, header["settings"])
    params = jax.device_put(unflatten_dict(weights, sep="/"))
    return Surrogate(params, network, Description(**description), json.dumps(header["config"]))


def _frozen(value: Any) -> Any:
    """JSON's lists as tuples again."""
    if isinstance(value, Mapping):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _check_finite(frames: HostFrames, first_step: int) -> HostFrames:
    broken = ~np.isfinite(frames).all(axis=tuple(range(2, frames.ndim)))
    if broken.any():
        step, trajectory = np.argwhere(broken.T)[0]
        raise DivergenceError(
            f"The forecast of trajectory {trajectory} diverged at step {first_step + step}. "
            "Its state may be unlike those that the model was trained on."
        )
    return frames


@partial(jax.jit, static_argnums=(2, 3))
def _forecast(model: Surrogate, u0: States, steps: int, keep_extras: bool) -> Forecast:
    description = model.description
    frames, extras = rollout(model.network, model.params, description.to_network(u0), steps)
    if "manifold" in extras:
        extras = extras | {"manifold": description.from_network(extras["manifold"])}
    return Forecast(description.from_network(frames), extras if keep_extras else {})


@partial(jax.jit, static_argnames="steps")
def _with_start(model: Surrogate, u0: States, steps: int) -> Frames:
    return jnp.concatenate([u0[:, None], _forecast(model, u0, steps, False).frames], axis=1)


@jax.jit
def _begin(model: Surrogate, u0: States) -> PyTree:
    return begin(model.network, model.params, model.description.to_network(u0))


@partial(jax.jit, static_argnums=2)
def _proceed(model: Surrogate, carry: PyTree, steps: int) -> tuple[PyTree, Frames]:
    carry, forecast = proceed(model.network, model.params, carry, steps)
    return carry, model.description.from_network(forecast.frames)
