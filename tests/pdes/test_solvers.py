"""The solvers against exact solutions, convergence orders and conservation laws."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from conftest import distance, smooth
from scipy.integrate import solve_ivp

from imno_jax import CASES, DivergenceError, Equation, Grid, InputError, simulate
from imno_jax.pdes import advance
from imno_jax.pdes.compressible import GAMMA
from imno_jax.pdes.phi import phi_functions


def test_phi_functions_are_exact_on_both_sides_of_the_switch(x64):
    z = np.array([0, 1e-9, -0.999, 0.99j, -1.001, 1.01j, -3 + 40j, -1e4])
    for n, values in enumerate(phi_functions(jnp.asarray(z)), 1):
        exact = [complex(mpmath.hyp1f1(1, n + 1, x) / mpmath.factorial(n)) for x in z]
        np.testing.assert_allclose(values, exact, rtol=1e-12)


@pytest.mark.parametrize("dispersion", [0.0, 0.02])
def test_fourth_order_for_real_and_complex_symbols(dispersion, x64):
    grid = Grid((64,), (2 * np.pi,))
    (dx,) = grid.gradient
    linear = 0.05 * grid.laplacian - (dispersion * dx**3 if dispersion else 0)
    equation = Equation(grid, linear, lambda u: -dx * grid.forward(grid.inverse(u) ** 2) / 2)
    solve = jax.jit(lambda n: advance(equation, jnp.sin(grid.points)[..., None], 0.5, n))
    errors = [distance(solve(n), solve(1024)) for n in (16, 32, 64)]
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 4, atol=0.2)


def test_burgers_follows_cole_hopf():
    """u = m - 2ν ∂x ln θ(x - mt, t), where θ solves the heat equation."""
    length, viscosity, mean = 3.0, 0.05, 0.7
    k, t = 2 * np.pi / length, 0.05 * np.arange(21)[:, None]
    angle = k * (np.arange(96) * length / 96 - mean * t)
    height = 0.9 * np.exp(-viscosity * k**2 * t)
    exact = (mean + 2 * viscosity * k * height * np.sin(angle) / (1 + height * np.cos(angle)))[
        None, ..., None
    ]
    u = simulate("burgers", exact[:, 0], 20, viscosity=viscosity, length=length)
    assert distance(u - mean, exact - mean) < 2e-5


def test_unforced_nonlocal_burgers_is_a_shifted_heat_solution():
    k, amplitudes = 2 * np.pi * np.arange(1, 4), np.array([0.9 + 0.3j, -0.5j, 0.2])

    def modes(t, shift):
        return amplitudes * np.exp(-0.01 * k**2 * t - 1j * k * shift)

    times = 0.05 * np.arange(41)
    path = solve_ivp(
        lambda t, s: [modes(t, s[0]).real @ [0.5, 0.25, 0]],
        (0, 2),
        [0],
        t_eval=times,
        rtol=1e-10,
        atol=1e-12,
    )
    waves = np.exp(1j * np.outer(k, np.arange(64) / 64))
    exact = np.array(
        [0.3 + (modes(t, s) @ waves).real for t, s in zip(times, path.y[0], strict=True)]
    )
    exact = exact[None, ..., None]
    assert distance(simulate("nonlocal_burgers", exact[:, 0], 40), exact) < 1e-5


def test_forced_nonlocal_burgers_settles_at_the_known_velocity():
    u = simulate("nonlocal_burgers_forced", smooth((64,)), 700)[:, -1, :, 0]
    theta = 2 * np.pi * np.arange(64) / 64
    velocity = np.mean(u * (np.cos(theta) + np.cos(2 * theta) / 2), axis=1)
    np.testing.assert_allclose(np.abs(velocity), 0.417, atol=2e-3)


def test_ks_settles_on_the_known_travelling_wave():
    u0 = smooth((64,))
    u = simulate("ks_4pi", u0 - u0.mean(1, keepdims=True), 600)[:, -2:, :, 0]
    first = np.fft.rfft(u, norm="forward")[..., 1]
    np.testing.assert_allclose(np.abs(first), 0.678, atol=2e-3)
    np.testing.assert_allclose(np.abs(np.angle(first[:, 1] / first[:, 0])), 0.216, atol=2e-3)


def test_taylor_green_vortices_decay_exponentially():
    x, y = Grid((12, 20), (2 * np.pi,) * 2).points
    exact = np.sin(x) * np.sin(2 * y) * np.exp(-0.1 * 5 * np.arange(4))[:, None, None]
    w = simulate("kolmogorov", exact[None, 0, ..., None], 3, forcing=0.0)
    assert distance(w[0, ..., 0], exact) < 1e-5


def test_kolmogorov_flow_relaxes_to_the_laminar_state():
    _, y = Grid((12, 20), (2 * np.pi,) * 2).points
    w = simulate("kolmogorov", np.zeros((1, 12, 20, 1)), 3)[0, 1:, ..., 0]
    assert distance(w, -np.cos(y) * (1 - np.exp(-0.1 * np.arange(1, 4)))[:, None, None]) < 1e-5


def test_vorticity_is_advected_the_right_way():
    """w = cos x + cos 2y has (u, v) = (-sin(2y)/2, sin x), so w_t = 1.5 sin x sin 2y."""
    grid = Grid((12, 20), (2 * np.pi,) * 2)
    x, y = grid.points
    equation = CASES["kolmogorov"].equation(grid, viscosity=0.0, forcing=0.0)
    rate = grid.inverse(equation.nonlinear(grid.forward((np.cos(x) + np.cos(2 * y))[None])))
    np.testing.assert_allclose(rate[0], 1.5 * np.sin(x) * np.sin(2 * y), atol=1e-5)


def poles(heights, points):
    """The pole solution of the Michelson-Sivashinsky equation, without its mean."""
    x = 2 * np.pi * np.arange(points) / points
    phi = -2 * np.log(np.cosh(heights)[:, None] - np.cos(x)).sum(0)
    return phi - phi.mean()


STEADY_AT_10 = np.array(
    [0.08106863525255, 0.4152824747375, 0.9406713358163, 1.779371955187, 3.408767463693]
)
MOVING_AT_20 = np.array([0.4, 1, 2]), np.array([0.14011438, 0.78450838, 1.80596446])  # t = 0 and 3


def test_flame_poles_in_1d(x64):
    steady = poles(STEADY_AT_10, 512)[None, :, None]
    assert distance(simulate("flame_ms_10", steady, 20)[:, -1], steady) < 1e-7
    start, end = (poles(heights, 256)[None, :, None] for heights in MOVING_AT_20)
    assert distance(simulate("flame_ms_10", start, 20, beta=20)[:, -1], end) < 1e-6


def test_flame_poles_in_2d(x64):
    """A sum of 1D solutions lies on the wavenumber axes, where the authors' solver went wrong."""
    steady = (poles(STEADY_AT_10, 192)[:, None] + poles(np.arctanh([0.1]), 160))[None, ..., None]
    assert distance(simulate("flame_ms_2d", steady, 5, beta=10)[:, -1], steady) < 1e-4
    start, end = ((poles(h, 128)[:, None] + poles(h, 96))[None, ..., None] for h in MOVING_AT_20)
    assert distance(simulate("flame_ms_2d", start, 20, beta=20, dt=0.15)[:, -1], end) < 1e-4


def test_a_noise_start_is_converged_in_time(x64):
    u0 = CASES["flame_ks_10"].draw(np.random.default_rng(0))[None]
    usual, fine = (simulate("flame_ks_10", u0, 2, substeps=n)[:, 1:] for n in (8, 4000))
    assert distance(usual, fine) < 1e-4


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("flame")])
def test_flames_stay_finite_for_4000_steps(name):
    case = CASES[name]
    u = np.asarray(simulate(name, case.draw(np.random.default_rng(0))[None], 4000))
    assert 0.5 < u[0, -1].std() < 4 * case.physics["beta"]
    assert abs(u[0, -1].mean()) < 1e-3


@pytest.mark.parametrize("stress", ["pdebench", "newtonian"])
@pytest.mark.parametrize("shape", [(64,), (24, 32)])
def test_compressible_flow_keeps_mass_momentum_and_energy(shape, stress):
    ndim = len(shape)
    u0 = 0.2 * smooth(shape, 2 + ndim, batch=1, highest=1) + np.array([2, 3, 0.5, -0.3][: 2 + ndim])
    u = np.asarray(simulate(f"cns_{ndim}d", u0, 4, stress=stress), float)[0].reshape(
        5, -1, 2 + ndim
    )
    density, pressure, v = u[..., :1], u[..., 1:2], u[..., 2:]
    energy = pressure / (GAMMA - 1) + density * np.sum(v**2, -1, keepdims=True) / 2
    totals = np.concatenate([density, density * v, energy], axis=-1).mean(axis=1)
    np.testing.assert_allclose(totals, np.broadcast_to(totals[0], totals.shape), rtol=2e-5)
    assert distance(v[-1:], v[:1]) > 0.02


@pytest.mark.parametrize(("stress", "rate"), [("pdebench", 0.01), ("newtonian", 0.01 / 2)])
def test_a_shear_wave_decays_at_the_viscous_rate(stress, rate):
    wave = 1e-2 * np.sin(2 * np.pi * Grid((8, 8), (1.0, 1.0)).points[1])
    u0 = np.stack([2 + 0 * wave, 1 + 0 * wave, wave, 0 * wave], axis=-1)[None]
    u = simulate("cns_2d", u0, 4, stress=stress)
    assert distance(u[:, -1, ..., 2], wave[None] * np.exp(-rate * 4 * np.pi**2 * 0.2)) < 1e-4


def test_the_solver_is_differentiable_in_state_and_physics(x64):
    u0 = jnp.asarray(smooth((32,), batch=1), float)

    def energy(scale, viscosity):
        return jnp.mean(simulate("burgers", scale * u0, 2, viscosity=viscosity)[:, -1] ** 2)

    value, gradient = jax.jit(jax.value_and_grad(energy, (0, 1)))(1.0, 0.02)
    steps = energy(1.001, 0.02) - energy(0.999, 0.02), energy(1.0, 0.0201) - energy(1.0, 0.0199)
    np.testing.assert_allclose(value, energy(1.0, 0.02), rtol=1e-6)
    np.testing.assert_allclose(gradient, np.divide(steps, [2e-3, 2e-4]), rtol=1e-3)


@pytest.mark.parametrize(
    "name", ["burgers", "nonlocal_burgers_forced", "cns_1d", "kolmogorov", "flame_ks_10"]
)
def test_cases_declare_exactly_their_symmetries(name):
    case = CASES[name]
    u0 = 0.3 * smooth((32,) * case.grid.ndim, len(case.channels), 1) + (case.admissible is not None)
    for axis in range(case.grid.ndim):
        u = simulate(name, np.concatenate([u0, np.roll(u0, 8, 1 + axis)]), 1)[:, 1]
        assert (distance(u[1:], np.roll(u[:1], 8, 1 + axis)) < 1e-4) == (axis in case.symmetric)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (("burger", np.ones((1, 8, 1)), 1), {}, "Did you mean 'burgers'.*ks_8pi"),
        (("burgers", np.ones((1, 8, 1)), 1), {"nu": 1}, "Unknown setting.*viscosity"),
        (("burgers", np.ones((1, 8, 1)), 1), {"viscosity": -1}, "must be positive"),
        (("burgers", smooth((8,)), 1), {"viscosity": 1e-12}, "limits are"),
        (("burgers", np.ones((1, 8)), 1), {}, r"\(batch, x, 1\)"),
        (("burgers", np.full((1, 8, 1), np.nan), 1), {}, "NaN"),
        (("burgers", np.ones((1, 8, 1)), -1), {}, "whole number"),
        (("burgers", np.ones((1, 8, 1)), 10**13), {}, "GB of memory"),
        (("cns_1d", -np.ones((1, 8, 3)), 1), {}, "not physical"),
    ],
)
def test_bad_requests_are_refused(arguments, settings, message):
    with pytest.raises(InputError, match=message):
        simulate(*arguments, **settings)


def test_a_blow_up_names_its_step():
    with pytest.raises(DivergenceError, match=r"step \d+"):
        simulate("ks_8pi", 3 * smooth((64,)), 20, dt=100.0, substeps=20)
