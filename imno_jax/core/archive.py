"""The container of models and checkpoints: named arrays, a JSON header, and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from imno_jax.core.arrays import PyTree
from imno_jax.core.errors import InputError
from imno_jax.core.files import atomic


def write_archive(path: Path, header: Mapping[str, Any], tree: PyTree) -> None:
    """Write a header, which has a "format", and nested dicts of arrays as one NumPy archive."""
    arrays = {name: np.asarray(x) for name, x in flatten_dict(tree, sep="/").items()}
    text = json.dumps({**header, "checksum": _checksum(header, arrays)})
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, header=text, **arrays)  # type: ignore[arg-type]


def read_archive(path: Path, kind: str, newest: int) -> tuple[dict[str, Any], PyTree]:
    """The header and the arrays. `kind` names the file in errors; `newest` is its latest format."""
    damaged = InputError(f"{path} is damaged, or is not an imno-jax {kind}.")
    try:
        with np.load(path, allow_pickle=False) as stored:
            header = json.loads(str(stored["header"]))
            arrays = {name: stored[name] for name in stored if name != "header"}
        version = int(header["format"])
    except MemoryError:
        raise
    except Exception as error:  # a flipped bit can upset any of the parsers on the way
        raise damaged from error
    if version > newest:
        raise InputError(f"{path} was written by a newer imno-jax. Upgrade to load it.")
    if version > 1 and header.pop("checksum", None) != _checksum(header, arrays):
        raise damaged
    return header, unflatten_dict(arrays, sep="/")


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype} {arrays[name].shape}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
