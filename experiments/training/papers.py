"""The papers' architectures, each for the same half hour: python experiments/training/papers.py.

Pin it to one core. It takes names such as ks_4pi:imno, and skips those that have a result. Each
model is scored on the test split and run for 4,000 steps. The papers' own four are shipped.
"""

from pathlib import Path

import imno_jax
from experiments.bench.arguments import parse
from experiments.inference.stability import measure
from experiments.training.zoo import ship
from imno_jax.core.files import write_json
from imno_jax.workflows.run import run

RESULTS = Path(__file__).parents[1] / "results/papers"
SHARED = {"minutes": 30, "patience": 0, "rate": 2e-3, "coarsen": True, "validations": 10}
# A state that is never encoded again is trained on whole runs, as in the paper.
RECURRENT = {"batch": 8, "windows": (10, 40), "shares": (1, 9), "first_frame": 1}
BLOCKS = {"batch": 4}
SETTINGS = {
    "ks_4pi:imno_se": RECURRENT,
    "ks_4pi:imno": RECURRENT,
    "ks_4pi:rno": RECURRENT,
    "ks_4pi:fno": {},
    "flame_ks_10:kfno": BLOCKS,
    "flame_ks_10:kcnn": BLOCKS,
    "flame_ks_10:fno_flame": {},
    "flame_ks_10:cnn": {},
}
SHIPPED = ("imno", "imno_se", "kfno", "kcnn")

if __name__ == "__main__":
    for name in parse(__doc__, SETTINGS).cases:
        case, architecture = name.split(":")
        path = RESULTS / f"{case}-{architecture}.json"
        if not path.exists():
            settings = {"source": case, "model": architecture, **SHARED, **SETTINGS[name]}
            model, results = run(imno_jax.Config().updated(settings), f"runs/papers/{path.stem}")
            if architecture in SHIPPED:
                ship(model, name)
            write_json(path, results | {"long_runs": measure(case, model)})
