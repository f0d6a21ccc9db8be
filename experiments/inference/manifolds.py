"""What the shipped manifolds are worth: python experiments/inference/manifolds.py [CASE ...].

For each case: the speed and the error of a fast-forward, and the equilibria against the solver's.
The results go to results/manifolds, and the figures to docs.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import scipy.optimize

import imno_jax
from experiments.bench.arguments import parse
from experiments.bench.timing import median_seconds, seconds
from imno_jax.analysis import dynamics, portraits
from imno_jax.analysis.metrics import relative_l2
from imno_jax.core.files import write_json
from imno_jax.data.generation import solve, trajectories

HERE = Path(__file__).parents[1]
SETTLED_BY = {"ks_4pi": 300, "nonlocal_burgers_forced": 600, "kolmogorov": 100}
BATCH, STEPS, SEED = 64, 2000, 1618


def speed(model, case, u0, settled):
    """Seconds for `STEPS` steps. In 2D the full model and the solver run a fortieth, scaled up."""
    share = 1 if case.grid.ndim == 1 else 40
    solver = partial(solve, replace(case, frames=STEPS // share + 1), u0)
    solve(replace(case, frames=3), u0)
    return {
        "full_s": share * median_seconds(partial(model.rollout, u0, STEPS // share), 1),
        "solver_s": share * seconds(solver),
        "fast_s": median_seconds(partial(model.rollout, u0, STEPS, True)),
        "settled_s": median_seconds(partial(model.rollout, settled, STEPS, True)),
        "fast_every_100_s": median_seconds(partial(model.rollout, u0, STEPS, True, 100)),
    }


def accuracy(model, truth):
    steps, settled = truth.shape[1] - 1, truth[:, -21:]
    forecasts = {
        "full": model.rollout(truth[:, 0], steps),
        "fast": model.rollout(truth[:, 0], steps, True),
    }
    errors = {name: relative_l2(u[:, 1:], truth[:, 1:]) for name, u in forecasts.items()}
    errors["settled"] = relative_l2(
        model.manifold.rollout(settled[:, 0], 20)[:, 1:], settled[:, 1:]
    )
    return {"steps": steps} | {
        name: {"mean": float(x.mean()), "median": float(np.median(x))} for name, x in errors.items()
    }


def solver_equilibrium(case, point):
    """The solver's own equilibrium, its speed, and whether Newton's method converged to them.

    The unknowns are the low modes and the shift per frame. The mean stays, and so does the phase.
    """
    (points,), (length,), count = case.grid.shape, case.grid.lengths, 24
    k, first = np.arange(1, count + 1), np.fft.rfft(point.state[:, 0], norm="forward")

    def field(x):
        modes = np.concatenate([first[:1], x[:count] + 1j * x[count:-1]])
        return np.fft.irfft(modes, points, norm="forward")[None, :, None]

    def misfit(x):
        later = solve(replace(case, frames=2, double=True), field(x))[0, 1, :, 0]
        later = np.fft.rfft(later.astype(float), norm="forward")[k] * np.exp(1j * k * x[-1])
        change = later - (x[:count] + 1j * x[count:-1])
        return np.concatenate([change.real, change.imag, [x[count] if case.symmetric else x[-1]]])

    per_radian = length / (2 * np.pi * case.dt)
    guess = np.concatenate([first[k].real, first[k].imag, point.speed / per_radian])
    slopes = scipy.optimize.approx_fprime(guess, misfit, 1e-3)
    for _ in range(12):
        guess -= np.clip(np.nan_to_num(np.linalg.lstsq(slopes, misfit(guess))[0]), -0.1, 0.1)
    return field(guess), guess[-1] * per_radian, bool(np.abs(misfit(guess)).max() < 1e-5)


def against_solver(case, point):
    state, speed, converged = solver_equilibrium(case, point)
    return {
        "confirmed": converged,
        "rms": float(point.state.std()),
        "unstable_directions": point.unstable_directions,
        "distance": float(relative_l2(point.state[None, None], state[None])[0]),
        "speed": float(point.speed[0]),
        "solver_speed": float(speed),
    }


def draw(name, model, truth, found):
    manifold = model.manifold
    starts = dynamics.at_mean(manifold, np.asarray(manifold.encode(truth[:, 8])[0]), 0)
    figures = {
        "portrait": portraits.latent_paths(np.asarray(manifold.paths(starts[:16], 400)), found),
        "equilibria": portraits.equilibrium_states(found, "u", model.description.lengths),
    }
    for kind, figure in figures.items():
        figure.savefig(HERE.parent / f"docs/figures/{name}-{kind}.png", dpi=80)


def measure(name):
    case, model = imno_jax.CASES[name], imno_jax.load(name)
    u0 = trajectories(replace(case, frames=2), SEED, np.arange(BATCH))[:, 0]
    truth = solve(
        replace(case, frames=SETTLED_BY[name] + 21), u0[: 64 if case.grid.ndim == 1 else 8]
    )
    result = {"dimension": dynamics.dimension(model.manifold), **accuracy(model, truth)}
    if case.grid.ndim == 1:
        found = dynamics.equilibria(model.manifold, mean=0)
        result["equilibria"] = [against_solver(case, point) for point in found]
        draw(name, model, truth, found)
    return result | speed(model, case, u0, np.resize(truth[:, -1], u0.shape))


if __name__ == "__main__":
    for name in parse(__doc__, SETTLED_BY).cases:
        result = measure(name)
        write_json(HERE / f"results/manifolds/{name}.json", result)
        print(name, result, flush=True)
