"""Errors that users can act on. The command line prints them as one line, with no traceback."""

import math
from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or array that cannot be used. The message names the cause."""


class DivergenceError(FloatingPointError):
    """A solver, a training run or a forecast blew up."""


def check_name(name: str, valid: Collection[str], kind: str) -> None:
    """Refuse a misspelt name, listing the valid ones."""
    if name not in valid:
        guesses = get_close_matches(str(name), valid, n=1)
        hint = f" Did you mean {guesses[0]!r}?" if guesses else ""
        raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(valid)}.")


def describe_shape(shape: Collection[int]) -> str:
    return "x".join(map(str, shape))


def describe_range(low: float, high: float) -> str:
    """ "from low to high", in enough digits to tell the two apart."""
    size = max(abs(low), abs(high))
    digits = 3 + math.ceil(math.log10(size / (high - low))) if high > low else 6
    return f"from {low:.{max(3, digits)}g} to {high:.{max(3, digits)}g}"


def counted(count: int, noun: str) -> str:
    """ "1 run", "2 runs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(fraction: float | None) -> str:
    return f"{100 * fraction:.3g}%" if fraction is not None and fraction < 9.99 else "above 1000%"
