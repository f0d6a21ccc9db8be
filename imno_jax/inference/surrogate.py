"""A trained model as users hold it, and the file that it is saved in."""

import json
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import ArrayLike

from imno_jax.core.arrays import Frames, HostFrames, PyTree, Shape, States
from imno_jax.core.checks import check_states, check_steps, is_traced
from imno_jax.core.devices import map_batch
from imno_jax.core.errors import InputError, check_name
from imno_jax.core.files import atomic
from imno_jax.data.survey import Normalisation, ranges
from imno_jax.inference.card import Card
from imno_jax.inference.fast_forward import settle_and_coast
from imno_jax.inference.manifold import Reduction
from imno_jax.inference.streaming import check_finite, checked, collect, step_by_step
from imno_jax.models import build
from imno_jax.models.base import Model
from imno_jax.models.plus.reduced import ReducedModel
from imno_jax.models.rollout import Forecast, rollout
from imno_jax.schema.description import Description
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes

FORMAT_VERSION = 1
MODEL_FILE = "model.npz"
ZOO = Path(__file__).parents[1] / "zoo"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Surrogate:
    """A trained model. Its methods are pure functions that `jit`, `vmap` and `grad` accept.

    It is a pytree whose leaves are the weights.
    """

    params: PyTree = field(repr=False)
    network: Model = field(metadata={"static": True})
    description: Description = field(metadata={"static": True})
    card: Card = field(repr=False, metadata={"static": True})

    @property
    def config(self) -> Mapping[str, Any]:
        return self.card.config

    @property
    def manifold(self) -> Reduction:
        """The reduced model inside an `imno_plus`."""
        network = self.network.reduced()
        if not isinstance(network, ReducedModel):
            raise InputError("Only imno_plus has a manifold that stands alone.")
        return Reduction(self.params["manifold"], network, self.description)

    @property
    def parameter_count(self) -> int:
        """In real numbers: a complex weight counts twice."""
        return sum(x.size for x in jax.tree.leaves(self.params))

    def __call__(self, u: ArrayLike) -> States:
        """One step."""
        return self.rollout(u, 1)[:, 1]

    def rollout(
        self, u0: ArrayLike, steps: int, fast_forward: bool = False, every: int = 1
    ) -> Frames:
        """Forecast from states of shape (batch, *space, channels), in physical units.

        Returns (batch, steps // every + 1, *space, channels), frame 0 being `u0`. With
        `fast_forward`, the manifold carries on each trajectory that has settled onto it. Outside
        `jit`, `vmap` and `grad`, a forecast that stops being finite raises `DivergenceError`.
        """
        u0 = self._check(u0)
        check_steps(steps, u0.nbytes, every)
        if is_traced(u0, self):
            if fast_forward:
                raise InputError("A fast-forward decides as it goes, so it cannot be transformed.")
            return _with_start(self, u0, steps)[:, ::every]
        self._warn_if_unfamiliar(u0)
        stepper = self._stepper(fast_forward)
        if stepper is settle_and_coast or every > 1:
            return collect(partial(stepper, self), np.asarray(u0), steps, every)
        frames = map_batch(partial(_with_start, steps=steps), self, np.asarray(u0))
        return jnp.asarray(check_finite(frames, first_step=0))

    def forecast(self, u0: ArrayLike, steps: int, extras: bool = True) -> Forecast:
        """The frames after `u0`, finite or not, and an IMNO's extras "manifold" and "latent"."""
        u0 = self._check(u0)
        check_steps(steps, u0.nbytes)
        return _forecast(self, u0, steps, extras)

    def stream(
        self, u0: ArrayLike, steps: int, fast_forward: bool = False, every: int = 1
    ) -> Iterator[HostFrames]:
        """Yield the frames of `rollout` after `u0`, a few at a time, in constant memory."""
        u0 = self._check(u0)
        check_steps(steps, every=every)
        self._warn_if_unfamiliar(u0)
        return checked(self._stepper(fast_forward)(self, u0, steps, every), every)

    def export(self, steps: int, shape: Shape | None = None) -> "jax.export.Exported":
        """The rollout as a `jax.export` program for one grid and any batch size."""
        shape = shape or self.description.shape
        check_steps(steps)
        self._check_grid(shape)
        (batch,) = jax.export.symbolic_shape("batch")
        size = (batch, *shape, len(self.description.channels))
        function = jax.jit(lambda u0: _with_start(self, u0, steps))
        return jax.export.export(function)(jax.ShapeDtypeStruct(size, jnp.float32))

    def save(self, path: str | Path) -> None:
        """Write one file that holds everything that `load` needs."""
        domain = self.network.domain
        header = {
            "format": FORMAT_VERSION,
            "card": asdict(self.card),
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
        self._check_grid(shape)
        for axis in description.closed if shape != description.shape and not is_traced(u0) else ():
            ends = np.take(description.normalisation.apply(u0), [0, -1], 1 + axis)
            if np.abs(np.diff(ends, axis=1 + axis)).max() > 1e-3:
                raise InputError(
                    f"This model's states end on a copy of their first point along axis {axis}."
                )
        return u0

    def _check_grid(self, shape: Shape) -> None:
        domain, own = self.network.domain, self.description.shape
        if np.shape(shape) != (domain.ndim,):
            raise InputError(f"This model is {domain.ndim}D, so {shape} is not a grid for it.")
        # Data do not say where their walls lie, so another grid would put them somewhere else.
        for axis in domain.space if self.network.fixed_grid else domain.walled:
            if shape[axis] != own[axis]:
                raise InputError(
                    f"Along axis {axis} this model only runs on the grid that it was trained on, "
                    f"{own[axis]} points, not {shape[axis]}."
                )
        seen = self.description.periodic_shape(shape, domain.walled)
        for name in ("modes", "encoder_modes", "decoder_modes"):
            Modes.lowest(getattr(self.network, name, 0), seen)

    def _stepper(self, fast_forward: bool) -> Callable[..., Iterator[HostFrames]]:
        if fast_forward and self.card.switch is None:
            warnings.warn(f"This model never fast-forwards. {self.card.manifold}", stacklevel=3)
        return settle_and_coast if fast_forward and self.card.switch is not None else step_by_step

    def _warn_if_unfamiliar(self, u0: States) -> None:
        """A bounded model would otherwise give a calm, wrong answer."""
        found = ranges([np.asarray(u0)[None]], self.description.channels)
        for name, valid in (self.card.valid or {}).items():
            slack = np.ptp(valid["values"]) / 4 + 1e-6 * np.abs(valid["values"]).max()
            for kind, (low, high) in valid.items():
                if found[name][kind][0] < low - slack or found[name][kind][1] > high + slack:
                    warnings.warn(
                        f"The model was trained on {kind} of {name} from {low:.3g} to {high:.3g}. "
                        "Its forecasts of states far outside that range are not to be trusted.",
                        stacklevel=3,
                    )


def load(path: str | Path) -> Surrogate:
    """Load a run folder's best model, a file written by `Surrogate.save`, or a case's own model."""
    path = Path(path).expanduser()
    file = path / MODEL_FILE if path.is_dir() else path
    unfinished = (path / "run.json").exists()
    if not (file.is_file() or unfinished or path.suffix) and len(path.parts) == 1:
        check_name(path.name, sorted(x.stem for x in ZOO.glob("*.npz")), "run or shipped model")
        file = ZOO / f"{path.name}.npz"
    if not file.is_file():
        raise InputError(f"There is no trained model at {path}. `imno train` makes one.")
    try:
        with np.load(file, allow_pickle=False) as stored:
            header = json.loads(str(stored["header"]))
            weights = {key: stored[key] for key in stored if key != "header"}
        newer = header["format"] > FORMAT_VERSION
        card = Card() if newer else Card(**header["card"])
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is damaged, or is not an imno-jax model.") from error
    if newer:
        raise InputError(f"{file} was written by a newer imno-jax. Upgrade to load it.")
    description = _frozen(header["description"])
    description["normalisation"] = Normalisation(**description["normalisation"])
    domain = Domain(**_frozen(header["domain"]))
    network = build(card.config["model"]["name"], domain, _frozen(header["settings"]))
    params = jax.device_put(unflatten_dict(weights, sep="/"))
    return Surrogate(params, network, Description(**description), card)


def _frozen(value: Any) -> Any:
    """JSON's lists as tuples again."""
    if isinstance(value, Mapping):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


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
