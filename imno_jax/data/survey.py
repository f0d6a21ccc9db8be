"""What the training data reveal about themselves: scales, boundaries, smoothness, conservation."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from imno_jax.core.arrays import HostFrames, Shape
from imno_jax.data.splits import Split, batches
from imno_jax.data.trajectories import Trajectories
from imno_jax.spectral.resampling import Values, resample

SAMPLE_VALUES = 2**23
CONSERVED_DRIFT = 1e-3
FEWEST_COARSE_POINTS = 32


@dataclass(frozen=True)
class Normalisation:
    """One offset and scale per channel, so that it holds on any grid."""

    offset: tuple[float, ...]
    scale: tuple[float, ...]

    def apply(self, u: Values) -> Values:
        return (u - np.asarray(self.offset, u.dtype)) / np.asarray(self.scale, u.dtype)

    def undo(self, u: Values) -> Values:
        return u * np.asarray(self.scale, u.dtype) + np.asarray(self.offset, u.dtype)


def sample_windows(
    data: Trajectories, split: Split, steps: int, first_frame: float = 0, most: int = 4096
) -> HostFrames:
    """A fixed random sample of windows, of bounded size."""
    available = len(split.trajectories) * (len(split.frames) - steps)
    count = min(most, available, max(4, SAMPLE_VALUES // ((steps + 1) * data.frame_values)))
    return data.read(split.draw(0, 0, count, steps, first_frame=first_frame), steps + 1)


def fit_normalisation(data: Trajectories, split: Split) -> Normalisation:
    """Zero mean and unit variance, over up to 4,096 frames drawn at random."""
    available = len(split.trajectories) * len(split.frames)
    count = min(4096, available, max(4, 8 * SAMPLE_VALUES // data.frame_values))
    moments = [
        (frames.mean(_space(frames), dtype=float), frames.var(_space(frames), dtype=float))
        for frames in batches(data, split.draw(0, 0, count, steps=0), 1)
    ]
    means, variances = (np.concatenate(each)[:, 0] for each in zip(*moments, strict=True))
    offset, scale = means.mean(axis=0), np.sqrt(means.var(axis=0) + variances.mean(axis=0))
    constant = scale <= 1e-7 * np.abs(offset)
    scale = np.where(constant, np.where(offset == 0, 1, np.abs(offset)), scale)
    return Normalisation(tuple(offset.tolist()), tuple(scale.tolist()))


def boundaries(data: Trajectories, frames: HostFrames) -> list[str]:
    """For each axis "periodic", "closed" or "walled": as declared, or else as the frames show."""

    def kind(axis: int) -> str:
        if data.periodic is not None and axis not in data.periodic:
            return "walled"
        if data.case is not None:
            return "periodic"
        return _boundary(frames, axis, data.periodic is not None or axis in data.symmetric)

    return [kind(axis) for axis in range(len(data.shape))]


def _boundary(frames: HostFrames, axis: int, periodic: bool = False) -> str:
    """Tell "periodic", "closed" (periodic, with both end points stored) and "walled" apart.

    Equal ends prove nothing, as walls held at zero have them too. What tells is whether the field
    is as smooth across the seam as anywhere else. `periodic` says that walls are ruled out.
    """
    u = np.moveaxis(frames[:, -1:], 2 + axis, 0).astype(float)  # initial states may have kinks
    u = u.reshape(len(u), -1, u.shape[-1])
    u = u / (u.std(axis=(0, 1)) + 1e-30)
    equal_ends = np.abs(u[0] - u[-1]).max() < 1e-4
    if equal_ends and _seam_roughness(u[:-1]) < min(_seam_roughness(u), np.inf if periodic else 2):
        return "closed"
    return "periodic" if periodic or _seam_roughness(u) < 2 else "walled"


def _seam_roughness(u: np.ndarray) -> float:
    """The RMS fourth difference across the seam, over its largest value anywhere else."""
    fourth = np.diff(np.concatenate([u[-4:], u]), n=4, axis=0)
    rms = np.sqrt(np.mean(fourth**2, axis=(1, 2)))
    return float(rms[:4].max() / (rms[4:].max(initial=0) + 1e-12))


def fluctuations(frames: HostFrames) -> np.ndarray:
    """Each channel's RMS deviation from its spatial mean, or 1 for a uniform channel."""
    size = np.sqrt(frames.var(axis=_space(frames), dtype=float).mean(axis=(0, 1)))
    return np.where(size > 1e-6, size, 1)


def conserved_channels(runs: HostFrames) -> tuple[int, ...]:
    """Channels whose spatial mean stays put. Averaging in time removes sampling noise."""
    means = runs.mean(axis=_space(runs), dtype=float)
    lasting = np.sqrt(np.mean((means[:, 1:].mean(axis=1) - means[:, 0]) ** 2, axis=0))
    passing = means.std(axis=1).mean(axis=0)
    tolerance = CONSERVED_DRIFT * fluctuations(runs)
    return tuple(np.flatnonzero((lasting < tolerance) & (passing < 5 * tolerance)).tolist())


def positive_floors(frames: HostFrames, scaling: Normalisation) -> tuple[tuple[float, ...], ...]:
    """`Domain.floors`, from frames in physical units."""
    lowest = frames.mean(axis=_space(frames), dtype=float).min(axis=(0, 1))
    floor, zero = scaling.apply(lowest / 2), scaling.apply(0 * lowest)
    positive = (frames.reshape(-1, frames.shape[-1]).min(axis=0) > 0) & (zero < 0)
    return tuple(
        (f, z) if p else () for f, z, p in zip(floor.tolist(), zero.tolist(), positive, strict=True)
    )


def ranges(
    parts: Iterable[HostFrames], channels: tuple[str, ...]
) -> dict[str, dict[str, list[float]]]:
    """For each channel, the least and the greatest of its values and of its spatial means."""

    def ends(u: np.ndarray) -> np.ndarray:
        u = u.reshape(-1, len(channels))
        return np.array([(x.min(), x.max()) for x in u.T]).T

    found = np.array([(ends(u), ends(u.mean(axis=_space(u)))) for u in parts])
    values, means = (ends(found[:, kind]).T.tolist() for kind in (0, 1))
    return {
        name: {"values": v, "means": m} for name, v, m in zip(channels, values, means, strict=True)
    }


def coarsest_shape(
    pairs: HostFrames, starts: HostFrames, axes: tuple[int, ...], fewest: int = 0
) -> Shape:
    """Halve the grid along `axes` for as long as that loses next to nothing.

    Forecast frames must survive to 2e-5. Initial states may lose 1%: scales that are gone one
    frame later have had little time to act on the others.
    """

    def survives(u: np.ndarray, shape: Shape, tolerance: float) -> bool:
        u = u.astype(float) - u.mean(axis=_space(u), keepdims=True, dtype=float)
        lost = u - resample(resample(u, shape, first_axis=2), u.shape[2:-1], first_axis=2)
        energy = [np.mean(x**2, axis=(0, 1, *_space(u))) for x in (lost, u)]
        return bool(np.all(energy[0] <= tolerance**2 * energy[1]))

    shape = pairs.shape[2:-1]
    for axis in axes:
        while shape[axis] // 2 >= max(fewest, FEWEST_COARSE_POINTS):
            halved = (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :])
            if not (survives(pairs[:, 1:], halved, 2e-5) and survives(starts, halved, 1e-2)):
                break
            shape = halved
    return shape


def _space(frames: HostFrames) -> tuple[int, ...]:
    return tuple(range(2, frames.ndim - 1))
