"""The flow, on equations whose coefficients are known, solved by a scheme that is not ours."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
import scipy.linalg
from conftest import SMALL, distance, examined, smooth

import imno_jax
from experiments.models.equations import SYSTEMS, System
from imno_jax.data.survey.reflections import find_reflections
from imno_jax.inference.equation import coefficients, equation_text
from imno_jax.models.flow.search import find_flow
from imno_jax.models.flow.selection import backward, stepwise
from imno_jax.pdes.learnt import advance_flow
from imno_jax.pdes.phi import matrix_phi_functions
from imno_jax.schema.flow import Flow, Scheme, Term

QUICK = {"manifold": {"steps": 0}}


def fisher(growth=1.0):
    """u_t = 0.5 u_xx + growth u - u²."""
    return System(
        (32,),
        20.0,
        0.1,
        4,
        lambda k2: [growth - 0.5 * k2],
        lambda u: [-(u**2)],
        lambda noise: [0.6 + 0.2 * noise(1.5)],
    )


def found(data, **settings):
    """The flow, the evidence, and the coefficients of each channel by name."""
    problem = examined(data, **settings)
    flow, evidence = find_flow(problem.domain, problem.examples)
    terms = coefficients(flow, problem.description) if flow else []
    return flow, evidence, [{name: x for name, (x, _) in each.items()} for each in terms]


@pytest.fixture(scope="module")
def single_run(tmp_path_factory):
    """Fisher's equation from one short run: (the model, its folder, the data)."""
    folder, data = tmp_path_factory.mktemp("flow"), fisher().runs(1, frames=30)
    np.savez(folder / "run.npz", **data)
    return imno_jax.fit(folder / "run.npz", folder / "run", **QUICK), folder / "run", data


def test_matrix_phi_functions_are_blocks_of_one_exponential():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(2, 2, 5)) + 1j * rng.normal(size=(2, 2, 5))
    z[..., 0], z[..., 1] = [[0, 1], [0, 0]], [[-1e4, 30], [2, -3e3]]  # defective, and stiff
    for mode in range(5):
        big = np.eye(8, k=2, dtype=complex)
        big[:2, :2] = z[..., mode]
        blocks = np.split(scipy.linalg.expm(big)[:2, 2:], 3, axis=1)
        ours = [x[..., mode] for x in matrix_phi_functions(z)]
        np.testing.assert_allclose(ours, blocks, rtol=1e-9, atol=1e-13)


def test_selection_finds_columns_that_only_work_together():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(200, 12))
    columns[:, 7] = columns[:, 3] + 0.01 * rng.normal(size=200)
    target = columns[:, 7] - columns[:, 3] + 1e-6 * rng.normal(size=200)
    assert stepwise(columns, target, [[]], np.full(12, 0.2)) == []
    assert stepwise(columns, target, [[], backward(columns, target, [], 4)], np.full(12, 0.2)) == [
        3,
        7,
    ]


def test_one_short_run_gives_the_equation_and_forecasts_of_other_states(single_run):
    model, _, _ = single_run
    (terms,) = coefficients(model.network.domain.flow, model.description)
    assert {name: x for name, (x, _) in terms.items()} == pytest.approx(
        {"u": 1, "u²": -1, "u_xx": 0.5}, rel=1e-3
    )
    other = fisher().runs(3, frames=41, seed=1)["u"][..., None]
    assert distance(model.rollout(other[:, 0], 40), other) < 1e-4


def test_the_equation_is_on_the_card_in_the_report_and_in_the_file(single_run, imno):
    model, folder, data = single_run
    assert model.equation.startswith("u_t = (") and "±" in model.equation
    assert (
        model.equation in str(model.card) and model.equation in (folder / "report.html").read_text()
    )
    assert json.loads((folder / "metrics.json").read_text())["equation"] == model.equation
    again, u0 = imno_jax.load(folder), data["u"][:, 0, :, None]
    assert again.equation == model.equation
    np.testing.assert_array_equal(again.rollout(u0, 3), model.rollout(u0, 3))
    assert "Refitted" in model.card.findings and "This is no test error" in imno("eval", folder)[1]


def test_a_rough_state_is_not_smoothed_away_by_the_flows_coarse_grid():
    fine = replace(fisher(), shape=(128,), substeps=40)
    flow, _, _ = found(data := fine.runs(3, frames=12))
    spiky = replace(fine, initial=lambda noise: [0.6 + 0.2 * noise(0.1)]).runs(2, frames=2)["u"]
    u = examined(data).description.normalisation.apply(spiky[..., None])
    assert flow.scheme.shape < (128,)
    assert distance(advance_flow(flow, u[:, 0], np.zeros((2, 0))), u[:, 1]) < 1e-3


@pytest.mark.parametrize(("unit", "offset"), [(1e-20, 0), (1e20, 0), (1, 300)])
def test_coefficients_follow_the_units(unit, offset):
    data = fisher().runs(3, frames=12)
    data |= {"u": unit * data["u"].astype(float) + offset, "x": 2 * data["x"], "t": 10 * data["t"]}
    flow, _, (terms,) = found(data)
    assert (terms["u²"] * unit, terms["u_xx"]) == pytest.approx((-0.1, 0.2), rel=1e-3)
    assert ("measured from 300" in equation_text(flow, examined(data).description)) == bool(offset)


def test_a_complex_field_couples_its_two_parts():
    system = replace(SYSTEMS["ginzburg_landau"], shape=(64,), length=20.0)
    _, _, terms = found(system.runs(3, frames=12))
    assert terms == [pytest.approx(x, rel=1e-3) for x in system.truth]


def test_coefficients_depend_on_a_parameter_and_hold_beyond_its_range():
    rates = np.repeat([0.8, 1.0, 1.25, 1.5], 3)
    u = np.concatenate([fisher(1 / x).runs(1, 12, seed)["u"] for seed, x in enumerate(rates)])
    model = imno_jax.fit(fisher().runs(1, 12) | {"u": u, "tau": rates}, inputs="tau:n", **QUICK)
    assert "tau⁻¹ u" in model.equation
    truth = fisher(1 / 0.3).runs(2, 21)["u"][..., None]

    def misfit(tau):
        return ((model.rollout(truth[:, 0], 20, inputs={"tau": tau}) - truth) ** 2).mean()

    both = jax.jit(jax.value_and_grad(misfit))
    values, slopes = np.transpose([both(tau) for tau in (0.3, 0.399, 0.4, 0.401)])
    assert values[0] < 1e-6
    exported = model.export(20).call(truth[:, 0], {"tau": np.float32([0.3, 0.3])})
    assert distance(exported, truth) < 1e-3
    assert slopes[2] == pytest.approx((values[3] - values[1]) / 0.002, rel=1e-2)


def test_noise_does_not_bias_the_coefficients_and_their_uncertainty_is_honest():
    data = fisher().runs(40, frames=21)
    data["u"] += 0.03 * data["u"].std() * np.random.default_rng(0).standard_normal(data["u"].shape)
    problem = examined(data)
    flow, _ = find_flow(problem.domain, problem.examples)
    (terms,) = coefficients(flow, problem.description)
    truth = {"u": 1, "u²": -1, "u_xx": 0.5}
    assert flow.is_supported and set(terms) == set(truth)
    for name, (value, uncertainty) in terms.items():
        assert abs(value - truth[name]) < 4 * uncertainty < 0.1


@pytest.mark.parametrize("kind", ["sine", "noise", "unrelated", "still"])
def test_no_equation_is_claimed_for_data_that_have_none(kind):
    u = {
        "sine": lambda: replace(fisher(0), nonlinear=lambda u: [np.sin(9 * u)]).runs(5, 12)["u"],
        "noise": lambda: np.random.default_rng(0).normal(size=(5, 12, 32)),
        "unrelated": lambda: smooth((32,), batch=60).reshape(5, 12, 32),
        "still": lambda: np.repeat(smooth((32,), batch=5)[:, None, :, 0], 12, axis=1),
    }[kind]()
    flow, _, _ = found(u, periodic=0, axes="ntx")
    assert flow is None or not flow.is_supported


def test_the_network_corrects_what_the_terms_cannot_express():
    system = replace(fisher(), nonlinear=lambda u: [0.05 * (np.roll(u, 9, axis=-1) - u) - u**2])
    settings = SMALL | {"without": (), "steps": 100, "symmetric": 0, "optimizer": "soap"} | QUICK
    settings |= {"history": 1, "layers": 2, "rate": 0.02}
    model = imno_jax.fit(system.runs(20, frames=12), **settings)
    flow_alone = replace(model, network=model.network.clone(without=("network",)))
    test = system.runs(4, frames=12, seed=1)["u"][..., None]
    errors = [distance(x.rollout(test[:, 0], 11), test) for x in (model, flow_alone)]
    assert model.network.domain.flow and model.equation is None and errors[0] < 0.5 * errors[1]


def test_a_filter_damps_the_finest_mode_at_its_rate_and_spares_long_waves():
    still = Flow(
        Scheme((32,), filter=1.0), (2 * np.pi,), (0.0,), (), (), (Term(0),), ((0, 0),), (0.0,)
    )
    waves = np.cos(np.outer([2, 16], np.arange(32) * np.pi / 16))[..., None].astype("f")
    after = advance_flow(still, waves, np.zeros((2, 0)))
    np.testing.assert_allclose(after, waves * np.exp([0, -1])[:, None, None], atol=1e-6)


def test_mirror_symmetry_is_found_with_its_sign_and_not_where_there_is_a_drift():
    def reflections(u):
        return find_reflections(examined(u, periodic=0).examples, (0,))

    burgers = np.asarray(imno_jax.simulate("burgers", 0.3 * smooth((64,), batch=10), 8))
    even = fisher().runs(10, frames=12)["u"]
    drifting = np.stack([np.roll(even[:, t], t, axis=1) for t in range(12)], axis=1)
    assert (reflections(burgers), reflections(even)) == (((0, (-1,)),), ((0, (1,)),))
    assert reflections(drifting) == ()


def test_mirror_images_are_runs_of_the_same_system():
    problem = examined(imno_jax.simulate("burgers", 0.2 + 0.3 * smooth((64,), batch=10), 2))
    examples = problem.examples.with_mirror_images(((0, (-1,)),))
    runs = examples.splits.train.runs
    u = problem.description.normalisation.undo(examples.frames(np.outer(runs, [1, 0]), 3))
    assert len(runs) == 16 and np.all(u[:8].mean((1, 2)) * u[8:].mean((1, 2)) < 0)
    assert distance(imno_jax.simulate("burgers", u[8:, 0], 2), u[8:]) < 1e-2


@pytest.mark.parametrize(("name", "term"), [("KS", "usol_xxxx"), ("KdV", "uu_xxx")])
def test_other_peoples_single_runs_give_their_equations(reference, name, term):
    flow, _, (terms,) = found(reference / f"real/{name}.mat")
    assert flow.is_supported and terms[term] == pytest.approx(-1 if name == "KS" else -0.0025, 1e-4)


def test_an_equation_decides_where_the_ends_tell_nothing():
    x, heights = np.linspace(-40, 40, 128, endpoint=False), np.linspace(0.2, 0.9, 6)[:, None]
    pulses = replace(fisher(), shape=(128,), length=80.0)
    u = replace(pulses, initial=lambda _: [heights * np.exp(-(x**2) / 9)]).runs(6, frames=8)["u"]
    u = np.where(np.abs(u) < 1e-7, 0, u).astype(np.float32)[..., None]
    assert examined(u).domain.walled == (0,)
    model = imno_jax.fit(u, **QUICK, steps=2)
    assert "u²" in model.equation and "periodic" in model.card.findings["Axis 0"]
    assert distance(model.rollout(u[:, 0], 7), u) < 1e-4


def test_an_explicit_reaction_is_dealiased_and_an_exact_one_is_not():
    x = 2 * np.pi * np.arange(16) / 16
    low, high, decay = np.cos(x)[None, :, None], np.cos(6 * x)[None, :, None], np.exp(-0.5)
    for is_explicit in (False, True):
        scheme = Scheme((16,), 4, 8, (0.5, 0.5), explicit_reactions=is_explicit)
        term = {"terms": (Term(0, ((0, ""),)),), "powers": ((0, 0),), "coefficients": (-0.5,)}
        flow = Flow(scheme, (2 * np.pi,), (0.0,), **term)
        after = advance_flow(flow, np.float32(low + high), np.zeros((1, 0)))
        assert distance(after, decay * low + (1 if is_explicit else decay) * high) < 1e-5
