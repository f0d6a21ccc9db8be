"""Checks on the arrays and sizes that users pass to solvers and models."""

import os
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from imno_jax.core.arrays import States
from imno_jax.core.errors import InputError


def is_traced(*values: Any) -> bool:
    """Whether these values are being handled by `jit`, `vmap` or `grad`."""
    probe = jax.device_put(0)  # inside `jit`, work on constants is traced too
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((values, probe)))


def check_states(u: ArrayLike, ndim: int, channels: int) -> States:
    """Return a batch of states as a float array, or say what is wrong with it."""
    if np.iscomplexobj(u):
        raise InputError("States must be real; store real and imaginary parts as two channels.")
    u = jnp.asarray(u if isinstance(u, jax.Array) else np.asarray(u, float), float)
    if u.ndim != ndim + 2 or u.shape[-1] != channels or 0 in u.shape:
        expected = ", ".join(["batch", *"xy"[:ndim], str(channels)])
        raise InputError(
            f"Expected states of shape ({expected}), with {channels} "
            f"channel{'s' * (channels > 1)} last, but got {u.shape}."
        )
    if not is_traced(u) and not np.isfinite(u).all():
        raise InputError(
            f"State {np.argwhere(~np.isfinite(u))[0, 0]} holds NaN or infinite values."
        )
    return u


def check_steps(steps: int, bytes_per_frame: int = 0, every: int = 1) -> None:
    if not isinstance(steps, Integral) or steps < 0:
        raise InputError(f"steps must be a whole number, zero or more, not {steps!r}.")
    if not isinstance(every, Integral) or every < 1:
        raise InputError(f"every must be a whole number, one or more, not {every!r}.")
    check_memory(2 * (steps // every + 1) * bytes_per_frame, f"A trajectory of {steps:,} steps")


def check_memory(size: float, what: str) -> None:
    """Refuse at once what the operating system would kill later."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size > memory:
        raise InputError(
            f"{what} needs about {size / 1e9:,.0f} GB of memory, "
            f"and this machine has {memory / 1e9:,.0f} GB."
        )
