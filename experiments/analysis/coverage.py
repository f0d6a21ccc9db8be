"""How many fresh forecasts stay under `expected_error`.

python experiments/analysis/coverage.py [CASE ...] trains a network briefly on each. The aim is 90%.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import imno_jax
from experiments.bench.arguments import parse
from imno_jax.analysis.metrics import mean_squared_errors
from imno_jax.core.files import write_json
from imno_jax.data.generation import trajectories

RESULTS = Path(__file__).parents[1] / "results/coverage"
CASES = ("burgers", "ks_8pi", "nonlocal_burgers_forced")

if __name__ == "__main__":
    for name in parse(__doc__, CASES).cases:
        model = imno_jax.fit(name, samples=2000, steps=2000, without="flow")
        steps = len(model.card.expected_error)
        truth = trajectories(replace(imno_jax.CASES[name], frames=steps + 1), 1234, np.arange(400))
        missed = mean_squared_errors(model.forecast(truth[:, 0], steps, False).frames, truth[:, 1:])
        errors = np.mean(np.sqrt(missed) / model.description.deviations, axis=-1)
        shares = np.mean(errors <= model.expected_error(steps), axis=0)
        result = {"share": shares.mean(), "least": shares.min(), "most": shares.max()}
        write_json(RESULTS / f"{name}.json", result | {"rel_l2": model.card.errors[str(steps)]})
