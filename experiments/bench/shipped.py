"""Each shipped model against the solver that made its data, over the case's test horizon."""

from dataclasses import replace
from functools import partial

import numpy as np

import imno_jax
from imno_jax.data.generation import solve, trajectories

from .timing import compare

BATCHES = {1: 64, 2: 8}


def rows():
    for name, case in imno_jax.CASES.items():
        batch, steps = BATCHES[case.grid.ndim], case.horizon or case.frames - 1
        u0 = trajectories(replace(case, frames=2), 0, np.arange(batch))[:, 0]
        yield compare(
            f"forecast of {name}",
            partial(imno_jax.load(name).rollout, u0, steps),
            {"the solver": partial(solve, replace(case, frames=steps + 1), u0)},
            repeats=3,
            batch=batch,
            steps=steps,
        )
