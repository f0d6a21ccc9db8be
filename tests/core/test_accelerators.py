"""What a GPU or a TPU would run, as far as a CPU can check it."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import distance, examined, reaction, smooth

import imno_jax
from experiments.bench.models import training_step, untrained
from imno_jax import DivergenceError
from imno_jax.core.config import TrainConfig
from imno_jax.core.devices import cluster_settings
from imno_jax.core.loops import Count
from imno_jax.inference import fast_forward, surrogate
from imno_jax.inference.manifold import encode
from imno_jax.pdes.simulation import _advance
from imno_jax.training.plan import make_plan

STATES = 0.5 * smooth((256,), batch=4)


@pytest.fixture
def accelerator(monkeypatch):
    """From the call on, the library takes the CPU for a GPU."""
    yield lambda: monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()


def solver_step():
    case = imno_jax.CASES["ks_4pi"]
    return _advance(case.equation, case.grid, (), 0.1, STATES, Count.of(11), 0.0)


def leap():
    manifold = imno_jax.load("ks_4pi").manifold
    return fast_forward._leap(
        manifold, encode(manifold, STATES[:, None], {}), Count.of(GAPS), (256,)
    )


GAPS = np.array([2, 9, 0])


def updates():
    model = untrained("fno", (32,), width=4, modes=4, layers=1)
    return training_step(model, reaction(4, 3), updates=9)


def test_loops_are_static_lower_for_each_platform_and_give_the_cpus_results(accelerator):
    calls = solver_step, leap, updates()
    expected = [call() for call in calls]
    assert all("while[" in str(jax.make_jaxpr(call)()) for call in calls)
    accelerator()
    for call, wanted in zip((solver_step, leap, updates()), expected, strict=True):
        traced = jax.jit(lambda call=call: call()).trace()
        assert "while[" not in str(traced.jaxpr)
        for platform in ("cuda", "tpu"):
            program = traced.lower(lowering_platforms=(platform,)).as_text()
            assert "f64" not in program and "callback" not in program
        for a, b in zip(*map(jax.tree.leaves, (call(), wanted)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_a_static_loop_wastes_at_most_a_quarter(accelerator):
    accelerator()
    most = np.array([Count.of(n).most for n in range(1, 1000)]) / range(1, 1000)
    assert most.min() == 1 and most.max() <= 1.25
    assert len({Count.of(n).most for n in range(1, 1000)}) < 40


def test_a_forecast_stays_on_the_device_unless_it_diverges(accelerator, monkeypatch):
    model = imno_jax.load("burgers")
    expected = model.rollout(STATES, 6, every=2)
    accelerator()
    with monkeypatch.context() as patch:
        patch.delattr(surrogate, "stream_forecast")
        assert distance(model.rollout(STATES, 6, every=2), expected) < 1e-5
    broken = jax.tree.map(lambda x: np.asarray(x) * np.nan, model)
    with pytest.raises(DivergenceError, match="trajectory 0 diverged at step 1"):
        broken.rollout(STATES, 6)


def test_an_accelerator_gets_larger_batches_and_more_work(accelerator):
    splits, network = examined(reaction(400, 30)).splits, untrained("fno", (256,)).network
    on_cpu = make_plan(network, splits, TrainConfig())
    accelerator()
    plan = make_plan(network, splits, TrainConfig())
    assert plan.batch == 8 * on_cpu.batch and plan.steps >= on_cpu.steps


@pytest.mark.parametrize(
    ("environment", "sees_every_gpu"),
    [
        ({"SLURM_NTASKS": "2", "SLURM_STEP_NUM_NODES": "2", "SLURM_PROCID": "1"}, True),
        ({"SLURM_NTASKS": "8", "SLURM_STEP_NUM_NODES": "2", "SLURM_PROCID": "1"}, False),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1", "OMPI_COMM_WORLD_RANK": "1"}, True),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "OMPI_COMM_WORLD_RANK": "1"}, False),
    ],
)
def test_a_process_with_a_host_to_itself_takes_all_its_gpus(environment, sees_every_gpu):
    settings = cluster_settings(environment)
    assert (settings["cluster_detection_method"] == "deactivate") == sees_every_gpu
    assert settings["process_id"] == 1


def test_every_device_solves_and_a_sharded_batch_rolls_out(tmp_path):
    script = """
import jax, numpy as np, imno_jax
from imno_jax.data import generation

model, u0 = imno_jax.load("burgers"), np.load("u0.npy")
sharded = jax.device_put(u0, jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x")))
forecast = jax.jit(model.rollout, static_argnums=1)(sharded, 2)
assert {x.data.shape[0] for x in forecast.addressable_shards} == {2}
np.testing.assert_allclose(forecast, model.rollout(u0, 2), atol=1e-5)

used, solve_frames = set(), generation.solve_frames
generation.solve_frames = lambda *x: used.add(jax.config.jax_default_device) or solve_frames(*x)
jax.default_backend = lambda: "gpu"
imno_jax.generate("ks_4pi", "ks.h5", samples=6, frames=2)
assert used == set(jax.devices())
"""
    np.save(tmp_path / "u0.npy", STATES)
    two = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200, cwd=tmp_path, env=two)
