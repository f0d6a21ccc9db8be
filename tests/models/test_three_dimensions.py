"""3D goes through the same readers, solvers and models as 1D and 2D."""

import itertools

import h5py
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from conftest import SMALL, distance, drifting_waves, examined

import imno_jax
from experiments.models.equations import System
from imno_jax.pdes import Equation, advance
from imno_jax.spectral import Grid

WAVES = drifting_waves(10, 5, (10, 12, 14))
SPACING = {"x": 0.1, "y": 0.2, "z": 0.4}


def labelled(order):
    u = xarray.DataArray(WAVES[..., 0], dims=("run", "time", *"xyz"), name="u")
    coordinates = {axis: step * np.arange(u.sizes[axis]) for axis, step in SPACING.items()}
    return u.assign_coords(coordinates).transpose("run", "time", *order)


def test_the_solver_matches_the_cole_hopf_solution_at_fourth_order(x64):
    """u = -2 ν log φ solves u_t + |∇u|² / 2 = ν Δu wherever φ solves the heat equation."""
    grid, nu = Grid((24, 20, 28), (2 * np.pi, 4 * np.pi, 2 * np.pi)), 0.3
    x, y, z = grid.points

    def exact(t):
        phi = 1 + 0.3 * np.exp(-2.25 * nu * t) * np.cos(x) * np.sin(y / 2) * np.cos(z + 1)
        return -2 * nu * np.log(phi)[None, ..., None]

    def nonlinear(u):
        return -grid.forward(jnp.sum(grid.inverse(grid.gradient * u) ** 2, 0, keepdims=True)) / 2

    equation = Equation(grid, nu * grid.laplacian, nonlinear)
    errors = [distance(advance(equation, exact(0), 1.0, n), exact(1)) for n in (4, 8, 16)]
    assert np.all(np.log2(np.divide(errors[:-1], errors[1:])) > 3.6) and errors[-1] < 1e-6


@pytest.mark.parametrize("order", ["".join(x) for x in itertools.permutations("xyz")])
def test_any_order_of_the_axes_reads_alike_and_comes_back(order):
    u = labelled(order)
    problem = examined(u)
    assert problem.description.lengths == pytest.approx((1, 2.4, 5.6))
    np.testing.assert_array_equal(problem.data.read(np.array([[3, 0]]), 5)[0], WAVES[3])
    np.testing.assert_array_equal(imno_jax.read(u)[..., 0], u)


def test_bare_arrays_and_pdebench_files_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for scale, name in enumerate(("density", "pressure", "Vx", "Vy", "Vz"), 1):
            file[name] = scale * WAVES[..., 0]
        for axis, n in zip("txyz", (6, 10, 12, 14), strict=True):
            file[f"{axis}-coordinate"] = np.arange(n) / n
    np.testing.assert_array_equal(imno_jax.read(tmp_path / "a.h5"), WAVES * np.float32(range(1, 6)))
    for array in (WAVES, WAVES[..., 0]):
        np.testing.assert_array_equal(imno_jax.read(array), WAVES)


def test_the_default_finds_a_3d_equation_and_predicts_in_the_files_own_order(imno, tmp_path):
    system = System(
        (12, 10, 14),
        12.0,
        0.2,
        4,
        lambda k2: [1 - 0.3 * k2],
        lambda u: [-(u**3)],
        lambda x: [0.4 * x(1.5)],
    )
    data = system.runs(4, frames=6)
    u = xarray.DataArray(data.pop("u"), data, ("run", "t", *"xyz"), "u").transpose(
        "run", "t", *"yzx"
    )
    u.to_netcdf(tmp_path / "u.nc")
    status, out, err = imno(
        "train", tmp_path / "u.nc", "--config.manifold.steps=0", "--config.periodic=0,1,2"
    )
    assert status == 0 and "u³" in out and "Δu" in out, err
    assert (
        imno(
            "predict",
            "runs/u",
            "--input",
            tmp_path / "u.nc",
            "--steps=5",
            "--out",
            tmp_path / "f.nc",
        )[0]
        == 0
    )
    forecast = xarray.load_dataarray(tmp_path / "f.nc")
    assert forecast.dims[2:] == ("y", "z", "x") and distance(forecast, u) < 1e-4


@pytest.mark.parametrize("periodic", [(0, 1, 2), (1,)], ids=["periodic", "walls"])
def test_the_networks_learn_in_3d(periodic):
    settings = {key: SMALL[key] for key in ("width", "layers", "windows", "optimizer", "without")}
    u = np.tanh(WAVES)
    model = imno_jax.fit(u, **settings, periodic=periodic, history=1, steps=30, validations=1)
    assert distance(model(u[:2, 0]), u[:2, 1]) < 0.5 * distance(u[:2, 0], u[:2, 1])
