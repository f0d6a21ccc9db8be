import errno
import json
import shutil
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import SMALL, TINY, distance, drifting_waves, flags, reaction

import imno_jax
from imno_jax import CASES, Config, DivergenceError, InputError
from imno_jax.core.config import TrainConfig
from imno_jax.data.generation import trajectories
from imno_jax.layers.fourier import spectral_convolution
from imno_jax.training import checkpoints, loop, validation
from imno_jax.training.optimizers import Optimizer, labels_of, learning_rate
from imno_jax.training.workdir import Workdir

WAVES = drifting_waves()
QUICK = TINY | {"model": "fno", "steps": 40}
FIELDS = np.concatenate([reaction(), 5 + reaction(seed=1)], axis=-1)
DEFAULT = SMALL | {"steps": 40, "manifold": {"steps": 200}}
BOTH = pytest.mark.parametrize(
    ("u", "settings"), [(WAVES, QUICK), (FIELDS, DEFAULT)], ids=["fno", "default"]
)


def assert_same(a, b, **tolerance):
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(x, y, **{"rtol": 0} | tolerance), a.params, b.params
    )


def metrics(workdir):
    return json.loads((workdir / "metrics.json").read_text())


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("imno_jax.analysis.report.write_report", lambda path, *_: path.touch())


def minimise(optimizer, loss, params, rate, steps):
    config = TrainConfig(optimizer=optimizer, rate=rate)
    transform = Optimizer.of({(name,): "matrix" for name in params}, config).direction()

    def update(carry, rate):
        params, state = carry
        step, state = transform.update(jax.grad(loss)(params), state, params)
        return (optax.tree.add_scale(params, -rate, step), state), None

    rates = learning_rate(config, steps, np.arange(steps)).astype(np.float32)
    return jax.jit(lambda p: jax.lax.scan(update, (p, transform.init(p)), rates)[0][0])(params)


@pytest.mark.parametrize("optimizer", ["adam", "muon", "soap"])
def test_a_complex_weight_is_learnt(optimizer):
    angle = 2 * np.pi * np.arange(8)[:, None, None] / 8

    def loss(params):
        target = np.cos(angle) - np.sin(angle)  # Re((1 + i) exp(i angle))
        return jnp.mean((spectral_convolution(jnp.cos(angle), params["spectral"]) - target) ** 2)

    fitted = minimise(optimizer, loss, {"spectral": jnp.zeros((2, 1, 2))}, 0.05, 400)
    np.testing.assert_allclose(fitted["spectral"][1, 0], [1, 1], atol=5e-3)


def test_soap_beats_adam_on_an_ill_conditioned_problem():
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.standard_normal((12, 12)))[0] * np.logspace(0, -3, 12)
    target = rng.standard_normal((12, 12))

    def loss(params):
        return jnp.sum((mixing.T @ (params["kernel"] - target)) ** 2)

    adam, soap = (
        loss(minimise(name, loss, {"kernel": jnp.zeros((12, 12))}, 0.05, 400))
        for name in ("adam", "soap")
    )
    assert soap < adam / 30


def test_the_papers_schedule_halves_every_fifth():
    rates = learning_rate(TrainConfig(rate=1.0, halvings=4), 500, np.array([0, 99, 100, 499]))
    np.testing.assert_array_equal(rates, [1, 1, 1 / 2, 1 / 16])


@BOTH
def test_streaming_gives_the_same_model(u, settings, monkeypatch):
    resident = imno_jax.fit(u, **settings)
    monkeypatch.setattr("imno_jax.training.feed.RESIDENT_BYTES_ON_CPU", 0)
    monkeypatch.setattr("imno_jax.data.identity.MOST_LOADED_BYTES", 0)
    assert_same(imno_jax.fit(u, **settings), resident)


def test_seeds_trained_together_equal_seeds_trained_alone(tmp_path):
    best = imno_jax.fit(FIELDS, tmp_path, **DEFAULT, seeds=2)
    alone = imno_jax.fit(FIELDS, **DEFAULT, seed=1)
    together, other = (imno_jax.load(tmp_path / f"seed{seed}.npz") for seed in (1, 0))
    forecasts = [model.rollout(FIELDS[:, 0], 8)[..., 0] for model in (alone, together, other)]
    assert distance(forecasts[1], forecasts[0]) < distance(forecasts[2], forecasts[0]) / 20
    errors = metrics(tmp_path)["seeds"]
    assert len(set(errors.values())) == 2
    assert errors[str(best.config["train"]["seed"])] == metrics(tmp_path)["test"]["rel_l2"]


def fail_on_call(monkeypatch, module, name, number, error):
    original, calls = getattr(module, name), iter(range(1, 10**6))

    def failing(*arguments):
        if next(calls) == number:
            raise error
        return original(*arguments)

    monkeypatch.setattr(module, name, failing)


def test_a_full_disk_leaves_the_last_checkpoint_to_resume_from(tmp_path, monkeypatch):
    full = OSError(errno.ENOSPC, "No space left on device")
    fail_on_call(monkeypatch, checkpoints, "write_archive", 3, full)
    with pytest.raises(OSError, match="No space"):
        imno_jax.fit(WAVES, tmp_path, **QUICK)
    assert checkpoints.saved_steps(tmp_path / "checkpoints") == [20]
    assert imno_jax.load(tmp_path).parameter_count > 0
    assert_same(imno_jax.fit(WAVES, tmp_path, **QUICK), imno_jax.fit(WAVES, **QUICK))


def test_a_resume_after_any_save_repeats_no_stage_and_changes_nothing(
    tmp_path, monkeypatch, capsys
):
    save, stages = checkpoints.save, []

    def save_and_stop(folder, state, header):
        save(folder, state, header)
        stages.append((len(state.progress.finished), state.progress.step))
        if len(stages) in (4, 7, 12):  # in the wave speeds, in training, and in the manifold
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", save_and_stop)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            imno_jax.fit(FIELDS, tmp_path, **DEFAULT)
    resumed = imno_jax.fit(FIELDS, tmp_path, **DEFAULT)
    assert stages == sorted(set(stages)) and "Resuming after update 40" in capsys.readouterr().err
    assert_same(resumed, imno_jax.fit(FIELDS, **DEFAULT))


def test_a_damaged_checkpoint_is_refused_and_damaged_results_are_made_again(tmp_path):
    imno_jax.fit(WAVES, tmp_path, **QUICK)
    whole = metrics(tmp_path)
    (tmp_path / "metrics.json").write_text('{"format": 2, "te')
    imno_jax.fit(WAVES, tmp_path, **QUICK)
    assert metrics(tmp_path) == whole
    (tmp_path / "metrics.json").unlink()
    (path,) = tmp_path.glob("checkpoints/*/state.npz")
    damaged = bytearray(path.read_bytes())
    damaged[
        damaged.index(imno_jax.load(tmp_path).params["MLP_0"]["Affine_0"]["bias"].tobytes())
    ] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(InputError, match="damaged"):
        imno_jax.fit(WAVES, tmp_path, **QUICK)


def test_frozen_statistics_stay_out_of_the_optimiser():
    model = imno_jax.load("ks_4pi")
    params = jax.tree.map(lambda x: x[None], model.params)
    trained, frozen = Optimizer.of(labels_of(model.network, params), TrainConfig()).split(params)
    assert set(frozen) == {"bound", "corrector", "manifold", "propagator", "reach"}
    assert (
        set(frozen["propagator"]) == {"fitted", "leeway"} and "fitted" not in trained["propagator"]
    )


def test_a_worse_validation_after_a_resume_does_not_replace_the_best(tmp_path, monkeypatch):
    fail_on_call(monkeypatch, validation, "validate", 2, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        imno_jax.fit(WAVES, tmp_path, **QUICK)
    halfway = imno_jax.load(tmp_path)
    monkeypatch.setattr(loop, "learning_rate", lambda *arguments: -learning_rate(*arguments))
    assert_same(imno_jax.fit(WAVES, tmp_path, **QUICK), halfway)
    results = metrics(tmp_path)
    assert results["best_update"] == 20 and results["updates"] == 40
    test_split = WAVES[np.sort(np.random.default_rng(0).permutation(20)[18:])]
    assert results["test"]["rel_l2"] == pytest.approx(
        imno_jax.evaluate(halfway, test_split)["rel_l2"]
    )


def test_a_non_finite_loss_recovers_at_a_lower_rate(tmp_path, monkeypatch):
    original = loop.run_updates

    def fragile(*arguments):
        *rest, rates, count = arguments
        return original(*rest, rates * (np.nan if rates.max() > 2e-3 else 1), count)

    monkeypatch.setattr(loop, "run_updates", fragile)
    imno_jax.fit(WAVES, tmp_path, **QUICK)
    results = metrics(tmp_path)
    assert (
        results["recoveries"] == 1 and results["history"][1]["loss"] < results["history"][0]["loss"]
    )


def test_a_hopeless_run_stops_with_the_cause():
    with pytest.raises(DivergenceError, match=r"after update 0.*train.rate"):
        imno_jax.fit(WAVES, **QUICK, rate=1e30)


def test_another_run_is_never_overwritten(tmp_path):
    model = imno_jax.fit(WAVES, tmp_path, **QUICK)
    with pytest.raises(InputError, match=r"train.steps=40, not 41"):
        imno_jax.fit(WAVES, tmp_path, **QUICK | {"steps": 41})
    with pytest.raises(InputError, match="other data"):
        imno_jax.fit(2 * WAVES, tmp_path, **QUICK)
    with Workdir(tmp_path).locked(), pytest.raises(InputError, match="Another process"):
        imno_jax.fit(WAVES, tmp_path, **QUICK)
    assert_same(imno_jax.fit(WAVES, tmp_path, **QUICK), model)
    (tmp_path / "run.json").unlink()
    with pytest.raises(InputError, match="would replace"):
        imno_jax.fit(WAVES, tmp_path, **QUICK)


def test_a_model_outlives_its_data_and_keeps_physical_units(tmp_path, imno):
    u = 100 + 5 * WAVES / WAVES.std()
    np.save(tmp_path / "u.npy", u)
    expected = imno_jax.fit(tmp_path / "u.npy", tmp_path / "run", **QUICK).rollout(u[:2, 0], 3)
    (tmp_path / "u.npy").unlink()
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    np.testing.assert_array_equal(imno_jax.load(moved).rollout(u[:2, 0], 3), expected)
    assert abs(expected[:, 1:].mean() - 100) < 5
    assert "no file" in imno("eval", moved)[2]


def test_fine_tuning_starts_from_the_trained_model(tmp_path):
    imno_jax.fit(WAVES, tmp_path, **QUICK | {"steps": 400})
    other = 0.9 * drifting_waves(30)[10:]
    schedule = {key: QUICK[key] for key in ("windows", "optimizer", "validations", "steps")}
    tuned = imno_jax.fit(other, start_from=tmp_path, **schedule)
    fresh = imno_jax.fit(other, **QUICK)
    assert imno_jax.evaluate(tuned, other)["rel_l2"] < imno_jax.evaluate(fresh, other)["rel_l2"] / 3
    with pytest.raises(InputError, match="1 channel, but The array has 1D fields with 2"):
        imno_jax.fit(drifting_waves(channels=2), start_from=tmp_path)
    with pytest.raises(InputError, match="scale is that of the trained model"):
        imno_jax.fit(other, start_from=tmp_path, scale=2)


def test_fine_tuning_on_faint_states_leaves_room_for_the_strong_ones():
    """A reach fitted to the new data alone would make this error 47%."""
    u = trajectories(replace(CASES["ks_8pi"], frames=31), 99, np.arange(8))
    once = {"steps": 1, "rate": 1e-9, "windows": 1, "optimizer": "adam", "validations": 1}
    tuned = imno_jax.fit(u[:, :3], start_from="ks_8pi", **once)
    assert distance(tuned.forecast(u[:, 20], 10).frames, u[:, 21:]) < 0.002


def test_tensorboard_reads_the_curves(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    imno_jax.fit(WAVES, tmp_path, **QUICK, tensorboard=True)
    logged = [
        event.value for event in EventAccumulator(str(tmp_path)).Reload().Scalars("validation")
    ]
    assert logged == pytest.approx([row["validation"] for row in metrics(tmp_path)["history"]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.stps": 3}, "Did you mean 'train.steps'"),
        ({"model.name": "fnoo"}, "Did you mean 'fno'"),
        ({"train.optimizer": "sgd"}, "soap, muon, adam"),
        ({"train.steps": "many"}, "whole number"),
        ({"train.steps": 2.5}, "whole number"),
        ({"train.steps": 0}, "at least 1"),
        ({"train.steps": 10**9}, "at most 10,000,000"),
        ({"window": 4}, "train.windows, or manifold.window"),
        ({"train.rate": "nan"}, "finite number"),
        ({"data.physics.viscocity": 1}, "Did you mean 'viscosity'"),
        ({"data.source": "burger"}, "Did you mean 'burgers'"),
    ],
)
def test_bad_settings_get_one_line(settings, message, imno):
    status, _, err = imno("train", "burgers", *flags(**settings))
    assert status == 1 and message in err and len(err.splitlines()) == 1


def test_settings_read_the_same_from_text_and_from_python():
    typed = {
        "train.windows": "(1, 4)",
        "steps": "1e3",
        "skip": "false",
        "physics.beta": "20",
        "scale": "None",
    }
    nested = {
        "train": {"windows": [1, 4], "steps": 1000},
        "model": {"skip": False},
        "data": {"physics": {"beta": 20}},
    }
    config = Config().updated(typed)
    assert (
        config
        == Config().updated(nested)
        == Config().updated(json.loads(json.dumps(config.to_dict())))
    )
    assert config != Config()


def test_other_files_are_read_as_the_training_file_was(tmp_path, imno):
    np.save(tmp_path / "u.npy", drifting_waves(frames=17)[..., 0].transpose(0, 2, 1))
    model = imno_jax.fit(tmp_path / "u.npy", tmp_path / "run", axes="nxt", time_stride=2, **QUICK)
    plainly = imno_jax.evaluate(model, drifting_waves(frames=17), time_stride=2)
    assert imno_jax.evaluate(model, tmp_path / "u.npy") == plainly and plainly["steps"] == 8
    assert imno_jax.evaluate(model, drifting_waves(frames=17), time_stride=1)["steps"] == 16
    assert imno_jax.evaluate(model, np.asarray(model.rollout(WAVES[:, 0], 6)))["error"] < 1e-5
    imno(
        "predict",
        tmp_path / "run",
        "--input",
        tmp_path / "u.npy",
        "--steps=1",
        "--out",
        tmp_path / "out.h5",
    )
    np.testing.assert_array_equal(imno_jax.read(tmp_path / "out.h5")[:, 0], WAVES[:, 0])
    assert imno_jax.evaluate(model, tmp_path / "out.h5")["error"] < 1e-5


def test_a_test_split_that_has_moved_is_not_scored(tmp_path):
    np.save(tmp_path / "u.npy", WAVES)
    model = imno_jax.fit(tmp_path / "u.npy", **QUICK)
    assert imno_jax.evaluate(model, horizon=4)["forecasts"] == 4
    with pytest.raises(InputError, match="moving the test split"):
        imno_jax.evaluate(model, seed=1)
    np.save(tmp_path / "u.npy", WAVES[::-1])
    with pytest.raises(InputError, match="has changed since training"):
        imno_jax.evaluate(model)


def test_minutes_become_a_number_of_updates_that_a_resume_keeps(tmp_path, monkeypatch):
    settings = {key: x for key, x in QUICK.items() if key != "steps"} | {"minutes": 10}
    monkeypatch.setattr("imno_jax.workflows.building.steps_within", lambda *_: 37)
    assert imno_jax.fit(WAVES, tmp_path, **settings).config["train"]["steps"] == 37
    (tmp_path / "metrics.json").unlink()
    monkeypatch.setattr("imno_jax.workflows.building.steps_within", lambda *_: 99)
    imno_jax.fit(WAVES, tmp_path, **settings)
    assert metrics(tmp_path)["updates"] == 37
    monkeypatch.undo()
    assert imno_jax.fit(WAVES, **settings | {"minutes": 1e-6}).config["train"]["steps"] == 30


def test_training_stops_once_validations_bring_nothing(tmp_path):
    imno_jax.fit(WAVES, tmp_path, **QUICK | {"rate": 1e-30, "validations": 8, "patience": 2})
    assert [row["step"] for row in metrics(tmp_path)["history"]] == [5, 10, 15]
