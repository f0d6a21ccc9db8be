"""What the trainer concludes from unknown data."""

import jax
import numpy as np
import pytest
from conftest import distance, drifting_waves, smooth
from hypothesis import given
from hypothesis import strategies as st

from imno_jax import Config, InputError
from imno_jax.data.reading import open_data
from imno_jax.data.splits import Split, split
from imno_jax.models.rollout import rollout
from imno_jax.training.plan import make_plan
from imno_jax.training.problem import pose


def posed(u, **settings):
    config = Config().updated({"model": "fno_plus", "layers": 1} | settings)
    return pose(open_data(config.data, u), config)


def heat(shape):
    """Twenty runs of modes `shape(k x)` on (0, 1), both ends included."""
    k, x, t = np.pi * np.arange(1, 6), np.linspace(0, 1, 33), np.arange(9)[:, None]
    amplitudes = np.random.default_rng(0).standard_normal((20, 1, 5))
    return (amplitudes * np.exp(-0.004 * k**2 * t)) @ shape(np.outer(k, x))


@pytest.mark.parametrize(
    ("u", "closed", "walled"),
    [
        (drifting_waves(), (), ()),
        (np.pad(drifting_waves(), [(0, 0), (0, 0), (0, 1), (0, 0)], "wrap"), (0,), ()),
        (heat(np.sin), (), (0,)),
        (heat(np.cos), (), (0,)),
        (
            np.pad(
                drifting_waves(shape=(16, 40))[:, :, :, :25],
                [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)],
                "wrap",
            ),
            (0,),
            (1,),
        ),
    ],
)
def test_boundaries_are_recognised(u, closed, walled):
    problem = posed(u)
    assert (problem.description.closed, problem.network.domain.walled) == (closed, walled)
    assert problem.network.domain.symmetric == ()


def test_the_warp_is_on_only_where_a_linear_step_will_not_do():
    u = drifting_waves(shape=(16, 16))
    assert not posed(u).network.warp
    speeds = np.random.default_rng(0).integers(-2, 3, len(u))
    carried = [[np.roll(x[0], t * s, 0) for t in range(9)] for x, s in zip(u, speeds, strict=True)]
    assert posed(np.array(carried)).network.warp


def test_conservation_is_found_per_channel():
    u = drifting_waves(channels=2)
    u[..., 1] += 0.002 * np.arange(9)[:, None]
    assert posed(u).network.domain.conserved == (0,)


def test_normalisation_sees_the_training_split_only():
    u = drifting_waves()
    problem = posed(u)
    u[problem.splits.test.trajectories] += 1000
    u[problem.splits.validation.trajectories] *= 1000
    assert posed(u).description.normalisation == problem.description.normalisation


def test_only_smooth_data_train_on_a_coarser_grid():
    u = drifting_waves(shape=(256,))
    assert posed(u).network.domain.shape == (64,)
    assert posed(u, coarsen=False).network.domain.shape == (256,)
    assert posed(
        u + 1e-3 * np.random.default_rng(0).standard_normal(u.shape)
    ).network.domain.shape == (256,)


def test_the_propagator_alone_solves_linear_problems():
    """Channel 0 drifts under a steady force, and channel 1 is constant."""
    force, u = smooth((32,), batch=1, seed=1), [smooth((32,), batch=20)]
    for _ in range(8):
        u.append(np.roll(u[-1], 3, axis=1) + force)
    u = np.stack(u, axis=1)
    problem = posed(np.concatenate([u, np.full_like(u, 7)], axis=-1))
    params = _first_seed(problem)
    windows = problem.read(problem.splits.test.tile(8), 9)
    assert (
        distance(rollout(problem.network, params, windows[:, 0], 8).frames, windows[:, 1:]) < 1e-3
    )


def test_advection_by_the_mean_is_found():
    speeds = np.linspace(-1, 1, 20)[:, None, None]
    angle = 2 * np.pi * np.arange(32) / 32 - 0.4 * speeds * np.arange(9)[:, None]
    problem = posed(speeds + np.sin(angle) + np.cos(2 * angle), symmetric=0)
    windows = problem.read(problem.splits.test.tile(8), 9)
    forecast = rollout(problem.network, _first_seed(problem), windows[:, 0], 8).frames
    assert distance(forecast, windows[:, 1:]) < 0.02


def _first_seed(problem):
    return jax.tree.map(lambda x: x[0], problem.fresh_params(range(1)))


@given(st.integers(1, 40), st.integers(12, 400))
def test_splits_share_no_frame_and_each_can_be_scored(count, frames):
    splits = split(open_data(Config().data, np.zeros((count, frames, 9))), seed=0)
    owners = np.zeros((count, frames + 1), int)
    for part in splits[:3]:
        owners[part.trajectories, part.frames.start : part.frames.stop + 1] += 1  # with a gap
    assert owners.max() == 1
    assert len(splits.validation.tile(splits.horizon)) and len(splits.test.tile(splits.horizon))


@given(st.integers(0, 50), st.integers(1, 3))
def test_an_epoch_draws_each_window_once_however_it_is_cut(cut, stride):
    part, total = Split(np.array([2, 5, 7]), range(10, 21)), 3 * len(range(0, 9, stride))
    drawn = part.draw(0, 0, 60, steps=2, stride=stride)
    assert len(np.unique(drawn[:total], axis=0)) == total
    assert drawn[:, 1].min() == 10 and drawn[:, 1].max() <= 18
    np.testing.assert_array_equal(part.draw(0, cut, 60 - cut, steps=2, stride=stride), drawn[cut:])


def test_default_windows_and_batch_shrink_but_explicit_ones_are_refused():
    problem = posed(drifting_waves(5, 3), model="kfno")
    plan = make_plan(problem, Config().train)
    assert max(stage.window for stage in plan.stages) == 2 and plan.batch == 3
    with pytest.raises(InputError, match="have 2 steps"):
        make_plan(problem, Config().updated({"windows": 5}).train)
    with pytest.raises(InputError, match="GB of memory"):
        make_plan(problem, Config().updated({"batch": 10**9}).train)


def test_the_survey_reaches_the_last_frame_of_growing_runs():
    u = drifting_waves(frames=100) * 1.2 ** np.arange(100, dtype="f")[:, None, None]
    problem = pose(open_data(Config().data, u), Config())
    largest = max(np.abs(frames).max() for frames in problem.survey())
    assert largest == np.abs(u[problem.splits.train.trajectories]).max()
