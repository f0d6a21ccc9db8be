"""The manifold as a model of its own, against theory and against the solvers."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from conftest import TINY, distance, drifting_waves

import imno_jax
from imno_jax import CASES, Config, InputError
from imno_jax.analysis import dynamics, report
from imno_jax.analysis.metrics import relative_l2
from imno_jax.data.generation import trajectories
from imno_jax.data.reading import open_data

load = cache(imno_jax.load)


@cache
def solved(case, frames):
    return trajectories(replace(CASES[case], frames=frames), 99, np.arange(4))


def test_ks_has_two_stable_waves_that_mirror_each_other_and_match_the_solvers():
    left, right = (x for x in dynamics.equilibria(load("ks_4pi").manifold) if x.stable)
    first = np.fft.rfft(solved("ks_4pi", 400)[0, -2:, :, 0])[:, 1]
    speed = 2 * abs(np.angle(first[1] / first[0]))  # L / 2π = 2
    np.testing.assert_allclose([left.speed[0], right.speed[0]], [-speed, speed], rtol=0.01)
    shapes = [np.fft.rfft(x.state[:, 0]) for x in (left, right)]
    assert abs(shapes[0][1]) == pytest.approx(abs(first[1]), rel=0.01)
    # u(x) ↦ -u(-x), and then half a turn to bring the first mode back to phase zero.
    mirrored = -shapes[1].conj() * (-1.0) ** np.arange(129)
    assert np.linalg.norm(mirrored - shapes[0]) < 0.01 * np.linalg.norm(shapes[0])


def test_the_report_of_a_trusted_manifold_shows_its_equilibria():
    model = load("ks_4pi")
    page = "".join(report._manifold(model, model.forecast(solved("ks_4pi", 400)[:, 0], 40)))
    assert "The equilibria, decoded." in page and "dimension is about 2," in page


def test_forced_nonlocal_burgers_has_two_sinks_and_a_saddle_at_any_mean():
    found = dynamics.equilibria(load("nonlocal_burgers_forced").manifold, mean=0.5)
    assert [x.unstable_directions for x in found] == [0, 0, 1]
    theta = 2 * np.pi * np.arange(256) / 256
    velocities = [np.mean((np.cos(theta) + np.cos(2 * theta) / 2) * x.state[:, 0]) for x in found]
    np.testing.assert_allclose(np.sort(velocities), [-0.417, 0, 0.417], atol=0.008)
    np.testing.assert_allclose([x.state.mean() for x in found], 0.5, atol=1e-5)


@pytest.mark.parametrize(("case", "frames"), [("ks_4pi", 400), ("nonlocal_burgers_forced", 600)])
def test_the_manifold_follows_a_settled_state(case, frames):
    truth, manifold = solved(case, frames)[:, -21:], load(case).manifold
    assert relative_l2(manifold.rollout(truth[:, 0], 20)[:, 1:], truth[:, 1:]).max() < 0.005
    residuals = [
        np.std(manifold.split(u)[1]) / u.std() for u in (truth[:, 0], solved(case, frames)[:, 0])
    ]
    assert residuals[0] < 0.002 < 0.01 < residuals[1]  # an initial state is far from the manifold


def test_the_gradient_of_a_rollout_on_the_manifold_is_right():
    manifold, u = load("ks_4pi").manifold, solved("ks_4pi", 400)[:, -1]

    def energy(scale):
        return manifold.rollout(scale * u, 3)[:, -1].var()

    assert jax.grad(energy)(1.0) == pytest.approx(
        float(energy(1.01) - energy(0.99)) / 0.02, rel=0.02
    )


def test_a_fast_forward_starts_as_the_full_model_and_ends_with_the_solver():
    model, truth = load("ks_4pi"), solved("ks_4pi", 400)
    full, fast = (model.rollout(truth[:, 0], 399, fast_forward=x) for x in (False, True))
    assert distance(fast[:, :9], full[:, :9]) < 1e-5 < distance(fast[:, -1], full[:, -1])
    assert np.median(relative_l2(fast, truth)) < 0.02
    for steps, every in [(399, 7), (399, 200), (5, 2), (3, 4)]:
        thinned = model.rollout(truth[:, 0], steps, fast_forward=True, every=every)
        assert thinned.shape == fast[:, : steps + 1 : every].shape
        assert distance(thinned, fast[:, : steps + 1 : every]) < 1e-3
    with pytest.raises(InputError, match="cannot be transformed"):
        jax.jit(lambda u: model.rollout(u, 5, fast_forward=True))(truth[:, 0])


def test_predict_fast_forwards_and_records_the_longer_step(imno, tmp_path):
    u0, out = solved("ks_4pi", 400)[:, 0], tmp_path / "out.h5"
    np.save(tmp_path / "in.npy", u0)
    files = "--input", tmp_path / "in.npy", "--out", out
    assert imno("predict", "ks_4pi", *files, "--steps=399", "--fast-forward", "--every=7")[0] == 0
    assert distance(imno_jax.read(out), load("ks_4pi").rollout(u0, 399, True, 7)) < 1e-6
    assert open_data(Config().updated({"source": out}).data).dt == 7


@pytest.mark.parametrize("case", ["ks_8pi", "cns_1d"])
def test_a_poor_manifold_is_never_used(case):
    u0 = solved(case, 2)[:, 0]
    with pytest.warns(UserWarning, match="never fast-forwards.*does not follow"):
        asked = load(case).rollout(u0, 60, fast_forward=True)
    np.testing.assert_array_equal(asked, load(case).rollout(u0, 60))


def test_koopman_eigenvalues_are_those_of_a_linear_equation_and_the_forecast_is_untouched(tmp_path):
    """In `drifting_waves`, mode k is multiplied by exp(-0.3ik - 0.02k²) in each frame."""
    settings = TINY | {"dynamics": "koopman", "latent": 7, "encoder_modes": 4, "radius": 0}
    model = imno_jax.fit(drifting_waves(100), **settings, steps=1, manifold={"steps": 0})
    np.save(tmp_path / "long.npy", drifting_waves(100, frames=41))
    own_runs = {"steps": 600, "source": tmp_path / "long.npy"}
    trained = imno_jax.fit(drifting_waves(100), **settings, steps=1, manifold=own_runs)

    values, shapes = dynamics.modes(trained.manifold)
    for k in (1, 2, 3):
        nearest = np.argmin(np.abs(values - np.exp(-0.3j * k - 0.02 * k**2)))
        assert values[nearest] == pytest.approx(np.exp(-0.3j * k - 0.02 * k**2), abs=3e-3)
        power = np.abs(np.fft.fft(shapes[nearest, :, 0])) ** 2
        assert power[k] > 0.99 * power.sum()
    u0 = drifting_waves()[:, 0]
    np.testing.assert_array_equal(trained.rollout(u0, 3), model.rollout(u0, 3))
    assert "runs of its own, of 41 frames" in trained.card.manifold

    # Fine-tuning starts from the trained dynamics, not from a fresh linear fit.
    trained.save(tmp_path / "model.npz")
    schedule = {"steps": 1, "windows": 1, "optimizer": "adam", "manifold": {"steps": 0}}
    again = imno_jax.fit(drifting_waves(100), start_from=tmp_path / "model.npz", **schedule)
    np.testing.assert_array_equal(dynamics.modes(again.manifold)[0], values)


def test_the_dimension_of_nonlocal_burgers_counts_its_two_driven_modes():
    assert dynamics.dimension(load("nonlocal_burgers_forced").manifold) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"model": "fno"}, "Only the default model"), ({"radius": 0}, "needs a case to solve")],
)
def test_long_runs_that_cannot_be_had_are_refused_before_training(settings, message):
    with pytest.raises(InputError, match=message):
        imno_jax.fit(drifting_waves(), **TINY, **settings, steps=10**6, manifold={"frames": 99})
