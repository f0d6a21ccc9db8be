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
from imno_jax.models.base import Model
from imno_jax.models.losses import manifold_weights, relative_distance, squared_distance
from imno_jax.models.rollout import rollout
from imno_jax.schema.codec import ByKind
from imno_jax.schema.description import IN_TIME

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
        loss = self.between(
            rollout(model, unbounded, past, steps, inputs).frames, truth, np.ones(steps)
        )
        if self.alpha and not model.has_own_manifold and (manifold := model.reduced()):
            on_manifold = rollout(manifold, params["manifold"], past, steps).frames
            loss += self.alpha * self.between(
                on_manifold, truth, manifold_weights(steps, self.gamma, self.w_max)
            )
        return loss

    def between(self, forecast: Frames, truth: Frames, weights: np.ndarray) -> Array:
        if self.model.domain.masked:
            # The first frame's mask is the forecast's. A later NaN means that it has blown up.
            counted = ~(jnp.isnan(truth) | jnp.isnan(forecast[:, :1]))
            forecast, truth = jnp.where(counted, forecast, 0), jnp.where(counted, truth, 0)
        if callable(self.distance):
            own = self.distance
            return jax.vmap(lambda a, b: jnp.mean(own(a[None], b[None])))(forecast, truth)
        distance = squared_distance if self.distance == "squared" else relative_distance
        return distance(forecast, truth, weights)
