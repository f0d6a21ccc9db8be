"""Against files that other people's programs wrote."""

import json

import h5py
import numpy as np
import pytest
from conftest import distance
from scipy.stats import ks_2samp

import imno_jax
from imno_jax import CASES, simulate


@pytest.mark.parametrize(("case", "nu"), [("burgers", 0.01), ("burgers_sharp", 0.002)])
def test_burgers_matches_pdebench(case, nu, reference):
    truth = imno_jax.read(reference / f"pdebench/1D_Burgers_Sols_Nu{nu}.hdf5")
    assert distance(simulate(case, truth[:, 0], 40)[:, 1:], truth[:, 1:]) < 2e-3


@pytest.mark.parametrize(
    ("case", "pattern", "tolerances"),
    [("cns_1d", "1D_CFD*", (0.03, 0.03, 0.03)), ("cns_2d", "2D_CFD*", (0.003, 0.003, 0.04))],
)
def test_compressible_flow_matches_pdebench(case, pattern, tolerances, reference):
    truth = imno_jax.read(next((reference / "pdebench").glob(pattern)))
    u = simulate(case, truth[:, 0], truth.shape[1] - 1)
    for channels, tolerance in zip((0, 1, slice(2, None)), tolerances, strict=True):
        assert distance(u[:, 1:, ..., channels], truth[:, 1:, ..., channels]) < tolerance


@pytest.mark.parametrize("equation", ["ms", "ks"])
@pytest.mark.parametrize(
    ("size", "file"), [("10", "1d_beta10"), ("40", "1d_beta40"), ("2d", "2d_beta15_repaired")]
)
def test_flames_match_the_authors_solver(equation, size, file, reference):
    with h5py.File(reference / f"flames/{equation}_{file}.h5") as stored:
        truth = stored["u"][...][..., None] * stored.attrs["paper_phi_over_u"]
    u = simulate(f"flame_{equation}_{size}", truth[:, 0], truth.shape[1] - 1)
    assert distance(np.concatenate(u), np.concatenate(truth)) < 2e-4


@pytest.mark.parametrize(
    ("case", "key"), [("burgers", "burgers"), ("cns_1d", "cfd1d"), ("cns_2d", "cfd2d")]
)
def test_initial_states_are_distributed_as_pdebenchs(case, key, reference):
    rng = np.random.default_rng(0)
    states = np.stack([CASES[case].draw(rng) for _ in range(2000)])
    summary = json.loads((reference / "pdebench/ic_stats.json").read_text())[key]
    theirs = np.load(reference / "pdebench/ic_per_sample_stats.npz")
    for channel, name in enumerate(CASES[case].channels):
        u = states[..., channel].reshape(len(states), -1)
        assert u.std() == pytest.approx(summary[name]["std"], rel=0.08)
        assert u.mean() == pytest.approx(summary[name]["mean"], abs=0.1 * u.std())
        assert ks_2samp(u.std(axis=1), theirs[f"{key}_{name}_std"]).pvalue > 0.01
        # Rounding makes equal the means that are zero but for round-off.
        assert (
            ks_2samp(
                u.mean(axis=1).round(5), theirs[f"{key}_{name}_mean"].astype(float).round(5)
            ).pvalue
            > 0.01
        )


@pytest.mark.parametrize(
    ("pattern", "shape"),
    [
        ("pdebench/1D_Burgers*", (6, 41, 1024, 1)),
        ("pdebench/1D_CFD*", (4, 51, 256, 3)),
        ("pdebench/2D_CFD*", (2, 6, 64, 64, 4)),
        ("flames/*1d*", (2, 21, 256, 1)),
        ("flames/*2d*", (1, 3, 128, 128, 1)),
        ("well/*", (2, 10, 32, 32, 2)),
    ],
)
def test_every_file_opens(pattern, shape, reference, imno):
    files = list(reference.glob(pattern))
    assert files
    for file in files:
        assert imno_jax.read(file).shape == shape
        status, out, _ = imno("inspect", file)
        assert status == 0 and str(shape) in out


def test_strides_thin_as_pdebench_does(reference):
    path = reference / "pdebench/1D_Burgers_Sols_Nu0.01.hdf5"
    with h5py.File(path) as file:
        expected = file["tensor"][:, ::5, ::4][..., None]
    np.testing.assert_array_equal(imno_jax.read(path, time_stride=5, space_stride=4), expected)
