"""Learning from few runs, with default settings.

python experiments/models/flows.py FOLDER [NAME ...]. FOLDER holds the public files, and the noisy
run, of docs/results.md. Everything else is solved here.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import imno_jax
from experiments.models.equations import SYSTEMS
from imno_jax.analysis.metrics import relative_l2
from imno_jax.core.devices import start
from imno_jax.core.files import write_json
from imno_jax.data.identity import identify
from imno_jax.data.reading import as_config, open_data
from imno_jax.inference.equation import coefficients
from imno_jax.models.flow.search import find_flow
from imno_jax.training.problem import examine

RESULTS = Path(__file__).parents[1] / "results/flows"
SWEEPS = {
    "flame_ks_10": ([6, 9, 12, 18, 24], [7.5, 10.5, 15, 21]),
    "flame_ms_10": (
        [1 / x for x in (0.025, 0.035, 0.05, 0.07, 0.1, 0.15)],
        [1 / x for x in (0.03, 0.0425, 0.06, 0.085, 0.125)],
    ),
}


def fitted(data, **settings):
    """A model, and the facts that every result has."""
    started = time.monotonic()
    model = imno_jax.fit(data, **settings)
    facts = {key.lower(): model.card.findings.get(key) for key in ("Flow", "Chosen")}
    return model, facts | {"seconds": time.monotonic() - started, "equation": model.equation}


def error_on(model, runs):
    """The mean relative L2 error of whole forecasts of (runs, time, *space, channels)."""
    forecast = np.asarray(model.forecast(runs[:, 0], runs.shape[1] - 1, extras=False).frames)
    parts = (np.concatenate([x.real, x.imag], axis=-1) for x in (forecast, runs[:, 1:]))
    return float(np.minimum(relative_l2(*parts), 10).mean())


def single_run(name, folder):
    """Train on the first 70% of the frames, and forecast 60 more."""
    u = imno_jax.read(folder / f"{name}.mat")
    frames = int(0.7 * u.shape[1])
    model, facts = fitted(folder / f"{name}.mat", frames=frames)
    return facts | {"rel_l2": error_on(model, u[:, frames - 1 : frames + 60])}


def noisy(folder):
    model, facts = fitted(folder / "noisy.npy")
    clean = np.load(folder / "noisy_test.npz")["clean"][..., None]
    return facts | {
        "rel_l2": error_on(model, np.vstack([clean[:, t : t + 21] for t in (0, 40, 80)]))
    }


def sweep(case, _):
    """One model over β: four runs at each value, and two fresh ones at each value and between."""
    seen, between = SWEEPS[case]
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder) / "train.h5", Path(folder) / "test.h5"
        imno_jax.generate(case, paths[0], samples=4 * len(seen), beta=seen)
        model, facts = fitted(paths[0])
        errors = {}
        for beta in sorted(seen + between):
            imno_jax.generate(case, paths[1], samples=2, seed=1, beta=beta, overwrite=True)
            runs = {"u": imno_jax.read(paths[1]), "beta": np.full(2, beta)}
            errors[f"{beta:.4g}"] = imno_jax.evaluate(model, runs, horizon=20)["rel_l2"]
    return facts | {"rel_l2": max(errors.values()), "by_beta": errors}


def coefficient_error(model, truth):
    """The worst relative error of a coefficient. A term too many or too few counts as 100%."""
    if not model.equation:
        return None
    found = coefficients(model.network.domain.flow, model.description)
    if [set(x) for x in found] != [set(x) for x in truth]:
        return 1.0
    return max(abs(a[x][0] / b[x] - 1) for a, b in zip(found, truth, strict=True) for x in b)


def unshipped(name, _):
    system = SYSTEMS[name]
    model, facts = fitted(system.runs(5))
    test = system.runs(4, frames=51, seed=1)
    facts["rel_l2"] = error_on(model, np.stack([test[x] for x in system.names], axis=-1))
    return facts | {"coefficient_error": coefficient_error(model, system.truth)}


def inexpressible(name, folder):
    """What the search concludes, and how long that takes."""
    config, arrays = as_config(*INEXPRESSIBLE[name](folder))
    problem = examine(*identify(open_data(config, arrays)), config)
    started = time.monotonic()
    flow, evidence = find_flow(problem.domain, problem.examples)
    facts = {"offered": bool(flow), "claimed": bool(flow and flow.is_supported), "flow": evidence}
    return facts | {"seconds": time.monotonic() - started}


INEXPRESSIBLE = {
    "budworm": lambda _: (SYSTEMS["budworm"].runs(20, frames=41), {}),
    "saturating": lambda _: (SYSTEMS["saturating"].runs(20), {}),
    "burgers_sharp": lambda _: ("burgers_sharp", {"samples": 200}),
    "under_resolved": lambda _: ("kolmogorov_turbulent", {"samples": 20, "space_stride": 2}),
    "winds": lambda folder: (folder / "monthly_navy_winds.cdf", {"periodic": (0, 1)}),
    "white_noise": lambda _: (np.random.default_rng(0).normal(size=(5, 100, 64)), {"periodic": 0}),
}
EXPERIMENTS = {
    **{name: partial(single_run, name) for name in ("KS", "KdV", "NLS")},
    "noisy": noisy,
    **{case: partial(sweep, case) for case in SWEEPS},
    **{name: partial(unshipped, name) for name, x in SYSTEMS.items() if x.truth},
    **{name: partial(inexpressible, name) for name in INEXPRESSIBLE},
}

if __name__ == "__main__":
    start(all_cores=True)
    for name in sys.argv[2:] or EXPERIMENTS:
        write_json(RESULTS / f"{name}.json", EXPERIMENTS[name](Path(sys.argv[1])))
