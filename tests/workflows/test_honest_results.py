"""No choice of units flatters a score, and a poor model is said to be poor."""

import json

import h5py
import numpy as np
import pytest
import xarray as xr
from conftest import SMALL, TINY, distance, drifting_waves, examined, flags, reaction

import imno_jax
from imno_jax import Config, InputError
from imno_jax.cli import split_settings
from imno_jax.core import checks
from imno_jax.models.plus.imno_plus import IMNOLocal, IMNOPlus
from imno_jax.training.plan import make_plan
from imno_jax.training.problem import candidates


def networks(u, **settings):
    config = Config().updated(settings)
    return list(candidates(examined(u), IMNOPlus, config.model.chosen, config).values())


def test_a_nonlinear_field_is_forecast_as_well_in_kelvin_as_in_celsius():
    u, fresh = 10 * reaction(40).astype(float), 10 * reaction(8, seed=1).astype(float)
    errors = []
    for offset in (0, 273.15):
        model = imno_jax.fit(
            u + offset, **SMALL | {"optimizer": "soap", "layers": 2, "width": 8}, steps=600
        )
        errors.append(distance(model.rollout(fresh[:, 0] + offset, 8) - offset, fresh))
    assert errors[1] < 1.5 * errors[0] < 0.1


def test_small_changes_about_a_large_mean_keep_their_digits():
    u = 101325 + 0.01 * drifting_waves().astype(float)
    model = imno_jax.fit(u, model="dmd")
    forecast = model.rollout(u[:, 0], 8)
    assert forecast.dtype == np.float64 and distance(forecast - 101325, u - 101325) < 1e-3
    assert "from 101324.99" in str(model.card)


def test_the_error_is_per_channel_over_its_deviation_and_leaves_out_steady_ones():
    noise = np.random.default_rng(0).standard_normal((40, 9, 32, 1))
    u = np.concatenate([1e5 + drifting_waves(40), 1e-18 * noise, 0 * noise + noise[:, :1, :1]], -1)
    model = imno_jax.fit(u, model="dmd")
    scores, missed = imno_jax.evaluate(model, u), model.rollout(u[:, 0], 8)[:, 1:] - u[:, 1:]
    deviations = u[examined(u).splits.train.runs].std(axis=(0, 1, 2))
    by_hand = (np.sqrt(np.mean(missed**2, axis=(1, 2))) / deviations).mean(axis=0)[:2]
    assert scores["error_by_channel"] == pytest.approx({"u[0]": by_hand[0], "u[1]": by_hand[1]})
    assert scores["error"] == pytest.approx(by_hand.mean()) and by_hand[1] > 0.9
    assert (
        imno_jax.evaluate(imno_jax.fit(1e-18 * noise, model="dmd"), 1e-18 * noise)["rel_l2"] > 0.9
    )


def test_a_model_that_is_no_better_than_a_baseline_is_said_to_be(imno, tmp_path):
    np.savez(
        tmp_path / "u.npz", u=np.random.default_rng(0).standard_normal((20, 6, 32)), q=np.arange(20)
    )
    settings = flags(**TINY, model="fno", steps=2)
    status, out, err = imno("train", tmp_path / "u.npz", "--workdir", tmp_path / "run", *settings)
    assert status == 0 and out.startswith("The model is no better than") and "Likely cause" in out
    assert "only 2 forecasts" in out and "includes noise" in out
    results, report = (tmp_path / "run" / name for name in ("metrics.json", "report.html"))
    assert set(json.loads(results.read_text())["test"]["baselines"]) == {
        "persistence",
        "time_mean",
        "dmd",
    }
    texts = (
        err,
        imno("card", tmp_path / "run")[1],
        imno("inspect", tmp_path / "u.npz")[1],
        report.read_text(),
    )
    assert all("q: a parameter" in text and "does not predict the other" in text for text in texts)


def test_the_default_gives_way_to_a_baseline_that_is_clearly_better(tmp_path):
    """Each point decays at its own rate, which no propagator in Fourier space can do."""
    u = (
        drifting_waves(60)[:, :1]
        * (0.8 + 0.15 * np.sin(2 * np.pi * np.arange(32) / 32))[:, None]
        ** np.arange(9)[:, None, None]
    )
    model = imno_jax.fit(u, **SMALL, steps=2)
    assert any("The network is replaced by DMD" in line for line in model.card.verdict)
    model.save(tmp_path / "model.npz")
    scores = imno_jax.evaluate(imno_jax.load(tmp_path / "model.npz"), u)
    assert scores["error"] == pytest.approx(scores["baselines"]["dmd"], rel=0.05, abs=1e-6)


def test_a_forecast_file_has_the_inputs_names_orientation_units_and_coordinates(imno, tmp_path):
    u = drifting_waves(1, 40, (10, 14))[0, ..., 0].astype(float)
    u[:, 3, 4] = np.nan
    coordinates = {
        "time": xr.date_range("2000-01-01", periods=40, freq="MS"),
        "lat": 50 - np.arange(10.0),
        "lon": np.arange(14.0),
    }
    data = xr.DataArray(u, coordinates, name="sst", attrs={"units": "K"})
    data.to_netcdf(tmp_path / "in.nc")
    data.isel(lat=slice(None, None, -1)).transpose("lon", "lat", "time").to_netcdf(
        tmp_path / "turned.nc"
    )
    model = imno_jax.fit(data, model="dmd")
    model.save(tmp_path / "model.npz")
    np.testing.assert_allclose(model.rollout(u[:1, ..., None], 5)[0, ..., 0], u[:6], atol=0.01)
    for name in ("in", "turned"):
        files = "--input", tmp_path / f"{name}.nc", "--out", tmp_path / f"{name}-out.nc"
        assert imno("predict", tmp_path / "model.npz", *files, "--steps=5", "--frame=2")[0] == 0
        given, forecast = (xr.load_dataset(tmp_path / f"{name}{x}.nc")["sst"] for x in ("", "-out"))
        xr.testing.assert_allclose(forecast, given.isel(time=slice(2, 8)), atol=0.01)
        assert forecast.attrs == {"units": "K"} and forecast.dtype == np.float64
    daily = data.assign_coords(time=xr.date_range("2000-01-01", periods=40, freq="6D"))
    with pytest.raises(InputError, match=r"steps by 1 month, which is no multiple of .* 6 days"):
        imno_jax.evaluate(model, daily)


def test_a_descending_coordinate_gives_the_same_forecast(imno, tmp_path):
    x = np.arange(256) / 256
    for name, way in (("up", 1), ("down", -1)):
        np.savez(tmp_path / f"{name}.npz", u=0.3 + 0.5 * np.sin(2 * np.pi * x)[::way], x=x[::way])
        files = "--input", tmp_path / f"{name}.npz", "--out", tmp_path / f"{name}.h5"
        assert imno("predict", "burgers", *files, "--steps=3")[0] == 0
    with h5py.File(tmp_path / "up.h5") as up, h5py.File(tmp_path / "down.h5") as down:
        for key in ("tensor", "x-coordinate"):
            np.testing.assert_array_equal(down[key][...][..., ::-1], up[key])


def test_complex_fields_in_give_complex_forecasts_out():
    psi = drifting_waves()[..., 0] * np.exp(0.4j * np.arange(9)[:, None])
    forecast = imno_jax.fit(psi, model="dmd").rollout(psi[:, 0, :, None].real, 8)
    np.testing.assert_allclose(forecast[..., 0], psi, atol=1e-3)


def test_runs_of_unequal_length_train():
    runs = [run[: 5 + index % 4] for index, run in enumerate(drifting_waves())]
    assert (
        imno_jax.evaluate(imno_jax.fit(runs, **TINY, model="fno_plus", steps=2), runs)["error"]
        < 1e-3
    )


def test_fine_tuning_refuses_other_channels_and_another_step(tmp_path):
    data = {"p": reaction()[..., 0], "v": reaction(seed=1)[..., 0], "t": np.arange(9.0)}
    imno_jax.fit(data, model="dmd").save(tmp_path / "model.npz")
    for changed, settings, message in [
        (data, {"fields": "v,p"}, "Set data.fields to p,v"),
        (data | {"t": 2 * data["t"]}, {}, "no multiple"),
        (data | {"t": data["t"] / 2}, {}, "Set data.time_stride"),
    ]:
        with pytest.raises(InputError, match=message):
            imno_jax.fit(changed, start_from=tmp_path / "model.npz", **settings)


def test_the_default_suits_itself_to_the_data():
    u = drifting_waves(shape=(16, 16))
    speeds = np.random.default_rng(0).integers(-2, 3, len(u))
    carried = [[np.roll(x[0], t * s, 0) for t in range(9)] for x, s in zip(u, speeds, strict=True)]
    assert [networks(np.array(x))[0].warp for x in (u, carried)] == [False, True]
    assert {type(x) for x in networks(u[:, :, :11])} == {IMNOLocal}
    assert {type(x) for x in networks(u[:, :, :11], modes=4)} == {IMNOPlus}
    scaled = np.random.default_rng(0).uniform(1, 10, (60, 1, 1, 1)) * (1 + drifting_waves(60) / 9)
    forms = [(x.domain.symmetric, bool(x.domain.floors)) for x in networks(scaled)]
    assert forms == [(axes, floors) for axes in ((0,), ()) for floors in (False, True, True)]


def test_default_windows_and_batch_shrink_but_explicit_ones_are_refused():
    problem = examined(drifting_waves(5, 3))
    network = imno_jax.MODELS["kfno"].build(problem.domain)
    plan = make_plan(network, problem.splits, Config().train)
    assert max(phase.frames for phase in plan.phases) == 3 and plan.batch == 3
    for settings, message in [({"windows": 5}, "have 2 steps"), ({"batch": 10**9}, "GB of memory")]:
        with pytest.raises(InputError, match=message):
            make_plan(network, problem.splits, Config().updated(settings).train)


def test_a_settings_value_may_follow_it_and_a_switch_needs_none():
    arguments = "train --config.train.steps 200 --config.tensorboard a.h5 --config.warp false"
    settings = {"train.steps": "200", "tensorboard": "true", "warp": "false"}
    assert split_settings(arguments.split()) == (["train", "a.h5"], settings)
    with pytest.raises(InputError, match="needs a value"):
        split_settings(["--config.steps", "--workdir"])


def test_failures_of_the_machine_get_one_line(imno, tmp_path, monkeypatch):
    def exhausted(*_):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 1 bytes.")

    (tmp_path / "metrics.json").write_text("{")
    assert "damaged" in imno("compare", tmp_path, "--out", tmp_path / "a.png")[2]
    assert (
        "file ending" in imno("predict", "burgers", "--input=a.npy", "--steps=1", "--out=a.csv")[2]
    )
    monkeypatch.setattr("imno_jax.workflows.run.run", exhausted)
    assert imno("train", "burgers")[2].startswith("error: The device ran out of memory")
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "127.0.0.1:1")
    status, _, err = imno("train", "burgers")
    assert status == 1 and "JAX_NUM_PROCESSES" in err


def test_predict_thins_a_file_as_training_did_and_keeps_each_runs_own_times(imno, tmp_path):
    u, q = drifting_waves(20, 17)[..., 0], np.random.default_rng(0).random((20, 17))
    np.savez(tmp_path / "u.npz", u=u, q=q)
    imno_jax.fit(tmp_path / "u.npz", inputs="q", time_stride=2, model="dmd").save(
        tmp_path / "m.npz"
    )
    files = "--input", tmp_path / "u.npz", "--out", tmp_path / "out.npy"
    assert imno("predict", tmp_path / "m.npz", *files, "--steps=8")[0] == 0
    assert distance(np.load(tmp_path / "out.npy")[..., 0], u[:, ::2]) < 1e-3

    (tmp_path / "years").mkdir()
    for index in range(6):
        times = {"time": xr.date_range(f"200{index}", periods=17)}
        xr.DataArray(u[index], times, ("time", "x"), "u").to_netcdf(tmp_path / f"years/{index}.nc")
    imno_jax.fit(tmp_path / "years", model="dmd").save(tmp_path / "m.npz")
    files = "--input", tmp_path / "years", "--out", tmp_path / "out.nc"
    assert imno("predict", tmp_path / "m.npz", *files, "--steps=2")[0] == 0
    assert xr.load_dataset(
        tmp_path / "out.nc", decode_timedelta=False
    ).lead_time.values.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/memory.limit_in_bytes")],
)
def test_a_containers_memory_limit_counts(line, file, tmp_path, monkeypatch):
    files = {"proc/self/cgroup": f"3:cpu:/\n{line}", f"sys/fs/cgroup/{file}": "500000000\n"}
    for name, text in (files | {"sys/fs/cgroup/job/step/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    limit = checks.container_limit(tmp_path)
    monkeypatch.setattr(checks, "container_limit", lambda: limit)
    with pytest.raises(InputError, match=r"container or job may use 0\.5 GB"):
        imno_jax.load("burgers").rollout(np.zeros((1, 256, 1), "f"), 400_000)
