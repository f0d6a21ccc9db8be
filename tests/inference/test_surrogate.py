"""A trained model, from Python and from the command line."""

import contextlib
import json
import re
from dataclasses import replace

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import TINY, distance, drifting_waves

import imno_jax
from imno_jax import CASES, DivergenceError, InputError
from imno_jax.analysis.metrics import relative_l2
from imno_jax.spectral import resample

U0 = np.stack([CASES["ks_4pi"].draw(np.random.default_rng(seed)) for seed in range(8)]).astype("f")


@pytest.fixture(scope="module")
def model(ks_run):
    return imno_jax.load(ks_run)


def test_the_default_model_learns(ks_run):
    test = json.loads((ks_run / "metrics.json").read_text())["test"]
    assert test["error"] < min(test["baselines"].values()) / 10


def test_the_report_stands_alone(ks_run):
    report = (ks_run / "report.html").read_text(encoding="utf-8")
    sources = re.findall(r'src="([^"]{10})', report)
    assert len(sources) >= 8 and set(sources) == {"data:image"}
    assert report.index("Forecasts stay within") < report.index("<h2>") < report.index("The worst")
    assert "<h2>The manifold" in report and "http" not in re.sub(r'src="[^"]*"', "", report)


def test_the_error_holds_on_a_grid_twice_as_fine(model):
    errors = []
    for u0 in (U0, resample(U0, (512,), 1)):
        forecast = model.rollout(u0, 10)
        np.testing.assert_array_equal(forecast[:, 0], u0)
        errors.append(
            relative_l2(forecast[:, 1:], imno_jax.simulate("ks_4pi", u0, 10)[:, 1:]).mean()
        )
    assert errors[1] < 2 * errors[0] < 0.1


def test_states_far_from_the_training_data_get_a_warning(model):
    for kind, u0 in [("values", 100 * U0), ("means", 0.1 * U0 + 1.5)]:
        with pytest.warns(UserWarning, match=f"trained on {kind} of u from"):
            model.rollout(u0, 10)


@pytest.mark.parametrize("every", [3, 11])
def test_every_kth_frame_can_be_kept(every, model):
    assert distance(model.rollout(U0, 10, every=every), model.rollout(U0, 10)[:, ::every]) < 1e-5
    with pytest.raises(InputError, match="every must be"):
        model.rollout(U0, 10, every=0)


@pytest.mark.parametrize(("cells", "tolerance"), [(36, 1e-5), (37, 5e-4)])
def test_a_trained_model_commutes_with_shifts(cells, tolerance, model):
    """Exactly for whole cells of the training grid, which are four of the data's."""
    shifted = np.roll(model.rollout(U0, 10), cells, 2)
    assert distance(model.rollout(np.roll(U0, cells, 1), 10), shifted) < tolerance


def test_jit_vmap_and_grad_accept_it(model):
    def energy(scale):
        return jnp.mean(model.rollout(scale * U0, 10)[:, -1] ** 2)

    assert jax.jit(jax.grad(energy))(1.0) == pytest.approx(
        float(energy(1.01) - energy(0.99)) / 0.02, rel=0.01
    )
    mapped = jax.jit(lambda m, u: jax.vmap(lambda x: m.rollout(x[None], 10)[0])(u))(model, U0)
    assert distance(mapped, model.rollout(U0, 10)) < 1e-5
    assert distance(jax.jit(lambda: model(U0))(), mapped[:, 1]) < 1e-5


def test_an_export_runs_at_any_batch_size(model):
    exported = jax.export.deserialize(model.export(10).serialize())
    assert distance(exported.call(U0[:3]), model.rollout(U0, 10)[:3]) < 1e-5


def test_a_polynomial_network_is_clipped_only_outside_its_data():
    model = imno_jax.load("ks_8pi")
    params = {name: x for name, x in model.params.items() if name != "bound"}
    clipped = replace(model, params=params)
    free = replace(model, params={name: x for name, x in params.items() if name != "reach"})
    u = imno_jax.simulate("ks_8pi", U0[:2], 30)[:, -1]
    assert distance(clipped.forecast(u, 1).frames, free.forecast(u, 1).frames) < 1e-5
    sizes = [np.abs(x.forecast(10 * u, 1).frames).max() for x in (clipped, free)]
    assert sizes[0] < sizes[1] / 100


def test_the_bound_trims_an_excursion_but_a_forecast_that_it_keeps_holding_has_diverged():
    model = imno_jax.load("ks_4pi")
    propagator = model.params["propagator"] | {"fitted": 1e4 * model.params["propagator"]["fitted"]}
    wild = replace(model, params=model.params | {"propagator": propagator})
    assert np.abs(wild.rollout(U0, 10)).max() < 20 * model.card.valid["u"]["values"][1]
    for call in (wild.rollout, lambda *arguments: list(wild.stream(*arguments))):
        with pytest.raises(DivergenceError, match=r"at step 21\. The bound has had to hold it"):
            call(U0, 30)
    traced = jax.jit(lambda u: wild.rollout(u, 30))(U0)
    assert np.isfinite(traced[:, :21]).all() and np.isnan(traced[:, 21:]).all()
    scores = imno_jax.evaluate(wild, np.asarray(imno_jax.simulate("ks_4pi", U0, 30)))
    assert scores["diverged"] == 1 and scores["error"] == np.inf


def test_without_a_bound_a_forecast_says_where_it_blew_up(model):
    propagator = model.params["propagator"] | {"fitted": 1e4 * model.params["propagator"]["fitted"]}
    network = model.network.clone(without=("bound",))
    unstable = replace(model, params=model.params | {"propagator": propagator}, network=network)
    step = np.argmin(np.isfinite(unstable.forecast(U0, 10).frames).all(axis=(0, 2, 3))) + 1
    assert step > 1
    with pytest.raises(DivergenceError, match=f"at step {step}\\."):
        unstable.rollout(U0, 10)


def test_any_model_takes_a_past_and_starts_from_its_last_frame(model):
    past = np.stack([0 * U0, U0], axis=1)
    np.testing.assert_array_equal(model.rollout(past, 10), model.rollout(U0, 10))


def test_the_expected_error_covers_most_fresh_forecasts_and_ends_with_its_horizon(model):
    truth = imno_jax.read("ks_4pi", samples=200, frames=11, seed=5)
    missed = np.asarray(model.rollout(truth[:, 0], 10))[:, 1:] - truth[:, 1:]
    errors = np.sqrt(np.mean(missed**2, axis=(2, 3))) / model.description.deviations[0]
    expected = model.expected_error(12)
    assert 0.8 < np.mean(errors < expected[:10]) < 0.99 and np.isnan(expected[10:]).all()
    assert "20 validation forecasts" in str(model.card)


@pytest.mark.parametrize(
    ("u0", "steps", "message"),
    [
        (np.zeros((1, 256, 2)), 1, "1 channel last"),
        (np.zeros((1, 16, 1)), 1, "12 modes do not fit on a grid of 16"),
        (np.full((2, 256, 1), np.inf), 1, "infinite"),
        (U0, 10**12, "GB of memory"),
    ],
)
def test_bad_states_are_refused(u0, steps, message, model):
    with pytest.raises(InputError, match=message):
        model.rollout(u0, steps)


@pytest.mark.parametrize(
    ("steps", "shape", "message"),
    [(-1, None, "zero or more"), (1, (8,), "do not fit"), (1, (64, 64), "1D"), (1, 128, "1D")],
)
def test_an_export_is_checked_as_a_rollout_is(steps, shape, message, model):
    with pytest.raises(InputError, match=message):
        model.export(steps, shape)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("card burgers --config.steps=1", "takes no settings"),
        ("data ks_4pi --out o.h5 --config.time_stride=2", "Only these settings"),
        ("predict burgers", "required: --input"),
    ],
)
def test_a_command_refuses_in_one_line_what_it_would_ignore_or_lacks(command, message, imno):
    status, _, error = imno(*command.split())
    assert status == 1 and message in error and error.count("\n") == 1


def test_a_cnn_refuses_another_grid():
    cnn = imno_jax.fit(
        drifting_waves(), model="cnn", levels=1, steps=2, windows=1, optimizer="adam"
    )
    with pytest.raises(InputError, match="32 points, not 64"):
        cnn.rollout(np.zeros((1, 64, 1)), 1)


def test_walls_and_repeated_ends_keep_their_shape_and_names_stay_text(tmp_path):
    u = np.pad(
        drifting_waves(shape=(12, 30))[:, :, :, :14],
        [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)],
        "wrap",
    )
    with h5py.File(tmp_path / "<b>.h5", "w") as file:
        file[r"<script>$\bad$"] = u
    model = imno_jax.fit(tmp_path / "<b>.h5", tmp_path / "run", **TINY, model="fno_plus", steps=20)
    forecast = model.rollout(u[:2, 0], 3)
    assert forecast.shape == (2, 4, 13, 14, 1)
    np.testing.assert_array_equal(forecast[:, :, 0], forecast[:, :, -1])
    with pytest.raises(InputError, match=r"axis 1 .* 14 points, not 28"):
        model.rollout(u[:2, 0].repeat(2, axis=2), 3)
    report = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert (
        "The manifold" not in report
        and "&lt;script&gt;" in report
        and "<script>" not in report
        and "<b>" not in report
    )


@pytest.mark.parametrize(
    "stored", [U0, U0[..., 0], np.stack([U0, 0 * U0], axis=1)], ids=lambda u: str(u.shape)
)
@pytest.mark.parametrize("out", ["out.h5", "out.npy", "out.npz", "out.nc"])
def test_predict_streams_the_rollout_to_a_file(
    stored, out, ks_run, model, imno, tmp_path, monkeypatch
):
    monkeypatch.setattr("imno_jax.inference.streaming.STREAM_VALUES", 4 * U0[:4].size)
    monkeypatch.setattr("imno_jax.workflows.prediction.BATCH_VALUES", U0[:4].size)
    np.save(tmp_path / "in.npy", stored)
    command = (
        "predict",
        ks_run,
        "--input",
        tmp_path / "in.npy",
        "--steps",
        10,
        "--out",
        tmp_path / out,
    )
    assert imno(*command)[0] == 0
    assert distance(imno_jax.read(tmp_path / out), model.rollout(U0, 10)) < 1e-5
    assert "exists" in imno(*command)[2]


def test_eval_repeats_the_test_error_and_thins_other_data(ks_run, imno, tmp_path):
    recorded = json.loads((ks_run / "metrics.json").read_text())["test"]["rel_l2"]
    assert json.loads(imno("eval", ks_run, "--json")[1])["rel_l2"] == pytest.approx(
        recorded, rel=1e-4
    )

    def evaluate(name, **settings):
        return imno(
            "eval",
            ks_run,
            "--json",
            "--data",
            imno_jax.generate("ks_4pi", tmp_path / name, samples=20, seed=1, **settings),
        )

    scores = json.loads(evaluate("half.h5", dt=0.5, frames=21)[1])
    assert scores["steps"] == 10 and scores["rel_l2"] < 3 * recorded
    again = imno_jax.generate("ks_4pi", tmp_path / "again.h5", samples=20, frames=11)
    assert "no test error: 20 of these" in imno("eval", ks_run, "--data", again)[1]
    assert scores["seen"] == 0
    assert "no multiple" in evaluate("odd.h5", dt=0.7, frames=3)[2]
    assert "domain of size" in evaluate("long.h5", length=12.0, frames=3)[2]


def test_compare_draws_runs(ks_run, imno, tmp_path):
    assert imno("compare", ks_run, "--out", tmp_path / "a.png")[0] == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_damaged_and_newer_models_are_refused(model, tmp_path, monkeypatch):
    monkeypatch.setattr("imno_jax.inference.storage.FORMAT_VERSION", 99)
    model.save(tmp_path / "model.npz")
    monkeypatch.undo()
    with pytest.raises(InputError, match="newer"):
        imno_jax.load(tmp_path)
    (tmp_path / "model.npz").write_bytes((tmp_path / "model.npz").read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        imno_jax.load(tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_no_flipped_bit_gives_another_model(seed, model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    whole, rng = path.read_bytes(), np.random.default_rng(seed)
    # The archive's directory of names is at its end.
    for place in (*rng.integers(len(whole), size=5), *(len(whole) - rng.integers(1, 6000, 15))):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with contextlib.suppress(InputError):
            jax.tree.map(np.testing.assert_array_equal, imno_jax.load(path).params, model.params)
