from dataclasses import replace

import h5py
import numpy as np
import pytest
from conftest import distance

import imno_jax
from imno_jax import CASES, generate
from imno_jax.data.generation import ensure, sized

KOLMOGOROV_RMS = np.sqrt(np.sum((1.0 + np.sum(np.mgrid[-32:32, -32:32] ** 2, axis=0)) ** -2.5) - 1)


@pytest.mark.parametrize("name", CASES)
def test_each_case_writes_pdebenchs_layout(name, tmp_path):
    case = CASES[name]
    path = generate(name, tmp_path / "data.h5", samples=2, frames=3, seed=5)
    with h5py.File(path) as file:
        keys = case.channels if len(case.channels) > 1 else ["tensor"]
        assert all(file[key].shape == (2, 3, *case.grid.shape) for key in keys)
        assert file["t-coordinate"][1] == case.dt
        assert file.attrs["seed"] == 5
        assert all(file.attrs[key] == value for key, value in case.physics.items())
    u = imno_jax.read(path)
    assert distance(u[:, 2], u[:, 1]) > 1e-5


def test_a_file_can_be_reproduced_from_its_own_metadata(tmp_path):
    path = generate(
        "burgers", tmp_path / "data.h5", samples=2, frames=6, length=3.0, viscosity=0.05, dt=0.1
    )
    with h5py.File(path) as file:
        u, x, t = (file[key][...] for key in ("tensor", "x-coordinate", "t-coordinate"))
        physics = {
            "viscosity": file.attrs["viscosity"],
            "length": len(x) * (x[1] - x[0]),
            "dt": t[1],
        }
    assert (
        distance(imno_jax.simulate("burgers", u[:, 1, :, None], 4, **physics)[..., 0], u[:, 1:])
        < 1e-4
    )


def test_the_seed_decides_the_data(tmp_path):
    first, again, other = (
        imno_jax.read(generate("ks_4pi", tmp_path / f"{i}.h5", samples=2, frames=3, seed=seed))
        for i, seed in enumerate((0, 0, 1))
    )
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(np.concatenate([first, other])[:, 0], axis=0)) == 4


def test_chunking_does_not_reorder_or_repeat_trajectories(tmp_path, monkeypatch):
    whole = imno_jax.read(generate("ks_4pi", tmp_path / "whole.h5", samples=5, frames=3))
    monkeypatch.setattr("imno_jax.data.generation.CHUNK_VALUES", 1)
    pieces = imno_jax.read(generate("ks_4pi", tmp_path / "pieces.h5", samples=5, frames=3))
    assert distance(pieces, whole) < 1e-5


def test_data_are_reused_only_if_every_setting_matches(tmp_path):
    case = sized(CASES["nonlocal_burgers_forced"], 2, 3)
    path = ensure(case, 0, tmp_path)
    written = path.stat().st_mtime_ns
    assert ensure(case, 0, tmp_path).stat().st_mtime_ns == written
    for change in ({"viscosity": 0.02}, {"forcing": 0.5}, {"length": 1.1}, {"dt": 0.04}):
        other = ensure(case.configured(**change), 0, tmp_path)
        assert distance(imno_jax.read(other), imno_jax.read(path)) > 1e-3
    others = (
        ensure(case, 1, tmp_path),
        ensure(sized(case, 3, 3), 0, tmp_path),
        ensure(sized(case, 2, 4), 0, tmp_path),
    )
    assert len({path, *others}) == 4


def test_a_blow_up_is_named_and_leaves_no_file(tmp_path, imno):
    unstable = "--config.data.physics.dt=100", "--config.data.physics.substeps=20"
    status, _, err = imno(
        "data", "ks_8pi", "--out", tmp_path / "data.h5", "--samples", 2, *unstable
    )
    assert status == 1 and "Trajectory 0 of ks_8pi blew up" in err
    assert not list(tmp_path.iterdir())


def test_unphysical_draws_are_redrawn_and_counted(tmp_path):
    flips = iter([1, -1, 1])

    def initial(rng, grid):
        return next(flips) * CASES["cns_1d"].initial(rng, grid)

    path = generate(
        replace(CASES["cns_1d"], initial=initial), tmp_path / "data.h5", samples=2, frames=3
    )
    assert imno_jax.read(path)[..., :2].min() > 0
    with h5py.File(path) as file:
        assert file.attrs["redrawn"] == 1


def test_nothing_is_overwritten_unasked_and_no_disk_is_filled(tmp_path, imno):
    path = tmp_path / "data.h5"
    path.write_text("precious")
    assert "exists" in imno("data", "ks_4pi", "--out", path, "--samples", 2)[2]
    assert path.read_text() == "precious"
    assert (
        "GB are free"
        in imno("data", "ks_4pi", "--out", tmp_path / "huge.h5", "--samples", 10**12)[2]
    )


@pytest.mark.parametrize(
    ("name", "rms"), [("ks_4pi", 0.22), ("ks_8pi", 0.45), ("kolmogorov", KOLMOGOROV_RMS)]
)
def test_gaussian_initial_states_have_the_papers_size(name, rms):
    rng = np.random.default_rng(0)
    states = np.stack([CASES[name].draw(rng) for _ in range(1000)])
    assert states.std() == pytest.approx(rms, rel=0.05)
    assert np.abs(states.reshape(1000, -1).mean(axis=1)).max() < 1e-12


def test_a_case_is_neither_pooled_with_another_nor_thinned_unevenly(tmp_path):
    path = generate("nonlocal_burgers", tmp_path / "a.h5", samples=2, frames=3)
    with pytest.raises(imno_jax.InputError, match="even grid"):
        imno_jax.read(path, space_stride=3)
    generate("nonlocal_burgers_forced", tmp_path / "b.h5", samples=2, frames=3)
    with pytest.raises(imno_jax.InputError, match="files differ"):
        imno_jax.read(tmp_path)
