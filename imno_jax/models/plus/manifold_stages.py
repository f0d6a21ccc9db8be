"""The stages that fit the default model's manifold. None after the first changes its forecast."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from imno_jax.core.arrays import HostFrames, Latent, PyTree, Shape
from imno_jax.data.examples import Examples
from imno_jax.data.splits import subsample
from imno_jax.data.trajectories import Windows
from imno_jax.models.losses import relative_distance
from imno_jax.models.plus.reduced import LANDMARKS, ReducedModel
from imno_jax.models.rollout import begin, rollout, to_field
from imno_jax.models.stages import Objective, StageData
from imno_jax.schema.codec import ByKind
from imno_jax.schema.description import PARAMETER
from imno_jax.schema.domain import Domain
from imno_jax.spectral import resample

BATCH = 32
MOST_FRAMES = 1000
FEWEST_RUNS = 32
MOST_VALUES = 2**27
SAMPLE_VALUES = 2**22


def fit_chart(model: ReducedModel, data: StageData, params: PyTree) -> PyTree:
    """The linear encoder: the principal components of the low modes."""
    small = _on_small_grid(model)
    states = _sample(model, data.examples, 2048)[0][:, 1]
    return _with(params, chart=small.make_chart().fit(to_field(states)))


def fit_linear_dynamics(model: ReducedModel, data: StageData, params: PyTree) -> PyTree:
    """Start f from a least-squares fit. Its ridge damps directions that the data never take."""
    own = params["manifold"]
    if np.any(own["linear"]["kernel"]):  # a fine-tuned model has a better start
        return params
    pairs, inputs = _sample(model, data.long_runs, 16 * LANDMARKS)
    x, y = (
        np.asarray(_encode(_on_small_grid(model), own, pairs[:, [t]], inputs), float)
        for t in (0, 1)
    )
    x = np.pad(x, ((0, 0), (0, 1)), constant_values=1)
    step = np.linalg.solve(x.T @ x + 1e-4 * len(x) * np.eye(x.shape[1]), x.T @ y)
    rates = np.pad(step - np.eye(*step.shape), ((0, 0), (0, model.domain.ndim))).astype("f")
    return _with(params, linear={"kernel": rates[:-1], "bias": rates[-1]})


def manifold_objective(model: ReducedModel, data: StageData, params: PyTree) -> Objective | None:
    """Fit the latent dynamics and the decoder to latent rollouts."""
    config, examples, small = data.config.manifold, data.long_runs, _on_small_grid(model)
    if not config.steps:
        return None
    steps = min(int(np.median(examples.splits.train.steps)), MOST_FRAMES - 1)
    most = max(FEWEST_RUNS, MOST_VALUES // (steps * examples.data.frame_values))
    pool = _low_modes(
        model, examples, subsample(examples.splits.train.tile(steps), most), steps + 1
    )
    window = min(config.window, steps)

    def loss(params: PyTree, windows: tuple[Array, ByKind]) -> Array:
        frames, inputs = windows
        forecast = rollout(small, params["manifold"], frames[:, :1], window, inputs).frames
        return relative_distance(forecast, frames[:, 1:])

    def draw(rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """Early frames are favoured: late ones all look alike."""
        starts = (steps + 1 - window) * rng.random(shape) ** 2
        return np.stack([rng.integers(len(pool[0]), size=shape), starts.astype(int)], axis=-1)

    return Objective(
        loss, ("manifold",), pool, window + 1, draw, config.steps, BATCH, config.rate, model.fixed
    )


def fit_landmarks(model: ReducedModel, data: StageData, params: PyTree) -> PyTree:
    pairs, inputs = _sample(model, data.long_runs, 16 * LANDMARKS)
    h = _encode(_on_small_grid(model), params["manifold"], pairs[:, [1]], inputs)
    return _with(params, landmarks=np.resize(h, (LANDMARKS, h.shape[1])))


def _with(params: PyTree, **weights: PyTree) -> PyTree:
    return params | {"manifold": params["manifold"] | weights}


def _on_small_grid(model: ReducedModel) -> ReducedModel:
    """The manifold sees only low modes, so it is fitted on the smallest grid that holds them."""
    domain, fewest = model.domain, 2 * max(model.encoder_modes, model.decoder_modes) + 2
    shape = tuple(min(n, fewest) for n in domain.periodic_shape)
    kept = {
        name: getattr(domain, name) for name in ("channels", "symmetric", "conserved", "parameters")
    }
    return model.clone(domain=Domain(shape, **kept))


def _sample(model: ReducedModel, examples: Examples, count: int) -> tuple[HostFrames, ByKind]:
    count = min(count, max(32, SAMPLE_VALUES // examples.data.frame_values))
    windows = examples.splits.train.draw(0, 0, count, 1, first_frame=0.1, early=0.3)
    return _low_modes(model, examples, windows, 2)


def _low_modes(
    model: ReducedModel, examples: Examples, windows: Windows, length: int
) -> tuple[HostFrames, ByKind]:
    """Windows as the manifold sees them, mirrored and on its small grid, and their parameters."""
    shape = _on_small_grid(model).domain.shape
    whole = replace(examples, shape=examples.description.inner_shape(examples.data.shape))

    def shrunk(piece: Windows) -> HostFrames:
        frames = np.moveaxis(np.nan_to_num(whole.frames(piece, length)), (0, 1), (-3, -2))
        return np.moveaxis(
            resample(model.domain.mirror(frames), shape, first_axis=0), (-3, -2), (0, 1)
        )

    frames = np.concatenate([shrunk(piece) for piece in examples.data.batches(windows, length)])
    inputs = examples.inputs(windows, 1) if model.domain.parameters else {}
    return frames, {kind: x for kind, x in inputs.items() if kind == PARAMETER}


@partial(jax.jit, static_argnums=0)
def _encode(model: ReducedModel, params: PyTree, past: Array, inputs: ByKind) -> Latent:
    return jnp.asarray(begin(model, params, past, inputs).state.h)
