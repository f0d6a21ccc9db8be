"""Statistics of solutions, for comparing long runs. Arrays are (batch, time, *space, channels)."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from imno_jax.spectral import Grid


def _power(u: ArrayLike) -> Float[np.ndarray, "*space channels"]:
    """The mean of |û_k|² over batch and time, without the spatial mean."""
    u = np.asarray(u, float)
    space = tuple(range(2, u.ndim - 1))
    spectrum = np.fft.fftn(u - u.mean(space, keepdims=True), axes=space, norm="forward")
    return np.mean(np.abs(spectrum) ** 2, axis=(0, 1))


def _shell_sums(
    values: np.ndarray, lengths: tuple[float, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Sum over shells of whole radius, with index i of each axis at ±i · lengths[0] / length."""
    shape = values.shape[:-1]
    lengths = lengths or (1.0,) * len(shape)
    axes = [np.fft.fftfreq(n, 1 / n) * lengths[0] / x for n, x in zip(shape, lengths, strict=True)]
    shells = np.linalg.norm(np.meshgrid(*axes, indexing="ij"), axis=0).round().astype(int).ravel()
    count = round(min(np.abs(axis).max() for axis in axes)) + 1
    sums = [np.bincount(shells, channel, count) for channel in values.reshape(len(shells), -1).T]
    return np.stack(sums, axis=-1)[:count], np.bincount(shells, minlength=count)[:count, None]


def spectrum(
    u: ArrayLike, lengths: tuple[float, ...] | None = None
) -> Float[np.ndarray, "wavenumbers channels"]:
    """The variance at each whole wavenumber; in 2D, summed over the ring of that radius."""
    return _shell_sums(_power(u), lengths)[0]


def autocorrelation(
    u: ArrayLike, lengths: tuple[float, ...] | None = None
) -> Float[np.ndarray, "lags channels"]:
    """R(r) = E[u(x) u(x + r)] / E[u²] at whole numbers of cells; in 2D, averaged over direction."""
    power = _power(u)
    shape = power.shape[:-1]
    covariance = np.fft.ifftn(power, axes=range(len(shape))).real
    per_cell = lengths and tuple(n / x for n, x in zip(shape, lengths, strict=True))
    sums, counts = _shell_sums(covariance, per_cell)
    means = sums / np.maximum(counts, 1)
    return means / np.maximum(means[0], 1e-300)


def front_size(
    phi: ArrayLike, beta: float, length: float = 2 * np.pi
) -> Float[np.ndarray, "batch time"]:
    """A front's length in 1D or area in 2D, over a flat one's: the mean of √(1 + |∇φ|²/β²)."""
    phi = np.asarray(phi, float)[..., 0]
    grid = Grid(phi.shape[2:], (length,) * (phi.ndim - 2))
    space = tuple(range(2, phi.ndim))
    transform = np.fft.rfftn(phi, axes=space)
    slopes = (np.fft.irfftn(symbol * transform, grid.shape, space) for symbol in grid.gradient)
    return np.mean(np.sqrt(1 + sum(slope**2 for slope in slopes) / beta**2), axis=space)


def principal_axes(
    latent: Float[np.ndarray, "batch time latent"], count: int = 3
) -> tuple[np.ndarray, Float[np.ndarray, "count latent"], Float[np.ndarray, " count"]]:
    """The centre of latent paths, their leading principal axes, and their shares of variance."""
    points = latent.reshape(-1, latent.shape[-1])
    _, sizes, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return points.mean(axis=0), axes[:count], sizes[:count] ** 2 / max(np.sum(sizes**2), 1e-300)
