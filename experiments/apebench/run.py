"""The default model on APEBench, with the same settings for every scenario.

python experiments/apebench/run.py PYTHON [NAME ...], where PYTHON has apebench 0.1.1. A scenario
that has a result is skipped, and its data are deleted once it is scored.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import imno_jax
from imno_jax.core.devices import start
from imno_jax.core.files import write_json

RESULTS = Path(__file__).parents[1] / "results/apebench"
MINUTES = 5


def geometric_mean_error(model, runs):
    """Each frame's RMS error over the truth's RMS, averaged over the runs, and then over steps."""
    errors = []
    for run in runs:
        past = np.repeat(run[None, :1], model.history, axis=1)
        missed = model.forecast(past, len(run) - 1, extras=False).frames[0] - run[1:]
        axes = tuple(range(1, run.ndim))
        errors.append(np.sqrt(np.mean(missed**2, axes) / np.mean(run[1:] ** 2, axes)))
    return float(np.exp(np.mean(np.log(np.mean(errors, axis=0)))))


def measure(folder, **settings):
    started, test = time.monotonic(), np.load(folder / "test.npy", mmap_mode="r")
    axes = "nt" + "xyz"[: test.ndim - 3] + "c"
    model = imno_jax.fit(folder / "train.npy", axes=axes, minutes=MINUTES, **settings)
    result = {"seconds": time.monotonic() - started, "equation": model.equation}
    result |= {key.lower(): model.card.findings.get(key) for key in ("Flow", "Chosen")}
    return result | {"error": geometric_mean_error(model, test)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--without-flow", action="store_true", help="the network alone")
    options = parser.parse_args()
    start(all_cores=True)
    generator = [options.python, Path(__file__).with_name("scenarios.py")]
    for name in options.names or subprocess.check_output(generator, text=True).split():
        path = RESULTS / f"{name}{'-network' * options.without_flow}.json"
        if not path.exists():
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run([*generator, name, folder], check=True)
                without = ("flow",) if options.without_flow else None
                write_json(path, measure(Path(folder), without=without))
