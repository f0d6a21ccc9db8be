"""The shipped models."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT, distance, smooth

import imno_jax
from imno_jax import CASES, Config, InputError
from imno_jax.core.config import load_config_file
from imno_jax.data.generation import trajectories
from imno_jax.inference.storage import ZOO
from imno_jax.models.registry import build
from imno_jax.workflows.papers import published


@pytest.mark.parametrize("name", CASES)
def test_each_card_agrees_with_its_config_file_and_its_results(name):
    model, case = imno_jax.load(name), CASES[name]
    card, results = model.card, ROOT / f"experiments/results/zoo/{name}-0.json"
    test = json.loads(results.read_text())["test"]
    assert card.errors[str(test["steps"])] == pytest.approx(test["rel_l2"])
    asked = load_config_file(f"{ROOT}/experiments/configs/{name}.py")
    used = Config().updated(card.config)
    assert (asked.data, asked.train.steps) == (used.data, used.train.steps)
    assert build(asked.model.name, model.network.domain, asked.model.chosen) == model.network
    assert card.commit and "dirty" not in card.commit and tuple(card.valid) == case.channels
    assert ("reach" in model.params) == (model.network.activation == "product")
    assert model.parameter_count <= 10**6 * case.grid.ndim


def test_the_zoo_fits_in_40_megabytes():
    assert sum(file.stat().st_size for file in ZOO.iterdir()) < 40e6


@pytest.mark.parametrize("name", ["burgers", "cns_1d", "flame_ms_40", "kolmogorov"])
def test_a_shipped_model_keeps_its_error_on_fresh_trajectories(name):
    """`make verify` does this for every case, with more trajectories."""
    case, model = CASES[name], imno_jax.load(name)
    frames = 201 if case.horizon else case.frames
    truth = trajectories(replace(case, frames=frames), 99, np.arange(2))
    scores = imno_jax.evaluate(model, truth, horizon=case.horizon)
    assert scores["median_rel_l2"] < 3 * list(model.card.errors.values())[-1]
    assert scores["median_rel_l2"] < published(name)[scores["steps"]] / 100


def test_a_warping_model_exports_at_any_batch_size():
    model, u0 = imno_jax.load("kolmogorov"), smooth((64, 64), batch=3)
    assert model.network.warp
    assert distance(model.export(2).call(u0), model.rollout(u0, 2)) < 1e-4


def test_eval_solves_only_the_test_split_and_repeats_the_recorded_error(
    imno, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    scores = json.loads(imno("eval", "nonlocal_burgers", "--json")[1])
    recorded = imno_jax.load("nonlocal_burgers").card.errors["40"]
    assert scores["rel_l2"] == pytest.approx(recorded, rel=0.02) and not list(tmp_path.iterdir())
    assert f"{100 * recorded:.3g}% over 40 steps" in imno("card", "nonlocal_burgers")[1]


def test_a_run_of_ones_own_comes_before_the_shipped_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    imno_jax.load("ks_4pi").save("burgers/model.npz")
    assert imno_jax.load("burgers").config["data"]["source"] == "ks_4pi"
    for path, message in [
        ("burger", "Did you mean 'burgers'"),
        ("runs/burgers", "no trained model"),
    ]:
        with pytest.raises(InputError, match=message):
            imno_jax.load(path)


def test_the_docs_tables_are_those_of_the_recorded_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    tables = runpy.run_path(str(ROOT / "experiments/tables.py"))
    for page in tables["PAGES"]:
        text = page.read_text(encoding="utf-8")
        assert tables["filled"](text) == text and "<!-- table:" in text
