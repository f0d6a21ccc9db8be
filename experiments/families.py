"""Every model family, and the default less each of its parts, for one short, equal time.

python experiments/families.py [CASE ...] [--seconds S]. The time is that of the updates alone. All
models get the coarser grid where there is one. Errors are on validation data, over whole forecasts.
"""

import argparse
from pathlib import Path

import imno_jax
from bench.rehearsal import Rehearsal
from imno_jax.data.reading import open_data
from imno_jax.devices import start
from imno_jax.files import write_json

RESULTS = Path(__file__).parent / "results/families"
SHARED = {"coarsen": True, "validations": 1, "long_run": 0, "windows": 1}
# At the papers' sizes a run this short would hardly begin, so all have about the default's size.
SMALL = {"width": 32, "modes": 24}
RUNS = {
    "imno_plus": {},
    "fno_plus": {"model": "fno_plus"},
    "imno_se": {"model": "imno_se", "windows": 10, "batch": 4, **SMALL},
    "fno": {"model": "fno", **SMALL},
    "rno": {"model": "rno", "windows": 10, "batch": 4, **SMALL},
    "kfno": {"model": "kfno", "windows": 5, "block": 5, "batch": 4, "modes": 32},
    "kcnn": {"model": "kcnn", "windows": 5, "block": 5, "batch": 4, "levels": 5},
    "no propagator": {"without": "propagator"},
    "no stencils": {"radius": 0},
    "no gates": {"activation": "gelu"},
    "Adam for SOAP": {"optimizer": "adam"},
}


def timed_run(data, config, seconds):
    run = Rehearsal.of(data, config)
    done = run.train(round(seconds / run.seconds_per_update))
    return {"error": done.history[-1]["validation"], "updates": done.step, "seconds": done.seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["burgers", "ks_8pi", "flame_ks_10"])
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    start(all_cores=True)
    for case in options.cases:
        base, results = imno_jax.Config().updated({"source": case, **SHARED}), {}
        data = open_data(base.data)
        for name, settings in RUNS.items():
            results[name] = timed_run(data, base.updated(settings), options.seconds)
            write_json(RESULTS / f"{case}.json", results)
            print(case, name, results[name], flush=True)
