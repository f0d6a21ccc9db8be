"""Check the solvers and models in float32 on the accelerator against float64 on the CPU.

Products in TF32 or bfloat16 would show as errors of 1e-3 or more. It then trains a network, stops
and resumes that run, and fits a flow.
"""

import argparse
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

import imno_jax
from experiments.bench.models import untrained
from imno_jax.core.devices import hardware
from imno_jax.data.generation import trajectories
from imno_jax.training import checkpoints

TOLERANCE = 2e-4
SOLVERS = ("burgers", "nonlocal_burgers_forced", "ks_8pi", "cns_1d", "kolmogorov", "flame_ms_10")
SHIPPED = ("burgers", "ks_4pi", "kolmogorov")


def distance(function, *arguments):
    """The relative L2 distance between the two results, over all of their arrays."""

    def result(dtype):
        leaves = jax.tree.leaves(
            function(*jax.tree.map(lambda x: jnp.asarray(np.asarray(x), dtype), arguments))
        )
        return np.concatenate([np.asarray(x, float).ravel() for x in leaves])

    single = result(jnp.float32)
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        double = result(jnp.float64)
    return np.linalg.norm(single - double) / np.linalg.norm(double)


def states(case):
    return trajectories(replace(imno_jax.CASES[case], frames=2), 0, np.arange(2))[:, 0]


def forecast(model, u0):
    return model.forecast(u0, 3, extras=False)


def gradient(model, u0):
    return jax.jit(jax.grad(lambda model: jnp.sum(forecast(model, u0).frames ** 2)))(model)


def checks():
    for case in SOLVERS:
        yield (
            f"solver of {case}",
            lambda u0, case=case: imno_jax.simulate(case, u0, 3),
            states(case),
        )
    # Untrained, the others forecast no change, or only a mean. The shipped ones stand for them.
    for name in (name for name, x in imno_jax.MODELS.items() if ".paper." in x.__module__):
        yield f"forecast of {name}", forecast, untrained(name, (256,)), states("ks_8pi")
    for case in SHIPPED:
        yield f"shipped {case}", forecast, imno_jax.load(case), states(case)
    yield "gradient of fno", gradient, untrained("fno", (64, 64)), states("kolmogorov")
    for case in ("ks_4pi", "kolmogorov"):
        yield f"gradient of shipped {case}", gradient, imno_jax.load(case), states(case)


class Stop(Exception):
    pass


def resumed(workdir, **settings):
    """A run that is stopped after its first validation, and then started again."""
    save = checkpoints.save

    def save_and_stop(path, state, header):
        save(path, state, header)
        if state.progress.history:
            raise Stop

    with patch.object(checkpoints, "save", save_and_stop), suppress(Stop):
        imno_jax.fit("ks_4pi", workdir, **settings)
    assert not (workdir / "metrics.json").exists()
    return imno_jax.fit("ks_4pi", workdir, **settings)


def trainings(folder):
    """The name, the test error and the limit of each."""
    data = {"samples": 200, "frames": 11, "folder": folder}
    network = data | {"without": "flow", "steps": 300, "windows": 1, "validations": 2}
    unbroken, again = imno_jax.fit("ks_4pi", **network), resumed(folder / "run", **network)
    error = unbroken.card.errors["10"]
    yield "training", error, 0.05
    yield "resuming", again.card.errors["10"], 1.5 * error
    yield "fitting a flow", imno_jax.fit("ks_4pi", **data).card.errors["10"], TOLERANCE


def report(name, error, limit):
    print(f"{name:<40}{error:9.1e}  {'ok' if error < limit else 'FAILED'}", flush=True)
    return error < limit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run even without an accelerator")
    if not parser.parse_args().cpu and jax.default_backend() == "cpu":
        sys.exit("error: JAX finds no accelerator here.")
    print(f"{hardware()}; JAX {jax.__version__}")
    passed = [report(name, distance(*check), TOLERANCE) for name, *check in checks()]
    with tempfile.TemporaryDirectory() as folder:
        passed += [report(*found) for found in trainings(Path(folder))]
    sys.exit(not all(passed))
