"""Users' own modules, losses, optimisers and cases."""

import sys
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import drifting_waves, finish, flags, spawn

import imno_jax
from imno_jax import CASES, InputError
from imno_jax.data.generation import ensure

WAVES = drifting_waves()
QUICK = {"steps": 100, "windows": 1, "validations": 1, "optimizer": "adam", "rate": 0.02}


class Stock(nn.Module):
    depth: int = 1
    modes: tuple[int, ...] = (3,)
    activation: Callable = nn.gelu

    @nn.compact
    def __call__(self, x):
        v = x
        for _ in range(self.depth):
            v = self.activation(nn.Conv(8, self.modes, padding="CIRCULAR")(v))
        return x + nn.Dense(x.shape[-1], kernel_init=nn.initializers.zeros)(v)


def test_a_stock_module_trains_with_its_options_and_loads_only_when_named(tmp_path, monkeypatch):
    monkeypatch.setattr("imno_jax.analysis.report.write_report", lambda path, *_: path.touch())
    model = imno_jax.fit(WAVES, tmp_path, model=Stock, depth=2, modes=(5,), **QUICK)
    scores = imno_jax.evaluate(model, WAVES)
    assert scores["error"] < scores["baselines"]["persistence"] / 3
    assert model.params["module"]["Conv_1"]["kernel"].shape == (5, 8, 8)
    with pytest.raises(InputError, match=r"never imports code.*test_own:Stock"):
        imno_jax.load(tmp_path)
    for again in (
        imno_jax.load(tmp_path, Stock),
        imno_jax.fit(WAVES, tmp_path, model=Stock, depth=2, modes=(5,), **QUICK),
    ):
        np.testing.assert_array_equal(again(WAVES[:, 0]), model(WAVES[:, 0]))


def test_an_option_that_a_file_cannot_hold_has_to_be_given_again(tmp_path):
    model = imno_jax.fit(WAVES, model=Stock(activation=jnp.sin), **QUICK | {"steps": 2})
    model.save(tmp_path / "a.npz")
    with pytest.raises(InputError, match="cannot hold this model's activation"):
        imno_jax.load(tmp_path / "a.npz", Stock)
    again = imno_jax.load(tmp_path / "a.npz", Stock(activation=jnp.sin))
    np.testing.assert_array_equal(again(WAVES[:, 0]), model(WAVES[:, 0]))


class OverTheBatch(imno_jax.Model):
    @nn.compact
    def advance(self, u):
        return u + nn.Conv(1, (3,), kernel_init=nn.initializers.zeros)(u)


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=False)(x)


class TooWide(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(5)(x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": OverTheBatch}, "mixes the samples.*nn.Conv"),
        ({"model": OverTheBatch, "history": 2}, r"advance\(self, state, inputs\)"),
        ({"model": Normed}, "BatchNorm"),
        ({"model": TooWide}, r"next state, of shape \(\d+, 32, 1\)"),
        ({"model": Stock, "dept": 2}, "Did you mean 'depth'"),
        ({"model": "no.such:Thing"}, "Cannot import"),
        ({"model": len}, "name or a Flax Linen module"),
    ],
)
def test_a_module_that_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        imno_jax.fit(WAVES, **settings)


def test_the_command_line_takes_a_class_on_two_devices(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import flax.linen as nn\n"
        "class Net(nn.Module):\n"
        "    size: int = 2\n"
        "    @nn.compact\n"
        "    def __call__(self, x):\n"
        "        return nn.Dense(1)(nn.Dense(self.size, name='spectral')(x))\n"
    )
    np.save(tmp_path / "u.npy", WAVES)
    settings = flags(**{"model.size": 6, "steps": 4, "windows": 1, "validations": 1})
    finish(spawn("train", "u.npy", "--model", "mine:Net", *settings, devices=2, cwd=tmp_path))
    with np.load(tmp_path / "runs/u-Net/model.npz") as stored:
        assert stored["params/module/spectral/kernel"].shape == (1, 6)
    assert "mine" not in sys.modules


def test_a_loss_and_an_optimiser_of_ones_own_are_used():
    def offset_loss(forecast, truth):
        return jnp.mean((forecast - truth - 1) ** 2)

    own = {"loss": offset_loss, "optimizer": optax.adam(0.05), "horizon": 1}
    model = imno_jax.fit(WAVES, model=Stock, **QUICK | own)
    assert np.mean(model(WAVES[:, 0]) - WAVES[:, 1]) == pytest.approx(WAVES.std(), rel=0.1)
    still = imno_jax.fit(WAVES, model=Stock, **QUICK | own | {"optimizer": optax.sgd(0.0)})
    np.testing.assert_allclose(still(WAVES[:, 0]), WAVES[:, 0], atol=1e-6)


def forced(strength):
    def equation(grid, *, beta):
        push = strength * grid.forward(np.ones((1, *grid.shape)))
        return imno_jax.Equation(grid, beta + 0 * grid.laplacian, lambda u, t: push * jnp.cos(t))

    grid = imno_jax.Grid((16,), (1.0,))

    def initial(rng, grid):
        return rng.normal() + np.sin(2 * np.pi * grid.points[0] + rng.uniform(0, 7))

    return imno_jax.Case("forced", equation, initial, grid, 0.5, 6, 12, {"beta": -1.0}, substeps=4)


def test_an_equation_may_depend_on_time():
    t, u0 = 0.5 * np.arange(6), np.zeros((1, 16, 1))
    exact = (np.cos(t) + np.sin(t) - np.exp(-t)) / 2
    traced = imno_jax.simulate(forced(1), u0, 5, beta=jnp.array(-1.0))
    for u in (
        imno_jax.simulate(forced(1), u0, 5),
        traced,
        jax.jit(lambda u: imno_jax.simulate(forced(1), u, 5))(u0),
    ):
        np.testing.assert_allclose(u[0, :, 0, 0], exact, atol=1e-5)


def test_a_case_of_ones_own_trains_sweeps_and_is_never_stale(tmp_path):
    model = imno_jax.fit(forced(0), model="dmd", physics={"beta": [-1, -0.5]}, folder=tmp_path)
    assert [(x.name, x.low, x.high) for x in model.description.inputs] == [("beta", -1, -0.5)]
    assert imno_jax.evaluate(model)["forecasts"] == 1
    u = imno_jax.read(next(tmp_path.iterdir()))
    np.testing.assert_allclose(u[:2, 2], u[:2, 0] * np.exp([-1, -0.5])[:, None, None], atol=1e-5)
    paths = [ensure(forced(strength), 0, tmp_path) for strength in (1, 1, 2)]
    assert paths[0] == paths[1] != paths[2]
    with pytest.raises(InputError, match="beta must be positive"):
        CASES["flame_ks_10"].configured(beta=[6, -1])
