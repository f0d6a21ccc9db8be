"""The parts of the default model, against plain NumPy."""

import jax
import numpy as np
import pytest
from conftest import smooth
from scipy.ndimage import convolve, correlate

from imno_jax.layers.chart import Chart
from imno_jax.layers.pointwise import MLP, in_pieces
from imno_jax.layers.propagator import Drivers, Regression, least_squares
from imno_jax.layers.stencil import Gather, Scatter, offsets, patches, whitening
from imno_jax.layers.warp import displaced
from imno_jax.schema.domain import Domain


def field(shape, channels=1, batch=2, seed=0):
    return np.moveaxis(smooth(shape, channels, batch, seed), 0, -2)


@pytest.mark.parametrize("shape", [(9,), (6, 7)])
def test_stencils_are_periodic_convolutions(shape):
    rng, cells = np.random.default_rng(0), offsets(2, len(shape))
    u, weights = rng.standard_normal((*shape, 1, 1), np.float32), rng.random((len(cells), 1), "f")
    kernel = np.zeros((5,) * len(shape) + (1, 1))
    kernel[tuple(np.transpose(cells) + 2)] = weights[:, None]
    plain = {"kernel": weights, "whitening": np.eye(len(cells), dtype="f")}
    gathered = jax.jit(Gather(1, 2).apply)({"params": plain}, u)
    scattered = jax.jit(Scatter(1, 2).apply)({"params": {"kernel": weights}}, u) * len(cells) ** 0.5
    np.testing.assert_allclose(gathered, correlate(u, kernel, mode="wrap"), atol=1e-5)
    np.testing.assert_allclose(scattered, convolve(u, kernel, mode="wrap"), atol=1e-5)


@pytest.mark.parametrize("ndim", [1, 2])
def test_a_displaced_field_converges_at_fourth_order(ndim):
    def waves(x):
        """Two channels, and two samples that differ."""
        angle = 2 * np.pi * x @ [1, -2][:ndim] + np.array([0, 1])
        return np.stack([np.sin(angle), np.cos(angle)], axis=-1)

    def error(shape):
        x = np.stack(np.indices(shape), axis=-1)[..., None, :] / shape
        far = np.random.default_rng(0).uniform(-3, 3, (*shape, 2, ndim))  # several periods
        return np.abs(jax.jit(displaced)(waves(x), far * shape) - waves(x + far)).max()

    coarse, fine = error((12, 20)[:ndim]), error((24, 40)[:ndim])
    assert fine < 5e-4 and 12 < coarse / fine < 20


def test_whitening_brings_slopes_up_to_unit_variance():
    x = np.asarray(patches(field((128,), batch=50), 1))
    variances = np.sort(np.mean((whitening(x, 1).T @ x) ** 2, axis=1))
    np.testing.assert_allclose(variances[1:], 1, atol=0.05)


@pytest.mark.parametrize(
    "domain", [Domain((32,), symmetric=(0,)), Domain((12, 16), 2, symmetric=(0,))], ids=["1D", "2D"]
)
def test_encoding_undoes_decoding_and_the_means_come_first(domain):
    u = np.random.default_rng(1).random((*domain.shape, 80, domain.channels), np.float32)
    chart = Chart(domain, 64, 3, 5)
    weights = {"params": chart.fit(u)}

    @jax.jit
    def round_trip(slaved):
        h, phases = chart.apply(weights, u, method="encode")
        decoded = chart.apply(weights, h, slaved, phases, domain.shape, method="decode")
        return h, chart.apply(weights, decoded, method="encode")[0]

    slaved = np.random.default_rng(0).standard_normal((80, len(weights["params"]["centre"])), "f")
    h, again = round_trip(slaved)
    np.testing.assert_allclose(again, h, atol=2e-3)
    np.testing.assert_allclose(h[:, : domain.channels], u.mean(domain.space), atol=1e-5)


@pytest.mark.parametrize("carried", [0.0, 0.4])
def test_means_are_taken_to_carry_the_field_only_where_they_do(carried):
    rng, x = np.random.default_rng(0), 2 * np.pi * np.arange(16)[:, None, None] / 16
    means, phases = rng.standard_normal((2, 500, 1))
    flips = 1 if carried else rng.choice([-1, 1], (500, 1))  # as standing waves do
    before, after = np.cos(x + phases), flips * np.cos(x + phases + carried * means)
    steps = Regression(before, Drivers(before[..., :0], means[:, :0], means[:, :0]), after, means)
    weights, _ = least_squares(Domain((16,), symmetric=(0,)), lambda: iter([steps]))
    assert 0.05 * weights["velocity"][0, 0] == pytest.approx(carried, abs=1e-3)


def test_a_wide_layer_in_pieces_has_the_values_and_gradients_of_the_whole():
    mlp = MLP((16, 2))
    v = np.random.default_rng(0).standard_normal((67, 71, 1, 3), np.float32)  # an uneven count
    params = mlp.init(jax.random.key(0), v[0, 0])

    def pulled_back(method):
        y, back = jax.vjp(lambda p, v: mlp.apply(p, v, method=method), params, v)
        return jax.tree.leaves((y, back(y)))

    assert "scan" in str(jax.make_jaxpr(lambda: pulled_back(in_pieces))())
    both = jax.jit(lambda: (pulled_back(in_pieces), pulled_back(None)))()
    for ours, whole in zip(*both, strict=True):
        np.testing.assert_allclose(ours, whole, atol=1e-4 * np.abs(whole).max())
