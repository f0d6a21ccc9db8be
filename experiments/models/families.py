"""Every model family, and the default less each of its parts, for one short, equal time.

python experiments/models/families.py [CASE ...]. The time is that of the updates alone. All models
get the coarser grid where there is one. Errors are on validation data, over whole forecasts.
"""

from pathlib import Path

import imno_jax
from experiments.bench.arguments import parse
from experiments.bench.rehearsal import Rehearsal
from imno_jax.core.files import write_json
from imno_jax.data.reading import open_data

RESULTS = Path(__file__).parents[1] / "results/families"
SHARED = {"coarsen": True, "validations": 1, "long_run": 0, "windows": 1}
# At the papers' sizes a run this short would hardly begin, so all have about the default's size.
SMALL = {"width": 32, "modes": 24}
# A state is carried for only as many steps as it was trained on.
BLOCKS = {"windows": 5, "block": 5, "batch": 4}
FAMILIES = {
    "imno_plus": {},
    "fno_plus": {"model": "fno_plus"},
    "imno_se": {"model": "imno_se", **BLOCKS, **SMALL},
    "fno": {"model": "fno", **SMALL},
    "rno": {"model": "rno", **BLOCKS, **SMALL},
    "kfno": {"model": "kfno", "modes": 32, **BLOCKS},
    "kcnn": {"model": "kcnn", "levels": 5, **BLOCKS},
    "no propagator": {"without": "propagator"},
    "no stencils": {"radius": 0},
    "no gates": {"activation": "gelu"},
    "Adam for SOAP": {"optimizer": "adam"},
}
TURBULENT = {
    "imno_plus": {"batch": 2},
    "no warp": {"warp": False, "batch": 2},
    "imno_se, blocks of 5": {"model": "imno_se", **BLOCKS, "batch": 2},
    "imno_se, blocks of 1": {"model": "imno_se", "block": 1, "batch": 2},
}
TRIALS = dict.fromkeys(["burgers", "ks_8pi", "flame_ks_10"], (FAMILIES, 10))
TRIALS["kolmogorov_turbulent"] = TURBULENT, 120


def timed_run(data, config, seconds):
    run = Rehearsal.of(data, config)
    state = run.train(round(seconds / run.seconds_per_update()))
    done = state.progress
    return {"error": run.relative_l2(state), "updates": done.updates, "seconds": done.seconds}


if __name__ == "__main__":
    for case in parse(__doc__, TRIALS).cases:
        base, results = imno_jax.Config().updated({"source": case, **SHARED}), {}
        data, (runs, seconds) = open_data(base.data), TRIALS[case]
        for name, settings in runs.items():
            results[name] = timed_run(data, base.updated(settings), seconds)
            write_json(RESULTS / f"{case}.json", results)
            print(case, name, results[name], flush=True)
