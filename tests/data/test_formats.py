"""Files that describe themselves, files that do not, and folders."""

import json

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
from conftest import drifting_waves, examined, reaction, walled_heat

from imno_jax import InputError, read
from imno_jax.data.reading import as_config, open_data

LINE = drifting_waves(3, 12, (16,))[..., 0]
PLANE = drifting_waves(3, 12, (10, 14))[..., 0]


def opened(data, **settings):
    return open_data(*as_config(data, settings))


@pytest.mark.parametrize(
    ("dims", "axes"),
    [
        (("time", "nx", "ny"), "txy"),
        (("step", "y", "x"), "tyx"),
        (("Time", "south_north", "west_east"), "tyx"),
        (("time", "depth", "x"), "tyx"),
        (("t", "x", "z"), "txy"),
        (("valid_time", "latitude", "longitude"), "tyx"),
        (("time", "realization", "x"), "tnx"),
        (("time", "i", "j"), "txy"),
    ],
)
def test_names_tell_the_axes(dims, axes, tmp_path):
    array = xr.DataArray(PLANE[0], dims=dims, name="w")
    array.to_netcdf(tmp_path / "a.nc")
    array.to_netcdf(tmp_path / "classic.cdf", engine="scipy")
    array.to_dataset().to_zarr(tmp_path / "a.zarr", consolidated=False)
    expected = PLANE[0].swapaxes(0, 1) if "n" in axes else PLANE[:1]
    for source in (array, *tmp_path.iterdir()):
        assert opened(source).first_part.fields[0].axes == axes
        np.testing.assert_array_equal(read(source)[..., 0], expected)


@pytest.mark.parametrize(
    ("kind", "attributes", "code"),
    [
        ("f4", {"missing_value": np.float32(-999)}, -999),
        ("f4", {"missing_value": np.float64(1e20)}, 1e20),
        ("f4", {"valid_range": np.float32([0, 400])}, 5000),
        ("f4", {}, netCDF4.default_fillvals["f4"]),
        ("i2", {"valid_max": np.int16(500), "scale_factor": 1.0}, 600),
        ("i1", {"_Unsigned": "true", "missing_value": np.int8(1)}, 1),
    ],
)
def test_missing_values_are_decoded_as_cf_says(kind, attributes, code, tmp_path):
    u = np.round(200 + 20 * LINE[0])
    stored = np.where(np.arange(16) == 5, code, u)
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, size in zip(("time", "x"), u.shape, strict=True):
            file.createDimension(name, size)
        variable = file.createVariable("u", kind, ("time", "x"))
        for name, value in attributes.items():
            variable.setncattr(name, value)
        variable.set_auto_maskandscale(False)
        variable[:] = stored.astype("u1").view("i1") if kind == "i1" else stored
    np.testing.assert_array_equal(
        read(tmp_path / "a.nc")[0, ..., 0], np.where(np.arange(16) == 5, np.nan, u)
    )


def test_a_cut_classic_file_is_refused(tmp_path):
    xr.DataArray(LINE[0], dims=("time", "x"), name="u").to_netcdf(
        path := tmp_path / "a.nc", engine="scipy"
    )
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="Cannot read"):
        read(path)


@pytest.mark.parametrize(("frequency", "days"), [("6h", 0.25), ("MS", 30.4369), ("YS", 365.2425)])
def test_times_are_durations_and_months_are_even(frequency, days):
    times = xr.date_range("2001-01-01", periods=12, freq=frequency)
    data = opened(xr.DataArray(LINE[0], {"time": times}, ("time", "x")))
    assert data.dt * data.time_unit / 86400 == pytest.approx(days, rel=1e-4)


@pytest.mark.parametrize("stretched", ["meshgrid", "rows", "scale"])
def test_uneven_coordinates_are_refused_wherever_they_are_stored(stretched, tmp_path):
    x, y = np.meshgrid(np.arange(10), np.arange(14) ** 1.5, indexing="ij")
    times = np.cumsum(np.random.default_rng(0).random((3, 12)), axis=1)
    data = {"u": PLANE} | ({"X": x, "Y": y} if stretched == "meshgrid" else {"t": times})
    if stretched == "scale":
        with h5py.File(data := tmp_path / "a.h5", "w") as file:
            file["tasks/u"], file["scales/z_hash_1"] = LINE[0], np.arange(16.0) ** 2
            file["scales/z_hash_1"].make_scale("z")
            file["tasks/u"].dims[1].attach_scale(file["scales/z_hash_1"])
            file["tasks/u"].dims[0].label, file["tasks/u"].dims[1].label = "t", "z"
    with pytest.raises(InputError, match="uneven"):
        read(data)


def test_a_coordinate_of_the_wrong_length_is_none():
    data = opened({"u": LINE, "x": np.arange(64) / 64})
    assert data.spacing is None and "x" in data.left_out


def test_every_array_is_used_or_listed():
    arrays = {
        "T": PLANE,
        "X": 2 * PLANE,
        "v": np.stack([PLANE] * 2, -1),
        "nu": np.ones(3),
        "land": PLANE[0, 0] > 0,
    }
    data = opened(arrays)
    assert data.channels == ("T", "X", "v[0]", "v[1]") and set(data.left_out) == {"nu", "land"}
    with pytest.raises(InputError, match="channels or separate runs"):
        read({"arr_0": LINE[0], "arr_1": LINE[1]})


def test_the_shape_tells_the_kind_of_an_input():
    shapes = {"a": (3,), "b": (3, 12), "c": (10, 14), "d": (3, 10, 14), "e": (3, 12, 10, 14)}
    data = opened(
        {"u": PLANE} | {key: np.ones(x) for key, x in shapes.items()}, inputs=tuple(shapes)
    )
    assert list(data.input_kinds.values()) == [
        "parameter",
        "signal",
        *["steady field"] * 2,
        "forcing",
    ]
    square = {"u": LINE[:, :, :12], "q": LINE[:, 0, :12]}
    with pytest.raises(InputError, match=r"nt or nx.*data.inputs=q:nt"):
        opened(square, inputs="q")
    assert opened(square, inputs="q:nx").input_kinds == {"q": "steady field"}


def test_complex_fields_stay_complex_unless_that_is_only_rounding():
    psi = LINE + 1j * LINE[::-1]
    np.testing.assert_array_equal(read(psi)[..., 0], psi)
    assert opened(psi).channels == ("Re u", "Im u")
    assert read(LINE + 1e-16j * LINE[::-1]).dtype == np.float32


def test_folders_are_read_in_natural_order_and_files_whose_times_continue_are_one_run(tmp_path):
    runs = drifting_waves(11, 12, (16,))[..., 0]
    for name in ("runs", "sets", "frames"):
        (tmp_path / name).mkdir()
    for index, run in enumerate(runs):
        np.save(tmp_path / f"runs/run_{index + 1}.npy", run)
    np.testing.assert_array_equal(read(tmp_path / "runs")[..., 0], runs)
    for index, times in enumerate([range(5), range(5, 8), range(7, 12)]):  # the last is a restart
        np.savez(tmp_path / f"sets/s{index}.npz", u=runs[0, times], t=0.5 * np.array(times))
    for time in range(12):
        frame = xr.DataArray(
            PLANE[0, time], {"time": np.datetime64(time * 6, "h")}, ("x", "y"), "u"
        )
        frame.to_netcdf(tmp_path / f"frames/{hash(str(time))}.nc")
    np.testing.assert_array_equal(read(tmp_path / "sets", time_stride=2)[..., 0], runs[:1, ::2])
    np.testing.assert_array_equal(read(tmp_path / "frames")[..., 0], PLANE[:1])
    sorted((tmp_path / "frames").iterdir(), key=lambda x: xr.load_dataset(x).time.item())[
        4
    ].unlink()
    with pytest.raises(InputError, match="uneven time steps"):
        read(tmp_path / "frames")


def test_a_stated_parameter_or_step_that_differs_becomes_an_input(tmp_path):
    for index, run in enumerate(LINE):
        with h5py.File(tmp_path / f"trans_{index}_trans_.h5", "w") as file:
            file.update({"tensor": run[None], "x-coordinate": np.arange(16.0)})
            file["t-coordinate"] = (1 + index) * np.arange(13.0)
            file.attrs.update(Nu=0.1 * (1 + index), eta=3.0)
    data = opened(tmp_path)
    found = data.read_inputs(np.array([[2, 0]]), 2)
    assert {name: x.item() for name, x in found.items()} == pytest.approx({"Nu": 0.3, "dt": 3})
    assert data.dt is None and examined(tmp_path).domain.walled == ()


def test_a_well_field_may_leave_out_an_axis(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update({"t0_fields/u": PLANE, "t0_fields/depth": PLANE[:, :, 0]})
        file.update(
            {f"dimensions/{x}": np.arange(n) for x, n in (("time", 12), ("x", 10), ("y", 14))}
        )
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        for rank, names in enumerate((["u", "depth"], [], [])):
            file.require_group(f"t{rank}_fields").attrs["field_names"] = names
        for name, flags in (("u", [True, True]), ("depth", [False, True])):
            file["t0_fields"][name].attrs.update(
                sample_varying=True, time_varying=True, dim_varying=flags
            )
    np.testing.assert_array_equal(read(tmp_path / "a.hdf5")[:, :, 7, :, 1], PLANE[:, :, 0])


def smooth_run():
    """One run on a walled plane, as (t, y, x)."""
    t, y, x = np.meshgrid(np.arange(60), np.arange(20), np.arange(30), indexing="ij")
    return np.sin(0.11 * x - 0.07 * t) * np.cos(0.13 * y + 0.05 * t)


@pytest.mark.parametrize(
    ("u", "likely"),
    [
        (smooth_run(), "txy"),
        (reaction(frames=30)[..., 0].swapaxes(1, 2), "nxt"),
        (reaction(1, 30)[0, ..., 0].T, "xt"),
        (walled_heat(frames=30).swapaxes(1, 2), "nxt"),
        (walled_heat(np.cos, frames=30).swapaxes(1, 2), "nxt"),
        (np.stack([reaction(frames=30), reaction(frames=30, seed=1)], 1)[..., 0], "nctx"),
        (np.moveaxis(drifting_waves(9, 12, (32, 32))[..., 0], 1, -1), "nxyt"),
    ],
    ids=lambda x: x if isinstance(x, str) else str(x.shape),
)
def test_a_bare_array_in_another_order_gets_a_message(u, likely):
    with pytest.raises(InputError, match=f"Set data.axes, probably to {likely}"):
        read(u)
    assert read(u, axes=likely).size == u.size


@pytest.mark.parametrize("seed", range(3))
def test_noise_limit_cycles_and_sweeps_keep_the_rule(seed):
    rng, x, t = np.random.default_rng(seed), np.linspace(0, 1, 40), np.arange(60)[:, None]
    cycles = np.sin(np.pi * x) * np.sin(2 * np.pi * (2 + seed) * t / 60 - 3 * x)
    standing = np.sin(np.pi * x) * np.sin(2 * np.pi * (1 + seed) * t / 59)
    once_round = np.sin(2 * np.pi * (np.arange(40) / 40 - t / 60))
    sweep = np.exp(-np.linspace(0.01, 0.1, 30)[:, None, None] * t) * np.sin(np.pi * x)
    noise = [rng.standard_normal(shape) for shape in ((50, 20), (30, 12, 16), (9, 3, 16, 16))]
    for u in (cycles, standing, once_round, sweep, *noise):
        assert read(u).size == u.size


def test_coordinates_that_tie_get_a_message(tmp_path):
    u = reaction(1, 32)[0, ..., 0].T
    scipy.io.savemat(tmp_path / "a.mat", {"usol": u, "x": np.arange(32.0), "t": np.arange(32.0)})
    with pytest.raises(InputError, match=r"data.axes, probably to xt"):
        read(tmp_path / "a.mat")


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.pt", "PyTorch.*numpy.savez"), ("a.grib2", "GRIB.*cfgrib"), ("a.mat", "struct.*-struct")],
)
def test_formats_that_are_not_read_name_the_way_out(name, message, tmp_path):
    scipy.io.savemat(tmp_path / name, {"result": {"u": LINE}}, appendmat=False)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


REAL = {
    "KS.mat": {"frames": 251, "shape": [512], "boundaries": ["periodic"], "repeated_ends": [True]},
    "KdV.mat": {"frames": 201, "shape": [512], "boundaries": ["periodic"]},
    "AC.mat": {"frames": 201, "shape": [512]},
    "NLS.mat": {"frames": 201, "shape": [256], "channels": ["Re uu", "Im uu"]},
    "burgers_shock.mat": {"frames": 100, "shape": [256]},
    "mrcosts-real-data-example.nc": {
        "frames": 3660,
        "boundaries": ["walls"],
        "spacing": [pytest.approx(0.129, abs=1e-3)],
    },
    "A1B_north_america.nc": {"frames": 240, "shape": [37, 49]},
    "ostia_monthly.nc": {"frames": 54, "shape": [18, 432], "masked": True},
    "monthly_navy_winds.cdf": {
        "frames": 132,
        "channels": ["UWND", "VWND"],
        "boundaries": ["walls", "periodic"],
    },
    "radar": {"frames": 24, "shape": [512, 512], "dt": 600},
    "heat_90.npy": "ambiguous",
    "era5_t2m_uk.npz": "data.axes",
    "burgers_test_16.pt": "PyTorch",
}


@pytest.mark.parametrize(("name", "expected"), REAL.items())
def test_other_peoples_files(name, expected, reference, imno):
    status, out, err = imno("inspect", reference / "real" / name, "--json", "--config.history=1")
    if isinstance(expected, str):
        assert status == 1 and expected in err
    else:
        facts = json.loads(out)
        assert {key: facts[key] for key in expected} == expected and facts["trajectories"] == 1


def test_a_field_with_the_name_of_an_axis_stays_a_field_even_if_it_is_mostly_uniform():
    front = np.arange(200) > 150 + np.arange(12)[:, None]
    assert opened({"T": np.arange(3)[:, None, None] + front, "x": np.arange(200)}).channels == (
        "T",
    )


def test_a_mat_file_with_coordinates_is_not_taken_for_the_fno_papers(tmp_path):
    arrays = {"u": LINE, "a": 2 * LINE, "x": np.arange(16), "t": np.arange(12)}
    scipy.io.savemat(tmp_path / "a.mat", arrays)
    assert read(tmp_path / "a.mat").shape == (3, 12, 16, 2)


def test_a_list_of_runs_keeps_its_masks_and_takes_the_axes_of_one_run():
    masked = np.ma.masked_array(PLANE, np.broadcast_to(np.arange(14) == 2, PLANE.shape))
    np.testing.assert_array_equal(read(list(masked), axes="txy")[..., 0], masked.filled(np.nan))
    np.testing.assert_array_equal(read(list(PLANE), axes="txy")[..., 0], PLANE)


def test_a_coordinate_counts_whatever_its_dimension_is_called():
    data = xr.Dataset({"u": (("run", "step", "x"), LINE)}, {"step": np.arange(12)})
    assert opened(data.assign_coords(time=("step", 0.5 * np.arange(12)))).dt == 0.5
    each = data.assign(t=(("run", "step"), np.outer([1, 2, 3], np.arange(12.0))))
    assert opened(each).input_names == ("dt",)
    x, y = np.meshgrid(np.arange(10.0), 3 * np.arange(10.0))
    square = opened({"u": PLANE[..., :10], "X": x, "Y": y})
    assert square.layout.order == (1, 0) and square.spacing == (1, 3)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (xr.DataArray(LINE, dims=("time", "step", "x")), "two axes of time.*ntx"),
        ({"u_train": LINE, "u_test": LINE}, "channels or separate runs"),
        ({"u": LINE, "t": -np.arange(12)}, "runs backwards"),
        (
            [xr.DataArray(LINE[0], dims=("t", "x"), attrs={"units": x}) for x in ("K", "degC")],
            "u in k, but Run 1 has .* u in degc",
        ),
    ],
)
def test_what_could_be_misread_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_frames_with_no_times_go_by_their_numbers(tmp_path):
    for run, frame in np.ndindex(2, 12):
        np.save(tmp_path / f"run{run}_frame{frame}.npy", LINE[run, frame])
    np.testing.assert_array_equal(read(tmp_path, axes="x")[..., 0], LINE[:2])
    (tmp_path / "run1_frame5.npy").unlink()
    with pytest.raises(InputError, match=r"missing after .*run1_frame4"):
        read(tmp_path, axes="x")


def test_files_that_overlap_in_time_are_one_run_only_if_they_agree(tmp_path):
    for index, times in enumerate([range(7), range(4, 12)]):
        (tmp_path / str(index)).mkdir()
        np.savez(tmp_path / f"{index}/a.npz", u=LINE[0, times], t=np.array(times), nu=0.1)
    np.testing.assert_array_equal(read(tmp_path)[..., 0], LINE[:1])
    np.savez(tmp_path / "1/a.npz", u=LINE[1, times], t=np.array(times), nu=0.1)
    assert opened(tmp_path).count == 2
    np.savez(tmp_path / "1/a.npz", u=LINE[0, times], t=np.array(times), nu=0.2)
    assert opened(tmp_path).input_names == ("nu",)
