"""What the training split is taken to show."""

import itertools

import numpy as np
import pytest
import xarray as xr
from conftest import drifting_waves, examined, reaction, smooth, walled_heat
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import imno_jax
from imno_jax import InputError
from imno_jax.data.splits import Split

WALLS = ("fixed", "clamped", "insulated", "open")


def along_one_axis(kind, points, rng, runs, frames):
    """Random solutions of shape (runs, frames, points), with a spectrum that falls off."""
    x, t = (np.arange(points) + rng.choice([0, 0.5])) / points, np.arange(frames)[:, None]
    k = np.arange(1, rng.integers(4, 9))[:, None, None, None]
    if kind in ("periodic", "open"):  # an open domain is a window onto a longer ring
        length = 1 if kind == "periodic" else rng.uniform(1.3, 2.5)
        phases = rng.uniform(0, 7, (len(k), runs, 1, 1))
        modes = np.sin(2 * np.pi * k * (x - 0.03 * t) / length + phases)
    else:
        modes = np.cos(np.pi * k * x) if kind == "insulated" else np.sin(np.pi * k * x)
        modes = modes * np.sin(np.pi * x) if kind == "clamped" else modes
        modes = modes * np.cos(rng.choice([0, 0.1]) * k * t)
    amplitudes = rng.standard_normal((len(k), runs, 1, 1)) / k
    return np.sum(amplitudes * np.exp(-0.004 * k**2 * t) * modes, axis=0)


def family_member(kinds, seed):
    """Runs with these boundaries, and perhaps an obstacle, a 0/1 channel and noise."""
    rng = np.random.default_rng(seed)
    runs, frames = [(1, 80), (10, 21), (40, 11)][seed % 3]
    shape = [int(rng.choice([32, 48, 128] if len(kinds) == 1 else [24, 32, 40])) for _ in kinds]
    terms = [
        [along_one_axis(kind, n, rng, runs, frames) for kind, n in zip(kinds, shape, strict=True)]
        for _ in range(3)
    ]
    u = sum(x[0] if len(x) == 1 else x[0][..., None] * x[1][:, :, None] for x in terms)
    u = u + rng.choice([0, 1e-4, 0.01, 0.05]) * u.std() * rng.standard_normal(u.shape)
    solid = np.zeros(shape, bool)
    solid[tuple(slice(n // 3, n // 2) for n in shape)] = rng.random() < 0.5
    u = np.where(solid, 0, u + rng.choice([0, 10]))[..., None]
    return np.concatenate([u, solid[..., None] + 0 * u], axis=-1) if rng.random() < 0.4 else u


def boundaries_of(kinds, seed):
    axes = "nt" + "xy"[: len(kinds)] + "c"
    found = examined(family_member(kinds, seed), axes=axes).survey.boundaries
    return [(kind, x.kind) for kind, x in zip(kinds, found, strict=True)]


def test_no_wall_is_called_periodic_and_nearly_all_periodic_axes_are_found():
    lines = [(kind,) for kind in (*WALLS, "periodic", "periodic")] * 36
    planes = list(itertools.product((*WALLS, "periodic", "periodic"), repeat=2)) * 3
    found = [
        x
        for seed, kinds in enumerate(lines + planes)
        for x in boundaries_of(kinds, seed + seed // 6)
    ]
    assert [x for x in found if x[0] != "periodic" and x[1] == "periodic"] == []
    assert np.mean([verdict == "periodic" for kind, verdict in found if kind == "periodic"]) >= 0.95


def test_repeated_end_points_are_found_beside_walls():
    u = np.pad(
        drifting_waves(shape=(16, 40))[:, :, :, :25],
        [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)],
        "wrap",
    )
    problem = examined(u)
    assert (problem.description.repeated_ends, problem.domain.walled) == ((0,), (1,))
    assert problem.domain.symmetric == ()


def test_a_coordinate_channel_does_not_make_walls():
    u = drifting_waves()
    assert (
        examined(np.concatenate([u, 0 * u + np.arange(32)[:, None]], axis=-1)).domain.walled == ()
    )


def test_each_conclusion_can_be_declared():
    declared = {"periodic": 0, "repeated_ends": 0, "conserved": "u", "held": False, "noise": 0.1}
    problem = examined(walled_heat(), **declared, history=2)
    domain, description = problem.domain, problem.description
    assert (domain.walled, domain.conserved, domain.history, problem.held.any()) == (
        (),
        (0,),
        2,
        False,
    )
    assert (description.repeated_ends, description.noise) == ((0,), 0.1)


def test_a_stride_must_divide_the_period():
    with pytest.raises(InputError, match=r"These do: 2, 4, 8, 16, 32\."):
        imno_jax.read(drifting_waves(shape=(256,)), space_stride=3)
    assert imno_jax.read(walled_heat(points=256), space_stride=3).shape[2] == 86


def test_conservation_is_found_per_channel_and_between_insulated_walls():
    u = drifting_waves(channels=2)
    u[..., 1] += 0.002 * np.arange(9)[:, None]
    assert examined(u).domain.conserved == (0,)
    insulated = examined(walled_heat(np.cos)).domain
    assert (insulated.conserved, insulated.end_weight) == ((0,), 0.5)
    assert examined(walled_heat(np.sin)).domain.conserved == ()


def test_walls_are_held_but_not_the_ground_ahead_of_a_front_nor_a_node():
    assert np.flatnonzero(examined(walled_heat()).held).tolist() == [0, 32]
    x, t = np.arange(64), np.arange(80)[:, None]
    assert not examined(np.clip(0.5 * t - x, 0, 3), axes="tx").held[1:].any()
    assert not examined(np.sin(2 * np.pi * x / 64) * np.exp(-0.01 * t), axes="tx").held.any()


@pytest.mark.parametrize("level", [0, 0.01, 0.05])
def test_noise_is_measured(level):
    u = reaction(points=128)
    noisy = u + level * u.std() * np.random.default_rng(0).standard_normal(u.shape)
    assert examined(noisy).description.noise == pytest.approx(level, rel=0.15)


def test_the_level_at_which_fluctuations_vanish_is_found_whatever_the_offset():
    means = np.random.default_rng(0).uniform(1, 10, (100, 1, 1, 1))
    u = means * (1 + 0.1 * drifting_waves(100))
    for offset in (0, -40, 273):
        problem = examined(u + offset)
        zero = problem.description.normalisation.undo(np.array(problem.domain.floors[0][1:]))
        assert zero == pytest.approx(offset, abs=0.7)
    assert examined(273 + means + drifting_waves(100)).domain.floors == ()


def test_the_survey_sees_the_training_split_only_and_all_of_it():
    u = drifting_waves(frames=300) * 1.1 ** np.arange(300, dtype="f")[:, None, None]
    problem = examined(u)
    assert problem.survey.ranges["u"]["values"][1] == u[problem.splits.train.runs].max()
    u[problem.splits.test.runs] += 1e15
    u[problem.splits.validation.runs] *= 1000
    assert examined(u).description == problem.description


def test_only_smooth_data_can_train_on_a_coarser_grid():
    u = drifting_waves(shape=(256,))
    noisy = u + 1e-3 * np.random.default_rng(0).standard_normal(u.shape)
    assert [examined(x).survey.coarsest_shape(48) for x in (u, noisy)] == [(64,), (256,)]


def plane():
    """Two channels that drift and blur, periodic along x and cut off along y."""
    u = [smooth((24, 40), channels=2, batch=10).astype(float)]
    for _ in range(5):
        u.append(np.roll(gaussian_filter(np.tanh(u[-1]), 0.7, mode="wrap", axes=(1, 2)), 1, axis=1))
    u = np.stack(u, axis=1)[:, :, :, :18]
    coordinates = {"time": np.arange(6.0), "x": np.arange(24.0), "y": np.arange(18.0)}
    fields = {name: (("run", "time", "x", "y"), u[..., i]) for i, name in enumerate("ab")}
    return xr.Dataset(fields, coordinates)


def conclusions(data, **settings):
    """The survey and the scores of DMD, in a form that units and order cannot change."""
    model = imno_jax.fit(data, model="dmd", **settings)
    domain, scores = model.network.domain, imno_jax.evaluate(model, data, **settings)
    names = model.description.channels
    numbers = [scores["error"], *scores["baselines"].values()]
    numbers += [scores["error_by_channel"][name] for name in "ab"]
    numbers += [domain.fluctuations[names.index(name)] for name in "ab"]
    return (domain.shape, domain.walled, domain.conserved, domain.floors), numbers


@pytest.fixture(scope="module")
def plain_conclusions():
    return conclusions(plane())


@given(
    st.integers(-20, 20),
    st.floats(-1e4, 1e4),
    st.tuples(*[st.booleans()] * 3),
    st.sampled_from(["", "nc", "zarr"]),
)
def test_units_order_orientation_and_format_change_nothing(
    plain_conclusions, tmp_path_factory, power, offset, changes, suffix
):
    data, (reordered, flipped, transposed) = plane(), changes
    data["a"] = (data["a"] + offset) * 10.0**power
    data = data[["b", "a"]] if reordered else data
    data = data.isel(y=slice(None, None, -1)) if flipped else data
    data = data.transpose("time", "y", "run", "x") if transposed else data
    if suffix:
        path = tmp_path_factory.mktemp("formats") / f"data.{suffix}"
        data.to_netcdf(path) if suffix == "nc" else data.to_zarr(path, consolidated=False)
    facts, numbers = conclusions(path if suffix else data)
    assert facts == plain_conclusions[0] and facts[1] == (1,)
    np.testing.assert_allclose(numbers, plain_conclusions[1], rtol=2e-3)


@given(st.lists(st.integers(12, 400), min_size=1, max_size=12))
def test_splits_share_no_frame_and_each_can_be_scored(lengths):
    rng = np.random.default_rng(0)
    splits = examined([rng.random((n, 9)) for n in lengths], axes="ntx").splits
    owners = np.zeros((len(lengths), max(lengths) + 1), int)
    for part in (splits.train, splits.validation, splits.test):
        for run, start, stop in zip(part.runs, part.starts, part.stops, strict=True):
            assert stop <= lengths[run]
            owners[run, start : stop + 1] += 1  # with a gap
    assert owners.max() == 1
    assert len(splits.validation.tile(splits.horizon)) and len(splits.test.tile(splits.horizon))


def test_copies_of_a_run_share_a_split():
    splits = examined(np.tile(reaction(10), (3, 1, 1, 1))).splits
    groups = [set(part.runs % 10) for part in (splits.train, splits.validation, splits.test)]
    assert sum(map(len, groups)) == 10 and "20 copies" in splits.method


def test_given_splits_are_kept(tmp_path):
    u = reaction(12)
    parts = {"train": u[:7], "valid": u[7:9], "test": u[9:]}
    for name, runs in parts.items():
        (tmp_path / "set" / name).mkdir(parents=True)
        np.save(tmp_path / "set" / name / "u.npy", runs)
    np.savez(tmp_path / "all.npz", **parts)
    files = {"validation": tmp_path / "set/valid", "test": tmp_path / "set/test"}
    for data, settings in [
        (parts, {}),
        (tmp_path / "set", {}),
        (tmp_path / "all.npz", {}),
        (u[:7], files),
    ]:
        problem = examined(data, **settings)
        for name, runs in zip(("train", "validation", "test"), parts.values(), strict=True):
            np.testing.assert_array_equal(
                problem.data.load()[getattr(problem.splits, name).runs], runs
            )


@given(st.integers(0, 50), st.integers(1, 3))
def test_an_epoch_draws_each_window_once_however_it_is_cut(cut, stride):
    part = Split(np.array([2, 5, 7]), np.array([10, 10, 0]), np.array([21, 15, 3]))
    every, drawn = part.tile(2, stride), part.draw(0, 0, 60, steps=2, stride=stride)
    assert len(every) == sum(len(range(0, n, stride)) for n in (9, 3, 1))
    np.testing.assert_array_equal(np.unique(drawn[: len(every)], axis=0), every)
    np.testing.assert_array_equal(part.draw(0, cut, 60 - cut, steps=2, stride=stride), drawn[cut:])


def test_a_sampled_survey_still_sees_the_range_of_every_run(monkeypatch):
    monkeypatch.setattr("imno_jax.data.survey.tally.MOST_VALUES", 2**11)
    means = np.geomspace(0.01, 10, 100)[:, None, None, None]
    u = means * (1 + 0.1 * drifting_waves(100))
    problem = examined(u)
    own = u[problem.splits.train.runs, 0].mean(axis=(1, 2))
    assert problem.survey.ranges["u"]["means"] == pytest.approx([own.min(), own.max()])
    floor = problem.description.normalisation.undo(np.array(problem.domain.floors[0][:1]))
    assert floor < own.min()
