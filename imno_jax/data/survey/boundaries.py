"""Whether an axis is periodic. It is only if one side of its seam predicts the other.

Equal or quiet ends prove nothing, as walls have them too. So a linear predictor is fitted inside
the domain and tried across the seam, at several coarsenings, since averaging removes noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from imno_jax.core.arrays import HostFrames
from imno_jax.core.config import DataConfig
from imno_jax.core.errors import InputError, percent
from imno_jax.data.trajectories import Trajectories

PERIODIC, WALLS = "periodic", "walls"
Lines = Float[np.ndarray, "channels lines points"]

MOST_LINES = 2048
ORDER = 4
"""The points from which the next one is predicted."""
BREAK = 4.0
"""A seam whose squared misfit is this many times that elsewhere is a break."""
EXPLAINED = 0.2
"""The share of the variance at the seam that a prediction may miss, and still count."""


class Boundary(NamedTuple):
    """`is_doubtful` marks walls that are assumed only because the ends tell nothing."""

    kind: str
    evidence: str
    repeats_end: bool = False
    is_doubtful: bool = False


def lines_along(frames: HostFrames, axis: int, most: int = MOST_LINES) -> Lines:
    """Lines of the fluctuations in time. Obstacles and steady channels drop out of those."""
    u = np.moveaxis(frames, (-1, 2 + axis), (0, -1))
    u = u.reshape(*u.shape[:3], -1, u.shape[-1])
    windows, times, across = u.shape[1:4]
    chosen = np.random.default_rng(0).permutation(windows * across)[
        : max(1, most // min(times, 16))
    ]
    u = u[:, chosen // across, :, chosen % across].astype(float).swapaxes(0, 1)
    if times > 1:
        u = u - u[:, :, :1]  # exactly zero where nothing changes
        u = u - u.mean(axis=2, keepdims=True)
    kept = np.unique(np.linspace(0, times - 1, max(2, most // len(chosen))).astype(int))
    return np.nan_to_num(u[:, :, kept].reshape(len(u), -1, u.shape[-1]))


def boundaries(
    data: Trajectories, config: DataConfig, lines: Sequence[Sequence[Lines]], in_doubt: str = WALLS
) -> list[Boundary]:
    """For each axis, what is declared, or else what its `lines` show, or else `in_doubt`."""
    found = []
    for axis, pieces in enumerate(lines):
        declared = "declared" if config.periodic is not None else "stated by the file"
        repeats = None if config.repeated_ends is None else axis in config.repeated_ends
        if data.periodic is not None and axis not in data.periodic:
            if axis in (config.symmetric or ()):
                raise InputError("data.symmetric names an axis that is not periodic.")
            found.append(Boundary(WALLS, declared))
        elif data.case is not None:
            found.append(Boundary(PERIODIC, declared))
        else:
            seen = _examine(np.concatenate(pieces, axis=1), repeats)
            if data.periodic is not None or axis in data.symmetric or repeats:
                seen = Boundary(
                    PERIODIC, declared if data.periodic else "declared", seen.repeats_end
                )
            elif seen.is_doubtful and in_doubt == PERIODIC:
                seen = Boundary(PERIODIC, "its ends do not tell, but a periodic equation fits")
            found.append(seen._replace(repeats_end=seen.repeats_end and seen.kind == PERIODIC))
    return found


def _examine(lines: Lines, repeats: bool | None) -> Boundary:
    sizes = np.sqrt(np.mean(lines**2, axis=(1, 2)))
    lines = lines[sizes > 0] / sizes[sizes > 0, None, None]
    if not len(lines):
        return Boundary(WALLS, "nothing changes, so nothing tells", bool(repeats))
    if repeats is None:
        ends, beside = (np.mean((lines[..., i] - lines[..., j]) ** 2) for i, j in ((0, -1), (0, 1)))
        repeats = bool(
            ends < 0.3 * beside and _misfits(lines[..., :-1])[0].mean() <= _misfits(lines)[0].mean()
        )
    lines = lines[..., :-1] if repeats else lines
    jump, missed = 0.0, np.inf
    for block in (1, 2, 4, 8, 16):
        if block == 1 or lines.shape[-1] // block >= 4 * ORDER:
            seam, elsewhere, share = _misfits(lines, block)
            jump, missed = max(jump, (seam / elsewhere).max()), min(missed, share.min())
    if jump > BREAK:
        return Boundary(
            WALLS,
            f"a prediction across the ends errs {jump**0.5:.2g} times as much as inside",
            repeats,
        )
    if missed > EXPLAINED:
        return Boundary(WALLS, "one end does not predict the other", repeats, is_doubtful=True)
    return Boundary(PERIODIC, f"one end predicts the other to {percent(missed**0.5)}", repeats)


def _misfits(lines: Lines, block: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each channel: the squared misfit at the seam, that elsewhere, and the share missed."""
    count = lines.shape[-1] // block
    half = count // 2 * block
    # The seam goes to the middle. Points that fill no block are left out at the far side.
    u = np.concatenate([lines[..., -half:], lines[..., : count * block - half]], axis=-1)
    u = u.reshape(*u.shape[:2], count, block).mean(axis=-1)
    order, seam = min(ORDER, count // 4), count // 2
    forward = _prediction_errors(u, order, seam)
    backward = _prediction_errors(u[..., ::-1], order, count - seam)
    across, inside = (np.concatenate(pair, axis=1) for pair in zip(forward, backward, strict=True))
    variance = np.mean(u**2, axis=1)
    at_seam = variance[:, seam - 1 : seam + 1].mean(axis=1)
    # Near a wall that is held, little moves. Only a near-exact prediction is evidence there.
    is_quiet = variance[:, seam - 1 : seam + 1].min(axis=1) < 0.25 * np.median(variance, axis=1)
    worth = np.minimum(at_seam * np.where(is_quiet, 0.01, 1), u.var(axis=2).mean(axis=1))
    rounding = 1e-10
    share = (across[:, [0, order]].mean(axis=1) + rounding) / (worth + 1e-300)
    return across.max(axis=1), inside.max(axis=1) + rounding, share


def _prediction_errors(u: Lines, order: int, seam: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean squared errors of a linear predictor: across `seam`, and elsewhere."""
    stencils = np.lib.stride_tricks.sliding_window_view(u, order + 1, axis=-1).swapaxes(1, 2)
    moments = stencils.mT @ stencils / u.shape[1]
    crosses = np.isin(np.arange(moments.shape[1]), range(seam - order, seam))
    pooled = moments[:, ~crosses].mean(axis=1)
    weights = np.linalg.solve(pooled[:, :-1, :-1] + 1e-12 * np.eye(order), pooled[:, :-1, -1:])
    weights = np.concatenate([weights[..., 0], -np.ones((len(u), 1))], axis=1)
    errors = np.einsum("ci,cpij,cj->cp", weights, moments, weights)
    return errors[:, crosses], errors[:, ~crosses]
