"""Dynamic mode decomposition with control: a linear step on a POD basis, by least squares.

    z = Bᵀ (u - ū),    u' = ū + B A [z, Bᵀ memory, Cᵀ fields, values, 1]

ū is the time mean, and B and C are the leading POD modes of the states and of the input fields.
Persistence and the time mean are the same model with no modes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from imno_jax.core.arrays import HostFrames, PyTree
from imno_jax.data.examples import Batch, Examples
from imno_jax.data.splits import subsample
from imno_jax.schema.codec import ByKind
from imno_jax.schema.description import FORCING, IN_TIME, PARAMETER, SIGNAL, STEADY

MOST_RANK = 1024
BASIS_VALUES = 2**22
"""The size of a basis, which a model's file holds."""
SAMPLE_VALUES = 2**24
MOST_PAIRS = 8192
FEWEST_PAIRS = 64
PIECE_VALUES = 2**22
RIDGES = (1e-3, 1e-4, 1e-5, 1e-7, 1e-9, 1e-11, 1e-13)
"""As shares of the states' energy. A near tie goes to the earlier one."""
VALIDATION_VALUES = 2**19


def linear_step(weights: PyTree, u: Any, memory: Any, fields: Any, values: Any) -> Any:
    """One step of states that are flattened to (batch, points), in NumPy or in JAX.

    `memory` is (batch, frames, points), and `fields` and `values` are (batch, any).
    """
    change = _regressors(weights, u, memory, fields, values) @ weights["operator"]
    return (
        weights["mean"] + change @ weights["basis"].T + weights["persists"] * (u - weights["mean"])
    )


def _regressors(weights: PyTree, u: Any, memory: Any, fields: Any, values: Any) -> Any:
    xp, basis = (u - weights["mean"]).__array_namespace__(), weights["basis"]
    frames = [u - weights["mean"], *(memory[:, time] for time in range(memory.shape[1]))]
    parts = [*(x @ basis for x in frames), fields @ weights["field_basis"], values]
    return xp.concat([*parts, xp.ones_like(u[:, :1])], axis=1)


def without_modes(weights: PyTree, persists: bool) -> PyTree:
    """Persistence, or else the time mean."""
    values = len(weights["operator"]) - weights["field_basis"].shape[1]
    return weights | {
        "basis": weights["basis"][:, :0],
        "field_basis": weights["field_basis"][:, :0],
        "operator": np.zeros(
            (values - int(weights["history"]) * weights["basis"].shape[1], 0), "f"
        ),
        "persists": np.float32(persists),
    }


def linear_forecast(weights: PyTree, past: HostFrames, inputs: ByKind, steps: int) -> HostFrames:
    """The frames after `past`, on the host. Points that are NaN in its last frame stay so."""
    inside = ~np.isnan(past[:, -1]).reshape(len(past), -1)
    frames = list(_flat(past).swapaxes(0, 1))
    with np.errstate(all="ignore"):
        for step in range(steps):
            recent = np.stack(frames[-int(weights["history"]) :], axis=1)
            frames.append(linear_step(weights, *_arguments(recent, inputs, step)) * inside)
    forecast = np.where(inside[:, None], np.stack(frames[-steps:], axis=1), np.nan)
    return forecast.reshape(len(past), steps, *past.shape[2:])


def fit_linear(examples: Examples, time_mean: np.ndarray, steps: int) -> tuple[PyTree, float]:
    """The weights and their RMS error. Validation over `steps` steps picks the ridge."""
    points = time_mean.size
    count = int(np.clip(SAMPLE_VALUES // points, FEWEST_PAIRS, MOST_PAIRS))

    def pairs(count: int) -> Iterator[tuple[tuple[np.ndarray, ...], np.ndarray]]:
        for past, future, inputs in examples.pairs(count, PIECE_VALUES, first_frame=0):
            yield _arguments(_flat(past), inputs, 0), _flat(future)[:, 0]

    # A basis comes from the smaller of two eigenproblems: that of the points or of the snapshots.
    snapshots = count if points <= 1.5 * MOST_RANK else min(count, MOST_RANK)
    mean = np.nan_to_num(time_mean).ravel().astype(np.float32)
    states: list[np.ndarray] = []
    fields = []
    for (u, _, field, _), after in pairs(min(snapshots, max(16, 4 * SAMPLE_VALUES // points))):
        last = after[: 0 if states else 8]  # with few frames, the last one counts too
        states += [u - mean, last - mean]
        fields.append(field)
    basis, field_basis = _pod(np.concatenate(states)), _pod(np.concatenate(fields))
    full = {"mean": mean, "basis": basis, "field_basis": field_basis}
    full |= {"persists": np.float32(0), "history": np.float32(examples.history)}
    gram, moments = 0.0, 0.0
    for arguments, after in pairs(count):
        x = _regressors(full, *arguments).astype(float)
        gram, moments = gram + x.T @ x, moments + x.T @ ((after - mean) @ basis)

    held_out = _validation_batch(examples, steps)
    best: tuple[PyTree, float] = ({}, np.inf)
    for weights in _solutions(full, np.asarray(gram), np.asarray(moments)):
        missed = linear_forecast(weights, held_out.past, held_out.inputs, steps) - held_out.future
        missed = np.where(np.isnan(held_out.future + held_out.past[:, -1:]), 0, missed)
        error = np.nan_to_num(np.sqrt(np.mean(np.square(missed, dtype=float))), nan=np.inf)
        if not best[0] or error < 0.9 * best[1]:
            best = weights, float(error)
    return best


def _solutions(full: PyTree, gram: np.ndarray, moments: np.ndarray) -> Iterator[PyTree]:
    """The weights for each of `RIDGES`, without the modes that are far fainter than the ridge."""
    rank, history = full["basis"].shape[1], int(full["history"])
    states = np.arange(rank * history).reshape(history, rank)
    fields = states.size + np.arange(full["field_basis"].shape[1])
    values = np.arange(states.size + len(fields), len(gram))
    energies = np.diag(gram)
    for ridge in RIDGES:
        sizes = [ridge * energies[rows].sum() for rows in (states[0], fields)]
        kept = int(np.sum(energies[states[0]] > sizes[0] / 100))
        kept_fields = int(np.sum(energies[fields] > sizes[1] / 100))
        rows = np.concatenate([states[:, :kept].ravel(), fields[:kept_fields], values])
        # The values are hardly damped: a ridge on the constant would bias a steady drift.
        damping = np.repeat(
            [*sizes, 1e-12 * gram[-1, -1]], [history * kept, kept_fields, len(values)]
        )
        operator = np.linalg.solve(
            gram[np.ix_(rows, rows)] + np.diag(damping), moments[rows, :kept]
        )
        yield full | {
            "basis": np.ascontiguousarray(full["basis"][:, :kept]),
            "field_basis": np.ascontiguousarray(full["field_basis"][:, :kept_fields]),
            "operator": operator.astype(np.float32),
        }


def _pod(x: np.ndarray) -> np.ndarray:
    """The leading right singular vectors, as columns, down to the rounding of float32."""
    is_tall = len(x) >= x.shape[1]
    # Double precision is needed, and for all of a large grid at once it would take gigabytes.
    pieces = np.array_split(x if is_tall else x.T, 1 + x.size // PIECE_VALUES)
    energies, vectors = np.linalg.eigh(sum(y.T @ y for y in (z.astype(float) for z in pieces)))
    most = min(MOST_RANK, max(16, BASIS_VALUES // max(1, x.shape[1])))
    kept = np.flatnonzero(energies > 1e-13 * energies.max(initial=0))[::-1][:most]
    if is_tall:
        return vectors[:, kept].astype(np.float32)
    shares = vectors[:, kept] / np.sqrt(energies[kept])
    return np.concatenate([(y @ shares).astype(np.float32) for y in pieces])


def affordable_steps(steps: int, frame_values: int) -> int:
    """On a large grid, the ridges are compared over a few steps only."""
    return min(steps, max(2, PIECE_VALUES // frame_values))


def _validation_batch(examples: Examples, steps: int) -> Batch:
    most = max(2, min(32, VALIDATION_VALUES // (steps * examples.data.frame_values)))
    windows = examples.splits.validation.tile(steps, max(1, steps // 4))
    whole = examples.splits.validation.tile(steps)
    return examples.read(subsample(whole if len(whole) >= most else windows, most), steps)


def _flat(frames: HostFrames) -> np.ndarray:
    return np.nan_to_num(frames.reshape(*frames.shape[:2], -1))


def _arguments(past: np.ndarray, inputs: ByKind, step: int) -> tuple[np.ndarray, ...]:
    """Those of `linear_step` after the weights, in the order in which a model is given them."""

    def joined(*kinds: str) -> np.ndarray:
        times = [
            (kind, time)
            for kind in kinds
            for time in ((step, step + 1) if kind in IN_TIME else (0,))
        ]
        parts = [inputs[kind][:, time] for kind, time in times if kind in inputs]
        return np.concatenate(parts, axis=-1).reshape(len(past), -1) if parts else past[:, 0, :0]

    fields = np.nan_to_num(joined(STEADY, FORCING))
    return past[:, -1], past[:, :-1] - past[:, -1:], fields, joined(PARAMETER, SIGNAL)
