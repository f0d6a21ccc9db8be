"""Running the cells of a paper's table over seeds, and setting them beside the published errors."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imno_jax.core.config import Config
from imno_jax.core.errors import DivergenceError, InputError
from imno_jax.workflows.papers import Cell
from imno_jax.workflows.run import run

ROW = "{:<52}{:>10}{:>10}{:>10}{:>7}{:>10}"


def budgeted(cell: Cell, budget: float, settings: Mapping[str, Any]) -> Config:
    """The cell's protocol with a share of its updates. The rate's halvings keep their places."""
    if not 0 < budget <= 1:
        raise InputError(
            f"The budget is a share of the paper's, above 0 and at most 1, not {budget}."
        )
    train = cell.config.train
    steps = max(1, round(budget * (train.steps or 0)))
    validations = max(min(10, train.validations), round(budget * train.validations))
    return cell.config.updated({"steps": steps, "validations": validations, **settings})


def reproduce(
    cells: Sequence[Cell], seeds: int, budget: float, folder: Path, settings: Mapping[str, Any]
) -> Iterator[str]:
    """Yield the lines of a table, a cell at a time. Finished runs are read, not run again."""
    if seeds < 1:
        raise InputError(f"It takes at least one seed, not {seeds}.")
    changes = ", ".join(f"{key}={value}" for key, value in settings.items())
    yield f"Test errors in percent, on regenerated data, at {100 * budget:g}% of the paper's budget"
    yield from [f"Changed from the paper: {changes}"] if settings else []
    yield ROW.format("cell", "published", "mean", "spread", "seeds", "diverged")
    for cell in cells:
        config = budgeted(cell, budget, settings)
        variant = hashlib.sha256(json.dumps(config.to_dict(), sort_keys=True).encode()).hexdigest()
        errors = np.array(
            [
                _test_error(
                    config.updated({"seed": seed}), folder / cell.name / f"{variant[:8]}-seed{seed}"
                )
                for seed in range(seeds)
            ]
        )
        finite = 100 * errors[np.isfinite(errors)]
        mean = f"{finite.mean():.3g}" if len(finite) else "-"
        spread = f"{finite.std(ddof=1):.2g}" if len(finite) > 1 else "-"
        yield ROW.format(cell.name, cell.published, mean, spread, len(finite), seeds - len(finite))


def _test_error(config: Config, workdir: Path) -> float:
    try:
        error = run(config, workdir)[1]["test"]["rel_l2"]
    except DivergenceError:  # the papers report this of their baselines too
        return np.inf
    return np.inf if error is None else error
