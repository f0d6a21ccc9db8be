"""Parameters, signals, steady fields, forcings, masks and history."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from conftest import SMALL, distance, drifting_waves, smooth, walled_heat

import imno_jax
from imno_jax import MODELS, InputError
from imno_jax.analysis import dynamics
from imno_jax.models.registry import build
from imno_jax.models.rollout import blank, initialise, rollout
from imno_jax.schema.domain import Domain

QUICK = {"steps": 20, "windows": 1, "optimizer": "adam", "validations": 1, "layers": 1, "width": 8}
NAMES = ("rate", "q", "source", "push")


def driven(count=40, frames=9, seed=0):
    """u' = rate · (u, shifted) + q · source + (push at both ends) on a ring, with a mask."""
    rng = np.random.default_rng(seed)
    data = {"rate": rng.uniform(0.5, 0.9, count), "q": rng.random((count, frames))}
    data["source"] = smooth((16,), batch=count, seed=seed + 1)[..., 0]
    data["push"] = smooth((16,), batch=count * frames, seed=seed + 2).reshape(count, frames, 16)
    u = [smooth((16,), batch=count, seed=seed)[..., 0]]
    for t in range(frames - 1):
        forced = (
            0.2 * data["q"][:, t, None]
            + 0.1 * data["source"]
            + 0.1 * data["push"][:, t : t + 2].sum(1)
        )
        u.append(data["rate"][:, None] * np.roll(u[-1], 1, axis=1) + forced)
    return data | {"u": np.stack(u, axis=1)}


@cache
def trained():
    return imno_jax.fit(driven(), inputs=NAMES, periodic=0, **SMALL, steps=20)


def given(data, **changes):
    return {name: data[name] for name in NAMES} | changes


def test_each_kind_of_input_is_learnt_from():
    data = driven(4)  # the same wavenumbers as in training, with other phases
    forecast = trained().rollout(data["u"][:, 0, :, None], 8, inputs=given(data))
    assert distance(forecast[..., 0], data["u"]) < 0.03
    scores = imno_jax.evaluate(trained(), data)
    assert (
        scores["error"] < scores["baselines"]["dmd"]
        and len(scores["error_by_parameter"]["rate"]) == 4
    )


@pytest.mark.parametrize("name", NAMES)
def test_gradients_with_respect_to_inputs_agree_with_finite_differences(name):
    data = driven(2, seed=9)
    direction = np.random.default_rng(0).standard_normal(data[name].shape)

    @jax.jit
    def energy(inputs):
        return jnp.sum(trained().rollout(data["u"][:, 0, :, None], 3, inputs=inputs) ** 2)

    slope = np.sum(jax.grad(energy)(given(data))[name] * direction)
    up, down = (energy(given(data, **{name: data[name] + h * direction})) for h in (0.01, -0.01))
    assert slope == pytest.approx(float(up - down) / 0.02, rel=0.01)


def test_stream_export_and_predict_take_inputs(imno, tmp_path, monkeypatch):
    model, data = trained(), driven(4, seed=9)
    u0, inputs = data["u"][:, 0, :, None].astype("f"), given(data)
    expected = model.rollout(u0, 8, inputs=inputs)
    monkeypatch.setattr("imno_jax.inference.streaming.MOST_STEPS_AT_ONCE", 3)
    assert (
        distance(np.concatenate(list(model.stream(u0, 8, inputs=inputs)), 1), expected[:, 1:])
        < 1e-5
    )
    assert distance(model.export(8).call(u0, jax.tree.map(np.float32, inputs)), expected) < 1e-5
    model.save(tmp_path / "model.npz")
    np.savez(tmp_path / "in.npz", u=u0[..., 0], **inputs)
    command = "predict", tmp_path / "model.npz", "--input", tmp_path / "in.npz", "--out"
    assert imno(*command, tmp_path / "out.npy", "--steps=8")[0] == 0
    assert distance(np.load(tmp_path / "out.npy"), expected) < 1e-5
    assert "'q' has 9 frames" in imno(*command, tmp_path / "more.npy", "--steps=9")[2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": None}, "needs the input 'q', a signal"),
        ({"qq": 1}, "Unknown input 'qq'. Did you mean 'q'"),
        ({"q": np.ones((2, 3))}, "'q' has 3 frames, but 3 steps need 4"),
        (
            {"source": np.ones((2, 15))},
            r"'source' is a steady field.*\(2, 16\) or \(16,\), not \(2, 15\)",
        ),
        ({"rate": np.ones(3)}, "'rate' is a parameter"),
        ({"push": np.full((4, 16), np.nan)}, "'push' holds NaN"),
    ],
)
def test_a_bad_input_is_named(changes, message):
    data = driven(2)
    inputs = {name: x for name, x in given(data, **changes).items() if x is not None}
    with pytest.raises(InputError, match=message):
        trained().rollout(data["u"][:, 0, :, None], 3, inputs=inputs)


def test_an_input_outside_its_training_values_is_said_to_be():
    data = driven(2)
    with pytest.warns(
        UserWarning, match=r"trained on rate from 0.50\d+ to 0.8\d+, and is given 0.49,"
    ):
        trained().rollout(data["u"][:, 0, :, None], 3, inputs=given(data, rate=0.49))


@pytest.mark.parametrize("name", [name for name in MODELS if name != "dmd"])
def test_every_model_reads_every_input(name):
    domain = Domain((8,), parameters=1, signals=1, steady_fields=1, forcings=1, walled=(0,))
    sizes = {"width": 4, "layers": 1, "levels": 1, "block": 2}
    defaults = MODELS[name].defaults(domain)
    model = build(name, domain, {key: x for key, x in sizes.items() if key in defaults})
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: (initialise(model, jax.random.key(0)), *blank(model, 1, 2)))
    params, past, inputs = jax.tree.map(lambda x: 0.3 * rng.standard_normal(x.shape, "f"), shapes)
    change = jax.jit(lambda x: rollout(model, params, past, 2, x).frames)
    for kind in inputs:
        assert distance(change(inputs | {kind: inputs[kind] + 1}), change(inputs)) > 1e-5, kind


def test_the_time_of_day_comes_from_the_dates_and_goes_on_in_a_forecast(imno, tmp_path):
    hours = np.arange(200)
    u = np.sin(2 * np.pi * hours / 24)[:, None] * np.linspace(1, 2, 12)
    times = np.datetime64("2020-03-01T00") + hours.astype("m8[h]")
    xr.DataArray(u, {"time": times}, ("time", "x"), "T").to_netcdf(tmp_path / "in.nc")
    imno_jax.fit(tmp_path / "in.nc", inputs="time_of_day", model="dmd").save(tmp_path / "m.npz")
    files = "--input", tmp_path / "in.nc", "--out", tmp_path / "out.nc"
    assert imno("predict", tmp_path / "m.npz", *files, "--frame=-1", "--steps=24")[0] == 0
    forecast = xr.load_dataset(tmp_path / "out.nc")["T"]
    assert forecast.time[-1] == times[-1] + np.timedelta64(1, "D")
    np.testing.assert_allclose(forecast, u[-25:], atol=1e-3)


def test_no_value_under_a_mask_affects_a_forecast_and_masks_may_differ_between_runs():
    outside = np.arange(33) == np.arange(8, 28)[:, None, None]
    u, push = np.where(outside, np.nan, walled_heat()), walled_heat(seed=1)
    model = imno_jax.fit({"u": u, "push": np.where(outside, np.nan, push)}, inputs="push", **QUICK)
    forecasts = [
        model.rollout(u[:, 0, :, None], 8, inputs={"push": np.where(outside, x, push)})
        for x in (0, 1e6, np.nan)
    ]
    np.testing.assert_array_equal(np.isnan(forecasts[0][..., 0]), np.isnan(u))
    np.testing.assert_array_equal(forecasts[1:], [forecasts[0]] * 2)


def standing_waves():
    """The wave equation on a ring, with only the displacement stored."""
    rng = np.random.default_rng(0)
    x = 2 * np.pi * np.arange(16) / 16
    t = 0.3 * np.arange(16)[:, None]
    waves = (
        rng.normal(size=(40, 1, 1)) * np.sin(k * (x + way * t) + rng.uniform(0, 7, (40, 1, 1)))
        for k in (1, 2)
        for way in (1, -1)
    )
    return sum(waves)[..., None]


def test_a_history_is_found_where_one_frame_does_not_give_the_next():
    u = standing_waves()
    model = imno_jax.fit(u, **SMALL, steps=20)
    assert model.history == 2 and distance(model.rollout(u[:3, :2], 14), u[:3, 1:]) < 1e-3
    assert model.card.single_state_error is not None  # as if it started from rest
    with pytest.warns(UserWarning, match="reads 2 frames"):
        assert model.rollout(u[:3, 0], 2).shape == (3, 3, 16, 1)
    with pytest.raises(InputError, match=r"reads 2 frames.*no better than persistence"):
        replace(model, card=replace(model.card, single_state_error=None)).rollout(u[:3, 0], 2)


def test_the_manifolds_equilibrium_follows_a_parameter():
    level = np.random.default_rng(0).uniform(1, 2, (60, 1, 1, 1))
    shape = np.sin(2 * np.pi * np.arange(32) / 32)[:, None]
    u = level * shape + drifting_waves(60, 21) * 0.8 ** np.arange(21)[:, None, None]
    settings = SMALL | {"latent": 7, "encoder_modes": 4, "decoder_modes": 4, "dynamics": "koopman"}
    model = imno_jax.fit(
        {"u": u, "a": level.ravel()},
        inputs="a",
        axes="ntxc",
        **settings,
        steps=1,
        manifold={"steps": 300},
    )
    for value in (1.2, 1.8):
        (found,) = dynamics.equilibria(model.manifold, inputs={"a": value})
        assert found.stable and np.abs(found.state - value * shape).max() < 0.05
