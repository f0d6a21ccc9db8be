"""Files that released versions wrote. They are never written again.

Format 1 is from commit f717048. `run-format1` is the default model on `data-format1.h5`, stopped
after 20 of 40 updates, and `finished-format1` is the same run unbroken, less its report and its
checkpoint.
"""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT, distance

import imno_jax
from imno_jax import CASES

STORED = ROOT / "tests/stored"
SETTINGS = json.loads((STORED / "run-format1/run.json").read_text())["config"]


@pytest.mark.parametrize("name", [*CASES, "walled"])
def test_a_model_gives_its_recorded_forecast(name):
    expected = np.load(STORED / "forecasts-format1.npz")[name]
    model = imno_jax.load(name if name in CASES else STORED / f"{name}-format1.npz")
    assert distance(model.rollout(expected[:, 0], 3)[:, -1], expected[:, -1]) < 2e-5


def test_a_model_with_its_own_forecast_file_opens():
    expected = imno_jax.read(STORED / "forecast-format1.h5")
    model = imno_jax.load(STORED / "model-format1.npz")
    assert distance(model.rollout(expected[:, 0], 3), expected) < 1e-5


def test_a_model_that_has_lost_a_weight_is_refused(tmp_path):
    arrays = dict(np.load(STORED / "walled-format1.npz"))
    np.savez(tmp_path / "a.npz", **{name: x for name, x in arrays.items() if name != "log_gain"})
    with pytest.raises(imno_jax.InputError, match="damaged"):
        imno_jax.load(tmp_path / "a.npz")


def test_a_finished_run_is_shown_and_not_trained_again(tmp_path, imno):
    workdir = shutil.copytree(STORED / "finished-format1", tmp_path / "run")
    (workdir / "report.html").touch()
    before = (workdir / "model.npz").read_bytes()
    model = imno_jax.fit(STORED / "data-format1.h5", workdir, config=SETTINGS)
    assert (workdir / "model.npz").read_bytes() == before and "Test error" in str(model.card)
    assert imno("compare", workdir, "--out", tmp_path / "a.png")[0] == 0


def test_a_data_set_opens():
    u = imno_jax.read(STORED / "data-format1.h5")
    assert u.shape == (10, 4, 128, 3)
    assert distance(imno_jax.simulate("cns_1d", u[:2, 1], 1)[:, 1], u[:2, 2]) < 1e-3


@pytest.mark.parametrize("has_a_model", [True, False])
def test_a_stopped_run_resumes_and_ends_as_the_unbroken_one_did(has_a_model, tmp_path, monkeypatch):
    monkeypatch.setattr("imno_jax.analysis.report.write_report", lambda path, *_: path.touch())
    workdir = shutil.copytree(STORED / "run-format1", tmp_path / "run")
    if not has_a_model:  # as when it stopped before its first validation
        (workdir / "model.npz").unlink()
    imno_jax.fit(STORED / "data-format1.h5", workdir, config=SETTINGS)
    resumed, unbroken = (
        json.loads((folder / "metrics.json").read_text())
        for folder in (workdir, STORED / "finished-format1")
    )
    assert [row["step"] for row in resumed["history"]] == [20, 40]
    assert resumed["history"][0]["loss"] == unbroken["history"][0]["loss"]
    assert resumed["history"][1]["loss"] == pytest.approx(unbroken["history"][1]["loss"], rel=0.05)
