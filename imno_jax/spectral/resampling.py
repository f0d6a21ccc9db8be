"""Moving periodic fields between grids, on the host or inside a trace."""

import math
from typing import TypeVar

import jax
import numpy as np

from imno_jax.core.arrays import Shape

Values = TypeVar("Values", np.ndarray, jax.Array)


def resample(u: Values, shape: Shape, first_axis: int) -> Values:
    """Truncate or zero-pad the spectrum of the axes from `first_axis` on, to reach `shape`."""
    xp = u.__array_namespace__()
    for axis, new in enumerate(shape, first_axis):
        old = u.shape[axis]
        if new == old:
            continue
        spectrum = xp.fft.rfft(xp.moveaxis(u, axis, -1), norm="forward")
        shared = min(old, new)
        spectrum = spectrum[..., : shared // 2 + 1]
        if shared % 2 == 0:  # one Nyquist cosine on the coarse grid is two modes on the fine one
            nyquist = spectrum[..., -1:].real * (0.5 if new > old else 2.0)
            spectrum = xp.concat([spectrum[..., :-1], nyquist], axis=-1)
        u = xp.moveaxis(xp.fft.irfft(spectrum, n=new, norm="forward"), -1, axis)
    return u


def sample(u: Values, shape: Shape, first_axis: int) -> Values:
    """The point values of u's Fourier interpolant on another grid. Nothing is filtered out."""
    strides = [math.ceil(u.shape[axis] / n) for axis, n in enumerate(shape, first_axis)]
    fine = resample(u, tuple(n * s for n, s in zip(shape, strides, strict=True)), first_axis)
    return fine[(slice(None),) * (first_axis % u.ndim) + tuple(slice(0, None, s) for s in strides)]
