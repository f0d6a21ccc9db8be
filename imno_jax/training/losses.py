"""The loss of a window of frames."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Frames, PyTree
from imno_jax.core.config import TrainConfig
from imno_jax.core.errors import InputError
from imno_jax.models.base import Model, Patches
from imno_jax.models.losses import manifold_weights, relative_distance, squared_distance
from imno_jax.models.rollout import rollout
from imno_jax.schema.codec import ByKind
from imno_jax.schema.description import IN_TIME

MOST_STORED = 2**23
"""With more features than this in a batch of windows, a gradient recomputes each step."""

OwnLoss = Callable[[Frames, Frames], Array]
"""From a forecast and the truth, normalised, to a number or to one for each window."""


@dataclass(frozen=True)
class WindowLoss:
    """d(u, forecast; 1) + α d(u, manifold forecast; w), as in the IMNO paper's equation 11.

    The second term is only for a manifold that trains with the forecast. Equal losses share their
    compiled programs, so this holds no setting that it does not need.
    """

    model: Model
    distance: str | OwnLoss = "relative"
    alpha: float = 0.1
    gamma: float = 1.1
    w_max: float = 10.0

    @classmethod
    def of(cls, model: Model, config: TrainConfig, own: OwnLoss | None = None) -> Self:
        if config.loss == "custom" and own is None:
            raise InputError("This run has a loss of your own. Pass it as fit(loss=...).")
        return cls(model, own or config.loss, config.alpha, config.gamma, config.w_max)

    def __call__(self, params: PyTree, windows: tuple[Frames, ByKind]) -> Float[Array, " batch"]:
        """`windows` begin with the frames that the forecast starts from."""
        model, history = self.model, self.model.domain.history
        past, truth = jnp.split(windows[0], [history], axis=1)
        inputs = {
            kind: x[:, history - 1 :] if kind in IN_TIME else x for kind, x in windows[1].items()
        }
        steps = truth.shape[1]
        # A window is too short to leave the bound, which would only take time.
        unbounded = {name: x for name, x in params.items() if name != "bound"}
        if patches := model.on_patches():
            forecast = _within_true_rim(patches, unbounded, past, truth, inputs)
            return _between(self.distance, forecast, truth, np.ones(steps), masked=True)
        is_large = truth[..., 0].size * model.features_per_point > MOST_STORED
        recompute = is_large or model.domain.flow is not None
        forecast = rollout(model, unbounded, past, steps, inputs, recompute).frames
        loss = _between(self.distance, forecast, truth, np.ones(steps), model.domain.masked)
        if self.alpha and not model.has_own_manifold and (manifold := model.reduced()):
            on_manifold = rollout(manifold, params["manifold"], past, steps).frames
            weights = manifold_weights(steps, self.gamma, self.w_max)
            loss += self.alpha * _between(
                self.distance, on_manifold, truth, weights, model.domain.masked
            )
        return loss


def _between(
    distance: str | OwnLoss, forecast: Frames, truth: Frames, weights: np.ndarray, masked: bool
) -> Array:
    if masked:
        # The first frame's mask is the forecast's. A later NaN means that it has blown up.
        counted = ~(jnp.isnan(truth) | jnp.isnan(forecast[:, :1]))
        forecast, truth = jnp.where(counted, forecast, 0), jnp.where(counted, truth, 0)
    if callable(distance):
        return jax.vmap(lambda a, b: jnp.mean(distance(a[None], b[None])))(forecast, truth)
    measure = squared_distance if distance == "squared" else relative_distance
    return measure(forecast, truth, weights)


def _within_true_rim(
    patches: Patches, params: PyTree, past: Frames, truth: Frames, inputs: ByKind
) -> Frames:
    """The forecast of patches. A rim depends on points further out, so it follows the truth."""
    inner = np.subtract(past.shape[2:-1], 2 * np.array(patches.rim))
    is_inner = np.pad(np.ones(inner, bool), [(x, x) for x in patches.rim])[..., None]

    def step(past: Frames, time: Array) -> tuple[Frames, Array]:
        now = {
            kind: jax.lax.dynamic_slice_in_dim(x, time, 2, axis=1) if kind in IN_TIME else x
            for kind, x in inputs.items()
        }
        u = rollout(patches.model, params, past, 1, now).frames[:, 0]
        u = jnp.where(is_inner, u, truth[:, time])
        return jnp.concatenate([past[:, 1:], u[:, None]], axis=1), u

    return jax.lax.scan(step, past, jnp.arange(truth.shape[1]))[1].swapaxes(0, 1)
