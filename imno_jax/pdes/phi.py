"""The φ functions of exponential integrators: φ_n(z) = Σ_j z^j / (j + n)!.

Each takes NumPy's arrays or JAX's, so that known symbols give tables in double precision.
"""

import math
from typing import Any

import jax
import numpy as np

MOST_DOUBLINGS = 32


def phi_functions(z: Any) -> tuple[Any, Any, Any]:
    """φ₁, φ₂ and φ₃ of each real or complex entry of z.

    The closed forms cancel catastrophically near zero, so the series takes over there.
    """
    xp = z.__array_namespace__()
    near = xp.abs(z) < 1
    small, large = xp.where(near, z, 0), xp.where(near, 1, z)
    series3 = xp.zeros_like(z)
    for j in reversed(range(16)):
        series3 = series3 * small + 1 / math.factorial(j + 3)
    series2 = series3 * small + 1 / 2
    series1 = series2 * small + 1
    closed1 = (xp.exp(large) - 1) / large
    closed2 = (closed1 - 1) / large
    closed3 = (closed2 - 1 / 2) / large
    return (
        xp.where(near, series1, closed1),
        xp.where(near, series2, closed2),
        xp.where(near, series3, closed3),
    )


def matrix_phi_functions(z: Any) -> tuple[Any, Any, Any]:
    """φ₁, φ₂ and φ₃ of each mode's matrix in (channels, channels, *modes).

    The series gives them at a small fraction of z, and the doubling formulas lead back to z.
    """
    xp, identity = z.__array_namespace__(), identity_like(z)
    norm = xp.max(xp.sum(xp.abs(z), axis=1))
    doublings = xp.clip(xp.frexp(16 * xp.nan_to_num(norm))[1], 0, MOST_DOUBLINGS)
    z, phi3 = z / 2.0**doublings, identity / math.factorial(9)
    for j in reversed(range(3, 9)):
        phi3 = identity / math.factorial(j) + matrix_product(z, phi3)
    phi2 = identity / 2 + matrix_product(z, phi3)
    phi1 = identity + matrix_product(z, phi2)

    def doubled(values: tuple[Any, ...]) -> tuple[Any, ...]:
        change, phi1, phi2, phi3 = values  # exp(z) - 1 keeps the digits that exp(z) would lose
        return (
            2 * change + matrix_product(change, change),
            phi1 + matrix_product(change, phi1) / 2,
            (matrix_product(change, phi2) + phi1 + 2 * phi2) / 4,
            (matrix_product(change, phi3) + phi1 / 2 + phi2 + 2 * phi3) / 8,
        )

    def if_needed(index: Any, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return jax.lax.cond(index < doublings, doubled, lambda x: x, values)

    values: tuple[Any, ...] = matrix_product(z, phi1), phi1, phi2, phi3
    if isinstance(z, np.ndarray):
        for _ in range(doublings):
            values = doubled(values)
    else:  # a loop of fixed length can be differentiated
        values = jax.lax.fori_loop(0, MOST_DOUBLINGS, if_needed, values)
    return values[1], values[2], values[3]


def identity_like(z: Any) -> np.ndarray:
    return np.eye(len(z)).reshape(*z.shape[:2], *[1] * (z.ndim - 2))


def matrix_product(a: Any, b: Any) -> Any:
    """Each mode's matrix times its matrix, or times its vector of (channels, *modes)."""
    columns = a[:, :, None] if b.ndim == a.ndim else a
    return sum(columns[:, index] * b[index] for index in range(len(b)))
