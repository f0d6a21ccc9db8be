"""A model's file, and the header that checkpoints share with it."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax

from imno_jax.core.archive import read_archive, write_archive
from imno_jax.core.arrays import PyTree
from imno_jax.core.config import frozen
from imno_jax.core.errors import InputError, check_name
from imno_jax.inference.card import Card
from imno_jax.models.base import Model
from imno_jax.models.own import build_own, option_names
from imno_jax.models.registry import MODELS, model_class, name_of
from imno_jax.models.rollout import initialise
from imno_jax.schema.description import Description
from imno_jax.schema.domain import Domain

FORMAT_VERSION = 2
MODEL_FILE = "model.npz"
ZOO = Path(__file__).parents[1] / "zoo"


def shipped_names() -> list[str]:
    """CASE for a default model, and CASE:MODEL for one of the papers'."""
    return sorted(file.stem.replace("-", ":") for file in ZOO.glob("*.npz"))


def shipped_file(name: str) -> Path:
    return ZOO / f"{name.replace(':', '-')}.npz"  # Windows allows no colon


def find_model(path: Path) -> Path:
    """The file of a run's folder, the file itself, or else the shipped model of that name."""
    file = path / MODEL_FILE if path.is_dir() else path
    unfinished = (path / "run.json").exists()
    if not (file.is_file() or unfinished or path.suffix) and len(path.parts) == 1:
        check_name(path.name, shipped_names(), "run or shipped model")
        file = shipped_file(path.name)
    if not file.is_file():
        raise InputError(f"There is no trained model at {path}. `imno train` makes one.")
    return file


def write_model(
    path: Path, params: PyTree, network: Model, description: Description, card: Card
) -> None:
    facts = {name: x for name, x in vars(card).items() if name != "baseline"}
    header = {"format": FORMAT_VERSION, "card": facts, **to_header(network, description)}
    write_archive(path, header, {"params": params, "baseline": card.baseline or {}})


def read_model(path: Path, own: Any = None) -> tuple[PyTree, Model, Description, Card]:
    header, arrays = read_archive(path, "model", FORMAT_VERSION)
    try:
        if header["format"] == 1:
            header, arrays = _from_format_1(header), {"params": arrays}
        card = Card(**header["card"], baseline=arrays.get("baseline"))
        network, description = from_header(header, own)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not an imno-jax model.") from error
    params = arrays.get("params", {})
    # Format 1 has no checksum. The shipped files are known to be whole, and should load at once.
    if (header["format"] == 1 and path.parent != ZOO) or header["architecture"] not in MODELS:
        _check_weights(path, network, params)
    return jax.device_put(params), network, description, card


def to_header(network: Model, description: Description) -> dict[str, Any]:
    """What it takes to make the network again. Settings that JSON cannot hold are named only."""
    module = getattr(network, "module", network)
    settings = {name: getattr(module, name) for name in option_names(type(module))}
    settings["guards"] = network.guards
    defaults = {name: getattr(type(module), name, None) for name in settings}
    unstorable = [name for name, x in settings.items() if not is_plain(x)]
    return {
        "architecture": name_of(network),
        "settings": {name: x for name, x in settings.items() if name not in unstorable},
        "unstored_settings": [x for x in unstorable if settings[x] is not defaults[x]],
        "domain": asdict(network.domain),
        "description": asdict(description),
    }


def from_header(header: Mapping[str, Any], own: Any = None) -> tuple[Model, Description]:
    """Undo `to_header`. `own` is the user's class or its name, an instance, or (class, options)."""
    name, settings = header["architecture"], frozen(header["settings"])
    if own is None and name not in MODELS:
        raise InputError(
            f"This model's code is {name}, and a file never imports code by itself. Name it, with "
            f"load(path, model=...) or --model {name}."
        )
    if isinstance(own, nn.Module):
        own = type(own), vars(own)
    given, objects = own if isinstance(own, tuple) else (own or name, {})
    if lacking := set(header["unstored_settings"]) - set(objects):
        raise InputError(
            f"A file cannot hold this model's {', '.join(sorted(lacking))}. Pass the module as it "
            "was made, with load(path, model=...)."
        )
    settings |= {key: objects[key] for key in header["unstored_settings"]}
    cls: Any = model_class(given) if isinstance(given, str) else given
    domain = Domain.from_json(header["domain"])
    description = Description.from_json(header["description"])
    if issubclass(cls, Model):
        return cls(domain, **settings), description
    return build_own(cls, domain, settings), description


def is_plain(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def _from_format_1(header: dict[str, Any]) -> dict[str, Any]:
    description = dict(header["description"])
    description["repeated_ends"] = description.pop("closed")
    # Only of generated data is it known which way their axes ran.
    description["layout"] = {"descending": [] if description["drawn"] else None}
    name = header["card"]["config"]["model"]["name"]
    return header | {
        "architecture": name,
        "unstored_settings": [],
        "description": description | {"inputs": []},
    }


def _check_weights(path: Path, network: Model, params: PyTree) -> None:
    wanted = jax.eval_shape(lambda: initialise(network, jax.random.key(0)))
    found = {key: x.shape for key, x in jax.tree.leaves_with_path(params)}
    is_bounded = "bound" not in network.active_guards() or "peak" in params.get("bound", {})
    if not is_bounded or any(
        found.get(key) != x.shape for key, x in jax.tree.leaves_with_path(wanted)
    ):
        raise InputError(f"{path} is damaged, or its weights are not those of {name_of(network)}.")
