"""Symmetry reduction by phase alignment (IMNO paper, section 4.2)."""

import jax.numpy as jnp
import numpy as np

from imno_jax.core.arrays import Coefficients, Field, Phases
from imno_jax.schema.domain import positions

VANISHING = 1e-6
"""A first mode below this is rounding error, and its phase is taken as zero."""


def first_modes(c: Coefficients) -> jnp.ndarray:
    """Channel 0's first mode along each axis, as (batch, axes)."""
    return jnp.stack([c[tuple(unit)][:, 0] for unit in np.eye(c.ndim - 2, dtype=int)], axis=-1)


def phase(c: Coefficients, symmetric: tuple[int, ...]) -> Phases:
    """φ = arg û₁ along symmetric axes and 0 along others, with a finite gradient everywhere."""
    first = first_modes(c)
    defined = (first.real**2 + first.imag**2 > VANISHING**2) & np.isin(range(c.ndim - 2), symmetric)
    return jnp.angle(jnp.where(defined, first, 1))


def gauge(c: Coefficients, symmetric: tuple[int, ...]) -> Coefficients:
    """Make the first modes real and non-negative, which puts the field in the canonical frame."""
    for axis in symmetric:
        unit = np.eye(c.ndim - 2, dtype=int)[axis]
        value = jnp.abs(c[tuple(unit)][:, 0].real)
        for index in [unit, -unit] if axis else [unit]:  # a full axis holds the conjugate too
            c = c.at[(*index, slice(None), 0)].set(value)
    return c


def phase_angles(u: Field, phases: Phases, axes: tuple[int, ...]) -> Field:
    """φ + 2πx/L for each of `axes`: a coordinate that moves with the field (equation 22)."""
    return (phases + 2 * np.pi * positions(u))[..., np.array(axes, int)]


def wrapped(phases: Phases) -> Phases:
    """Back within ±π. Left to grow, a float32 phase would lose its digits over a long rollout."""
    return phases - 2 * np.pi * jnp.round(phases / (2 * np.pi))
