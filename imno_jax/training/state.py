"""Where a run stands."""

from dataclasses import dataclass, field

import jax
import numpy as np

from imno_jax.core.arrays import PyTree
from imno_jax.core.errors import InputError


@dataclass(frozen=True)
class Progress:
    """All of a run's state but its arrays.

    Attributes:
        finished: The names of the stages that are done.
        step, recoveries: In the current stage, the updates so far, and how often a non-finite loss
            has halved the learning rate.
        updates, training_recoveries: The same for the main stage.
        best_scores, best_steps: Each seed's best validation so far, and when that was.
        loss_sum, loss_count: The training loss since the last validation.
        history: A row for each validation.
    """

    finished: list[str] = field(default_factory=list)
    step: int = 0
    recoveries: int = 0
    updates: int = 0
    training_recoveries: int = 0
    best_scores: list[float] = field(default_factory=list)
    best_steps: list[int] = field(default_factory=list)
    loss_sum: float = 0.0
    loss_count: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class State:
    """All that it takes to carry on exactly. The first axis of each weight counts seeds.

    Attributes:
        optimizer: Its arrays by name, during a stage of gradient descent.
        best: The best weights so far, during the main stage.
    """

    params: PyTree
    progress: Progress = field(default_factory=Progress)
    optimizer: dict[str, np.ndarray] | None = None
    best: PyTree = None


def of_seed(params: PyTree, index: int) -> PyTree:
    return jax.tree.map(lambda x: x[index], params)


def stacked(each: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *each)


def to_named(tree: PyTree) -> dict[str, np.ndarray]:
    return {_name(path): x for path, x in jax.tree.leaves_with_path(tree)}


def from_named(named: dict[str, np.ndarray], like: PyTree) -> PyTree:
    shapes = [{name: x.shape for name, x in each.items()} for each in (named, to_named(like))]
    if shapes[0] != shapes[1]:
        raise InputError("The checkpoint belongs to another model or another optimiser.")
    return jax.tree.map_with_path(lambda path, _: named[_name(path)], like)


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")
