import numpy as np
import pytest
from conftest import drifting_waves
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import j0
from test_solvers import STEADY_AT_10, poles

from imno_jax import Grid
from imno_jax.analysis import metrics, statistics

WAVES = drifting_waves(3, 9, channels=2)


@given(st.integers(1, 9))
def test_a_forecast_of_zero_scores_exactly_one(steps):
    assert np.all(metrics.relative_l2(0 * WAVES[:, :steps], WAVES[:, :steps]) == 1)


def test_the_error_is_one_norm_over_all_frames():
    truth = np.array([3.0, 4.0]).reshape(1, 2, 1, 1)
    forecast = truth + np.array([1.0, 0.0]).reshape(truth.shape)
    assert metrics.relative_l2(forecast, truth) == pytest.approx(1 / 5)
    assert metrics.running_relative_l2(forecast, truth)[0] == pytest.approx([1 / 3, 1 / 5])
    assert metrics.error_by_step(forecast, truth)[0] == pytest.approx([12.5**-0.5, 0])
    assert metrics.absolute_error_by_step(forecast, truth)[0] == pytest.approx([12.5**-0.5, 0])


@pytest.mark.parametrize(
    "metric", [metrics.relative_l2, metrics.error_by_step, metrics.absolute_error_by_step]
)
def test_errors_of_a_decayed_truth_are_finite_and_respond_to_epsilon(metric):
    truth = np.zeros((1, 3, 8, 1))
    np.testing.assert_allclose(metric(truth + 1e-3, truth, epsilon=1e-2), 0.1)
    assert np.isfinite(metric(truth + 1e-3, truth)).all()
    np.testing.assert_allclose(metric(truth + 2.2, truth + 2), 0.1)


def test_a_non_finite_forecast_scores_infinity_and_counts_as_diverged():
    forecast = WAVES.copy()
    forecast[0, -1, 0], forecast[1, -1, 0] = np.nan, 5.1
    assert metrics.relative_l2(forecast, WAVES)[0] == np.inf
    assert metrics.diverged(forecast, largest=1.0).tolist() == [True, True, False]


def test_correlation_time_ends_at_the_first_drop():
    x, lag = 2 * np.pi * np.arange(32) / 32, np.array([0, 0.2, 0.4, 0.6, 0])[:, None]
    forecast, truth = (np.sin(x + turn)[None, ..., None] for turn in (lag, 0 * lag))
    np.testing.assert_allclose(metrics.correlation(forecast, truth)[0], np.cos(lag[:, 0]))
    assert metrics.correlation_time(forecast, truth) == 3


def test_mean_drift():
    drift = metrics.mean_drift(WAVES + np.array([0, 0.5]), WAVES[:, 0])
    np.testing.assert_allclose(drift, np.broadcast_to([0, 0.5], drift.shape), atol=1e-6)


def test_spectra_put_a_waves_variance_at_its_wavenumber():
    x, y = Grid((12, 20), (1.0, 2.0)).points
    wave = 7 + 2 * np.cos(2 * np.pi * (3 * x + 4 * y))
    np.testing.assert_allclose(
        statistics.spectrum(wave[None, None, ..., None], (1.0, 2.0))[:, 0],
        2 * np.eye(6)[5],
        atol=1e-12,
    )


def test_autocorrelation_is_a_cosine_in_1d_and_a_bessel_function_in_2d():
    x = 2 * np.pi * np.arange(64) / 64
    line = statistics.autocorrelation(np.sin(3 * x)[None, None, :, None])
    np.testing.assert_allclose(line[:, 0], np.cos(3 * x[:33]), atol=1e-12)
    plane = statistics.autocorrelation(np.sin(2 * x + x[:, None])[None, None, ..., None])
    np.testing.assert_allclose(plane[:30, 0], j0(5**0.5 * x[:30]), atol=0.03)


def test_front_length_and_area_of_the_stable_pole_solution():
    front = poles(STEADY_AT_10, 1024)
    for phi in (front, np.tile(front, (8, 1))):
        assert statistics.front_size(phi[None, None, ..., None], beta=10) == pytest.approx(
            1.344463, abs=1e-5
        )


def test_principal_components_find_the_plane_of_an_ellipse():
    t = np.linspace(0, 2 * np.pi, 100, endpoint=False)[None, :, None]
    latent = 5 + 2 * np.cos(t) * [1, 1, 0, 0] + np.sin(t) * [0, 0, 1, -1]
    np.testing.assert_allclose(statistics.principal_axes(latent)[2], [0.8, 0.2, 0], atol=1e-12)
