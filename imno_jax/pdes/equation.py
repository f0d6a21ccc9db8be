"""What an equation tells the integrator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from jax import Array
from jax.typing import ArrayLike

from imno_jax.core.arrays import Shape, Solution, Spectrum
from imno_jax.spectral import Grid


def _unchanged(u: Solution) -> Solution:
    return u


@dataclass(frozen=True)
class Equation:
    """∂û/∂t = linear · û + nonlinear(û), for the Fourier coefficients û on a periodic grid.

    Attributes:
        linear: The symbol of the linear part, real or complex. It is integrated exactly.
        nonlinear: Everything else, from coefficients to coefficients.
        drift: The symbol of a uniform advection that the two terms leave out, given the state.
            It must commute with both; it is then exact and does not limit the time step.
        enter: Changes the physical fields into the variables of the equation.
        leave: The inverse of `enter`.
    """

    grid: Grid
    linear: ArrayLike
    nonlinear: Callable[[Spectrum], Spectrum]
    drift: Callable[[Spectrum], Array] | None = None
    enter: Callable[[Solution], Solution] = _unchanged
    leave: Callable[[Solution], Solution] = _unchanged


class Resolution(NamedTuple):
    """The solver's own grid, and its number of time steps per frame."""

    shape: Shape
    substeps: int


def power_of_two(at_least: float) -> int:
    return 2 ** math.ceil(math.log2(at_least))
