"""The same trajectories, saved as users save them, must read back the same."""

import os
import pickle
import re

import h5py
import numpy as np
import pytest
import scipy.io
from conftest import drifting_waves

from imno_jax import InputError, read
from imno_jax.core.config import DataConfig
from imno_jax.data.reading import open_data

LINE = drifting_waves(3, 7, (15,))
PLANE = drifting_waves(3, 7, (12, 20), channels=2)


def hdf5(path, attrs=(), **arrays):
    with h5py.File(path, "w") as file:
        file.attrs.update(attrs)
        for key, array in arrays.items():
            file[key] = array
    return path


def npy(path, array):
    np.save(path, array)
    return path


def pdebench_coordinates(u):
    space = {
        f"{a}-coordinate": (np.arange(n) + 0.5) / n
        for a, n in zip("xy", u.shape[2:-1], strict=False)
    }
    return {"t-coordinate": np.float32(0.1 * np.arange(u.shape[1] + 1)), **space}


@pytest.mark.parametrize(
    "u", [LINE, LINE[..., 0], PLANE, PLANE[..., 0]], ids=lambda u: str(u.shape)
)
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", "<f2"])
def test_bare_arrays(u, dtype, tmp_path):
    u = u.astype(dtype)
    np.savez_compressed(tmp_path / "a.npz", anything=u)
    paths = [
        npy(tmp_path / "a.npy", np.asfortranarray(u)),
        tmp_path / "a.npz",
        hdf5(tmp_path / "a b é.H5", **{"deep/u": u}),
    ]
    expected = u if u.shape[-1] <= 8 else u[..., None]
    for found in [*map(read, paths), open_data(DataConfig(), u).load()]:
        np.testing.assert_array_equal(found, expected)
        assert found.dtype == (np.float64 if "8" in dtype else np.float32)


def test_one_long_trajectory_and_a_folder_of_them(tmp_path):
    for index, trajectory in enumerate(LINE):
        npy(tmp_path / f"run{index}.npy", trajectory[..., 0])
    (tmp_path / "._run0.npy").write_bytes(b"what macOS leaves beside a file")
    (tmp_path / "notes.txt").write_text("not data")
    np.testing.assert_array_equal(read(tmp_path / "run1.npy"), LINE[1:2])
    np.testing.assert_array_equal(read(tmp_path), LINE)
    npy(tmp_path / "run3.npy", LINE[0, :5, :, 0])
    with pytest.raises(InputError, match=r"5 to 7 frames.*data.frames to 5"):
        read(tmp_path)
    np.testing.assert_array_equal(read(tmp_path, frames=5), LINE[[0, 1, 2, 0], :5])
    npy(tmp_path / "run4.npy", LINE[0, :, :9, 0])
    with pytest.raises(InputError, match=r"run0.npy has u on 15 points.*run4.npy has u on 9"):
        read(tmp_path)


def test_axes_can_be_named(tmp_path):
    path = npy(tmp_path / "a.npy", PLANE.transpose(1, 4, 0, 3, 2))
    np.testing.assert_array_equal(read(path, axes="tcnyx"), PLANE.swapaxes(2, 3))
    with pytest.raises(InputError, match="letter per axis"):
        read(path, axes="ntx")


def test_fields_on_one_grid_are_channels(tmp_path):
    path = hdf5(tmp_path / "a.h5", u=PLANE[..., 0], v=PLANE[..., 1])
    np.testing.assert_array_equal(read(path), PLANE)
    with pytest.raises(InputError, match="Choose from: u, v"):
        read(path, fields="w")
    np.testing.assert_array_equal(read(path, fields="v,u"), PLANE[..., ::-1])


def test_coordinates_tell_the_axes_and_the_steps(tmp_path):
    u, t = PLANE[0, ..., 0], 0.25 * np.arange(7)
    path = hdf5(
        tmp_path / "a.h5", u=u.transpose(2, 1, 0), t=t, x=np.arange(12) / 4, y=np.arange(20) / 2
    )
    data = open_data(DataConfig(str(path)))
    np.testing.assert_array_equal(data.load(), PLANE[:1, ..., :1].swapaxes(2, 3))
    assert (data.dt, data.spacing) == (0.25, (0.25, 0.5))
    # The classic KS and Burgers .mat files: space by time, with row and column vectors beside it.
    scipy.io.savemat(
        tmp_path / "a.mat", {"uu": LINE[0, ..., 0].T, "tt": t[None], "x": np.arange(15.0)[:, None]}
    )
    np.testing.assert_array_equal(read(tmp_path / "a.mat"), LINE[:1])


def test_netcdf_dimensions_and_packing(tmp_path):
    packed = np.round(PLANE[..., 0] * 1000).astype(np.int16).transpose(1, 0, 3, 2)
    scales = {
        "time": np.arange(7.0),
        "member": np.arange(3),
        "y": np.arange(20.0),
        "x": np.arange(12.0),
    }
    with h5py.File(hdf5(tmp_path / "a.nc", w=packed, **scales), "r+") as file:
        file["w"].attrs.update(scale_factor=[0.001], add_offset=[5.0], _FillValue=[-9999])
        for dimension, name in zip(file["w"].dims, scales, strict=True):
            file[name].make_scale(name)
            dimension.attach_scale(file[name])
    np.testing.assert_allclose(
        read(tmp_path / "a.nc"), 5 + PLANE[..., :1].swapaxes(2, 3), atol=6e-4
    )
    with h5py.File(tmp_path / "a.nc", "r+") as file:
        file["w"][4, 2, 0, 0] = -9999
    with pytest.raises(InputError, match="trajectory 2, frame 4"):
        read(tmp_path / "a.nc")


def test_pdebench_root_arrays(tmp_path):
    coordinates = pdebench_coordinates(LINE)
    for stored, expected in [(LINE, LINE), (LINE[None], LINE), (LINE[0], LINE[:1])]:
        path = hdf5(tmp_path / "a.hdf5", tensor=stored[..., 0], **coordinates)
        np.testing.assert_array_equal(read(path), expected)
    path = hdf5(
        tmp_path / "b.hdf5", Vx=PLANE[..., 1], density=PLANE[..., 0], **pdebench_coordinates(PLANE)
    )
    data = open_data(DataConfig(str(path), time_stride=2, space_stride=2))
    np.testing.assert_array_equal(data.load(), PLANE[:, ::2, ::2, ::2])
    assert (data.channels, data.dt) == (("density", "Vx"), pytest.approx(0.2))


def test_pdebench_sample_groups(tmp_path):
    arrays = {f"{i:04}/data": u for i, u in enumerate(PLANE)}
    grid = {
        "0000/grid/t": np.arange(7) / 2,
        "0000/grid/x": np.arange(12),
        "0000/grid/y": np.arange(20),
    }
    data = open_data(DataConfig(str(hdf5(tmp_path / "a.h5", **arrays, **grid))))
    np.testing.assert_array_equal(data.load(), PLANE)
    assert data.dt == 0.5


def test_pdebench_incompressible_flow(tmp_path):
    t = np.tile(np.arange(7.0), (3, 1))
    u = read(
        hdf5(tmp_path / "a.h5", velocity=PLANE, particles=PLANE[..., :1], force=PLANE[:, 3], t=t)
    )
    np.testing.assert_array_equal(u[..., :2], PLANE)
    np.testing.assert_array_equal(u[:, 6, ..., 3:], PLANE[:, 3])


def test_the_well(tmp_path):
    coordinates = {
        "dimensions/time": np.arange(7.0),
        "dimensions/r": np.arange(12.0),
        "dimensions/z": np.arange(20.0),
    }
    fields = {"t0_fields/depth": PLANE[0, 0, :, :1, 0], "t1_fields/velocity": PLANE}
    with h5py.File(hdf5(tmp_path / "a.hdf5", **coordinates, **fields), "r+") as file:
        file["dimensions"].attrs["spatial_dims"] = ["r", "z"]
        file.create_group("t2_fields").attrs["field_names"] = []
        for key, varying in zip(fields, (False, True), strict=True):
            file[key].parent.attrs["field_names"] = [key.split("/")[1]]
            file[key].attrs.update(sample_varying=varying, time_varying=varying)
        for axis, kind in (("r", "WALL"), ("z", "periodic")):
            file.create_group(f"boundary_conditions/{axis}").attrs.update(
                bc_type=kind, associated_dims=[axis]
            )
    data = open_data(DataConfig(str(tmp_path / "a.hdf5")))
    np.testing.assert_array_equal(data.load(), PLANE)
    assert data.periodic == (1,) and list(data.left_out) == ["depth"]
    both = read(tmp_path / "a.hdf5", fields="velocity,depth")
    np.testing.assert_array_equal(both[2, 5, :, 9, 2], PLANE[0, 0, :, 0, 0])


def test_fno_mat_files_in_both_formats(tmp_path):
    w = PLANE[..., 0]
    arrays = {"a": w[:, 0], "u": np.moveaxis(w[:, 1:], 1, -1), "t": np.arange(1.0, 7)[None]}
    scipy.io.savemat(tmp_path / "old.mat", arrays)
    hdf5(tmp_path / "new.mat", **{key: array.T for key, array in arrays.items()})
    for name in ("old.mat", "new.mat"):
        np.testing.assert_array_equal(read(tmp_path / name), PLANE[..., :1])
    scipy.io.savemat(
        tmp_path / "burgers.mat",
        {"a": LINE[:, 0, :, 0], "u": LINE[:, 1, :, 0], "a_x": LINE[:, 2, :, 0]},
    )
    np.testing.assert_array_equal(read(tmp_path / "burgers.mat"), LINE[:, :2])


def with_value(value):
    u = LINE.astype(float)
    u[1, 4, 2] = value
    return u


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"u": with_value(np.nan)}, "trajectory 1, frame 4 holds NaN"),
        ({"u": with_value(np.inf)}, "trajectory 1, frame 4"),
        ({"u": with_value(1e300)}, "trajectory 1, frame 4"),
        ({"u": LINE, "t": np.arange(7.0) ** 2}, "uneven time steps, from 1 to 11"),
        ({"u": LINE, "x": np.cos(np.arange(15) / 5)}, "uneven grid spacings along x"),
        ({"u": LINE[:, :1]}, "single frame"),
        ({"u": LINE[:0]}, "is empty"),
        ({"u": LINE[:1, :3]}, "too few to split"),
        ({"u": np.full((9, 9), b"a")}, "two axes of numbers"),
        ({"u": np.zeros((2, 3, 9, 9, 9, 9))}, "more than three axes of space"),
        ({"u": np.zeros((50, 32, 2))}, "ambiguous.*data.axes"),
        ({"u": np.zeros((5, 9, 2, 32))}, "ambiguous.*data.axes"),
        ({"u": np.zeros(30)}, "Time and space take two axes of"),
        ({}, "holds nothing"),
        (
            {
                "tensor": PLANE[:, :1, ..., 0],
                "nu": PLANE[:, 0, ..., 0],
                **pdebench_coordinates(PLANE),
            },
            "steady",
        ),
    ],
)
def test_unusable_data_get_one_line(arrays, message, tmp_path, imno):
    status, _, err = imno("train", hdf5(tmp_path / "a.h5", **arrays), "--workdir", tmp_path / "run")
    assert status == 1 and len(err.splitlines()) == 1 and re.search(message, err), err


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".npz", ".mat"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_empty_and_truncated_files(suffix, kept, tmp_path):
    path = tmp_path / f"a{suffix}"
    writers = {
        ".h5": hdf5,
        ".npz": np.savez,
        ".npy": lambda p, u: np.save(p, u),
        ".mat": lambda p, u: scipy.io.savemat(p, {"u": u}),
    }
    writers[suffix](path, u=PLANE)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(InputError, match=f"Cannot read .*a{suffix}"):
        read(path)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", u=np.array([Trap()]))
    np.save(tmp_path / "a.npy", np.array([Trap()]))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(Trap()))
    for name in ("a.npz", "a.npy", "b.npy"):
        with pytest.raises(InputError, match="pickles are never loaded"):
            read(tmp_path / name)
    assert "unpickled" not in os.listdir()  # noqa: PTH208


def test_a_newer_format_is_refused(tmp_path):
    path = hdf5(
        tmp_path / "a.h5", {"imno_format": 99}, tensor=LINE[..., 0], **pdebench_coordinates(LINE)
    )
    with pytest.raises(InputError, match="newer imno-jax"):
        read(path)


def test_netcdf_dimensions_without_coordinates(tmp_path):
    with h5py.File(
        hdf5(tmp_path / "a.nc", u=LINE[0, ..., 0].T, x=np.zeros(15), time=np.zeros(7)), "r+"
    ) as file:
        for dimension, name in zip(file["u"].dims, ("x", "time"), strict=True):
            file[name].make_scale("This is a netCDF dimension but not a netCDF variable.")
            dimension.attach_scale(file[name])
    np.testing.assert_array_equal(read(tmp_path / "a.nc"), LINE[:1])


def test_a_field_may_be_shared_by_all_trajectories(tmp_path):
    u = read(hdf5(tmp_path / "a.h5", u=LINE[..., 0], f=LINE[:1, ..., 0]), fields="u,f")
    np.testing.assert_array_equal(u[2, ..., 1], LINE[0, ..., 0])


def test_a_case_is_solved_for_long_enough_to_be_strided():
    assert read("ks_4pi", samples=1, frames=30, time_stride=2).shape == (1, 30, 256, 1)
