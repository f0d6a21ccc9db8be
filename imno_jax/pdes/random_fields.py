"""Random fields for initial states. NumPy draws them: its streams outlive JAX's versions."""

import numpy as np
from jaxtyping import Float

from imno_jax.spectral import Grid


def gaussian(
    rng: np.random.Generator, grid: Grid, amplitude: Float[np.ndarray, " *modes"]
) -> Float[np.ndarray, " *space"]:
    """A Gaussian field with zero mean and E|û_k|² = amplitude_k²."""
    white = np.fft.rfftn(rng.standard_normal(grid.shape), norm="ortho")
    spectrum = white * amplitude
    spectrum.flat[0] = 0
    return np.fft.irfftn(spectrum, grid.shape, range(grid.ndim), norm="forward")


def plateau(x: np.ndarray, start: float) -> np.ndarray:
    """PDEBench's window: one over a width of 0.45, with edges 0.01 wide."""
    return (np.tanh((x - start) / 0.01) - np.tanh((x - start - 0.45) / 0.01)) / 2


def two_waves(
    rng: np.random.Generator, grid: Grid, *, highest: int, windowed: float
) -> Float[np.ndarray, " points"]:
    """PDEBench's 1D field, with the quirks that shape its published data.

    Two wavenumbers are drawn from 1 to `highest`. One drawn twice is doubled, and one not drawn
    adds a constant. The period is the distance from the first point to the last.
    """
    (x,) = grid.coordinates
    candidates = np.arange(1, highest + 1)
    wavenumbers = candidates * np.bincount(rng.integers(highest, size=2), minlength=highest)
    amplitudes, turns = rng.random((2, highest))
    field = np.sin(2 * np.pi * (np.outer(x / np.ptp(x), wavenumbers) + turns)) @ amplitudes
    if rng.random() < 0.1:
        field = np.abs(field)
    field *= rng.choice([-1, 1])
    switch = rng.random()
    return field * plateau(x, 0.1 + 0.35 * switch) if switch < windowed else field
