"""Many updates in one compiled call, data-parallel over every device."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import PartitionSpec
from jaxtyping import Float, Int

from imno_jax.core.arrays import Frames, PyTree
from imno_jax.core.config import TrainConfig
from imno_jax.core.devices import device_mesh, put
from imno_jax.models.base import Model
from imno_jax.training.losses import window_loss
from imno_jax.training.optimizers import direction

WHOLE = PartitionSpec()

Picks = Int[Array, "updates seeds batch 2"]
"""Where each window starts in a pool of trajectories, as (row, frame)."""


class Weights(NamedTuple):
    """What an update changes. The first axis of each parameter counts seeds."""

    params: PyTree
    optimizer: PyTree


def place(weights: Weights) -> Weights:
    """Give every device the parameters, and its share of the optimiser's state."""
    return jax.tree.map(put, weights, _layout(weights))


@partial(jax.jit, static_argnames=("model", "config", "window"))
def run_updates(
    model: Model,
    config: TrainConfig,
    window: int,
    weights: Weights,
    pool: Frames,
    picks: Picks,
    rates: Float[Array, " updates"],
    count: Array,
) -> tuple[Weights, Float[Array, " seeds"]]:
    """Apply the first `count` updates of `picks`, and return each seed's mean loss too.

    Devices share out the batch for the gradient, and the Fourier modes for the optimiser. A batch
    that does not divide evenly is padded with copies that weigh nothing.
    """
    batch, layout, optimizer = picks.shape[2], _layout(weights), direction(config, model.fixed)
    padding, split = -batch % jax.device_count(), _by_mode(weights.params)
    shares = jnp.pad(np.full(batch, 1 / batch, np.float32), (0, padding))
    picks = jnp.pad(picks, ((0, 0), (0, 0), (0, padding), (0, 0)), mode="edge")

    def on_device(
        weights: Weights, pool: Frames, picks: Picks, shares: Array, rates: Array, count: Array
    ) -> tuple[Weights, Array]:
        def loss(params: PyTree, picks: Array) -> Array:
            windows = jax.vmap(partial(_cut, pool, window + 1))(picks)
            return jnp.sum(shares * window_loss(model, config, params, windows))

        def update(i: Array, carry: tuple[Weights, Array]) -> tuple[Weights, Array]:
            (params, state), total = carry
            losses, grads = _sum_over_devices(
                _over_seeds(jax.value_and_grad(loss), params, picks[i])
            )
            if config.clip:
                clip = optax.clip_by_global_norm(config.clip)
                grads = _over_seeds(lambda g: clip.update(g, ())[0], grads)
            own_grads, own_params = (jax.tree.map(_own_modes, x, split) for x in (grads, params))
            steps, state = optimizer.update(own_grads, state, own_params)
            steps = jax.tree.map(_all_modes, steps, split)
            params = jax.tree.map(
                lambda p, step: p - (rates[i] * step).astype(p.dtype), params, steps
            )
            return Weights(params, state), total + losses

        weights, total = jax.lax.fori_loop(0, count, update, (weights, jnp.zeros(picks.shape[1])))
        # The last update may be the one that went wrong, and no loss has seen it yet.
        return weights, total / count + 0 * optax.tree.norm(weights.params)

    return jax.shard_map(
        on_device,
        mesh=device_mesh(),
        in_specs=(
            layout,
            WHOLE,
            PartitionSpec(None, None, "batch"),
            PartitionSpec("batch"),
            WHOLE,
            WHOLE,
        ),
        out_specs=(layout, WHOLE),
        check_vma=False,
    )(weights, pool, picks, shares, rates, count)


def _cut(pool: Frames, length: int, pick: Array) -> Array:
    start = (pick[0], pick[1]) + (jnp.zeros_like(pick[0]),) * (pool.ndim - 2)
    return jax.lax.dynamic_slice(pool, start, (1, length, *pool.shape[2:]))[0]


def _over_seeds(function: Callable[..., PyTree], *stacked: PyTree) -> PyTree:
    """`vmap`, except that a single seed keeps its plain matrix products."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(*stacked)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], stacked)))


def _sum_over_devices(tree: PyTree) -> PyTree:
    return jax.lax.psum(tree, "batch") if jax.device_count() > 1 else tree


def _by_mode(tree: PyTree) -> PyTree:
    """A layout that splits what belongs to spectral weights along its first axis of modes."""

    def layout(path: tuple, x: Array) -> PartitionSpec:
        spectral = "spectral" in jax.tree_util.keystr(path) and jax.device_count() > 1
        even = spectral and x.shape[1] % jax.device_count() == 0
        return PartitionSpec(None, "batch") if even else WHOLE

    return jax.tree.map_with_path(layout, tree)


def _layout(weights: Weights) -> Weights:
    return Weights(jax.tree.map(lambda _: WHOLE, weights.params), _by_mode(weights.optimizer))


def _own_modes(x: Array, layout: PartitionSpec) -> Array:
    if layout == WHOLE:
        return x
    size = x.shape[1] // jax.device_count()
    return jax.lax.dynamic_slice_in_dim(x, size * jax.lax.axis_index("batch"), size, axis=1)


def _all_modes(x: Array, layout: PartitionSpec) -> Array:
    return x if layout == WHOLE else jax.lax.all_gather(x, "batch", axis=1, tiled=True)
