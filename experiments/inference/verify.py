"""Score the shipped models on fresh runs: python experiments/inference/verify.py [CASE ...].

The errors must agree with the recorded test errors. A small sample of a heavy-tailed error can
stray far in its mean, so the median is held more tightly.
"""

import sys
from pathlib import Path

import numpy as np

import imno_jax
from experiments.bench.arguments import parse
from imno_jax.core.files import read_json
from imno_jax.data.generation import trajectories

RESULTS = Path(__file__).parents[1] / "results/zoo"
SEED = 2718
SLACK = {"rel_l2": 3.0, "median_rel_l2": 1.5}


def verify(name):
    case, model = imno_jax.CASES[name], imno_jax.load(name)
    recorded = read_json(RESULTS / f"{name}-0.json")["test"]
    count = max(2, case.samples // 100 * (1 if case.grid.ndim == 1 else 2))
    fresh = imno_jax.evaluate(
        model, trajectories(case, SEED, np.arange(count)), horizon=recorded["steps"]
    )
    on_card = model.card.errors[str(recorded["steps"])]
    agrees = np.isclose(on_card, recorded["rel_l2"]) and all(
        fresh[key] <= slack * recorded[key] for key, slack in SLACK.items()
    )
    figures = (f"{100 * scores[key]:>10.3g}" for key in SLACK for scores in (recorded, fresh))
    print(
        f"{name:<26}{fresh['forecasts']:>10}", *figures, " ok" if agrees else " FAILED", flush=True
    )
    return agrees


if __name__ == "__main__":
    cases = parse(__doc__).cases
    columns = ("mean, %", "fresh", "median, %", "fresh")
    print(f"{'case':<26}{'forecasts':>10}", *(f"{column:>10}" for column in columns))
    sys.exit(sum(not verify(name) for name in cases) > 0)
