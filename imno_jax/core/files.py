"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from imno_jax.core.errors import InputError

_SCRATCH_FILES: set[Path] = set()


def check_writable(path: Path, size: float, overwrite: bool) -> None:
    """Refuse, before any work is done, to replace a file unasked or to fill the disk."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or ask to overwrite it.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(f"{path} needs {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds, and vanishes if not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    _SCRATCH_FILES.add(scratch)
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except RuntimeError as error:  # how HDF5 and NetCDF report a write that failed
        if "HDF" in str(error) or "errno" in str(error):
            raise OSError(f"Cannot write {path}. Is its disk full?") from error
        raise
    finally:
        scratch.unlink(missing_ok=True)
        _SCRATCH_FILES.discard(scratch)


def remove_scratch_files() -> None:
    """For a process that is about to end without unwinding."""
    for scratch in list(_SCRATCH_FILES):
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def strict_json(value: Any) -> str:
    """JSON that any parser accepts: a NaN or an infinity becomes null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2)


def write_json(path: Path, value: Any) -> None:
    write_text(path, strict_json(value) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: it is not whole JSON.") from error
