"""Error against the number of runs, and against noise, in two-minute runs.

python experiments/models/few_runs.py [MODEL ...]. The data are bare arrays of `ks_8pi`, so no
symmetry is declared. Each model is scored on the same fresh runs, from clean states.
"""

import sys
from pathlib import Path

import numpy as np

import imno_jax
from experiments.models.flows import error_on, fitted
from imno_jax.core.devices import start
from imno_jax.core.files import write_json
from imno_jax.data.generation import trajectories

RESULTS = Path(__file__).parents[1] / "results/few_runs"
CONDITIONS = [(1, 0), (10, 0), (1000, 0), (10, 0.01), (10, 0.1)]
MODELS = {"default": {}, "network": {"without": "flow"}, "fno": {"model": "fno"}}


def runs_of(count, noise=0.0, seed=0):
    u = trajectories(imno_jax.CASES["ks_8pi"], seed, np.arange(count))
    return u + np.float32(noise * u.std() * np.random.default_rng(seed).standard_normal(u.shape))


if __name__ == "__main__":
    start(all_cores=True)
    test = runs_of(64, seed=1)
    for name in sys.argv[1:] or MODELS:
        for count, noise in CONDITIONS:
            model, facts = fitted(runs_of(count, noise), minutes=2, **MODELS[name])
            result = facts | {"runs": count, "noise": noise, "rel_l2": error_on(model, test)}
            write_json(RESULTS / f"{name}-{count}-{noise:g}.json", result)
