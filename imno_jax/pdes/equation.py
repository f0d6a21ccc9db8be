"""What an equation tells the integrator."""

import inspect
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
        coupled: Whether `linear` is a matrix for each mode, as (channels, channels, *modes).

    A `nonlinear` with a second argument is also given the time, which is 0 at the first frame.
    """

    grid: Grid
    linear: ArrayLike
    nonlinear: Callable[..., Spectrum]
    drift: Callable[[Spectrum], Array] | None = None
    enter: Callable[[Solution], Solution] = _unchanged
    leave: Callable[[Solution], Solution] = _unchanged
    coupled: bool = False

    def nonlinear_at(self, spectrum: Spectrum, time: ArrayLike) -> Spectrum:
        parameters = inspect.signature(self.nonlinear).parameters.values()
        needed = [
            x for x in parameters if x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD
        ]
        return self.nonlinear(spectrum, time) if len(needed) > 1 else self.nonlinear(spectrum)


class Resolution(NamedTuple):
    """The solver's own grid, and its number of time steps per frame."""

    shape: Shape
    substeps: int


def power_of_two(at_least: float) -> int:
    return 2 ** math.ceil(math.log2(at_least))
