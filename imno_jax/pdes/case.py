"""A case: an equation, its random initial states, and how its solutions are sampled."""

import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from imno_jax.core.arrays import HostStates
from imno_jax.core.errors import InputError, check_name, describe_shape
from imno_jax.pdes import Equation, Resolution
from imno_jax.spectral import Grid

MOST_SOLVER_POINTS = 2**20
MOST_SUBSTEPS = 10**6


@dataclass(frozen=True, eq=False)
class Case:
    """Everything that it takes to make a data set.

    Attributes:
        equation: `(grid, **physics) -> Equation`.
        initial: `(rng, grid, **physics) -> (*space, channels)`, one random state.
        grid: The grid of the data.
        dt: The time between frames.
        physics: Parameters. Each function receives those that it names as keywords.
        symmetric: The axes along which a shifted solution is again a solution.
        resolution: `(states, grid, dt, **physics) -> Resolution`, asked before every frame.
            Without it the solver takes `substeps` steps per frame on the grid of the data.
        points: Fixes the solver's points per axis.
        substeps: Fixes the solver's steps per frame.
        refine: Initial states are drawn on a grid this many times finer than the data's.
        double: Whether data sets are solved in double precision. They are stored in single.
        admissible: If given, a trajectory that fails this test or blows up is redrawn.
        horizon: The steps over which forecasts are scored, if not the whole trajectory.
        standardised: Whether errors are taken after scaling each channel to unit variance.
        positive: The parameters that must be above zero.
    """

    name: str
    equation: Callable[..., Equation]
    initial: Callable[..., np.ndarray]
    grid: Grid
    dt: float
    frames: int = 41
    samples: int = 1000
    physics: Mapping[str, Any] = field(default_factory=dict)
    channels: tuple[str, ...] = ("u",)
    symmetric: tuple[int, ...] = ()
    resolution: Callable[..., Resolution] | None = None
    points: int | None = None
    substeps: int | None = None
    refine: int = 1
    double: bool = False
    admissible: Callable[[np.ndarray], bool] | None = None
    horizon: int | None = None
    standardised: bool = False
    positive: tuple[str, ...] = ()

    def configured(self, **settings: Any) -> Self:
        """Change physical parameters, `length`, `dt`, or the solver's `points` and `substeps`.

        Several values for a physical parameter make a sweep.
        """
        own = ("dt", "points", "substeps")
        settings = {key: _as_sweep(value) for key, value in settings.items()}
        for key, value in settings.items():
            check_name(key, [*self.physics, "length", *own], f"setting of {self.name}")
            is_sweep = isinstance(value, tuple) and value and key in self.physics
            for item in value if is_sweep else [value]:
                positive = key in (*self.positive, "length", *own)
                _check_value(key, item, self.physics.get(key), positive)
        grid = self.grid
        if "length" in settings:
            scale = settings["length"] / grid.lengths[0]
            grid = Grid(grid.shape, tuple(scale * x for x in grid.lengths), scale * grid.origin)
        physics = {key: settings.get(key, value) for key, value in self.physics.items()}
        changed = {key: settings[key] for key in own if key in settings}
        return replace(self, grid=grid, physics=physics, **changed)

    @property
    def swept(self) -> tuple[str, ...]:
        """The parameters that have several values."""
        return tuple(key for key, x in self.physics.items() if isinstance(x, list | tuple))

    def variants(self) -> list[Self]:
        """One case for each combination of the swept values."""
        combinations = itertools.product(*(self.physics[key] for key in self.swept))
        changes = (dict(zip(self.swept, values, strict=True)) for values in combinations)
        return [replace(self, physics={**self.physics, **change}) for change in changes]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One initial state, on the refined grid."""
        grid = self.grid.with_shape(tuple(self.refine * n for n in self.grid.shape))
        state = self.initial(rng, grid, **self.keywords(self.initial))
        return np.reshape(state, (*grid.shape, len(self.channels)))

    def resolve(self, u: HostStates) -> Resolution:
        """The grid and the time steps that the next frame of these states needs."""
        shape, substeps = self.grid.shape, 16
        if self.resolution is not None:
            keywords = self.keywords(self.resolution)
            shape, substeps = self.resolution(u, self.grid, self.dt, **keywords)
        if self.points is not None:
            substeps = math.ceil(substeps * max(1, self.points / shape[0]))
            shape = (self.points,) * self.grid.ndim
        substeps = self.substeps or substeps
        if math.prod(shape) > MOST_SOLVER_POINTS or substeps > MOST_SUBSTEPS:
            raise InputError(
                f"{self.name} would need {describe_shape(shape)} points and {substeps:,} steps per "
                f"frame here; the limits are {MOST_SOLVER_POINTS:,} and {MOST_SUBSTEPS:,}."
            )
        return Resolution(shape, substeps)

    def keywords(self, function: Callable[..., Any]) -> dict[str, Any]:
        names = inspect.signature(function).parameters
        return {key: value for key, value in self.physics.items() if key in names}


def _as_sweep(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(value) if isinstance(value, list | range) else value


def _check_value(key: str, value: Any, default: Any, positive: bool) -> None:
    if isinstance(default, str) or hasattr(value, "aval"):  # a name, or a JAX array or tracer
        return
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{key} must be a finite number, not {value!r}.")
    if key in ("points", "substeps") and not isinstance(value, int):
        raise InputError(f"{key} must be a whole number, not {value!r}.")
    if positive and float(value) <= 0:
        raise InputError(f"{key} must be positive, not {value!r}.")
