"""A learnt equation as plain data. `pdes/learnt.py` solves it, and `models/flow/` finds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from imno_jax.core.arrays import Shape

Operator = str
"""A product of letters: x, y and z are derivatives, L is Δ, I is its inverse, and G is |∇|."""
RECIPROCAL: Operator = "R"
Factor = tuple[int, Operator]
"""An operator on a channel, or its `RECIPROCAL`."""
Power = tuple[int, int]
"""A parameter and its exponent."""
CONSTANT: Power = (0, 0)


@dataclass(frozen=True, order=True)
class Term:
    """`outer`(product of the `factors`), in the equation of `channel`.

    With no factors it is a steady forcing: the cosine or the `sine` of the mode `wave`.
    """

    channel: int
    factors: tuple[Factor, ...] = ()
    outer: Operator = ""
    wave: tuple[int, ...] = ()
    sine: bool = False


@dataclass(frozen=True)
class Scheme:
    """How a frame is solved. Data carry their own solver's errors, so the best is not the finest.

    Attributes:
        shape: The grid.
        order, substeps: Those of the exponential Runge-Kutta steps.
        dealiasing: The shares of the wavenumbers that enter a product, and that leave it.
        real_weights: Whether the weights of the nonlinear term lose their imaginary parts. Many
            solvers drop them, which is an error of first order where waves disperse.
        explicit_reactions: Whether linear terms with no derivative are treated as products are,
            dealiasing included. Reaction-diffusion solvers often solve only diffusion exactly.
        filter: The rate at which a filter of 16th order damps the finest mode.
    """

    shape: Shape
    order: int = 4
    substeps: int = 2
    dealiasing: tuple[float, float] = (2.0, 1.0)
    real_weights: bool = False
    explicit_reactions: bool = False
    filter: float = 0.0


@dataclass(frozen=True)
class Flow:
    """∂w/∂t = Σ coefficient · parameter^exponent · term, with time in frames.

    Attributes:
        terms, powers, coefficients, uncertainties: An entry for each term of the sum.
        lengths: Those of the domain, scaled so that the longest is 2π.
        origins: The normalised value of each channel at which w is 0.
        parameter_origins: The same for each parameter.
        conserved: The channels whose mean is held.
        rough: A state with more than this RMS in its finest scales gets a graded start.
        is_supported: Whether held-out frames support it as the equation of the data.
    """

    scheme: Scheme
    lengths: tuple[float, ...]
    origins: tuple[float, ...]
    parameter_origins: tuple[float, ...] = ()
    conserved: tuple[int, ...] = ()
    terms: tuple[Term, ...] = ()
    powers: tuple[Power, ...] = ()
    coefficients: tuple[float, ...] = ()
    rough: float | None = None
    uncertainties: tuple[float, ...] = field(default=(), compare=False)
    is_supported: bool = field(default=False, compare=False)

    @property
    def distinct_terms(self) -> tuple[Term, ...]:
        return tuple(sorted(set(self.terms)))

    @property
    def is_nonlinear(self) -> bool:
        return any(len(term.factors) > 1 for term in self.terms)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `dataclasses.asdict`, once lists are tuples again."""
        terms = tuple(Term(**term) for term in stored["terms"])
        return cls(**{**stored, "scheme": Scheme(**stored["scheme"]), "terms": terms})
