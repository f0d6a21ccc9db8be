"""The terms that an equation may have. The list is the same for all data."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations_with_replacement as multisets

import numpy as np

from imno_jax.pdes.learnt import AXES
from imno_jax.schema.flow import CONSTANT, RECIPROCAL, Factor, Operator, Power, Term

EXPONENTS = (1, -1, 2, -2, 3, -3, 4, -4)

Form = tuple[tuple[Factor, ...], Operator]
"""The factors of a term, and the operator outside their product."""
Library = Callable[[int, int, Sequence[int]], list[Term]]


def library(ndim: int, channels: int, positive: Sequence[int] = ()) -> list[Term]:
    """Every term but the waves of a forcing, the more usual first.

    A `positive` channel of several may be a density or a depth, which others are divided by.
    """
    forms = list(dict.fromkeys(_forms(ndim, channels)))
    forms += [form for c in positive if channels > 1 for form in _with_density(ndim, channels, c)]
    return [Term(c, factors, outer) for factors, outer in forms for c in range(channels)]


def reactions(ndim: int, channels: int, positive: Sequence[int] = ()) -> list[Term]:
    """Those of the library's terms that a reaction-diffusion system has."""

    def is_kept(term: Term) -> bool:
        has_derivative = any(operator for _, operator in term.factors)
        return not (term.outer or has_derivative) or term == diffusion(term.channel)

    def diffusion(channel: int) -> Term:
        return Term(channel, ((channel, "L"),))

    return [term for term in library(ndim, channels) if is_kept(term)]


def other_forms(term: Term) -> list[Term]:
    """u v_x as part of (u v)_x, or the reverse. The two alias differently."""
    operators = [term.outer, *(operator for _, operator in term.factors)]
    if len(term.factors) != 2 or (axis := "".join(operators)) not in tuple(AXES):
        return []
    (a, _), (b, _) = term.factors
    if not term.outer:
        return [Term(term.channel, ((a, ""), (b, "")), axis)]
    return [Term(term.channel, tuple(sorted([(x, ""), (y, axis)]))) for x, y in [(a, b), (b, a)]]


def powers(parameters: np.ndarray) -> list[Power]:
    """How a coefficient may depend on (samples, parameters). None divides by a range with 0."""
    varies = np.ptp(parameters, axis=0) > 0
    one_sign = np.all(parameters > 0, axis=0) | np.all(parameters < 0, axis=0)
    found = [(int(index), n) for n in EXPONENTS for index in np.flatnonzero(varies)]
    return [CONSTANT, *(power for power in found if power[1] > 0 or one_sign[power[0]])]


def _with_density(ndim: int, channels: int, density: int) -> Iterator[Form]:
    every, per_mass = range(channels), (density, RECIPROCAL)
    others = [(c, "") for c in every if c != density]
    for axis in AXES[:ndim]:
        slopes = [(c, axis) for c in every]
        yield from (((slope, per_mass), "") for slope in slopes)  # pressure
        for pair in multisets(slopes, 2):  # friction and its heat
            yield from (((*pair, factor), "") for factor in (per_mass, (density, "")))
        yield from (((*pair, per_mass), axis) for pair in multisets(others, 2))  # momentum fluxes
    yield from ((((c, "L"), per_mass), "") for c, _ in others)


def _forms(ndim: int, channels: int) -> Iterator[Form]:
    axes, every = list(AXES[:ndim]), range(channels)
    values = [(c, "") for c in every]
    slopes = [(c, axis) for c in every for axis in axes]
    linear = ["", *axes, "L", "LL", "G", *(axis + "L" for axis in axes)]
    if ndim > 1:  # anisotropy
        linear += [a + b for a, b in multisets(axes, 2)] + [a * n for n in (3, 4) for a in axes]
    yield (), ""
    yield from ((((c, operator),), "") for operator in linear for c in every)
    for degree in (2, 3):  # reactions
        yield from ((factors, "") for factors in multisets(values, degree))
    for factors in multisets(values + slopes, 2):  # advection, and the squares of slopes
        yield tuple(sorted(factors)), ""
    for outer in [*axes, "L"]:  # fluxes, and nonlinear diffusion
        yield from ((factors, outer) for factors in multisets(values, 2))
        yield from (((value,) * 3, outer) for value in values)
    yield from ((tuple(sorted([value, (c, "L")])), "") for value in values for c in every)
    if ndim > 1:
        for c in every:  # the velocity of a vorticity, and the drift in a potential
            for axis in axes:
                yield from ((tuple(sorted([(c, axis + "I"), x])), "") for x in slopes)
    if 1 < ndim <= channels:  # the pressure of an incompressible flow
        for pair in multisets(values[: ndim + 1], 2):
            yield from ((pair, "".join(three) + "I") for three in multisets(axes, 3))
