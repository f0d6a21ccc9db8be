"""The one rollout that all models share. Everything here is in the network's units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from imno_jax.core.arrays import Field, Frames, HostFrames, PyTree, Shape
from imno_jax.models.base import Extras, Inputs, Model
from imno_jax.models.guards import guarded
from imno_jax.schema.codec import ByKind
from imno_jax.schema.description import FORCING, IN_SPACE, IN_TIME, PARAMETER, SIGNAL, STEADY
from imno_jax.spectral import resample

MOST_TRIMMED_STEPS = 20
"""A forecast that the bound has to hold for longer than this has diverged."""


class Forecast(NamedTuple):
    """The frames after the initial state, and the model's extras, each as (batch, time, ...)."""

    frames: Any
    extras: Extras


class Carry(NamedTuple):
    """What a rollout needs in order to go on.

    Attributes:
        past: The frames that the next step reads, oldest first, with 0 outside the `mask`.
        state: The model's state. Between blocks it is None, as it is encoded anew.
        trimmed: For how many steps in a row the bound has acted.
        grid: An empty array of shape (*space, 0), which carries the grid of the outputs.
    """

    past: tuple[Field, ...]
    state: PyTree
    mask: Bool[Array, "*space batch channels"] | None
    trimmed: Int[Array, " batch"]
    grid: Array


def to_field(u: Any) -> Field:
    """From (batch, *space, channels), in NumPy or in JAX."""
    return u.__array_namespace__().moveaxis(u, 0, -2)


def rollout(
    model: Model,
    params: PyTree,
    past: Frames,
    steps: int,
    inputs: ByKind = {},
    recompute: bool = True,
) -> Forecast:
    """Forecast `steps` frames.

    Args:
        model, params: The network and its weights.
        past: (batch, history, *space, channels), with NaN outside the domain.
        steps: How many frames to forecast.
        inputs: With `steps + 1` frames for those that change in time.
        recompute: Whether its gradient stores only one state per step, and recomputes the rest.

    Returns:
        The forecast. Its extra "trimmed" counts the steps in a row on which the bound has acted.
        Once there are too many, the frames are NaN.
    """
    return proceed(model, params, begin(model, params, past, inputs), steps, inputs, recompute)[1]


def begin(model: Model, params: PyTree, past: Frames, inputs: ByKind = {}) -> Carry:
    """The carry from which `proceed` makes the first step."""
    carry = start(model, past)
    if model.block:
        return carry
    return carry._replace(state=_encode(model, params, carry, first_inputs(model, carry, inputs)))


def start(model: Model, past: Frames | HostFrames) -> Carry:
    """A carry with no state yet."""
    shape = past.shape[2:-1]
    past = resample(jnp.asarray(past), model.working_shape(shape), first_axis=2)
    frames, mask = [to_field(past[:, time]) for time in range(past.shape[1])], None
    if model.domain.masked:
        mask = ~jnp.isnan(frames[-1])
        frames = [jnp.where(mask, jnp.where(jnp.isnan(u), frames[-1], u), 0) for u in frames]
    return Carry(tuple(frames), None, mask, jnp.zeros(past.shape[0], int), jnp.zeros((*shape, 0)))


def proceed(
    model: Model,
    params: PyTree,
    carry: Carry,
    steps: int,
    inputs: ByKind = {},
    recompute: bool = True,
) -> tuple[Carry, Forecast]:
    """Continue a rollout. The carry can be used again if `steps` was a whole number of blocks."""
    length = model.block if model.decodes_blocks else min(model.block or steps, max(steps, 1))
    blocks = -(-steps // length) if model.block else 1
    steady, by_step = _by_step(inputs, blocks * length, carry.past[-1].shape[:-2])

    def advance(carry: Carry, now: ByKind) -> tuple[Carry, PyTree]:
        given = _inputs(model, carry, {**steady, **now})
        carry = carry._replace(state=call(model, params, "advance", carry.state, given))
        if model.decodes_blocks:
            return carry, carry.state
        return accept(carry, call(model, params, "decode", carry.state))

    def accept(carry: Carry, decoded: tuple[Field, Extras]) -> tuple[Carry, PyTree]:
        u, extras = jax.tree.map(lambda x: _cropped(model, x), decoded)
        u, acted = guarded(model, params, carry.past[-1], u, carry.mask)
        trimmed = jnp.where(acted | (carry.trimmed > MOST_TRIMMED_STEPS), carry.trimmed + 1, 0)
        shown = u if carry.mask is None else jnp.where(carry.mask, u, jnp.nan)
        if "bound" in params:
            shown = jnp.where(trimmed[:, None] > MOST_TRIMMED_STEPS, jnp.nan, shown)
        carry = carry._replace(past=(*carry.past[1:], u), trimmed=trimmed)
        return carry, (shown, extras | {"trimmed": trimmed[:, None]})

    def block(carry: Carry, during: ByKind) -> tuple[Carry, PyTree]:
        given = _inputs(model, carry, {**steady, **jax.tree.map(lambda x: x[0], during)})
        carry = carry._replace(state=_encode(model, params, carry, given))
        carry, outputs = _repeat(advance, carry, during, length, recompute)
        if model.decodes_blocks:
            carry, outputs = jax.lax.scan(accept, carry, call(model, params, "decode", outputs))
        return carry._replace(state=None), outputs

    if model.block:
        by_block = jax.tree.map(lambda x: x.reshape(blocks, length, *x.shape[1:]), by_step)
        carry, outputs = _repeat(block, carry, by_block, blocks, recompute)
        outputs = jax.tree.map(lambda x: x.reshape(blocks * length, *x.shape[2:])[:steps], outputs)
    else:
        carry, outputs = _repeat(advance, carry, by_step, steps, recompute)

    def published(x: Array) -> Array:
        x = jnp.moveaxis(x, -2, 0)
        return resample(x, carry.grid.shape[:-1], first_axis=2) if x.ndim > 3 else x

    return carry, Forecast(*jax.tree.map(published, outputs))


def call(model: Model, params: PyTree, method: str, state: PyTree, *inputs: Inputs) -> Any:
    """One of the model's three functions, with the inputs if it takes them."""
    inputs = inputs if model.takes_inputs(method) else ()
    return model.apply({"params": params}, state, *inputs, method=method)


def initialise(model: Model, key: Array) -> PyTree:
    """Fresh weights."""
    past, inputs = blank(model, batch=1, steps=1)
    carry = start(model, past)
    given = first_inputs(model, carry, inputs)

    def one_step(model: Model) -> None:
        state = _mirrored(model, carry.past[-1])
        for name in ("encode", "advance"):
            state = getattr(model, name)(*(state, given)[: 1 + model.takes_inputs(name)])
        if model.decodes_blocks:
            state = jax.tree.map(lambda x: jnp.stack([x] * model.block), state)
        model.decode(state)

    return model.init(key, method=one_step).get("params", {})


def blank(model: Model, batch: int, steps: int) -> tuple[Frames, ByKind]:
    """Zeros in the shapes of a past and of inputs."""
    domain = model.domain
    shapes = {
        PARAMETER: (1, domain.parameters),
        SIGNAL: (steps + 1, domain.signals),
        STEADY: (1, *domain.shape, domain.steady_fields),
        FORCING: (steps + 1, *domain.shape, domain.forcings),
    }
    inputs = {kind: jnp.zeros((batch, *shape)) for kind, shape in shapes.items() if shape[-1]}
    return jnp.zeros((batch, domain.history, *domain.shape, domain.channels)), inputs


def first_inputs(model: Model, carry: Carry, inputs: ByKind) -> Inputs:
    """What the first step is given."""
    steady, by_step = _by_step(inputs, 1, carry.past[-1].shape[:-2])
    return _inputs(model, carry, {**steady, **jax.tree.map(lambda x: x[0], by_step)})


def _by_step(inputs: ByKind, steps: int, shape: Shape) -> tuple[ByKind, ByKind]:
    """The steady inputs; and the others at both ends of each step, with the steps first."""
    steady, by_step = {}, {}
    for kind, x in inputs.items():
        x = resample(jnp.asarray(x), shape, first_axis=2) if kind in IN_SPACE else jnp.asarray(x)
        x = jnp.moveaxis(x, 0, -2)
        if kind in IN_TIME:  # the last block may run past the end
            x = jnp.take(x, jnp.arange(steps + 1), axis=0, mode="clip")
            by_step[kind] = jnp.concatenate([x[:-1], x[1:]], axis=-1)
        else:
            steady[kind] = x[0]
    return steady, by_step


def _inputs(model: Model, carry: Carry, now: ByKind) -> Inputs:
    *earlier, u = carry.past
    nothing = u[..., :0]

    def joined(empty: Array, *kinds: str) -> Array:
        return jnp.concatenate([empty, *(now[kind] for kind in kinds if kind in now)], axis=-1)

    values = joined(jnp.zeros((u.shape[-2], 0), u.dtype), PARAMETER, SIGNAL)
    fields, mask = joined(nothing, STEADY, FORCING), nothing > 0
    if carry.mask is not None:
        fields = jnp.where(carry.mask.all(axis=-1, keepdims=True), fields, 0)
        mask = carry.mask.any(axis=-1, keepdims=True)
    memory = jnp.concatenate([nothing, *(frame - u for frame in earlier)], axis=-1)
    return Inputs(values, *(_mirrored(model, x) for x in (fields, memory, mask)))


def _encode(model: Model, params: PyTree, carry: Carry, inputs: Inputs) -> PyTree:
    return call(model, params, "encode", _mirrored(model, carry.past[-1]), inputs)


def _mirrored(model: Model, u: Field) -> Field:
    return model.domain.mirror(u) if model.mirrors else u


def _cropped(model: Model, x: Array) -> Array:
    is_field = x.ndim == model.domain.ndim + 2
    return model.domain.crop(x) if is_field and model.mirrors else x


def _repeat(
    step: Callable[[Carry, PyTree], tuple[Carry, PyTree]],
    carry: Carry,
    each: PyTree,
    times: int,
    recompute: bool,
) -> tuple[Carry, PyTree]:
    if times == 1:  # nothing to gain from recomputing
        carry, output = step(carry, jax.tree.map(lambda x: x[0], each))
        return carry, jax.tree.map(lambda x: x[None], output)
    step = jax.checkpoint(step, prevent_cse=False) if recompute else step
    return jax.lax.scan(step, carry, each, length=times)
