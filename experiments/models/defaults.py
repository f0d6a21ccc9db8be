"""The cases with default settings: python experiments/models/defaults.py [CASE ...].

Each is trained on its whole data set, scored on its test split, and run for 4,000 steps.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import imno_jax
from experiments.bench.arguments import parse
from experiments.inference.stability import (
    EVERY,
    SEED,
    STEPS,
    gaps,
    late_statistics,
    measure,
    pooled,
)
from imno_jax.core.devices import start
from imno_jax.core.files import write_json
from imno_jax.data.generation import trajectories
from imno_jax.data.reading import case_file

RESULTS = Path(__file__).parents[1] / "results/defaults"


def single_precision_gaps(name):
    """How far the solver's own late statistics move when it works in float32."""
    case, rows = replace(imno_jax.CASES[name], frames=STEPS + 1), np.arange(32)
    runs = (trajectories(replace(case, double=x), SEED, rows)[:, ::EVERY] for x in (False, True))
    return gaps(*(pooled(late_statistics(x, case)) for x in runs))


if __name__ == "__main__":
    start(all_cores=True)
    for name in parse(__doc__).cases:
        case_file(
            imno_jax.Config().updated({"source": name}).data
        )  # solved before the clock starts
        started = time.monotonic()
        model = imno_jax.fit(name, Path("runs/defaults") / name)
        result = {"seconds": time.monotonic() - started, "errors": model.card.errors}
        result |= {key.lower(): model.card.findings.get(key) for key in ("Flow", "Chosen")}
        long_runs = measure(name, model)
        if name in ("flame_ms_10", "flame_ms_40"):
            result["solver_in_float32"] = single_precision_gaps(name)
        kept = ("runs", "diverged", "share_at_bound", "gaps", "spread", "pattern_error")
        write_json(
            RESULTS / f"{name}.json", result | {k: x for k, x in long_runs.items() if k in kept}
        )
