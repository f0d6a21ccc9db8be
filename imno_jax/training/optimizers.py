"""Optimisers and learning-rate schedules. Weights have a leading axis of seeds."""

from functools import partial

import jax
import numpy as np
import optax

from imno_jax.core.config import TrainConfig
from imno_jax.training.soap import scale_by_soap

MATRICES = ("kernel", "spectral", "lift")
WARM_UP = 0.05


def learning_rate(config: TrainConfig, steps: int, step: np.ndarray) -> np.ndarray:
    """A warm-up and a decay to zero; or the papers' halvings, evenly spaced."""
    done = (step + 0.5) / steps
    if config.halvings is not None:
        return config.rate * 0.5 ** np.floor(done * (config.halvings + 1))
    return config.rate * np.minimum(
        done / WARM_UP, (np.maximum(1 - done, 0) / (1 - WARM_UP)) ** config.decay
    )


def direction(config: TrainConfig, fixed: tuple[str, ...] = ()) -> optax.GradientTransformation:
    """From gradients to the direction of an update, before the rate.

    SOAP and Muon treat each pointwise kernel, and each Fourier mode's weights, as one matrix.
    Everything else goes to Adam. Weight decay is added to the gradient, as in both papers.
    """

    def label(path: tuple, _: object) -> str:
        if any(part.key in fixed for part in path):
            return "fixed"
        return "matrix" if path[-1].key in MATRICES else "other"

    for_matrices = for_others = optax.scale_by_adam(eps=config.epsilon)
    if config.optimizer != "adam":
        for_others = optax.scale_by_adam(0.95, 0.99, config.epsilon)
        for_matrices = scale_by_soap(eps=config.epsilon) if config.optimizer == "soap" else _muon()
    parts = {"matrix": for_matrices, "other": for_others, "fixed": optax.set_to_zero()}
    decay = (
        optax.add_decayed_weights(config.weight_decay) if config.weight_decay else optax.identity()
    )
    return optax.chain(decay, optax.partition(parts, partial(jax.tree.map_with_path, label)))


def _muon() -> optax.GradientTransformation:
    last_two = optax.contrib.MuonDimensionNumbers(-2, -1)
    return optax.contrib.scale_by_muon(
        weight_dimension_numbers=lambda params: jax.tree.map(lambda _: last_two, params)
    )
