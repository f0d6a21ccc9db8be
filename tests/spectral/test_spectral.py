import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import distance
from hypothesis import given
from hypothesis import strategies as st

from imno_jax import Grid, InputError
from imno_jax.layers.fourier import spectral_convolution
from imno_jax.spectral import Modes, resample, sample
from imno_jax.spectral import modes as modes_module


@pytest.fixture(params=["matrix", "fft"])
def path(request, monkeypatch):
    monkeypatch.setattr(modes_module, "MOST_BINS_BY_MATRIX", 999 * (request.param == "matrix"))


@pytest.mark.parametrize("shape", [(15,), (16,), (15, 16), (16, 15)])
@pytest.mark.parametrize("count", [4, 7])
def test_identity_weights_return_every_retained_wave(shape, count, path):
    modes = Modes.lowest(count, shape)
    x = np.moveaxis(Grid(shape, (2 * np.pi,) * len(shape)).points, 0, -1)
    angles = x @ modes.indices.reshape(-1, len(shape)).T
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    weights = np.broadcast_to(np.hstack([np.eye(2), np.zeros((2, 2))]), (*modes.counts, 2, 4))
    np.testing.assert_allclose(
        jax.jit(lambda v: spectral_convolution(v, weights))(waves), waves, atol=1e-5
    )


@pytest.mark.parametrize("shape", [(15,), (16,), (12, 20), (9, 7)])
def test_every_mode_makes_a_round_trip(shape, path):
    v = np.random.default_rng(0).standard_normal((*shape, 2, 1), np.float32)
    modes = Modes.every(shape)
    np.testing.assert_allclose(
        jax.jit(lambda v: modes.inverse(modes.forward(v), shape))(v), v, atol=1e-5
    )


def plain_convolution(v, weights):
    """The textbook layer, with the first axis as the real one."""
    shape, m = v.shape[:-2], len(weights)
    axes = tuple(reversed(range(len(shape))))
    complex_weights = jax.lax.complex(*jnp.split(weights, 2, axis=-1))
    spectrum, kept = jnp.fft.rfftn(v, axes=axes), (np.arange(m),)
    if len(shape) == 2:
        kept = np.ix_(np.arange(m), np.r_[0:m, -m:0])
        complex_weights = complex_weights.at[0, m].multiply(2)  # its conjugate is not kept
    mixed = jnp.zeros_like(spectrum).at[kept].set(spectrum[kept] @ complex_weights)
    return jnp.fft.irfftn(mixed, shape[::-1], axes=axes)


@pytest.mark.parametrize("shape", [(31,), (12, 20)])
def test_fast_paths_match_a_plain_fft_in_values_and_gradients(shape, path):
    rng = np.random.default_rng(0)
    v, probe = rng.standard_normal((2, *shape, 2, 3), np.float32)
    weights = rng.standard_normal((*Modes.lowest(5, shape).counts, 3, 6), np.float32)

    def outputs(layer):
        value, pull_back = jax.vjp(layer, v, weights)
        return value, *pull_back(probe)

    fast, plain = (
        jax.jit(lambda f=f: outputs(f))() for f in (spectral_convolution, plain_convolution)
    )
    for a, b in zip(fast, plain, strict=True):
        assert distance(a[None], b[None]) < 1e-5


def test_too_many_modes_name_the_count_and_the_grid():
    with pytest.raises(InputError, match=r"32 modes .* 16 points"):
        Modes.lowest(32, (16,))
    with pytest.raises(InputError, match=r"10 modes .* 16x64 points"):
        Modes.lowest(10, (16, 64))


@pytest.mark.parametrize(("k", "n"), [(7, 15), (8, 16)])
@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_resampling_keeps_the_top_mode(k, n, array):
    coarse, fine = (np.cos(2 * np.pi * k * np.arange(m) / m) for m in (n, 2 * n))
    np.testing.assert_allclose(resample(array(coarse), (2 * n,), 0), fine, atol=1e-5)
    np.testing.assert_allclose(resample(array(fine), (n,), 0), coarse, atol=1e-5)


@given(st.integers(4, 20), st.integers(4, 20), st.integers(0, 9), st.integers(0, 9))
def test_refining_and_coarsening_again_changes_nothing(n, m, more_n, more_m):
    u = np.random.default_rng(n).standard_normal((n, m))
    np.testing.assert_allclose(
        resample(resample(u, (n + more_n, m + more_m), 0), (n, m), 0), u, atol=1e-10
    )


def test_sampling_gives_point_values_even_of_unresolved_waves():
    def wave(n):
        return np.sin(2 * np.pi * 9 * np.arange(n) / n + 0.3)

    np.testing.assert_allclose(sample(wave(25), (12,), 0), wave(12), atol=1e-10)


def test_the_nyquist_mode_has_no_derivative():
    grid = Grid((16,), (3.0,))
    assert np.all(grid.inverse(grid.gradient[0] * grid.forward((-1.0) ** np.arange(16))) == 0)


def test_derivatives_on_a_rectangle():
    grid = Grid((12, 20), (3.0, 5.0))
    x, y = grid.points
    angle = 2 * np.pi * (2 * x / 3 - 3 * y / 5)
    slopes = grid.inverse(grid.gradient * grid.forward(np.sin(angle)))
    np.testing.assert_allclose(
        slopes, [4 * np.pi / 3 * np.cos(angle), -6 * np.pi / 5 * np.cos(angle)], atol=1e-4
    )


def test_dealiasing_removes_a_mode_that_is_high_on_one_axis_only():
    kept = Grid((24, 36), (1.0, 1.0)).dealias
    assert kept[7, 11] and kept[-7, 11]
    assert not (kept[8, 0] or kept[-8, 0] or kept[0, 12])


def test_inverse_transforms_ignore_imaginary_means_and_nyquist_modes(path):
    spectrum = np.zeros(9, np.complex64)
    spectrum[[0, -1]] = 1 + 2j, 3 + 4j
    expected = 1 + 3 * (-1.0) ** np.arange(16)
    np.testing.assert_allclose(Grid((16,), (1.0,)).inverse(spectrum), expected, atol=1e-5)
    field = Modes.every((16,)).inverse(jnp.asarray(spectrum)[:, None, None], (16,))
    np.testing.assert_allclose(field.ravel(), expected, atol=1e-5)
