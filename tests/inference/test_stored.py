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


def test_a_data_set_opens():
    u = imno_jax.read(STORED / "data-format1.h5")
    assert u.shape == (10, 4, 128, 3)
    assert distance(imno_jax.simulate("cns_1d", u[:2, 1], 1)[:, 1], u[:2, 2]) < 1e-3


def test_a_stopped_run_resumes_and_ends_as_the_unbroken_one_did(tmp_path):
    workdir = shutil.copytree(STORED / "run-format1", tmp_path / "run")
    imno_jax.fit(STORED / "data-format1.h5", workdir, config=SETTINGS)
    resumed, unbroken = (
        json.loads((folder / "metrics.json").read_text())
        for folder in (workdir, STORED / "finished-format1")
    )
    assert [row["step"] for row in resumed["history"]] == [20, 40]
    assert resumed["history"][0]["loss"] == unbroken["history"][0]["loss"]
    assert resumed["test"]["rel_l2"] == pytest.approx(unbroken["test"]["rel_l2"], rel=0.1)
