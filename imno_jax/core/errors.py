"""Errors that users can act on. The command line prints them as one line, with no traceback."""

from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or array that cannot be used. The message names the cause."""


class DivergenceError(FloatingPointError):
    """A solver, a training run or a forecast stopped being finite."""


def check_name(name: str, valid: Collection[str], kind: str) -> None:
    """Refuse a misspelt name, listing the valid ones."""
    if name not in valid:
        guesses = get_close_matches(str(name), valid, n=1)
        hint = f" Did you mean {guesses[0]!r}?" if guesses else ""
        raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(valid)}.")


def describe_shape(shape: Collection[int]) -> str:
    return "x".join(map(str, shape))
