"""The training loss of both papers."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Frames, PyTree
from imno_jax.core.config import TrainConfig
from imno_jax.models.base import Model
from imno_jax.models.rollout import rollout

NORM_FLOOR = 1e-3
"""In normalised units. It keeps a window that has decayed to nothing from dominating a batch."""


def manifold_weights(steps: int, gamma: float, w_max: float) -> Float[np.ndarray, " steps"]:
    """w_t = min(γ^(t-1), w_max) / w_max (IMNO paper, equation 12)."""
    return np.exp(np.minimum(np.arange(steps) * np.log(gamma) - np.log(w_max), 0))


def window_loss(
    model: Model, config: TrainConfig, params: PyTree, windows: Frames
) -> Float[Array, " batch"]:
    """d(u, forecast; 1) + α d(u, manifold forecast; w), from each window's first frame.

    "squared" is the IMNO paper's equation 11, with d = Σ_t w_t mean((u_t - û_t)²). "relative" is
    the flame paper's loss, d = ‖√w (u - û)‖ / ‖u‖, with one norm over all steps.
    """
    u0, truth = windows[:, 0], windows[:, 1:]
    steps, per_frame = truth.shape[1], tuple(range(2, truth.ndim))

    def distance(forecast: Frames, weights: np.ndarray) -> Array:
        squared = jnp.sum(weights * jnp.mean((forecast - truth) ** 2, per_frame), axis=1)
        if config.loss == "squared":
            return squared
        norm = jnp.sum(jnp.mean(truth**2, per_frame) + NORM_FLOOR**2, axis=1)
        return jnp.sqrt(squared / norm + 1e-20)  # the root has no gradient at zero

    loss = distance(rollout(model, params, u0, steps).frames, np.ones(steps))
    if config.alpha and "manifold" not in model.fixed and (manifold := model.reduced()):
        on_manifold = rollout(manifold, params["manifold"], u0, steps).frames
        weights = manifold_weights(steps, config.gamma, config.w_max)
        loss += config.alpha * distance(on_manifold, weights)
    return loss
