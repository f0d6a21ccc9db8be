"""Reading the recorded results, and writing their numbers."""

from pathlib import Path

import numpy as np

from imno_jax import CASES
from imno_jax.core.files import read_json

RESULTS = Path(__file__).parents[1] / "results"
DOCS = RESULTS.parents[1] / "docs"


def by_case(folder, suffix=""):
    files = {case: RESULTS / folder / f"{case}{suffix}.json" for case in CASES}
    return {case: read_json(file) for case, file in files.items() if file.exists()}


def figures(values, digits=2):
    return (
        ", ".join(np.format_float_positional(x, digits, False, False, "-") for x in values)
        or "none"
    )
