"""A run's state on disk: checkpoints/UPDATES/state.npz, with every array under its name."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax

from imno_jax.core.archive import read_archive, write_archive
from imno_jax.core.devices import gather, is_writer
from imno_jax.training.state import Progress, State

FORMAT_VERSION = 2
FILE = "state.npz"


def saved_steps(folder: Path) -> list[int]:
    """The checkpoints that are complete. Format 1 has other files in place of ours."""
    folders = (path for path in folder.glob("*") if path.name.isdigit())
    return sorted(int(path.name) for path in folders if any(path.glob("[!.]*")))


def save(folder: Path, state: State, header: Mapping[str, Any]) -> None:
    """Write a checkpoint, and only then drop the older ones. All processes call this together."""
    arrays = {"params": state.params, "optimizer": state.optimizer or {}, "best": state.best or {}}
    size = sum(x.nbytes for x in jax.tree.leaves(arrays))
    # The room asked for also covers the model file.
    if gather(shutil.disk_usage(folder.parent).free < 2 * size + 2**16).any():
        raise OSError(f"The disk of {folder} is too full for a checkpoint. Make room, then resume.")
    if is_writer():
        newest = folder / str(state.progress.updates)
        header = {"format": FORMAT_VERSION, "progress": asdict(state.progress), **header}
        write_archive(newest / FILE, header, arrays)
        for path in set(folder.glob("*")) - {newest}:
            shutil.rmtree(path)


def restore(folder: Path) -> tuple[State, dict[str, Any]] | None:
    """The newest checkpoint and its header, if there is one in the current format."""
    if not (steps := saved_steps(folder)) or not (path := folder / str(steps[-1]) / FILE).exists():
        return None
    header, arrays = read_archive(path, "checkpoint", FORMAT_VERSION)
    progress = Progress(**header.pop("progress"))
    return State(
        arrays.get("params", {}), progress, arrays.get("optimizer"), arrays.get("best")
    ), header
