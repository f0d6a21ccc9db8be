"""The default model at ten times the grid, the batch and the horizon. Its peer is itself."""

from functools import partial

import numpy as np

from .models import training_step, untrained
from .timing import compare

BASE = {"grid": 256, "batch": 8, "horizon": 4}


def calls(grid, batch, horizon):
    model = untrained("imno_plus", (grid,))
    windows = np.random.default_rng(0).standard_normal((batch, horizon + 1, grid, 1), np.float32)
    return {
        "training step": training_step(model, windows),
        "rollout": partial(model.rollout, windows[:, 0], 10 * horizon),
    }


def rows():
    base = calls(**BASE)
    for what, size in BASE.items():
        for work, call in calls(**BASE | {what: 10 * size}).items():
            yield compare(f"{work}, ten times the {what}", call, {"a tenth": base[work]}, repeats=3)
