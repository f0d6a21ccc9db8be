"""Loops whose length changes from call to call, without being compiled again each time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import PyTree
from imno_jax.core.devices import on_cpu


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Count:
    """The number of turns of a loop, as an argument of a compiled function.

    A CPU simply stops after `value` turns. An accelerator would ask the host after each turn
    whether to go on. So its loop has the static length `most`, and the extra turns are discarded.
    """

    value: Any
    most: int | None = field(metadata={"static": True})

    @classmethod
    def of(cls, value: int | np.ndarray, most: int | None = None) -> Self:
        """By default, `most` is at most a quarter more than `value`, so that few lengths occur."""
        largest = int(np.max(value))
        unit = 2 ** max(0, largest.bit_length() - 3)
        return cls(np.int32(value), None if on_cpu() else most or -(-largest // unit) * unit)


def repeat(count: Count, step: Callable[[Array, PyTree], PyTree], carry: PyTree) -> PyTree:
    """`carry = step(i, carry)` for each i below `count.value`."""
    if count.most is None:
        return jax.lax.fori_loop(0, count.value, step, carry)

    def turn(i: Array, carry: PyTree) -> PyTree:
        return jax.tree.map(lambda a, b: jnp.where(i < count.value, a, b), step(i, carry), carry)

    return jax.lax.fori_loop(0, count.most, turn, carry)
