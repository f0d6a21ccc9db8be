"""A head start for the part of the propagator that depends on a sample's means.

It needs to see thousands of samples, while an update of the whole model affords a few. By itself,
on the low modes, it sees them a hundred times faster.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from imno_jax.core.arrays import Field, PyTree
from imno_jax.core.config import TrainConfig
from imno_jax.models.plus.fno_plus import FNOPlus, describe
from imno_jax.models.rollout import to_field
from imno_jax.spectral import Modes
from imno_jax.training.optimizers import direction, learning_rate
from imno_jax.training.problem import CALIBRATION_FIRST_FRAMES, Problem

MOST_STEPS = 4000
MOST_PAIRS = 8192
BATCH_MODES = 4096
PIECE_VALUES = 2**22
SETTINGS = TrainConfig(rate=1e-2)


def fit_waves(problem: Problem, params: PyTree, steps: int) -> PyTree:
    """Fit B in each seed's propagator, if it has one, to what A leaves of one step."""
    network, train = problem.network, problem.splits.train
    steps = min(MOST_STEPS, steps // 2)
    if (
        not isinstance(network, FNOPlus)
        or "correction" not in params.get("propagator", {})
        or not steps
    ):
        return params
    count = min(
        MOST_PAIRS, len(train.trajectories) * len(train.frames), 2**27 // problem.data.frame_values
    )
    size = min(256, max(1, PIECE_VALUES // problem.data.frame_values))
    windows = train.draw(
        0, 0, size * -(-count // size), 1, first_frame=2 * CALIBRATION_FIRST_FRAMES
    )
    first = jax.tree.map(lambda x: x[0], params)  # A is the same for all seeds
    pieces = []
    for piece in windows.reshape(-1, size, 2):
        pairs = problem.read(piece, 2)
        fields = (network.domain.mirror(to_field(pairs[:, t])) for t in (0, 1))
        pieces.append(_examples(network, first, *fields))
    examples = jax.tree.map(lambda *x: jnp.concatenate(x, axis=-2), *pieces)
    rates = learning_rate(SETTINGS, steps, np.arange(steps)).astype(np.float32)
    fitted = jax.device_get(_fit(network, params, examples, rates))
    return params | {"propagator": params["propagator"] | {"correction": fitted}}


@partial(jax.jit, static_argnums=0)
def _examples(network: FNOPlus, params: PyTree, before: Field, after: Field) -> tuple[Array, ...]:
    """The low modes of u, what A misses of them a step later, and the means."""
    mean, unit, summary = describe(network.domain, before)
    low = Modes.lowest(network.modes, before.shape[:-2])
    pair: Any = network.apply({"params": params}, before, method="propagated")
    given, propagated = jnp.split(pair[np.ix_(*low.axes)], 2, axis=-1)
    return given, low.forward((after - mean) / unit) - propagated, summary


@partial(jax.jit, static_argnums=0)
def _fit(network: FNOPlus, params: PyTree, examples: tuple[Array, ...], rates: Array) -> PyTree:
    optimizer, count = direction(SETTINGS), examples[0].shape[-2]
    batch, first = (
        max(8, BATCH_MODES // examples[0][..., 0, 0].size),
        jax.tree.map(lambda x: x[0], params),
    )

    def loss(weights: PyTree, rows: Array) -> Array:
        given, missed, summary = (x[..., rows, :] for x in examples)
        own = first | {"propagator": first["propagator"] | {"correction": weights}}
        waves: Any = network.apply(
            {"params": own}, method=lambda x: x.propagator.waves(given, summary)
        )
        error = waves - missed
        squares = jnp.sum(error.real**2 + error.imag**2, axis=(*network.domain.space, -1))
        return jnp.sqrt(squares + 1e-20).mean()

    def update(carry: tuple[PyTree, PyTree], step: tuple[Array, Array]) -> tuple[Any, None]:
        (weights, state), (rate, rows) = carry, step
        change, state = optimizer.update(jax.grad(loss)(weights, rows), state, weights)
        return (optax.tree.add_scale(weights, -rate, change), state), None

    rows = jax.random.randint(jax.random.key(0), (len(rates), batch), 0, count)

    def fit(weights: PyTree) -> PyTree:
        return jax.lax.scan(update, (weights, optimizer.init(weights)), (rates, rows))[0][0]

    return jax.lax.map(fit, params["propagator"]["correction"])
