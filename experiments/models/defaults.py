"""The cases with default settings: python experiments/models/defaults.py [CASE ...].

Each is trained on its whole data set, scored on its test split, and run for 4,000 steps.
"""

import time
from pathlib import Path

import imno_jax
from experiments.bench.arguments import parse
from experiments.inference.stability import measure
from imno_jax.core.devices import start
from imno_jax.core.files import write_json
from imno_jax.data.reading import case_file

RESULTS = Path(__file__).parents[1] / "results/defaults"

if __name__ == "__main__":
    start(all_cores=True)
    for name in parse(__doc__).cases:
        case_file(imno_jax.Config().updated({"source": name}).data)  # solved before the clock starts
        started = time.monotonic()
        model = imno_jax.fit(name, Path("runs/defaults") / name)
        result = {"seconds": time.monotonic() - started, "errors": model.card.errors}
        result |= {key.lower(): model.card.findings.get(key) for key in ("Flow", "Chosen")}
        long_runs = measure(name, model)
        kept = ("runs", "diverged", "share_at_bound", "gaps", "spread", "pattern_error")
        write_json(RESULTS / f"{name}.json", result | {k: x for k, x in long_runs.items() if k in kept})
