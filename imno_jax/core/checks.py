"""Checks on the arrays and sizes that users pass to solvers and models."""

import os
from numbers import Integral
from typing import Any

import jax
import numpy as np

from imno_jax.core.errors import InputError, counted


def is_traced(*values: Any) -> bool:
    """Whether these values are being handled by `jit`, `vmap` or `grad`."""
    probe = jax.device_put(0)  # inside `jit`, work on constants is traced too
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((values, probe)))


def check_states(u: Any, ndim: int, channels: int, masked: bool = False) -> None:
    """Refuse all but finite states of shape (batch, *space, channels). A mask allows NaN."""
    if u.ndim != ndim + 2 or u.shape[-1] != channels or 0 in u.shape:
        expected = ", ".join(["batch", *"xyz"[:ndim], str(channels)])
        raise InputError(
            f"Expected states of shape ({expected}), with {counted(channels, 'channel')} last, "
            f"but got {u.shape}."
        )
    if not is_traced(u):
        broken = np.isinf(u) if masked else ~np.isfinite(u)
        if broken.any():
            raise InputError(f"State {np.argwhere(broken)[0, 0]} holds NaN or infinite values.")


def as_array(values: Any) -> Any:
    """A JAX array as it is, and anything else in NumPy, with NaN for masked entries."""
    if isinstance(values, jax.Array):
        return values
    array = np.asanyarray(values)
    if array.dtype.kind not in "biufc":
        raise InputError(f"Expected an array of numbers, but got {array.dtype} values.")
    return np.ma.filled(array.astype(np.result_type(array, np.float32), copy=False), np.nan)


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
