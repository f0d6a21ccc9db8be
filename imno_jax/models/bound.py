"""A dissipative bound: no octave of wavenumbers grows past twice its largest amplitude in the data.

Within that envelope a step is left exactly as it is. Beyond it an octave is scaled back to the
envelope or to what it was before the step, whichever is larger: E' ≤ max(E, limit). The limit of a
fine scale is small, so a passing instability is cut off long before it shows in the field. An
octave that is still growing where the training runs end has no limit.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from imno_jax.core.arrays import Coefficients, Field, PyTree
from imno_jax.data.examples import Examples
from imno_jax.data.splits import subsample
from imno_jax.data.survey.tally import covering
from imno_jax.layers.pointwise import matmul
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes

Amplitudes = Float[Array, "octaves batch channels"]

MARGIN = 2.0
FLOOR = 1e-3
"""In normalised units. It leaves room in the octaves that the data hardly use."""
NOTICEABLE = 1e-5
"""The bound has acted if it changes the field by more than this share."""
UNLIMITED = 1e18
SAMPLE_VALUES = 2**25
PIECE_VALUES = 2**18
LONGEST_TABLE = 1024


def trim(peak: Amplitudes, before: Field, after: Field) -> tuple[Field, Bool[Array, " batch"]]:
    """A periodic field within the bound, and whether that changed it."""
    modes = Modes.every(after.shape[:-2])
    octaves = _octaves(modes.indices, len(peak))
    c = modes.forward(jnp.concatenate([before, after], axis=-1))
    was, wanted = jnp.split(_energy(octaves, c), 2, axis=-1)
    allowed = jnp.maximum(was, (MARGIN * peak) ** 2 + FLOOR**2)
    kept = jnp.sqrt(allowed / jnp.maximum(wanted, allowed))
    acted = jnp.sum((1 - kept) ** 2 * wanted, (0, 2)) > NOTICEABLE**2 * jnp.sum(wanted, (0, 2))

    def trimmed() -> Field:
        own = jnp.split(c, 2, axis=-1)[1]
        shares = matmul(octaves.T, kept.reshape(len(octaves), -1)).reshape(own.shape)
        is_within = jnp.all(kept == 1, axis=0)
        return jnp.where(is_within, after, modes.inverse(own * shares, after.shape[:-2]))

    return jax.lax.cond(jnp.any(kept < 1), trimmed, lambda: after), acted


def trim_between_walls(
    domain: Domain, peak: Amplitudes, before: Field, after: Field
) -> tuple[Field, Bool[Array, " batch"]]:
    """`trim` of the mirrored fields. They are large, so they are formed only if it may act."""

    def trimmed() -> tuple[Field, Array]:
        u, acted = trim(peak, domain.mirror(before), domain.mirror(after))
        return domain.crop(u), acted

    if not domain.walled or domain.ndim == 1 or max(after.shape[:-2]) > LONGEST_TABLE:
        return trimmed()
    energy = mirrored_energy(domain, after, len(peak))
    is_within = jnp.all(energy <= (MARGIN * peak) ** 2 + FLOOR**2)
    return jax.lax.cond(is_within, lambda: (after, jnp.zeros(after.shape[-2], bool)), trimmed)


def mirrored_energy(domain: Domain, u: Field, count: int) -> Amplitudes:
    """That of each octave of the mirrored field, from a real transform of u along each axis."""
    shape, rest, wavenumbers = u.shape[:-2], u.shape[-2:], []
    for axis, n in enumerate(shape):
        is_walled, rows = axis in domain.walled, np.arange(n)
        table = _real_table(n, is_walled).astype(u.dtype)
        u = matmul(table, u.reshape(n, -1)).T  # this axis goes to the back, and the next one leads
        wavenumbers.append(rows if is_walled else np.minimum(rows, n - rows))
    k = np.stack(np.meshgrid(*wavenumbers, indexing="ij"), axis=-1)
    # `Modes` keeps only one of each conjugate pair along the first axis.
    shares = np.where(2 * k[..., 0] % domain.mirrored(shape)[0] == 0, 1, 0.5).astype(np.float32)
    energy = matmul(u.reshape(-1, math.prod(shape)) ** 2, (_octaves(k, count) * shares.ravel()).T)
    return energy.T.reshape(count, *rest)


def _real_table(n: int, is_walled: bool) -> Float[np.ndarray, "n n"]:
    """The cosine transform between walls, and else Hartley's. Both keep the mean square."""
    k, j = np.indices((n, n))
    if is_walled:
        return np.sqrt(1 + (k > 0)) * np.cos(np.pi * k * (j + 0.5) / n) / n
    return (np.cos(2 * np.pi * k * j / n) + np.sin(2 * np.pi * k * j / n)) / n


def fit_bound(domain: Domain, examples: Examples, earlier: PyTree | None) -> PyTree:
    """The bound's weights, wide enough for the training split and for the `earlier` ones."""
    peak = 0.0 if earlier is None else earlier["peak"]
    for windows, length in covering(examples.data, examples.splits.train, SAMPLE_VALUES):
        # No step has to reach the first frame of a run, which may be far rougher than the rest.
        frames = examples.frames(windows, length)[:, min(1, length - 1) :]
        peak = np.maximum(peak, _amplitudes(domain, frames).max(axis=(1, 2))[:, None])
    return {"peak": np.where(_growing(domain, examples)[:, None], UNLIMITED, peak).astype("f")}


def follows_growth(params: PyTree) -> bool:
    """Whether some octave has no limit."""
    return "bound" in params and bool(np.any(params["bound"]["peak"] >= np.float32(UNLIMITED)))


def _growing(domain: Domain, examples: Examples) -> Bool[np.ndarray, "octaves channels"]:
    """Where the strongest runs rise throughout their second half. The mean rises if it moves on."""
    train = examples.splits.train
    rows = subsample(
        np.flatnonzero(train.steps == train.steps.max()),
        max(2, min(32, 2**22 // examples.data.frame_values)),
    )
    steps = int(train.steps.max())
    times = np.unique(np.linspace(steps // 2, steps, 5).round().astype(int))
    windows = [(train.runs[row], train.starts[row] + time) for row in rows for time in (0, *times)]
    frames = examples.frames(np.array(windows), 1)
    frames = frames.reshape(len(rows), -1, *frames.shape[2:])
    sizes = _amplitudes(domain, frames[:, 1:])
    sizes[0] = _amplitudes(domain, frames[:, 1:] - frames[:, :1])[0]
    rises = np.all(np.diff(sizes, axis=2) > 1e-4 * sizes[:, :, 1:] + 1e-6, axis=2)
    strongest = sizes[:, :, -1] >= np.median(sizes[:, :, -1], axis=1, keepdims=True)
    return np.sum(rises & strongest, axis=1) > 0.7 * strongest.sum(axis=1)


def _amplitudes(domain: Domain, frames: np.ndarray) -> np.ndarray:
    """From (runs, time, *space, channels) to (octaves, runs, time, channels)."""
    states = np.nan_to_num(frames.reshape(-1, *frames.shape[2:]))
    size = max(1, PIECE_VALUES // states[0].size)
    padded = np.resize(states, (-(-len(states) // size), size, *states.shape[1:]))
    found = np.concatenate([_state_amplitudes(domain, piece) for piece in padded], axis=1)
    return found[:, : len(states)].reshape(len(found), *frames.shape[:2], -1)


@partial(jax.jit, static_argnums=0)
def _state_amplitudes(domain: Domain, states: Array) -> Amplitudes:
    modes = Modes.every(domain.periodic_shape)
    c = modes.forward(domain.mirror(jnp.moveaxis(states, 0, -2)))
    return jnp.sqrt(_energy(_octaves(modes.indices), c))


def _octaves(k: np.ndarray, count: int | None = None) -> Float[np.ndarray, "octaves modes"]:
    """Which modes belong to the mean, to |k| = 1, to 2 ≤ |k| < 4, and so on, up to `count`."""
    octave = np.frexp(np.linalg.norm(k, axis=-1).ravel())[1]
    count = count or octave.max() + 1
    return (np.arange(count)[:, None] == np.minimum(octave, count - 1)).astype(np.float32)


def _energy(octaves: np.ndarray, c: Coefficients) -> Amplitudes:
    power = (c.real**2 + c.imag**2).reshape(octaves.shape[1], -1)
    return matmul(octaves, power).reshape(len(octaves), *c.shape[-2:])
