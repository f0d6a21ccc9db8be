"""Our coefficients beside PySINDy's, on the same frames.

python experiments/models/sindy.py FOLDER, with the folder of flows.py. PySINDy gets its strong and
its weak form at several thresholds and window sizes, and the one nearest the truth is kept.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import pysindy
from scipy.io import loadmat

from experiments.models.few_runs import runs_of
from experiments.models.flows import fitted
from imno_jax.core.files import write_json
from imno_jax.inference.equation import coefficients

RESULT = Path(__file__).parents[1] / "results/sindy.json"
KS = {"u u_x": -1, "u_xx": -1, "u_xxxx": -1}


def problems(folder):
    """(runs, time, x), the steps in time and space, and the true coefficients."""
    ks, kdv = (loadmat(folder / name) for name in ("KS.mat", "KdV.mat"))
    yield "KS.mat", ks["usol"].real.T[None, :, :-1], 0.2, np.diff(ks["x"].ravel())[0], KS
    truth = {"u u_x": -1, "u_xxx": -0.0025}
    yield "KdV.mat", kdv["uu"].real.T[None], 0.005, 2 / 512, truth
    yield "noisy run", np.load(folder / "noisy.npy")[None], 0.5, 22 / 128, KS
    for noise in (0, 0.1):
        yield f"10 runs, {noise:.0%} noise", runs_of(10, noise)[..., 0], 1.0, np.pi / 32, KS


def distance(found, truth):
    """The worst relative error of a true coefficient, and the number of false terms."""
    worst = max(abs(found.get(name, 0) / value - 1) for name, value in truth.items())
    return {"error": worst, "false_terms": len(set(found) - set(truth))}


def ours(u, t, x):
    model, facts = fitted({"u": u, "t": t, "x": x})
    flow = model.network.domain.flow
    terms = coefficients(flow, model.description)[0] if flow else {}
    found = {name: value for name, (value, _) in terms.items()}
    if "(u²)_x" in found:
        found["u u_x"] = found.get("u u_x", 0) + 2 * found.pop("(u²)_x")
    return found, facts["seconds"]


def theirs(u, t, x):
    """The coefficients at each setting."""
    shared = {
        "function_library": pysindy.PolynomialLibrary(2, include_bias=False),
        "derivative_order": 4,
    }
    grid = np.stack(np.meshgrid(x, t, indexing="ij"), axis=-1)
    libraries = [
        pysindy.PDELibrary(spatial_grid=x, differentiation_method=method, **shared, **options)
        for method, options in [
            (pysindy.SpectralDerivative, {}),
            (pysindy.FiniteDifference, {"diff_kwargs": {"periodic": True, "order": 6}}),
        ]
    ]
    for share, frames in itertools.product((4, 10), (4, 12)):
        np.random.seed(0)  # noqa: NPY002  # it draws its windows from the global generator
        half_sizes = np.ptp(x) / share, frames * (t[1] - t[0])
        libraries.append(
            pysindy.WeakPDELibrary(
                spatiotemporal_grid=grid, K=2000 // len(u), H_xt=half_sizes, p=6, **shared
            )
        )
    for library in libraries:
        for threshold in (1e-3, 1e-2, 1e-1, 0.3):
            model = pysindy.SINDy(pysindy.STLSQ(threshold, alpha=1e-8), library)
            model.fit([run.T[..., None] for run in u], t=t[1] - t[0], feature_names=["u"])
            names = (n.replace("1", "x").replace("uu", "u u") for n in model.get_feature_names())
            yield {n: c for n, c in zip(names, model.coefficients()[0], strict=True) if c}


if __name__ == "__main__":
    results = {}
    for name, u, dt, dx, truth in problems(Path(sys.argv[1])):
        t, x = dt * np.arange(u.shape[1]), dx * np.arange(u.shape[2])
        found, seconds = ours(u, t, x)
        started = time.monotonic()
        each = [distance(found, truth) for found in theirs(u.astype(float), t, x)]
        best = min(each, key=lambda x: x["error"] + 0.01 * x["false_terms"])
        results[name] = {
            "ours": distance(found, truth) | {"seconds": seconds},
            "pysindy": best | {"seconds": time.monotonic() - started, "settings": len(each)},
        }
        write_json(RESULT, results)
