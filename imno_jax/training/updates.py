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

from imno_jax.core.arrays import PyTree
from imno_jax.core.devices import device_mesh, put
from imno_jax.core.loops import Count, repeat
from imno_jax.training.optimizers import Optimizer, merged

WHOLE = PartitionSpec()

Loss = Callable[[PyTree, PyTree], Float[Array, " batch"]]
Picks = Int[Array, "updates seeds batch 2"]
"""Where each window starts in a pool of runs, as (row, frame)."""


class Weights(NamedTuple):
    """What an update changes: the trained weights, seeds first, and the optimiser's state."""

    params: PyTree
    optimizer: PyTree


def place(optimizer: Optimizer, weights: Weights) -> Weights:
    """Give every device the parameters, and its share of the optimiser's state."""
    return jax.tree.map(put, weights, _layout(optimizer, weights))


@partial(jax.jit, static_argnames=("loss", "optimizer", "frames"))
def run_updates(
    loss: Loss,
    optimizer: Optimizer,
    frames: int,
    weights: Weights,
    frozen: PyTree,
    pool: PyTree,
    picks: Picks,
    rates: Float[Array, " updates"],
    count: Count,
) -> tuple[Weights, Float[Array, " seeds"]]:
    """Apply the first `count` updates of `picks`, on windows of `frames` frames from `pool`.

    Returns the weights and each seed's mean loss. Devices share out the batch for the gradient, and
    the Fourier modes for the optimiser. A batch that does not divide evenly is padded with copies
    that weigh nothing.
    """
    batch, layout, direction = picks.shape[2], _layout(optimizer, weights), optimizer.direction()
    padding, split = -batch % jax.device_count(), _by_mode(optimizer, weights.params)
    shares = jnp.pad(np.full(batch, 1 / batch, np.float32), (0, padding))
    picks = jnp.pad(picks, ((0, 0), (0, 0), (0, padding), (0, 0)), mode="edge")

    def on_device(
        weights: Weights, picks: Picks, shares: Array, shared: PyTree
    ) -> tuple[Weights, Array]:
        frozen, pool, rates, count = shared

        def mean_loss(params: PyTree, frozen: PyTree, picks: Array) -> Array:
            windows = jax.tree.map(lambda x: jax.vmap(partial(_cut, x, frames))(picks), pool)
            return jnp.sum(shares * loss(merged(params, frozen), windows))

        def update(i: Array, carry: tuple[Weights, Array]) -> tuple[Weights, Array]:
            (params, state), total = carry
            gradient = jax.value_and_grad(mean_loss)
            losses, grads = _sum_over_devices(_over_seeds(gradient, params, frozen, picks[i]))
            if optimizer.clip:
                clip = optax.clip_by_global_norm(optimizer.clip)
                grads = _over_seeds(lambda g: clip.update(g, ())[0], grads)
            own_grads, own_params = (jax.tree.map(_own_modes, x, split) for x in (grads, params))
            steps, state = direction.update(own_grads, state, own_params)
            steps = jax.tree.map(_all_modes, steps, split)
            params = jax.tree.map(
                lambda p, step: p - (rates[i] * step).astype(p.dtype), params, steps
            )
            return Weights(params, state), total + losses

        weights, total = repeat(count, update, (weights, jnp.zeros(picks.shape[1])))
        # The last update may be the one that went wrong, and no loss has seen it yet.
        return weights, total / count.value + 0 * optax.tree.norm(weights.params)

    return jax.shard_map(
        on_device,
        mesh=device_mesh(),
        in_specs=(layout, PartitionSpec(None, None, "batch"), PartitionSpec("batch"), WHOLE),
        out_specs=(layout, WHOLE),
        check_vma=False,
    )(weights, picks, shares, (frozen, pool, rates, count))


def _cut(runs: Array, frames: int, pick: Array) -> Array:
    """A window of one run. An array with a single frame is steady, and gives that."""
    start = (pick[0], pick[1]) + (jnp.zeros_like(pick[0]),) * (runs.ndim - 2)
    return jax.lax.dynamic_slice(runs, start, (1, min(frames, runs.shape[1]), *runs.shape[2:]))[0]


def _over_seeds(function: Callable[..., PyTree], *stacked: PyTree) -> PyTree:
    """`vmap`, except that a single seed keeps its plain matrix products."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(*stacked)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], stacked)))


def _sum_over_devices(tree: PyTree) -> PyTree:
    return jax.lax.psum(tree, "batch") if jax.device_count() > 1 else tree


def _by_mode(optimizer: Optimizer, tree: PyTree) -> PyTree:
    """A layout that splits what belongs to per-mode weights along their first axis of modes."""

    def layout(path: tuple, x: Array) -> PartitionSpec:
        keys = tuple(part.key for part in path if hasattr(part, "key"))
        # In the optimiser's state, the path of a weight comes after the name of its label.
        is_per_mode = keys in optimizer.per_mode or keys[1:] in optimizer.per_mode
        divides = is_per_mode and jax.device_count() > 1 and x.shape[1] % jax.device_count() == 0
        return PartitionSpec(None, "batch") if divides else WHOLE

    return jax.tree.map_with_path(layout, tree)


def _layout(optimizer: Optimizer, weights: Weights) -> Weights:
    return Weights(
        jax.tree.map(lambda _: WHOLE, weights.params), _by_mode(optimizer, weights.optimizer)
    )


def _own_modes(x: Array, layout: PartitionSpec) -> Array:
    if layout == WHOLE:
        return x
    size = x.shape[1] // jax.device_count()
    return jax.lax.dynamic_slice_in_dim(x, size * jax.lax.axis_index("batch"), size, axis=1)


def _all_modes(x: Array, layout: PartitionSpec) -> Array:
    return x if layout == WHOLE else jax.lax.all_gather(x, "batch", axis=1, tiled=True)
