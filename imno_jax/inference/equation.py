"""A learnt equation as text, in the units of the data."""

import math
from collections import Counter

from imno_jax.pdes.learnt import AXES
from imno_jax.schema.description import PARAMETER, Description
from imno_jax.schema.flow import RECIPROCAL, Flow, Operator, Power, Term

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
ORDERS = {"x": 1, "y": 1, "z": 1, "G": 1, "L": 2, "I": -2, RECIPROCAL: 0}
SYMBOLS = {"L": "Δ", "I": "Δ⁻¹", "G": "|∇|"}


def coefficients(flow: Flow, description: Description) -> list[dict[str, tuple[float, float]]]:
    """For each channel, the coefficient and the uncertainty of each term, by the term's name."""
    found: list[dict[str, tuple[float, float]]] = [{} for _ in description.channels]
    entries = zip(flow.terms, flow.powers, flow.coefficients, flow.uncertainties, strict=True)
    for term, power, value, uncertainty in entries:
        unit = _unit(flow, description, term, power)
        name = " ".join(filter(None, [_power(description, power), _term(flow, description, term)]))
        found[term.channel][name] = value * unit, uncertainty * unit
    return found


def equation_text(flow: Flow, description: Description) -> str:
    """A line for each channel, then what it takes to read them."""
    lines = []
    for channel, terms in enumerate(coefficients(flow, description)):
        right = " ".join(
            f"{'-' if value < 0 else '+'} {_number(abs(value), uncertainty)} {name}".rstrip()
            for name, (value, uncertainty) in terms.items()
        )
        right = right.removeprefix("+ ") if right.startswith("+") else right.replace(" ", "", 1)
        is_held = channel in flow.conserved and any(
            x.channel == channel and _moves_the_mean(x) for x in flow.terms
        )
        note = ", less its spatial mean" if is_held else ""
        lines.append(f"{description.channels[channel]}_t = {right or 0}{note}")
    units = description.normalisation
    for name, origin, offset, scale in zip(
        description.channels, flow.origins, units.offset, units.scale, strict=True
    ):
        if abs(zero := offset + origin * scale) > 1e-6 * scale:
            lines.append(f"{name} is measured from {zero:.7g}")
    unstated = ["time is in frames"] * (not description.dt)
    unstated += ["lengths are in grid steps"] * (not description.lengths)
    return "\n".join(lines + [" and ".join(unstated)] * bool(unstated))


def _moves_the_mean(term: Term) -> bool:
    """False only where it plainly cannot: for a derivative, a wave, or u u_x."""
    operators = "".join(operator for _, operator in term.factors)
    is_flux = len({c for c, _ in term.factors}) == 1 and len(operators) == 1
    is_linear = len(term.factors) == 1 and bool(operators)
    return not (term.outer or term.wave or is_flux or is_linear or "I" in operators)


def _lengths(description: Description) -> tuple[float, ...]:
    return description.lengths or description.inner_shape(description.shape)


def _unit(flow: Flow, description: Description, term: Term, power: Power) -> float:
    """What turns a coefficient of the flow into one in physical units."""
    scales, letters = description.normalisation.scale, term.outer
    letters += "".join(operator for _, operator in term.factors)
    length = max(_lengths(description)) / max(flow.lengths)
    unit = scales[term.channel] / math.prod(
        scales[c] ** (-1 if op == RECIPROCAL else 1) for c, op in term.factors
    )
    unit *= length ** sum(ORDERS[x] for x in letters) / (description.dt or 1)
    return unit / _parameters(description)[power[0]][1] ** power[1] if power[1] else unit


def _parameters(description: Description) -> list[tuple[str, float]]:
    """The name and the scale of each number that is a parameter."""
    return [
        (x.name if x.components == 1 else f"{x.name}[{index}]", scale)
        for x in description.inputs
        if x.kind == PARAMETER
        for index, scale in enumerate(x.normalisation.scale)
    ]


def _raised(name: str, exponent: int) -> str:
    return name if exponent == 1 else name + str(exponent).translate(SUPERSCRIPTS)


def _power(description: Description, power: Power) -> str:
    return _raised(_parameters(description)[power[0]][0], power[1]) if power[1] else ""


def _applied(operator: Operator, name: str, ndim: int) -> str:
    if operator == RECIPROCAL:
        return _raised(name, -1)
    operator = operator.replace("L", "xx") if ndim == 1 else operator
    before = Counter(SYMBOLS[x] for x in operator if x in SYMBOLS)
    after = "".join(x for x in operator if x in AXES)
    return "".join(_raised(*x) for x in before.items()) + name + f"_{after}" * bool(after)


def _term(flow: Flow, description: Description, term: Term) -> str:
    if term.wave:
        waves = zip(term.wave, _lengths(description), AXES, strict=False)
        angle = " + ".join(f"{2 * math.pi * k / n:.6g} {axis}" for k, n, axis in waves if k)
        return f"{'sin' if term.sine else 'cos'}({angle.replace('+ -', '- ')})"
    names = Counter(
        _applied(op, description.channels[c], description.ndim) for c, op in term.factors
    )
    product = " ".join(_raised(*x) for x in names.items())
    return _applied(term.outer, f"({product})", description.ndim) if term.outer else product


def _number(value: float, uncertainty: float) -> str:
    """With the digits that the uncertainty allows, and at most seven."""
    uncertainty = max(uncertainty, 1e-6 * value, 1e-300)
    exponent = 0 if 1e-3 <= value < 1e6 else math.floor(math.log10(value + uncertainty))
    value, uncertainty = value / 10**exponent, uncertainty / 10**exponent
    decimals = max(0, -math.floor(math.log10(1.05 * uncertainty)))
    return f"({value:.{decimals}f} ± {uncertainty:.{decimals}f})" + f"e{exponent}" * bool(exponent)
