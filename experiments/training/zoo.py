"""Train the shipped models: python experiments/training/zoo.py [CASE ...] [--seed S].

Each case trains from its file in configs/. Its metrics go to results/zoo, and the model of seed 0
to imno_jax/zoo.
"""

from dataclasses import replace
from pathlib import Path

import imno_jax
from experiments.bench.arguments import parse
from imno_jax.core.config import load_config_file
from imno_jax.core.files import write_json
from imno_jax.inference.storage import shipped_file
from imno_jax.workflows.run import run

HERE = Path(__file__).parents[1]


def ship(model, name):
    """Wherever it is installed, the model looks for its data in the usual folder."""
    portable = imno_jax.Config().updated(model.config).updated({"folder": "data"}).to_dict()
    replace(model, card=replace(model.card, config=portable)).save(shipped_file(name))


def train(case, seed):
    config = load_config_file(f"{HERE}/configs/{case}.py").updated({"seed": seed})
    model, results = run(config, workdir=None)
    write_json(HERE / f"results/zoo/{case}-{seed}.json", results)
    if seed == 0:
        ship(model, case)
    print(f"{case}: validation error {results['validation']['rel_l2']:.3%}\n{model.card}")


if __name__ == "__main__":
    options = parse(__doc__, seed=0)
    for case in options.cases:
        train(case, options.seed)
