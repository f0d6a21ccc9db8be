"""Every model at its default size: a rollout of 16 states on 256 points, for 40 steps."""

from functools import partial

import jax
import numpy as np

from bench.timing import median_seconds, row, seconds
from imno_jax import MODELS, Surrogate
from imno_jax.core.config import TrainConfig
from imno_jax.core.devices import put
from imno_jax.data.survey import Normalisation
from imno_jax.inference.card import Card
from imno_jax.models import build
from imno_jax.models.rollout import initialise
from imno_jax.schema.description import Description
from imno_jax.schema.domain import Domain
from imno_jax.training.loop import initial_state
from imno_jax.training.plan import operations
from imno_jax.training.updates import place, run_updates


def untrained(name, shape, **settings):
    network = build(name, Domain(shape, symmetric=tuple(range(len(shape)))), settings)
    params = jax.jit(initialise, static_argnums=0)(network, jax.random.key(0))
    return Surrogate(
        params, network, Description(("u",), shape, Normalisation((0.0,), (1.0,))), Card()
    )


def training_step(model, windows, updates=1):
    config = TrainConfig(optimizer="adam", loss="squared", clip=0.0)
    stacked = jax.tree.map(lambda x: np.asarray(x)[None], model.params)
    weights, pool = place(initial_state(model.network, stacked, config).weights), put(windows)
    picks = np.tile(np.outer(np.arange(len(windows)), [1, 0]), (updates, 1, 1, 1)).astype(np.int32)
    arguments = weights, pool, picks, np.float32([1e-6] * updates), np.int32(updates)
    return lambda: run_updates(model.network, config, windows.shape[1] - 1, *arguments)


def products(call, *arguments):
    return operations(jax.make_jaxpr(call)(*arguments).jaxpr, traffic=False)


def rows():
    u0 = np.random.default_rng(0).standard_normal((16, 256, 1), np.float32)
    for name in MODELS:
        rollout = partial(untrained(name, (256,)).rollout, steps=40)
        first, later = seconds(partial(rollout, u0)), median_seconds(partial(rollout, u0))
        more = {"ours_compile_s": first - later, "operations": products(rollout, u0) / (16 * 40)}
        yield row(f"rollout of {name}", None, later, None, **more)
