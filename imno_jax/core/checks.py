"""Checks on the arrays and sizes that users pass to solvers and models."""

import math
import os
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import numpy as np

from imno_jax.core.errors import InputError, counted

SURELY_FITS = 2**27
GROUP_FILES = {
    "": ("sys/fs/cgroup", "memory.max"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}
"""Where each version of Linux's control groups states a limit."""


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


def check_memory(size: float, what: str, on_device: bool = False) -> None:
    """Refuse at once what the operating system would kill later."""
    limits: dict[str, float] = {
        "this machine has": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    }
    if size > SURELY_FITS:
        limits["this container or job may use"] = container_limit()
        if on_device and (device := jax.local_devices()[0].memory_stats()):
            limits["the device has"] = device.get("bytes_limit", math.inf)
    holder, memory = min(limits.items(), key=lambda item: item[1])
    if size > memory:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and {holder} "
            f"{memory / 1e9:,.1f} GB."
        )


def container_limit(root: Path = Path("/")) -> float:
    """The least of the memory limits of this process's control groups, in bytes."""
    groups, limits = root / "proc/self/cgroup", [math.inf]
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in GROUP_FILES:
            folder, name = GROUP_FILES[controllers]
            for group in (Path(path), *Path(path).parents):
                file = root / folder / group.relative_to("/") / name
                if file.exists() and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)
