"""How far each case's data are from a finer solution.

python experiments/pdes/convergence.py [CASE ...].

The reference has twice the points, a third of the time step and double precision. The flames keep
their grid, which is part of their definition.
"""

from dataclasses import replace

import numpy as np

import imno_jax
from experiments.bench.arguments import parse
from imno_jax.analysis.metrics import relative_l2
from imno_jax.data.generation import solve


def distance(case):
    case = replace(case, frames=case.horizon + 1 if case.horizon else case.frames)
    count = 8 if case.grid.ndim == 1 else 2
    u0 = np.stack([case.draw(np.random.default_rng([0, index])) for index in range(count)])
    (points, *_), substeps = case.resolve(u0)
    points *= 1 if case.name.startswith("flame") else 2
    fine = solve(replace(case, points=points, substeps=3 * substeps, double=True), u0)[:, 1:]
    usual = solve(case, u0)[:, 1:]
    if case.standardised:
        mean, scale = (f(fine.reshape(-1, fine.shape[-1]), axis=0) for f in (np.mean, np.std))
        usual, fine = (usual - mean) / scale, (fine - mean) / scale
    return relative_l2(usual, fine).mean()


if __name__ == "__main__":
    for name in parse(__doc__).cases:
        print(f"{name:<26}{distance(imno_jax.CASES[name]):.1e}", flush=True)
