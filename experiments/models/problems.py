"""Problems with inputs, walls and history: the default, beside DMD and a U-Net at equal time.

python experiments/models/problems.py FOLDER [NAME ...]. FOLDER holds NAME and NAME_test for each
problem of docs/results.md; `own_problems.py` writes three of them. Each setting only describes
the data.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

import imno_jax
from imno_jax.core.devices import start
from imno_jax.core.files import write_json

RESULTS = Path(__file__).parents[1] / "results/problems"
PROBLEMS = {
    "heater": {"inputs": ("q", "b")},
    "block": {"inputs": ("solid", "vx", "vy")},
    "wave": {},
    "ks_param": {"inputs": "nu"},
    "era5": {"inputs": "time_of_day", "axes": "tyx"},
    "cavity": {"inputs": "reynolds"},
    "dam_break": {},
    "reactor": {"inputs": ("feed", "damkohler")},
}
WITH_UNET = ("heater", "block", "wave", "era5")
TIMING_STEPS = 300


def era5(folder):
    """Hourly temperature from midnight on, and the share of the day that has passed."""
    u = np.load(folder / "era5_t2m_uk.npz")["u"]
    return {"u": u, "time_of_day": np.arange(len(u)) % 24 / 24}


def daily_error(model, data):
    """The RMS error in kelvin of 24-hour forecasts from every hour of the last tenth."""
    u, starts = data["u"], np.arange(len(data["u"]) - len(data["u"]) // 10, len(data["u"]) - 24)
    hours = starts[:, None] + np.arange(25)
    past = u[starts[:, None] + np.arange(1 - model.history, 1), ..., None]
    forecast = model.forecast(past, 24, inputs={"time_of_day": data["time_of_day"][hours]}).frames
    truth = u[hours[:, 1:]]
    errors = {"rmse": forecast[..., 0] - truth, "yesterday_rmse": u[hours[:, 1:] - 24] - truth}
    return {name: float(np.sqrt(np.mean(x**2))) for name, x in errors.items()}


def by_viscosity(model, path):
    """The relative L2 error of consecutive 20-step forecasts, at each value of ν."""
    u, nu = (np.load(path)[key] for key in ("u", "nu"))
    runs = {f"{value:g}": {"u": u[nu == value], "nu": nu[nu == value]} for value in np.unique(nu)}
    return {key: imno_jax.evaluate(model, x, horizon=20)["rel_l2"] for key, x in runs.items()}


def measure(folder, name, **settings):
    """Train, and then score on the problem's separate test data."""
    described, started = PROBLEMS[name], time.monotonic()
    if name == "era5":
        data = era5(folder)
        model = imno_jax.fit(data, **described, **settings)
    else:
        model = imno_jax.fit(next(folder.glob(f"{name}.np?")), **described, **settings)
    result = {
        "seconds": time.monotonic() - started,
        "updates": model.config["train"]["steps"],
        "train_seconds": model.card.train_seconds,
        "history": model.history,
        "findings": {k: x for k, x in model.card.findings.items() if k in ("Chosen", "Kept")},
    }
    if name == "era5":
        return result | daily_error(model, data)
    test = next(folder.glob(f"{name}_test.np?"))
    scores = imno_jax.evaluate(model, test)
    result |= {key: scores[key] for key in ("error", "rel_l2", "steps", "forecasts", "diverged")}
    return result | ({"by_viscosity": by_viscosity(model, test)} if name == "ks_param" else {})


def compare(folder, name):
    """The baselines get the default's history, and the U-Net as many updates as fill its time."""
    results = {"default": measure(folder, name)}
    write_json(RESULTS / f"{name}.json", results)
    history = results["default"]["history"]
    results["dmd"] = measure(folder, name, model="dmd", history=history)
    write_json(RESULTS / f"{name}.json", results)
    if name not in WITH_UNET:
        return
    timed = measure(
        folder, name, model="unet", history=history, steps=TIMING_STEPS, windows=1, validations=1
    )
    per_update = 1.45 * timed["train_seconds"] / TIMING_STEPS  # 15% of the updates take four steps
    steps = round(
        (results["default"]["seconds"] - 2 * (timed["seconds"] - timed["train_seconds"]))
        / per_update
    )
    results["unet"] = measure(
        folder, name, model="unet", history=history, steps=max(steps, TIMING_STEPS)
    )
    write_json(RESULTS / f"{name}.json", results)


if __name__ == "__main__":
    start(all_cores=True)
    warnings.simplefilter("ignore")  # some test data leave the training range on purpose
    for problem in sys.argv[2:] or PROBLEMS:
        compare(Path(sys.argv[1]), problem)
