"""`fit`: a run from Python, where a model, a loss or an optimiser may be an object."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import optax

from imno_jax.core.config import Config, ModelConfig, flatten
from imno_jax.core.devices import announce
from imno_jax.core.errors import InputError
from imno_jax.data.reading import case_file
from imno_jax.inference.storage import is_plain
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models.own import option_names, reference
from imno_jax.models.registry import BUILT_IN, MODELS, model_class
from imno_jax.pdes.case import Case
from imno_jax.workflows.building import Own
from imno_jax.workflows.run import run


def fit(
    data: Any,
    workdir: str | Path | None = None,
    config: Config | Mapping[str, Any] | None = None,
    **settings: Any,
) -> Surrogate:
    """Train a model, and say what was read and how good the model is.

    Args:
        data: An array of (trajectory, time, *space[, channel]); a list of runs; a mapping of named
            arrays, or of "train", "validation" and "test" data; an xarray Dataset or DataArray; the
            path of a file or a folder; the name of a case; or a `Case` of your own.
        workdir: Where to save the run, with its `metrics.json` and `report.html`. The same call
            resumes it. By default nothing is saved.
        config: Settings to start from.
        **settings: Any of docs/configuration.md. Those most used are `fields` and `inputs`, which
            name arrays; `axes`; `steps`; and `model`. Three may be objects: `model` a Flax module,
            with its own options as further keywords; `loss` a function of the forecast and the
            truth; and `optimizer` an optax optimiser.

    Returns:
        The model that was best on validation data.

    Example:
        >>> x, t = np.arange(32) * 2 * np.pi / 32, np.arange(11)[:, None]
        >>> u = np.sin(x - 0.3 * t + np.random.default_rng(0).uniform(0, 7, (20, 1, 1)))
        >>> fit(u, model="dmd").rollout(u[:1, 0, :, None], steps=100).shape
        (1, 101, 32, 1)
    """
    base = config if isinstance(config, Config) else Config().updated(config or {})
    objects = {}
    if callable(settings.get("loss")):
        objects["loss"], settings["loss"] = settings["loss"], "custom"
    if isinstance(settings.get("optimizer"), optax.GradientTransformation):
        objects["optimizer"], settings["optimizer"] = settings["optimizer"], "custom"
    own, settings = _with_own_model(Own(**objects), base, settings)
    is_named = isinstance(data, str | Path)
    full = base.updated({**settings, "data.source": str(data) if is_named else ""})
    if isinstance(data, Case):  # its data set is a file like any other
        stored = replace(full.data, source=str(case_file(full.data, data)), physics={})
        full, is_named = replace(full, data=stored), True
    model, _ = run(full, workdir, None if is_named else data, own)
    announce("\n".join([*model.card.verdict, model.card.equation]).strip())
    return model


def _with_own_model(own: Own, base: Config, settings: dict[str, Any]) -> tuple[Own, dict[str, Any]]:
    """Turn a user's module and its options into settings. What JSON cannot hold stays in `Own`."""
    given = settings.get("model")
    if isinstance(given, nn.Module):
        cls, options = type(given), {x: getattr(given, x) for x in option_names(type(given))}
    elif isinstance(given, type) and issubclass(given, nn.Module):
        cls, options = given, {}
    elif given is None or isinstance(given, str) or hasattr(given, "items"):
        flat = flatten(settings)
        cls = model_class(flat.get("model") or flat.get("model.name") or base.model.name)
        options = {}
    else:
        raise InputError(f"model must be a name or a Flax Linen module, not {given!r}.")
    if isinstance(given, nn.Module | type):
        name = next((name for name, x in MODELS.items() if x is cls), reference(cls))
        settings = settings | {"model": name}
    if cls in BUILT_IN.values():
        return own, settings
    # Where one of its options has the name of a setting of ours, such as `rate`, ours is meant.
    ours = {key.split(".")[1] for key in flatten(Config().to_dict())} - {
        x.name for x in fields(ModelConfig)
    }
    settings = flatten(settings)
    for key in list(settings):
        if key not in ours and (option := key.removeprefix("model.")) in option_names(cls):
            options[option] = settings.pop(key)
    objects = {key: x for key, x in options.items() if not is_plain(x)}
    recorded = options | {
        key: getattr(x, "__name__", type(x).__name__) for key, x in objects.items()
    }
    return replace(own, model=cls, options=objects), settings | {"model.options": recorded}
