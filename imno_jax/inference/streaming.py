"""Running the rollout from the host: on every device, a few frames at a time."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from imno_jax.core.arrays import HostFrames, PyTree
from imno_jax.core.devices import map_pieces, split_batch
from imno_jax.models.base import Model
from imno_jax.models.rollout import Carry, Forecast, begin, proceed
from imno_jax.schema.codec import ByKind
from imno_jax.schema.description import IN_TIME

STREAM_VALUES = 2**22
MOST_STEPS_AT_ONCE = 256


def stream_forecast(
    network: Model,
    params: PyTree,
    past: HostFrames,
    inputs: ByKind,
    steps: int,
    extras: bool = False,
    at_once: int | None = None,
    out_of: int = 0,
) -> Iterator[Forecast]:
    """Yield a forecast in the network's units, in pieces of `at_once` steps or of a bounded size.

    Without `extras`, the only one is "trimmed". `out_of` is as in `split_batch`.
    """
    if at_once is None:
        most = int(np.clip(STREAM_VALUES // past[:, 0].size, 1, MOST_STEPS_AT_ONCE))
        at_once = -(-steps // max(1, -(-steps // most)))  # equal pieces compile once
    if at_once < steps and network.block:
        at_once = network.block * -(-at_once // network.block)
    rows = split_batch(len(past), past[0, 0, ..., 0].size, out_of)
    carries: list[Carry | None] = [None] * len(rows)

    def work(done: int, params: PyTree, index: int) -> Forecast:
        times = np.minimum(done + np.arange(at_once + 1), steps)
        own = {
            kind: x[np.ix_(rows[index], times)] if kind in IN_TIME else x[rows[index]]
            for kind, x in inputs.items()
        }
        carry = carries[index] or _begin(network, params, past[rows[index]], own)
        carries[index], forecast = _proceed(network, params, carry, at_once, own, extras)
        return jax.device_get(forecast)

    for done in range(0, steps, max(1, at_once)):
        pieces = map_pieces(partial(work, done), params, range(len(rows)))
        wanted = np.s_[: len(past), : steps - done]
        yield jax.tree.map(
            lambda *x, wanted=wanted: (np.concatenate(x) if len(x) > 1 else x[0])[wanted], *pieces
        )


_begin = jax.jit(begin, static_argnums=0)


@partial(jax.jit, static_argnums=(0, 3, 5))
def _proceed(
    network: Model, params: PyTree, carry: Carry, steps: int, inputs: ByKind, extras: bool
) -> tuple[Carry, Forecast]:
    carry, (frames, found) = proceed(network, params, carry, steps, inputs)
    return carry, Forecast(frames, found if extras else {"trimmed": found["trimmed"]})
