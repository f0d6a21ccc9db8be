"""How close any surrogate can come, where a case magnifies the smallest errors.

python experiments/inference/sensitivity.py [CASE ...]. These runs use the solver; no model does.
"""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import imno_jax
from experiments.bench.arguments import parse
from experiments.inference.stability import SEED, STEPS
from imno_jax.analysis.metrics import relative_l2
from imno_jax.core.config import DataConfig
from imno_jax.core.files import write_json
from imno_jax.data.generation import trajectories
from imno_jax.data.reading import open_data
from imno_jax.data.splits import split
from imno_jax.pdes.etdrk import advance

RESULTS = Path(__file__).parents[1] / "results/sensitivity"
SHARES = (0, 1e-3, 1e-2, 1e-1)
RUNS = 16


def from_stored_frames(name):
    """The solver's own test error, when it starts from the first frame as the data set holds it."""
    data = open_data(DataConfig(name))
    truth = data.read(split(data, seed=0).test.tile(data.frames - 1), data.frames)
    solved = imno_jax.simulate(name, truth[:, 0], data.frames - 1)
    errors = relative_l2(np.asarray(solved)[:, 1:], truth[:, 1:])
    return {"mean": float(errors.mean()), "median": float(np.median(errors))}


def with_shares_of_error(name):
    """The late RMS of the solver, when each step takes on a share of the model's error in it."""
    case, model = imno_jax.CASES[name], imno_jax.load(name)
    u0 = trajectories(replace(case, frames=2), SEED, np.arange(RUNS))[:, 0]
    substeps, forecast = case.resolve(u0).substeps, jax.jit(lambda u: model(u))
    solve = jax.jit(
        lambda u: advance(case.equation(case.grid, **case.physics), u, case.dt, substeps)
    )
    u, shares = np.concatenate([u0] * len(SHARES), dtype=float), np.repeat(SHARES, RUNS)
    squares = []
    for _ in range(STEPS):
        with jax.enable_x64(True):
            exact = np.asarray(solve(u))
        u = exact + shares[:, None, None] * (np.asarray(forecast(np.float32(u))) - exact)
        squares.append(np.mean(u.reshape(len(SHARES), -1) ** 2, axis=1))
    rms = np.sqrt(np.mean(squares[STEPS // 2 :], axis=0))
    return {"shares": SHARES[1:], "rms_gaps": (rms[1:] / rms[0] - 1).tolist()}


STUDIES = {
    "nonlocal_burgers_forced": from_stored_frames,
    "flame_ms_10": with_shares_of_error,
    "flame_ms_40": with_shares_of_error,
}

if __name__ == "__main__":
    for name in parse(__doc__, STUDIES).cases:
        result = STUDIES[name](name)
        write_json(RESULTS / f"{name}.json", result)
        print(name, result, flush=True)
