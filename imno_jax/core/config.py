"""Every setting of a run. `None` means that the data or the model decides."""

import ast
import math
import runpy
import types
import typing
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from imno_jax.core.errors import InputError, check_name

GUARDS = ("held", "conservation", "bound")
MOST_UPDATES = 10**7


def _setting(default: Any = None, **limits: Any) -> Any:
    """A field with limits: `least`, `most`, `above` or `choices`."""
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class DataConfig:
    source: str = ""
    # For a case.
    samples: int | None = _setting(least=1)
    seed: int = _setting(0, least=0)
    physics: Mapping[str, Any] = field(default_factory=dict)
    folder: str = "data"
    # For a file or an array.
    fields: tuple[str, ...] | None = None
    inputs: tuple[str, ...] | None = None
    axes: str | None = None
    validation: str | None = None
    test: str | None = None
    # What the survey would otherwise conclude.
    periodic: tuple[int, ...] | None = _setting(least=0, most=2)
    repeated_ends: tuple[int, ...] | None = _setting(least=0, most=2)
    symmetric: tuple[int, ...] | None = _setting(least=0, most=2)
    mirrored: bool | None = None
    conserved: tuple[str, ...] | None = None
    held: bool | None = None
    history: int | None = _setting(least=1, most=32)
    noise: float | None = _setting(least=0)
    # For any data.
    frames: int | None = _setting(least=2)
    space_stride: int = _setting(1, least=1)
    time_stride: int = _setting(1, least=1)
    horizon: int | None = _setting(least=1)
    scale: float | None = _setting(above=0)

    def updated(self, settings: Mapping[str, Any]) -> "DataConfig":
        """As `Config.updated`, for commands to which only the data settings mean anything."""
        own = {f"data.{key.removeprefix('data.')}": x for key, x in flatten(settings).items()}
        return Config(data=self).updated(own).data


@dataclass(frozen=True)
class ModelConfig:
    name: str = "imno_plus"
    width: int | None = _setting(least=1)
    modes: int | None = _setting(least=1)
    layers: int | None = _setting(least=1)
    radius: int | None = _setting(least=0)
    activation: str | None = _setting(choices=("gated", "gelu", "product"))
    warp: bool | None = None
    proportional: bool | None = None
    guards: tuple[str, ...] | None = _setting(choices=GUARDS)
    without: tuple[str, ...] | None = None
    block: int | None = _setting(least=0)
    latent: int | None = _setting(least=1)
    encoder_modes: int | None = _setting(least=2)
    decoder_modes: int | None = _setting(least=2)
    dynamics: str | None = _setting(choices=("ode", "quadratic", "koopman"))
    integrator: str | None = _setting(choices=("euler", "rk4"))
    substeps: int | None = _setting(least=1)
    skip: bool | None = None
    shared: bool | None = None
    levels: int | None = _setting(least=1)
    options: Mapping[str, Any] = field(default_factory=dict)
    """The settings of a user's own module."""

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that were given."""
        given = {key: x for key, x in vars(self).items() if x is not None}
        return {key: x for key, x in given.items() if key not in ("name", "options")} | {
            **self.options
        }


@dataclass(frozen=True)
class TrainConfig:
    steps: int | None = _setting(least=1, most=MOST_UPDATES)
    minutes: float | None = _setting(above=0)
    patience: int | None = _setting(least=0)
    batch: int | None = _setting(least=1)
    windows: tuple[int, ...] | None = _setting(least=0)
    shares: tuple[float, ...] | None = _setting(above=0)
    first_frame: float | None = _setting(least=0, most=1)
    early: float | None = _setting(least=0, most=1)
    stride: int = _setting(1, least=1)
    coarsen: bool | None = None
    points: int | None = _setting(least=4)
    optimizer: str = _setting("soap", choices=("soap", "muon", "adam", "custom"))
    rate: float = _setting(3e-3, above=0)
    decay: float = _setting(1.0, above=0)
    halvings: int | None = _setting(least=0)
    clip: float = _setting(1.0, least=0)
    weight_decay: float = _setting(0.0, least=0)
    epsilon: float = _setting(1e-10, above=0)
    loss: str = _setting("relative", choices=("relative", "squared", "custom"))
    alpha: float = _setting(0.1, least=0)
    gamma: float = _setting(1.1, least=1)
    w_max: float = _setting(10.0, least=1)
    validations: int = _setting(5, least=1)
    long_run: int | None = _setting(least=0)
    seed: int = _setting(0, least=0)
    seeds: int = _setting(1, least=1)
    refit: bool = True
    start_from: str | None = None
    tensorboard: bool = False


@dataclass(frozen=True)
class ManifoldConfig:
    steps: int | None = _setting(least=0, most=MOST_UPDATES)
    window: int = _setting(20, least=1)
    rate: float = _setting(3e-3, above=0)
    source: str | None = None
    frames: int | None = _setting(least=2)
    runs: int = _setting(500, least=1)
    tolerance: float = _setting(0.005, above=0)

    @property
    def has_own_runs(self) -> bool:
        return self.source is not None or self.frames is not None


@dataclass(frozen=True)
class Config:
    """See docs/configuration.md for the meaning of each setting."""

    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    manifold: ManifoldConfig = field(default_factory=ManifoldConfig)

    def updated(self, settings: Mapping[str, Any]) -> Self:
        """Apply settings, nested or with dotted keys. A unique last part is enough: "steps"."""
        config, flat = self, flatten(settings)
        for key in sorted(flat, key=lambda key: key not in ("model", "name", "model.name")):
            config = config._with(config._full_key(key), flat[key])
        return config

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _full_key(self, key: str) -> str:
        if key.removeprefix("data.").startswith("physics."):
            return "data." + key.removeprefix("data.")
        if key.startswith("model.options."):
            return key
        if key in ("seed", "model"):
            return {"seed": "train.seed", "model": "model.name"}[key]
        if key == "window":
            raise InputError("Say which window: train.windows, or manifold.window.")
        matches = [full for full in _KEYS if key in (full, full.split(".")[1])]
        if not matches and ":" in self.model.name and "." not in key.removeprefix("model."):
            return "model.options." + key.removeprefix("model.")
        if not matches:
            siblings = [full for full in _KEYS if full.split(".")[0] == key.split(".")[0]]
            check_name(key, siblings or _KEYS, "setting")
        return matches[0]

    def _with(self, key: str, value: Any) -> Self:
        name, leaf, *entry = key.split(".", 2)
        section = getattr(self, name)
        # A user's module may mean something else by one of our settings, such as `modes`.
        is_theirs = ":" in self.model.name and name == "model" and leaf not in _EVERY_MODEL
        if is_theirs and not entry and value is not None:
            leaf, entry = "options", [leaf]
        if entry:
            value = _literal(value) if isinstance(value, str) else value
            value = {**getattr(section, leaf), entry[0]: frozen(value)}
        else:
            value = _convert(key, value, typing.get_type_hints(type(section))[leaf])
            limits = next(f.metadata for f in fields(section) if f.name == leaf)
            if value is not None:
                for item in value if isinstance(value, tuple) else [value]:
                    _check_limits(key, item, limits)
        return replace(self, **{name: replace(section, **{leaf: value})})

    @staticmethod
    def is_switch(key: str) -> bool:
        """Whether a setting is true or false, so that a command line may leave out its value."""
        sections = (DataConfig, ModelConfig, TrainConfig)
        kinds = (typing.get_type_hints(x).get(key.rpartition(".")[2]) for x in sections)
        return any(kind in (bool, bool | None) for kind in kinds)


def frozen(value: Any) -> Any:
    """JSON's lists as tuples again."""
    if isinstance(value, Mapping):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def flatten(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Dotted keys from nested mappings or ConfigDicts."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = hasattr(value, "items")
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value})
    return flat


def config_dict(source: str = "", **settings: Any) -> Any:
    """The settings of a run, for a config file's `get_config()` to return.

    Args:
        source: A case, a file or a folder.
        **settings: Any of docs/configuration.md. The others keep their defaults.

    Returns:
        An `ml_collections.ConfigDict`.

    Example:
        >>> config = config_dict("burgers", steps=2000)
        >>> config.model.width = 48
    """
    from ml_collections import ConfigDict

    return ConfigDict(Config().updated({"data.source": source, **settings}).to_dict())


def load_config_file(argument: str) -> Config:
    """Run an ml_collections config file, given as PATH or PATH:ARGUMENT."""
    stem, _, parameter = argument.partition(".py:")
    path = Path(f"{stem}.py" if parameter else argument)
    if not path.is_file():
        raise InputError(f"There is no config file {path}.")
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise InputError(f"{path} does not define get_config().")
    return Config().updated(get_config(parameter) if parameter else get_config())


_KEYS = list(flatten(Config().to_dict()))
_EVERY_MODEL = ("name", "guards")


def _literal(text: str) -> Any:
    """A value as typed on a command line."""
    try:
        return ast.literal_eval(text.capitalize() if text.isalpha() else text)
    except (ValueError, SyntaxError):
        return text


def _convert(key: str, value: Any, kind: Any) -> Any:
    if isinstance(kind, types.UnionType):
        if value is None or (isinstance(value, str) and value == "None"):
            return None
        kind = typing.get_args(kind)[0]
    if typing.get_origin(kind) is tuple:
        if isinstance(value, str):
            value = [part.strip(" '\"") for part in value.strip("()[]").split(",") if part.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(key, item, typing.get_args(kind)[0]) for item in items)
    if kind is str and isinstance(value, str | Path):
        return str(value)
    value = _literal(value) if isinstance(value, str) else value
    if kind is bool and isinstance(value, Integral) and value in (0, 1):
        return bool(value)
    number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if number and (kind is float or (kind is int and value == int(value))):
        return kind(value)
    wanted = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}
    raise InputError(f"{key} must be {wanted[kind]}, not {value!r}.")


def _check_limits(key: str, value: Any, limits: Mapping[str, Any]) -> None:
    if "choices" in limits:
        check_name(value, limits["choices"], key)
    if "least" in limits and value < limits["least"]:
        raise InputError(f"{key} must be at least {limits['least']}, not {value}.")
    if "most" in limits and value > limits["most"]:
        raise InputError(f"{key} must be at most {limits['most']:,}, not {value:,}.")
    if "above" in limits and value <= limits["above"]:
        raise InputError(f"{key} must be above {limits['above']}, not {value}.")
