"""Periodic grids, Fourier transforms and resampling."""

from imno_jax.spectral.grid import Grid
from imno_jax.spectral.modes import Modes
from imno_jax.spectral.resampling import resample, sample

__all__ = ["Grid", "Modes", "resample", "sample"]
