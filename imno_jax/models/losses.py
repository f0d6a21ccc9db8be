"""The distances that training minimises."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from imno_jax.core.arrays import Frames

NORM_FLOOR = 1e-3
"""In normalised units. It keeps a window that has decayed to nothing from dominating a batch."""


def manifold_weights(steps: int, gamma: float, w_max: float) -> Float[np.ndarray, " steps"]:
    """w_t = min(γ^(t-1), w_max) / w_max (IMNO paper, equation 12)."""
    return np.exp(np.minimum(np.arange(steps) * np.log(gamma) - np.log(w_max), 0))


def squared_distance(
    forecast: Frames, truth: Frames, weights: np.ndarray | float = 1.0
) -> Float[Array, " batch"]:
    """Σ_t w_t mean((u_t - û_t)²): the IMNO paper's equation 11."""
    return jnp.sum(weights * _mean_square(forecast - truth), axis=1)


def relative_distance(
    forecast: Frames, truth: Frames, weights: np.ndarray | float = 1.0
) -> Float[Array, " batch"]:
    """‖√w (u - û)‖ / ‖u‖, with one norm over all steps: the flame paper's loss."""
    norm = jnp.sum(_mean_square(truth) + NORM_FLOOR**2, axis=1)
    return jnp.sqrt(squared_distance(forecast, truth, weights) / norm + 1e-20)  # √0 has no slope


def _mean_square(u: Frames) -> Float[Array, "batch time"]:
    return jnp.mean(u**2, tuple(range(2, u.ndim)))
