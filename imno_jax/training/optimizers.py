"""Optimisers and learning-rate schedules. Weights have a leading axis of seeds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from imno_jax.core.arrays import PyTree
from imno_jax.core.config import TrainConfig
from imno_jax.core.errors import InputError
from imno_jax.models.base import FROZEN, MATRIX, OTHER, PER_MODE, Model
from imno_jax.training.soap import scale_by_soap

Path = tuple[str, ...]
WARM_UP = 0.05


def learning_rate(config: TrainConfig, steps: int, step: np.ndarray) -> np.ndarray:
    """A warm-up and a decay to zero; or the papers' halvings, evenly spaced."""
    done = (step + 0.5) / steps
    if config.optimizer == "custom":  # it has a rate of its own
        return np.ones_like(done)
    if config.halvings is not None:
        return config.rate * 0.5 ** np.floor(done * (config.halvings + 1))
    return config.rate * np.minimum(
        done / WARM_UP, (np.maximum(1 - done, 0) / (1 - WARM_UP)) ** config.decay
    )


@dataclass(frozen=True)
class Optimizer:
    """Which weights change, and how a gradient becomes the direction of an update.

    `labels` has the path and the label of each weight that is trained. `method` is a name or the
    user's own optax optimiser.
    """

    labels: tuple[tuple[Path, str], ...]
    method: str | optax.GradientTransformation = "soap"
    clip: float = 1.0
    weight_decay: float = 0.0
    epsilon: float = 1e-10

    @classmethod
    def of(
        cls,
        labels: Mapping[Path, str],
        config: TrainConfig,
        own: optax.GradientTransformation | None = None,
    ) -> Self:
        if config.optimizer == "custom" and own is None:
            raise InputError(
                "This run has an optimiser of your own. Pass it as fit(optimizer=...)."
            )
        trained = tuple(sorted(item for item in labels.items() if item[1] != FROZEN))
        return cls(
            trained, own or config.optimizer, config.clip, config.weight_decay, config.epsilon
        )

    def split(self, params: PyTree) -> tuple[PyTree, PyTree]:
        """The weights that are trained, and the frozen ones, which stay out of the gradient."""
        flat, labels = flatten_dict(params), dict(self.labels)
        trained = {path: flat.pop(path) for path in labels}
        return unflatten_dict(trained), unflatten_dict(flat)

    @property
    def per_mode(self) -> list[Path]:
        """The weights whose modes the devices can share out."""
        return [
            path
            for path, label in self.labels
            if label == PER_MODE and isinstance(self.method, str)
        ]

    def direction(self) -> optax.GradientTransformation:
        """SOAP and Muon take the matrices, and Adam the rest.

        Weight decay is added to the gradient, as in both papers.
        """
        if not isinstance(self.method, str):
            own = optax.chain(self.method, optax.scale(-1))
            return optax.GradientTransformation(jax.vmap(own.init), jax.vmap(own.update))  # type: ignore[arg-type]
        for_matrices = for_others = optax.scale_by_adam(eps=self.epsilon)
        if self.method != "adam":
            for_others = optax.scale_by_adam(0.95, 0.99, self.epsilon)
            for_matrices = scale_by_soap(eps=self.epsilon) if self.method == "soap" else _muon()
        labels = unflatten_dict({path: OTHER if x == OTHER else MATRIX for path, x in self.labels})
        decay = (
            optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity()
        )
        return optax.chain(
            decay, optax.partition({MATRIX: for_matrices, OTHER: for_others}, labels)
        )


def labels_of(network: Model, params: PyTree) -> dict[Path, str]:
    return {path: network.label(path, x.ndim - 1) for path, x in flatten_dict(params).items()}


def merged(trained: PyTree, frozen: PyTree) -> PyTree:
    """Undo `Optimizer.split`."""
    return unflatten_dict(flatten_dict(trained) | flatten_dict(frozen))


def _muon() -> optax.GradientTransformation:
    last_two = optax.contrib.MuonDimensionNumbers(-2, -1)
    return optax.contrib.scale_by_muon(
        weight_dimension_numbers=lambda params: jax.tree.map(lambda _: last_two, params)
    )
