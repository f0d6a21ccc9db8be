"""Long rollouts of the shipped models: python experiments/inference/stability.py [CASE ...].

Each model runs from fresh initial states. Where the solutions stay lively, the solver runs as long
and the statistics of the second half are compared. Elsewhere it follows two runs for a tenth of the
way. The results go to results/stability, from which tables.py draws the figures.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import imno_jax
from experiments.bench.arguments import parse
from imno_jax.analysis import metrics, statistics
from imno_jax.core.files import write_json
from imno_jax.data.generation import trajectories

RESULTS = Path(__file__).parents[1] / "results/stability"
STEPS, EVERY, SEED = 4000, 20, 31415


def late_statistics(runs, case):
    """Each run's mean square, autocorrelation times that, and front size, over its second half."""
    late = runs[:, runs.shape[1] // 2 :]
    squares = np.mean(late**2, axis=tuple(range(1, late.ndim)), dtype=float)
    correlations = np.stack([statistics.autocorrelation(run[None])[:, 0] for run in late])
    each = {"squares": squares, "covariances": squares[:, None] * correlations}
    if "beta" in case.physics:
        each["front"] = statistics.front_size(late, case.physics["beta"]).mean(axis=1)
    return each


def pooled(each, rows=slice(None)):
    means = {key: values[rows].mean(axis=0) for key, values in each.items()}
    correlation = means.pop("covariances") / means["squares"]
    return {"rms": np.sqrt(means.pop("squares")), "autocorrelation": correlation, **means}


def gaps(ours, theirs):
    """Relative for the RMS and the front; the largest at any lag for the autocorrelation."""
    scales = {key: 1 if key == "autocorrelation" else value for key, value in theirs.items()}
    return {key: float(np.max(np.abs(ours[key] - theirs[key]) / scales[key])) for key in ours}


def sampling_spread(each):
    """The gaps that 95% of pairs of resampled sets of the solver's own runs stay within."""
    count = len(each["squares"])
    pairs = np.random.default_rng(0).integers(count, size=(400, 2, count))
    found = [gaps(pooled(each, a), pooled(each, b)) for a, b in pairs]
    return {key: float(np.percentile([x[key] for x in found], 95)) for key in found[0]}


def variation(runs):
    """The RMS deviation of the first channel from its spatial mean, by kept frame."""
    return np.sqrt(runs[..., 0].var(axis=tuple(range(2, runs.ndim - 1))).mean(axis=0)).tolist()


def at_rest(ours, theirs):
    """The error of the last density's amplitudes over their size. A uniform flow moves it along."""
    space = tuple(range(1, ours.ndim - 2))
    last = (u[: len(theirs), -1, ..., 0] for u in (ours, theirs))
    a, b = (np.abs(np.fft.fftn(u - u.mean(space, keepdims=True), axes=space)) for u in last)
    return float(np.mean(np.sqrt(np.sum((a - b) ** 2, space) / np.sum(b**2, space))))


def measure(name, model):
    case = imno_jax.CASES[name]
    steps, every = (40, 1) if name == "kolmogorov_turbulent" else (STEPS, EVERY)
    rows, lively = np.arange(32 if case.grid.ndim == 1 else 8), "flame" in name or name == "ks_8pi"
    u0 = trajectories(replace(case, frames=2), SEED, rows)[:, 0]
    # `forecast` gives NaN where `rollout` would raise, and a run at a time fits in memory.
    later = [model.forecast(u[None], steps, extras=False).frames[0, every - 1 :: every] for u in u0]
    ours = np.concatenate([u0[:, None], np.stack(later)], axis=1)
    followed, frames = (
        (rows[: 32 if case.grid.ndim == 1 else 4], steps + 1)
        if lively
        else (rows[:2], max(40, steps // 10) + 1)
    )
    theirs = trajectories(replace(case, frames=frames), SEED, followed)[:, ::every]
    largest = np.abs([ranges["values"] for ranges in model.card.valid.values()]).max()
    unbounded = replace(model, params={k: x for k, x in model.params.items() if k != "bound"})
    states = np.concatenate(ours[:, 1 :: max(1, ours.shape[1] // 25)])
    states = states[np.isfinite(states).reshape(len(states), -1).all(axis=1)]
    held = metrics.relative_l2(*(m.forecast(states, 1).frames for m in (model, unbounded))) > 1e-5
    result = {
        "runs": len(rows),
        "steps": steps,
        "every": every,
        "diverged": int(metrics.diverged(ours, largest).sum()),
        "peak_over_data": float(np.nanmax(np.abs(ours)) / largest),
        "share_at_bound": float(held.mean()),
        "variation": {
            "model": variation(ours if lively else ours[followed]),
            "solver": variation(theirs),
        },
    }
    if name.startswith("cns"):
        result["pattern_error"] = at_rest(ours, theirs)
    if lively and result["diverged"] < len(rows):
        ours = ours[~metrics.diverged(ours, largest)]
        each = {"model": late_statistics(ours, case), "solver": late_statistics(theirs, case)}
        result["gaps"] = gaps(*map(pooled, each.values()))
        result["spread"] = sampling_spread(each["solver"])
        result["autocorrelation"] = {
            k: pooled(x)["autocorrelation"].tolist() for k, x in each.items()
        }
    return result


if __name__ == "__main__":
    for name in parse(__doc__).cases:
        result = measure(name, imno_jax.load(name))
        write_json(RESULTS / f"{name}.json", result)
        print(name, {k: v for k, v in result.items() if k not in ("variation", "autocorrelation")})
