"""The state of a run, and the only module that talks to Orbax."""

import json
import logging
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from imno_jax.core.arrays import PyTree
from imno_jax.core.devices import gather, is_writer
from imno_jax.core.errors import InputError
from imno_jax.training.updates import Weights


@dataclass(frozen=True)
class Progress:
    """Where a run stands.

    Attributes:
        best_errors, best_steps: Each seed's best validation so far.
        best_scores: Those errors, raised by the share of long runs that escaped.
        recoveries: How often a non-finite loss has halved the learning rate.
        loss_sum, loss_count: The training loss since the last validation.
        history: A row for each validation.
    """

    best_errors: list[float]
    best_scores: list[float]
    best_steps: list[int]
    step: int = 0
    recoveries: int = 0
    loss_sum: float = 0.0
    loss_count: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class State:
    """All that it takes to carry on exactly."""

    weights: Weights
    best: PyTree
    progress: Progress


def saved_steps(folder: Path) -> list[int]:
    """Orbax gives a checkpoint its numeric name only once it is complete."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdigit())


def save(folder: Path, state: State) -> None:
    """Write a checkpoint, and only then drop the older ones. All processes call this together."""
    step = state.progress.step
    leaves = jax.tree.leaves((state.weights, state.best))
    # Two long arrays are written ten times faster than a thousand short ones.
    tree = {
        "numbers": np.concatenate([np.asarray(x).ravel().view(np.uint8) for x in leaves]),
        "progress": np.frombuffer(json.dumps(asdict(state.progress)).encode(), np.uint8),
    }
    if is_writer():
        for path in [*folder.glob("*orbax*tmp*"), *folder.glob("old")]:  # left by a kill
            shutil.rmtree(path)
    # Orbax fails noisily on a full disk. The room asked for also covers the model file.
    if gather(shutil.disk_usage(folder.parent).free < 2 * tree["numbers"].size + 2**16).any():
        raise OSError(f"The disk of {folder} is too full for a checkpoint. Make room, then resume.")
    try:
        _orbax().save(folder.resolve() / str(step), tree)
    except ValueError as error:  # how TensorStore reports a full disk
        raise OSError(f"Cannot write a checkpoint in {folder}: {error}") from error
    for older in saved_steps(folder)[:-1] if is_writer() else []:
        shutil.rmtree((folder / str(older)).rename(folder / "old"))


def restore(folder: Path, like: State) -> State:
    """The newest checkpoint, or `like` itself if there is none."""
    if not (steps := saved_steps(folder)):
        return like
    try:
        tree = _orbax().load(folder.resolve() / str(steps[-1]))
    except Exception as error:
        raise InputError(f"The checkpoint in {folder} is damaged: {error}") from error
    templates, structure = jax.tree.flatten((like.weights, like.best))
    ends = np.cumsum([x.nbytes for x in templates])
    if ends[-1] != tree["numbers"].size:
        raise InputError(f"The checkpoint in {folder} belongs to another model.")
    pieces = zip(np.split(np.asarray(tree["numbers"]), ends[:-1]), templates, strict=True)
    weights, best = jax.tree.unflatten(
        structure, [x.view(t.dtype).reshape(t.shape) for x, t in pieces]
    )
    return State(weights, best, Progress(**json.loads(np.asarray(tree["progress"]).tobytes())))


def _orbax() -> Any:
    from orbax.checkpoint import v1  # a second of start-up that forecasting should not pay

    logging.getLogger("absl").setLevel(logging.CRITICAL)
    return v1
