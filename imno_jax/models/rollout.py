"""The one rollout that all models share."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from imno_jax.core.arrays import Field, Frames, HostStates, PyTree, States
from imno_jax.models.base import Extras, Model


class Forecast(NamedTuple):
    """The frames after the initial state, and the model's extras, each as (batch, time, ...)."""

    frames: Frames
    extras: Extras


def to_field(u: States | HostStates) -> Field:
    return jnp.moveaxis(u, 0, -2)


def initialise(model: Model, key: Array) -> PyTree:
    """Fresh weights."""

    def one_step(model: Model, u: Field) -> None:
        state = model.advance(model.encode(u))
        if model.decodes_blocks:
            state = jax.tree.map(lambda x: jnp.stack([x] * model.block), state)
        model.decode(state)

    u = jnp.zeros((*model.domain.periodic_shape, 1, model.domain.channels))
    return model.init(key, u, method=one_step)["params"]


def rollout(model: Model, params: PyTree, u0: States, steps: int) -> Forecast:
    """Forecast `steps` frames. Its gradient stores one state per step, and recomputes the rest."""
    return proceed(model, params, begin(model, params, u0), steps)[1]


def begin(model: Model, params: PyTree, u0: States) -> PyTree:
    """What a rollout carries between blocks: the field, or the state if it is never re-encoded."""
    return to_field(u0) if model.block else _encode(model, params, to_field(u0))


def proceed(model: Model, params: PyTree, carry: PyTree, steps: int) -> tuple[PyTree, Forecast]:
    """Continue a rollout. The carry can be used again if `steps` was a whole number of blocks."""
    call = partial(model.apply, {"params": params})

    def advance(state: PyTree) -> tuple[PyTree, PyTree]:
        state = call(state, method="advance")
        return state, state if model.decodes_blocks else decode(state)

    def decode(state: PyTree) -> tuple[Field, Extras]:
        return call(state, method="decode")  # type: ignore[return-value]

    def crop(x: Array) -> Array:
        is_field = x.ndim == model.domain.ndim + 3
        return jax.vmap(model.domain.crop)(x) if is_field else x

    def block(u: Field) -> tuple[Field, PyTree]:
        length = model.block if model.decodes_blocks else min(model.block, max(steps, 1))
        _, outputs = _repeat(advance, _encode(model, params, u), length)
        outputs = jax.tree.map(crop, decode(outputs) if model.decodes_blocks else outputs)
        return outputs[0][-1], outputs

    if model.block:
        carry, outputs = _repeat(block, carry, -(-steps // model.block))
        outputs = jax.tree.map(
            lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])[:steps], outputs
        )
    else:
        carry, outputs = _repeat(advance, carry, steps)
        outputs = jax.tree.map(crop, outputs)
    return carry, Forecast(*jax.tree.map(lambda x: jnp.moveaxis(x, -2, 0), outputs))


def _encode(model: Model, params: PyTree, u: Field) -> PyTree:
    return model.apply({"params": params}, model.domain.mirror(u), method="encode")


def _repeat(
    step: Callable[[PyTree], tuple[PyTree, PyTree]], carry: PyTree, times: int
) -> tuple[PyTree, PyTree]:
    if times == 1:  # nothing to gain from recomputing
        carry, output = step(carry)
        return carry, jax.tree.map(lambda x: x[None], output)
    recomputed = jax.checkpoint(step, prevent_cse=False)
    return jax.lax.scan(lambda carry, _: recomputed(carry), carry, length=times)
