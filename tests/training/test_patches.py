"""Training on patches of a large grid."""

import jax
import numpy as np
import pytest
from conftest import examined, reaction

import imno_jax
from imno_jax.core.config import TrainConfig
from imno_jax.models.plus import local_plus
from imno_jax.models.plus.local_plus import LocalPlus
from imno_jax.models.rollout import initialise, rollout
from imno_jax.schema.description import FORCING, SIGNAL
from imno_jax.schema.domain import Domain
from imno_jax.training.losses import WindowLoss
from imno_jax.training.patches import cut_patch
from imno_jax.training.plan import make_plan


def on_patches(domain, **settings):
    (network,) = LocalPlus.patch_candidates(domain, settings).values()
    return network


@pytest.mark.parametrize("shape", [(70, 64), (300, 12)], ids=["square", "thin"])
def test_a_patch_is_forecast_as_the_whole_grid_is(shape, monkeypatch):
    """Across a wall, across a periodic seam, and round an obstacle, with inputs and a history."""
    monkeypatch.setitem(local_plus.PATCH_SIDES, 2, 16)
    domain = Domain(shape, 2, walled=(0,), masked=True, history=2, signals=1, forcings=1)
    network, rng = on_patches(domain, width=4, layers=3), np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: rng.uniform(0.1, 0.3, x.shape).astype("f") * rng.choice([-1, 1], x.shape),
        jax.eval_shape(lambda: initialise(network, jax.random.key(0))),
    )
    past = rng.standard_normal((1, 2, *shape, 2), "f")
    past[:, :, 3:5, 2:4] = np.nan
    inputs = {SIGNAL: rng.random((1, 4, 1), "f"), FORCING: rng.random((1, 4, *shape, 1), "f")}
    later = jax.tree.map(lambda x: x[:, 1:], inputs)
    future = jax.jit(lambda: rollout(network, params, past, 2, later).frames)()
    frames, size = np.concatenate([past, future], axis=1), network.on_patches().model.domain.shape
    across = (np.arange(size[1]) - 8 * (size[1] < shape[1])) % shape[1]
    patch = cut_patch((frames, inputs), [np.arange(size[0]) - 8, across])
    loss = jax.jit(WindowLoss(network))
    assert loss(params, patch) < 1e-5
    assert loss(jax.tree.map(lambda x: 1.1 * x, params), patch) > 1e-3


def test_the_work_of_an_update_stops_growing_with_the_grid():
    splits = examined(reaction()).splits
    plans = [make_plan(on_patches(Domain((n, n))), splits, TrainConfig()) for n in (256, 2048)]
    assert plans[0].phases == plans[1].phases
    assert not LocalPlus.patch_candidates(Domain((128, 128)), {})


def test_a_network_learns_from_patches_what_happens_at_the_walls(monkeypatch):
    monkeypatch.setitem(local_plus.PATCH_SIDES, 1, 16)
    u = np.random.default_rng(0).standard_normal((12, 1, 130), "f")
    for _ in range(5):
        around = np.pad(u[:, -1:], ((0, 0), (0, 0), (1, 1)))
        u = np.concatenate([u, np.tanh(around[..., :-2] + u[:, -1:] / 2 - around[..., 2:] / 3)], 1)
    near = {"without": ("propagator", "position"), "levels": 1, "layers": 1, "width": 8}
    brief = {"steps": 600, "windows": 1, "validations": 1, "optimizer": "adam", "rate": 2e-2}
    model = imno_jax.fit(u, model="local_plus", periodic=(), history=1, noise=0, **near, **brief)
    assert model.network.on_patches().model.domain.shape == (16,)
    ends = np.array([0, 1, -2, -1])
    missed = model(u[:, 1, :, None])[:, ends, 0] - u[:, 2, ends]
    assert missed.std() < 0.1 * u[:, 2, ends].std()
