"""Fast, stable, long-horizon neural surrogates of dissipative PDEs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from imno_jax.analysis.evaluation import evaluate
    from imno_jax.core.config import Config, config_dict
    from imno_jax.core.devices import use_all_cores
    from imno_jax.core.errors import DivergenceError, InputError
    from imno_jax.data.generation import generate
    from imno_jax.data.reading import read
    from imno_jax.inference.surrogate import Surrogate, load
    from imno_jax.models.base import Inputs, Model
    from imno_jax.models.registry import MODELS
    from imno_jax.pdes import Equation
    from imno_jax.pdes.case import Case
    from imno_jax.pdes.cases import CASES
    from imno_jax.pdes.simulation import simulate
    from imno_jax.spectral import Grid
    from imno_jax.workflows.fit import fit

# Names are imported on first use, so that forecasting does not wait for the trainer's imports.
_HOMES = {
    "analysis.evaluation": ("evaluate",),
    "core.config": ("Config", "config_dict"),
    "pdes.case": ("Case",),
    "pdes.cases": ("CASES",),
    "data.generation": ("generate",),
    "data.reading": ("read",),
    "pdes.simulation": ("simulate",),
    "core.devices": ("use_all_cores",),
    "core.errors": ("DivergenceError", "InputError"),
    "models.registry": ("MODELS",),
    "models.base": ("Inputs", "Model"),
    "pdes": ("Equation",),
    "workflows.fit": ("fit",),
    "spectral": ("Grid",),
    "inference.surrogate": ("Surrogate", "load"),
}
__all__ = [
    "CASES",
    "MODELS",
    "Case",
    "Config",
    "DivergenceError",
    "Equation",
    "Grid",
    "InputError",
    "Inputs",
    "Model",
    "Surrogate",
    "config_dict",
    "evaluate",
    "fit",
    "generate",
    "load",
    "read",
    "simulate",
    "use_all_cores",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"imno_jax.{home}"), name)
    raise AttributeError(f"module 'imno_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
