"""The filters that follow a step, and what they mean for long forecasts."""

import jax
import numpy as np
import pytest
from conftest import SMALL, TINY, distance, drifting_waves, walled_heat
from hypothesis import given
from hypothesis import strategies as st

import imno_jax
from imno_jax.models import bound
from imno_jax.models.bound import FLOOR, MARGIN, trim
from imno_jax.schema.domain import Domain

QUICK = {"steps": 20, "windows": 1, "optimizer": "adam", "validations": 1, "layers": 1}
jitted_trim = jax.jit(trim)


@given(st.integers(0, 1000), st.floats(0.01, 100), st.floats(0.01, 100))
def test_no_octave_outgrows_both_the_data_and_its_own_past(seed, past, future):
    rng = np.random.default_rng(seed)
    before, after = rng.standard_normal((2, 32, 4, 2), np.float32) * np.reshape(
        [past, future], (2, 1, 1, 1)
    )
    peak = rng.random((6, 1, 2), np.float32)
    held, acted = jitted_trim(peak, before, after)
    for index, octave in enumerate(np.split(np.arange(17), [1, 2, 4, 8, 16])):
        was, wanted, got = (
            np.sum(np.abs(np.fft.rfft(u, axis=0)[octave] / 32) ** 2, 0)
            for u in (before, after, held)
        )
        allowed = np.maximum(was, (MARGIN * peak[index]) ** 2 + FLOOR**2)
        np.testing.assert_allclose(got, np.minimum(wanted, allowed), rtol=5e-3)
    np.testing.assert_array_equal(acted, np.abs(held - after).max(axis=(0, 2)) > 1e-4 * future)


def test_a_steadily_heated_rod_is_followed_to_ten_times_its_range():
    u = 300 + walled_heat(np.cos, frames=301) + 0.5 * np.arange(301)[:, None]
    model = imno_jax.fit(u[:, :21], **QUICK)
    forecast = model.rollout(u[:3, 0, :, None], 300)[..., 0]
    assert "network" in model.params and distance(forecast[:, -1] - 300, u[:3, -1] - 300) < 0.05


def test_a_growing_mode_is_followed_to_ten_times_its_range():
    x, t = 2 * np.pi * np.arange(32) / 32, np.arange(61)[:, None]
    phases = np.random.default_rng(0).uniform(0, 7, (2, 20, 1, 1))
    u = np.exp(0.06 * t) * np.sin(2 * x + phases[0]) + np.exp(-0.1 * t) * np.sin(5 * x + phases[1])
    model = imno_jax.fit(u[:, :21], **SMALL, steps=20)
    assert "corrector" in model.params
    assert distance(model.rollout(u[:3, 0, :, None], 60)[:, -1, :, 0], u[:3, -1]) < 0.05


@pytest.mark.parametrize(
    "settings", [QUICK, TINY | {"model": "fno", "steps": 2}], ids=["default", "fno"]
)
def test_what_never_changes_along_a_run_is_held_exactly(settings):
    ends = np.random.default_rng(1).uniform(50, 100, (20, 1, 1)) * np.linspace(1, 0, 33)
    u = np.stack([ends + 20 * walled_heat(), 0 * walled_heat() + ends[..., :1] / 7], axis=-1)
    forecast = imno_jax.fit(u, **settings).forecast(u[:2, 0], 8).frames
    np.testing.assert_array_equal(forecast[:, :, [0, -1]], np.repeat(u[:2, :1, [0, -1]], 8, axis=1))
    np.testing.assert_array_equal(forecast[..., 1], u[:2, 1:, :, 1])


def test_any_model_can_have_guards_and_insulated_walls_keep_their_mean():
    u = 3 + walled_heat(np.cos) + np.random.default_rng(0).random((20, 1, 1))
    model = imno_jax.fit(u, **TINY, model="fno", steps=2, guards="conservation")
    means = np.trapezoid(model.rollout(u[:4, 0, :, None], 8), axis=2)
    np.testing.assert_allclose(means, np.repeat(means[:, :1], 9, axis=1), rtol=1e-6)


def test_the_propagator_alone_solves_linear_problems():
    """Channel 0 drifts under a steady force, and channel 1 is constant."""
    force, u = drifting_waves(1)[:, 0], [drifting_waves()[:, 0]]
    for _ in range(8):
        u.append(np.roll(u[-1], 3, axis=1) + force)
    u = np.concatenate([np.stack(u, axis=1), np.full((20, 9, 32, 1), 7, "f")], axis=-1)
    model = imno_jax.fit(u, **TINY, model="fno_plus", without="flow", steps=1)
    assert "corrector" in model.params and imno_jax.evaluate(model, u)["error"] < 1e-3


@pytest.mark.parametrize("walled", [(0,), (1,), (0, 2), (0, 1, 2)])
def test_the_energy_between_walls_is_that_of_the_mirrored_field(walled):
    domain, u = (
        Domain((6, 5, 8), 2, walled=walled),
        np.random.default_rng(0).random((6, 5, 8, 3, 2)),
    )
    expected = bound._state_amplitudes(domain, np.moveaxis(u, -2, 0)) ** 2
    found = jax.jit(bound.mirrored_energy, static_argnums=(0, 2))(domain, u, len(expected))
    np.testing.assert_allclose(found, expected, rtol=1e-4)
