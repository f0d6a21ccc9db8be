import re
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import distance, smooth

from imno_jax import CASES, MODELS, InputError, Inputs
from imno_jax.layers.fourier import FourierLayer
from imno_jax.layers.latent_ode import LatentODE
from imno_jax.layers.pointwise import gelu
from imno_jax.models.losses import manifold_weights
from imno_jax.models.registry import build
from imno_jax.models.rollout import begin, initialise, proceed, rollout
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes, resample
from imno_jax.training.losses import WindowLoss

SMALL = {
    "width": 6,
    "modes": 4,
    "layers": 2,
    "latent": 4,
    "encoder_modes": 3,
    "decoder_modes": 3,
    "levels": 2,
    "radius": 1,
}
LINE = Domain((32,), symmetric=(0,), conserved=(0,))
PLANE = Domain((12, 20), 2, symmetric=(0,), misfit=1.0)  # so that the warp is on
NETWORKS = [name for name in MODELS if name != "dmd"]
OPERATORS = [name for name in NETWORKS if name not in ("cnn", "kcnn", "unet")]


def shapes(model):
    return jax.eval_shape(partial(initialise, model), jax.random.key(0))


@cache
def small(name, domain):
    """A small model with random weights throughout, so that no branch is switched off."""
    settings = {k: v for k, v in SMALL.items() if k in MODELS[name].defaults(domain)}
    model = build(name, domain, settings | ({"block": 2} if MODELS[name].block > 1 else {}))
    rng = np.random.default_rng(0)

    def draw(x):
        return (rng.standard_normal(x.shape) / np.sqrt(2 * max(4, *x.shape[-2:-1], 0))).astype("f")

    return model, jax.tree.map(draw, shapes(model))


@partial(jax.jit, static_argnums=(0, 3))
def frames(model, params, u0, steps):
    return rollout(model, params, u0[:, None], steps).frames


@pytest.mark.parametrize(
    ("case", "counts"),
    [
        ("burgers", {"fno": 418_433, "rno": 623_553, "imno_se": 538_314}),
        ("nonlocal_burgers", {"fno": 418_497, "rno": 623_617, "imno": 491_377}),
        ("cns_1d", {"fno": 418_819, "rno": 623_939, "imno_se": 619_340}),
        ("cns_2d", {"fno": 465_784, "rno": 697_084, "imno_se": 616_294}),
        ("kolmogorov", {"fno": 465_357, "rno": 696_657, "imno_se": 578_146}),
        ("flame_ks_10", {"kfno": 700_937, "fno_flame": 700_937, "kfno_linear": 584_807}),
        ("flame_ks_10", {"kfno_spacetime": 3_120_167, "kcnn": 709_433, "cnn": 438_073}),
        ("flame_ks_2d", {"kfno": 9_834_517, "fno_flame": 9_834_517}),
    ],
)
def test_parameter_counts_are_the_papers(case, counts):
    """The papers count a complex weight once."""
    domain = Domain(CASES[case].grid.shape, len(CASES[case].channels), CASES[case].symmetric)
    for name, expected in counts.items():
        model = build(name, domain, {"latent": 64} if (case, name) == ("cns_1d", "imno_se") else {})
        leaves = jax.tree.leaves_with_path(shapes(model))
        assert sum(x.size // (1 + (path[-1].key == "spectral")) for path, x in leaves) == expected


@pytest.mark.parametrize("name", MODELS)
def test_defaults_shrink_to_fit_any_grid(name):
    for domain in (Domain((9,), 3), Domain((45, 6), 2, symmetric=(1,), walled=(0,))):
        model = build(name, domain)
        u0 = jax.ShapeDtypeStruct((2, *domain.shape, domain.channels), np.float32)
        out = jax.eval_shape(
            lambda p, u, model=model: rollout(model, p, u[:, None], 23).frames, shapes(model), u0
        )
        assert out.shape == (2, 23, *u0.shape[1:])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("fno", {"modes": 17}, "17 modes do not fit on a grid of 32"),
        ("cnn", {"levels": 7}, "at most 5 levels"),
        ("fno", {"latent": 8}, "Unknown setting of FNO 'latent'.*width"),
        ("kfno_spacetime", {"block": 1}, "two frames"),
        ("imnoo", {}, "Did you mean 'imno'.*kcnn"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        shapes(build(name, LINE, settings))


@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "imno"])
def test_equivariance_along_the_declared_axis_only(name):
    u = smooth(PLANE.shape, 2, batch=1)
    out = frames(*small(name, PLANE), np.concatenate([u, np.roll(u, 5, 1), np.roll(u, 5, 2)]), 3)
    assert distance(out[1:2], np.roll(out[:1], 5, 2)) < 1e-5
    assert distance(out[2:], np.roll(out[:1], 5, 3)) > 1e-4


@pytest.mark.parametrize("name", ["imno_se", "imno_plus"])
def test_equivariance_along_both_axes(name):
    u = smooth((12, 20), 2, batch=1)
    out = frames(
        *small(name, Domain((12, 20), 2, (0, 1))),
        np.concatenate([u, np.roll(u, (5, 3), (1, 2))]),
        3,
    )
    assert distance(out[1:], np.roll(out[:1], (5, 3), (2, 3))) < 1e-5


def shifted(u, cells, axis):
    spectrum = np.fft.rfft(np.moveaxis(np.asarray(u), axis, -1))
    turn = np.exp(-2j * np.pi * cells * np.fft.rfftfreq(u.shape[axis]))
    return np.moveaxis(np.fft.irfft(spectrum * turn), -1, axis).astype(np.float32)


@pytest.mark.parametrize("name", ["imno_se", "fno", "imno_plus", "fno_plus"])
def test_whole_and_fractional_shifts_in_1d(name):
    u = smooth((32,), batch=1)
    out = frames(*small(name, LINE), np.concatenate([u, np.roll(u, 7, 1), shifted(u, 0.37, 1)]), 3)
    assert distance(out[1:2], np.roll(out[:1], 7, 2)) < 1e-5
    assert distance(out[2:], shifted(out[:1], 0.37, 2)) < 1e-2  # random weights alias


def test_plain_imno_assumes_no_symmetry():
    u = smooth((32,), batch=1)
    out = frames(*small("imno", LINE), np.concatenate([u, np.roll(u, 7, 1)]), 3)
    assert distance(out[1:], np.roll(out[:1], 7, 2)) > 1e-2


def test_imno_plus_stays_equivariant_without_a_first_mode():
    u = np.sin(4 * np.pi * np.arange(32) / 32 + 0.3, dtype=np.float32)[None, :, None]
    out = frames(*small("imno_plus", LINE), np.concatenate([u, np.roll(u, 7, 1), u]), 3)
    assert distance(out[1:2], np.roll(out[:1], 7, 2)) < 1e-5


@pytest.mark.parametrize("name", NETWORKS)
def test_gradients_reach_every_weight_that_is_trained_and_survive_a_vanishing_first_mode(name):
    model, params = small(name, LINE)
    windows = np.repeat(smooth((32,), batch=3)[:, None] + 0.2, 3, axis=1)
    windows[0], windows[1] = 0, np.sin(4 * np.pi * np.arange(32) / 32)[:, None]

    def loss(params, windows):
        total = WindowLoss(model)(params, (windows, {})).sum()
        if model.has_own_manifold:  # it has a stage of its own
            total += WindowLoss(model.reduced())(params["manifold"], (windows, {})).sum()
        return total

    by_weight, by_input = jax.jit(jax.grad(loss, (0, 1)))(params, windows)
    assert np.isfinite(by_input).all()
    statistics = {*model.fixed, "chart", "landmarks"} - {"manifold"}
    for path, gradient in jax.tree.leaves_with_path(by_weight):
        is_statistic = any(part.key in statistics for part in path)
        assert np.isfinite(gradient).all() and (is_statistic or np.any(gradient != 0)), path


@pytest.mark.parametrize("name", ["imno_se", "imno_plus", "kfno"])
def test_a_finer_grid_gives_the_same_forecast(name):
    coarse, fine = (frames(*small(name, LINE), smooth((n,), batch=3), 3) for n in (32, 64))
    assert distance(resample(np.asarray(fine), (32,), 2), coarse) < 2e-3


@pytest.mark.parametrize("name", ["imno_se", "kfno_spacetime"])
def test_a_rollout_can_be_continued(name):
    model, params = small(name, LINE)

    @jax.jit
    def in_two_parts(u0):
        carry, first = proceed(model, params, begin(model, params, u0[:, None]), 2)
        return jnp.concatenate([first.frames, proceed(model, params, carry, 1)[1].frames], axis=1)

    u0 = smooth((32,), batch=3)
    assert distance(in_two_parts(u0), frames(model, params, u0, 3)) < 1e-5


def test_kcnn_decodes_its_first_frame_without_advancing():
    (kcnn, params), (cnn, _) = small("kcnn", LINE), small("cnn", LINE)
    with_koopman, without = (frames(model, params, smooth((32,)), 2) for model in (kcnn, cnn))
    assert (
        distance(with_koopman[:, 0], without[:, 0])
        < 1e-5
        < distance(with_koopman[:, 1], without[:, 1])
    )


def test_the_linear_koopman_operator_is_affine():
    model, params = small("kfno_linear", LINE)
    nothing = Inputs(np.zeros((1, 0)), *np.zeros((3, 32, 1, 0)))
    advance = jax.jit(lambda v: model.apply({"params": params}, v, nothing, method="advance"))
    a, b = np.random.default_rng(0).standard_normal((2, 32, 1, 6), np.float32)
    np.testing.assert_allclose(advance(3 * a - 2 * b), 3 * advance(a) - 2 * advance(b), atol=1e-4)


def test_conserved_means_are_kept():
    u0 = smooth((32,), batch=3) + 0.4
    out = frames(*small("imno_plus", LINE), u0, 3)
    np.testing.assert_allclose(out[:, -1].mean(axis=1), u0.mean(axis=1), atol=1e-6)


def test_the_manifold_part_stands_where_its_phase_says():
    model, params = small("imno_se", LINE)
    manifold = partial(model.reduced().apply, {"params": params["manifold"]})
    u = np.moveaxis(smooth((32,)), 0, -2)
    part = jax.jit(lambda u: manifold(manifold(u, method="encode"), method="decode")[0])(u)
    np.testing.assert_allclose(*(np.angle(np.fft.rfft(x, axis=0)[1]) for x in (part, u)), atol=1e-4)


def test_a_folded_lift_equals_lifting_first():
    rng, layer = np.random.default_rng(0), FourierLayer(Modes((4,)), 6)
    v, lift = rng.standard_normal((16, 2, 3), np.float32), rng.standard_normal((3, 6), np.float32)
    apply = jax.jit(partial(layer.apply, jax.jit(layer.init)(jax.random.key(0), v @ lift)))
    np.testing.assert_allclose(apply(v, lift), apply(v @ lift), atol=1e-5)


@pytest.mark.parametrize(("integrator", "order"), [("euler", 1), ("rk4", 4)])
def test_latent_integrators_have_their_order(integrator, order, x64):
    h = np.random.default_rng(0).standard_normal((2, 3))
    weights = jax.tree.map(
        lambda x: 3.0 * np.asarray(x, float), jax.jit(LatentODE(3, 8).init)(jax.random.key(0), h)
    )
    a, b, c = (LatentODE(3, 8, integrator, n).apply(weights, h) for n in (4, 8, 16))
    assert np.log2(np.linalg.norm(a - b) / np.linalg.norm(b - c)) == pytest.approx(order, abs=0.3)


def test_gelu_and_its_slope_are_exact():
    x = jnp.linspace(-6, 6, 50)
    ours, exact = (
        jax.vmap(jax.value_and_grad(f))(x) for f in (gelu, partial(jax.nn.gelu, approximate=False))
    )
    np.testing.assert_allclose(ours, exact, atol=2e-6)


def test_the_squared_loss_is_equations_11_and_12():
    weights = np.minimum(1.1 ** np.arange(40), 10) / 10
    np.testing.assert_allclose(manifold_weights(40, 1.1, 10), weights)
    (model, params), windows = small("imno_se", LINE), smooth((32,), batch=8).reshape(2, 4, 32, 1)
    forecast, extras = jax.jit(lambda u0: rollout(model, params, u0, 3))(windows[:, :1])
    full, part = (
        np.mean((u - windows[:, 1:]) ** 2, axis=(2, 3)) for u in (forecast, extras["manifold"])
    )
    loss = jax.jit(WindowLoss(model, "squared", alpha=0.5))(params, (windows, {}))
    np.testing.assert_allclose(loss, full.sum(1) + 0.5 * part @ weights[:3], rtol=1e-5)


@pytest.mark.parametrize("name", ["imno_plus", "imno_se", "kcnn", "local_plus"])
def test_every_product_asks_for_full_precision(name):
    text = frames.lower(*small(name, PLANE), smooth(PLANE.shape, 2), 2).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("HIGHEST" in product for product in products)


def test_gradient_memory_grows_by_states_not_activations():
    model = build("fno", Domain((256,), symmetric=(0,)), {"width": 32, "layers": 2})
    u0 = np.zeros((4, 1, 256, 1), np.float32)

    def memory(steps):
        gradient = jax.grad(lambda p, u: jnp.sum(rollout(model, p, u, steps).frames ** 2))
        return (
            jax.jit(gradient)
            .lower(shapes(model), u0)
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert (memory(110) - memory(10)) / 100 <= 5 * u0.nbytes


def test_the_phase_keeps_its_digits_over_100000_steps():
    model, params = small("imno_se", LINE)
    still = jax.tree.map(np.zeros_like, params["manifold"])
    still["phase_rate"]["Affine_2"]["bias"] += np.float32(0.2345)
    manifold = model.reduced()
    start = begin(manifold, still, np.zeros((1, 1, 32, 1), np.float32))
    end = jax.jit(lambda point: proceed(manifold, still, point, 100_000)[0].state)(start)
    assert (
        abs(np.angle(np.exp(1j * (float(end.phases[0, 0]) - 1e5 * float(np.float32(0.2345))))))
        < 2e-2
    )


@pytest.mark.parametrize("name", MODELS)
def test_every_model_traces_with_a_symbolic_batch(name):
    """As `jax.export` needs. The grid is large enough for the FFT path."""
    model = build(name, Domain((96, 48), 2, symmetric=(0,)))
    u0 = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 96, 48, 2"), np.float32)
    out = jax.eval_shape(lambda p, u: rollout(model, p, u[:, None], 2).frames, shapes(model), u0)
    assert out.shape == (u0.shape[0], 2, 96, 48, 2)


def test_mirrored_walls_get_no_stencil_by_default():
    """With one, the heat equation between walls scored 23% rather than 1%."""
    walled, periodic = (build("imno_plus", Domain((64,), walled=x)) for x in ((0,), ()))
    assert walled.radius == 0 < periodic.radius
