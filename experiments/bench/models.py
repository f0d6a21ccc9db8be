"""Every model at its default size: a rollout of 16 states on 256 points, for 40 steps."""

from functools import partial

import jax
import numpy as np

from imno_jax import MODELS, Surrogate
from imno_jax.core.config import TrainConfig
from imno_jax.core.devices import put
from imno_jax.core.loops import Count
from imno_jax.inference.card import Card
from imno_jax.models.registry import build
from imno_jax.models.rollout import initialise
from imno_jax.schema.description import Description, Normalisation
from imno_jax.schema.domain import Domain
from imno_jax.training.loop import on_devices
from imno_jax.training.losses import WindowLoss
from imno_jax.training.optimizers import Optimizer, labels_of
from imno_jax.training.plan import operations
from imno_jax.training.state import State, stacked
from imno_jax.training.updates import run_updates

from .timing import median_seconds, row, seconds


def untrained(name, shape, **settings):
    network = build(name, Domain(shape, symmetric=tuple(range(len(shape)))), settings)
    params = jax.jit(initialise, static_argnums=0)(network, jax.random.key(0))
    if "bound" in network.guards:  # one that never acts, but is paid for
        params["bound"] = {"peak": np.full((max(shape).bit_length(), 1, 1), 1e9, np.float32)}
    return Surrogate(
        params, network, Description(("u",), shape, Normalisation((0.0,), (1.0,))), Card()
    )


def training_step(model, windows, updates=1):
    config = TrainConfig(optimizer="adam", loss="squared", clip=0.0)
    params = stacked([model.params])
    optimizer = Optimizer.of(labels_of(model.network, params), config)
    picks = np.tile(np.outer(np.arange(len(windows)), [1, 0]), (updates, 1, 1, 1)).astype(np.int32)
    arguments = (put(windows), {}), picks, np.float32([1e-6] * updates), Count.of(updates)
    loss, weights = WindowLoss.of(model.network, config), on_devices(optimizer, State(params))
    return lambda: run_updates(loss, optimizer, windows.shape[1], *weights, *arguments)


def products(call, *arguments):
    return operations(jax.make_jaxpr(call)(*arguments).jaxpr, traffic=False)


def rows():
    u0 = np.random.default_rng(0).standard_normal((16, 256, 1), np.float32)
    for name in (name for name in MODELS if name != "dmd"):  # DMD has no size until it is fitted
        rollout = partial(untrained(name, (256,)).rollout, steps=40)
        first, later = seconds(partial(rollout, u0)), median_seconds(partial(rollout, u0))
        more = {"ours_compile_s": first - later, "operations": products(rollout, u0) / (16 * 40)}
        yield row(f"rollout of {name}", None, later, None, **more)
