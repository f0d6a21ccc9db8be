"""Training the manifold of `imno_plus` by itself. The full forecast does not change."""

import time
from dataclasses import replace

import jax
import numpy as np

from imno_jax.analysis.switch import calibrate_switch
from imno_jax.core.arrays import Frames, HostFrames, PyTree
from imno_jax.core.config import Config, ManifoldConfig, TrainConfig
from imno_jax.core.devices import progress, put, to_host
from imno_jax.core.errors import DivergenceError, InputError
from imno_jax.data.reading import open_data
from imno_jax.data.splits import batches, split, spread
from imno_jax.inference.matching import open_for, thinned
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models.plus.reduced import LANDMARKS, ReducedModel
from imno_jax.models.rollout import begin, to_field
from imno_jax.pdes.cases import CASES
from imno_jax.spectral import resample
from imno_jax.training import loop
from imno_jax.training.plan import Plan, Stage
from imno_jax.training.problem import Problem
from imno_jax.training.updates import place

BATCH = 32
PER_CALL = 100
FEWEST_STEPS = 200
MOST_STEPS = 2000
MOST_FRAMES = 1000
FEWEST_RUNS = 32
MOST_VALUES = 2**27
SEED_OFFSET = 1_000_003
"""Keeps a case's long runs apart from its data set, and from any likely test set."""


def long_runs(problem: Problem, config: Config, model: Surrogate) -> Problem:
    """The data that the manifold learns from: longer runs where the config asks for them."""
    asked, own = config.manifold, config.data
    if not asked.has_own_runs:
        return problem
    if not isinstance(problem.network.reduced(), ReducedModel):
        raise InputError(
            f"Only imno_plus trains a manifold by itself; {config.model.name} does not."
        )
    if asked.source is not None:
        other = replace(Config().data, source=asked.source, frames=asked.frames)
        data = thinned(model, open_for(model, other), other)
    elif own.source in CASES:
        frames, seed = asked.frames, own.seed + SEED_OFFSET
        data = open_data(replace(own, frames=frames, samples=asked.runs, seed=seed))
    else:
        raise InputError("manifold.frames needs a case to solve, or a file in manifold.source.")
    return replace(problem, data=data, splits=split(data, own.seed))


def settled(config: Config) -> ManifoldConfig:
    """By default the manifold takes a small share of the run, and more if it has its own data."""
    asked, most = config.manifold, MOST_STEPS
    if asked.has_own_runs:
        most *= 8
    automatic = min(most, most * (config.train.steps or 0) // 10_000)
    automatic *= automatic >= FEWEST_STEPS  # fewer would not repay their compilation
    return replace(asked, steps=automatic if asked.steps is None else asked.steps)


def with_manifold(model: Surrogate, problem: Problem) -> Surrogate:
    """Train the manifold of an `imno_plus` and calibrate its switch. Other models pass through."""
    config, started = Config().updated(model.config), time.monotonic()
    if not isinstance(model.network.reduced(), ReducedModel):
        return model
    own = _train(problem, config.manifold, model.params["manifold"], config.train.seed)
    model = replace(model, params=model.params | {"manifold": jax.device_put(own)})
    switch, evidence = None, "It has had no training on these data."
    if config.manifold.steps:
        switch, evidence = calibrate_switch(model.manifold, problem, config.manifold.tolerance)
        runs = "runs of its own" if config.manifold.has_own_runs else "the training data"
        evidence = f"It was trained on {runs}, of {problem.data.frames:,} frames. {evidence}"
    seconds = (model.card.train_seconds or 0) + time.monotonic() - started
    card = replace(model.card, switch=switch, manifold=evidence, train_seconds=seconds)
    return replace(model, card=card)


def _train(problem: Problem, config: ManifoldConfig, params: PyTree, seed: int) -> PyTree:
    """Fit the latent dynamics and the decoder to latent rollouts of `config.window` steps."""
    network = problem.network.reduced()
    assert isinstance(network, ReducedModel) and config.steps is not None
    # The manifold sees only low modes, so it trains on the smallest grid that holds them.
    fewest = 2 * max(network.encoder_modes, network.decoder_modes) + 2
    shape = tuple(min(n, fewest) for n in network.domain.periodic_shape)
    network = network.clone(domain=replace(network.domain, shape=shape, walled=()))
    runs = _low_modes(problem, shape)
    rng, window = np.random.default_rng(seed), min(config.window, runs.shape[1] - 1)

    def draw(rng: np.random.Generator, size: tuple[int, ...], steps: int) -> np.ndarray:
        """Early frames are favoured: late ones all look alike."""
        starts = (runs.shape[1] - steps) * rng.random(size) ** 2
        return np.stack([rng.integers(len(runs), size=size), starts.astype(int)], axis=-1)

    def windows(step: int) -> tuple[Frames, np.ndarray]:
        return pool, draw(np.random.default_rng([seed, step]), (PER_CALL, 1, BATCH), window)

    rows, times = draw(rng, (16 * LANDMARKS,), 1).T
    before, after = runs[rows, times], runs[rows, times + 1]
    if not np.any(params["linear"]["kernel"]):  # a fine-tuned model has a better start
        params = network.calibrate(params, to_field(before), to_field(after))
    if config.steps:
        train, pool = TrainConfig(rate=config.rate), put(runs)
        plan = Plan(train, config.steps, BATCH, 0.0, (Stage(window, config.steps, PER_CALL),))
        state = loop.initial_state(network, jax.tree.map(lambda x: x[None], params), train)
        state = replace(state, weights=place(state.weights))
        with progress("Manifold", plan.steps, "updates") as bar, loop.one_blas_thread():
            while state.progress.step < plan.steps:
                try:
                    state = loop.advance(network, plan, state, windows)
                except DivergenceError:  # a poor manifold must not cost the run its forecast
                    break
                bar.update(state.progress.step - bar.n)
        params = jax.tree.map(lambda x: x[0], to_host(state.weights.params))
    landmarks = jax.jit(begin, static_argnums=0)(network, params, after[:LANDMARKS]).h
    return params | {"landmarks": landmarks}


def _low_modes(problem: Problem, shape: tuple[int, ...]) -> HostFrames:
    """Training runs as the network sees them, mirrored and on a grid of `shape`."""
    train, domain = problem.splits.train, problem.network.domain
    length = min(len(train.frames), MOST_FRAMES)
    most = max(FEWEST_RUNS, MOST_VALUES // (length * problem.data.frame_values))
    windows = spread(train.tile(length - 1), most)

    def shrink(frames: HostFrames) -> HostFrames:
        for axis in domain.walled:
            frames = np.concatenate([frames, np.flip(frames, 2 + axis)], 2 + axis)
        return resample(problem.description.normalisation.apply(frames), shape, first_axis=2)

    return np.concatenate([shrink(frames) for frames in batches(problem.inner, windows, length)])
