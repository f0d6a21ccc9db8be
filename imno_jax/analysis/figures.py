"""Curves: errors, spectra, training and long-run statistics.

Functions return Matplotlib figures and leave pyplot alone. Where they take a mapping, each entry
is drawn under its name, and the entry called "truth" as a broad grey line.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from imno_jax.analysis import statistics
from imno_jax.core.arrays import HostFrames

Lengths = tuple[float, ...] | None
_REFERENCE_STYLES: dict[str, dict[str, Any]] = {
    "truth": {"color": "silver", "linewidth": 4},
    "persistence": {"color": "grey", "linestyle": ":"},
    "time mean": {"color": "grey", "linestyle": "--"},
    "DMD": {"color": "C1", "linestyle": "-."},
}
BASELINE_NAMES = {"persistence": "persistence", "time_mean": "time mean", "dmd": "DMD"}


def panels(
    rows: int, columns: int, size: tuple[float, float], **shared: Any
) -> tuple[Figure, np.ndarray]:
    """A figure with a grid of axes, each `size` inches."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def plain(text: str) -> str:
    """Keep Matplotlib from reading a user's text as mathematics or as a hidden label."""
    return text.replace("$", r"\$").replace("_", "\u200b_", text.startswith("_"))


def draw_curves(axes: Axes, curves: Mapping[str, tuple[Any, Any]], **labels: Any) -> None:
    for name, (x, y) in curves.items():
        style: dict[str, Any] = _REFERENCE_STYLES.get(name, {}) | (
            {"marker": "o"} if len(x) == 1 else {}
        )
        axes.plot(x, y, label=plain(name), **style)
    axes.set(**labels)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)


def in_percent(axes: Axes) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high > 100:  # a baseline that blows up must not flatten the rest
        low, high = axes.set_ylim(min(low, 1), 100)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def error_against_time(errors: Mapping[str, Sequence[float]]) -> Figure:
    """Errors by step, from `metrics.error_by_step` or a run's metrics, for one model or several."""
    figure, ((axes,),) = panels(1, 1, (5.4, 3.6))
    curves = {name: (np.arange(1, len(e) + 1), np.asarray(e, float)) for name, e in errors.items()}
    draw_curves(axes, curves, xlabel="lead time (steps)", ylabel="error relative to the solution")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    in_percent(axes)
    return figure


def error_spread(scores: Mapping[str, Any], dt: float | None = None, time: str = "time") -> Figure:
    """The headline error against lead time, with its spread and the baselines, from `evaluate`."""
    figure, ((axes,),) = panels(1, 1, (5.4, 3.6))
    leads = np.arange(1, scores["steps"] + 1) * (dt or 1)
    low, median, high = (np.array(x, float) for x in scores["spread_at_step"].values())
    axes.fill_between(leads, low, high, alpha=0.2, label="10% to 90% of forecasts")
    curves = {"median forecast": (leads, median)}
    curves |= {
        BASELINE_NAMES[key]: (leads, np.array(x, float))
        for key, x in scores["baselines_at_step"].items()
    }
    label = plain(time) if dt else "lead time (steps)"
    draw_curves(axes, curves, xlabel=label, ylabel="error over the deviation")
    axes.legend(frameon=False, fontsize="small")
    in_percent(axes)
    return figure


def error_against_parameter(name: str, errors: Sequence[Sequence[float]]) -> Figure:
    """From the (value, error) pairs of `error_by_parameter` in the result of `evaluate`."""
    figure, ((axes,),) = panels(1, 1, (5.4, 3.6))
    axes.plot(*np.array(errors, float).T, "o-")
    axes.set(xlabel=plain(name), ylabel="error over the deviation")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    in_percent(axes)
    return figure


def training_curve(history: Sequence[Mapping[str, float]]) -> Figure:
    figure, ((axes,),) = panels(1, 1, (5.4, 3.6))
    steps = [row["step"] for row in history]
    names = {"validation error, whole forecasts": "validation", "training loss, windows": "loss"}
    curves = {
        name: (steps, np.array([row[key] for row in history], float)) for name, key in names.items()
    }
    draw_curves(axes, curves, xlabel="updates", yscale="log")
    return figure


def compare_runs(runs: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Several runs' `metrics.json` in one figure: overall error, error by step, and learning."""
    figure, ((overall, by_step, learning),) = panels(1, 3, (4.8, 3.8))
    # Runs of format 1 have only the papers' measure.
    measure = "error" if all("error" in run["test"] for run in runs.values()) else "rel_l2"
    for index, run in enumerate(runs.values()):
        for key, marker in (("validation", "x"), ("test", "o")):
            error = np.array(run[key][measure], float)
            overall.plot(index, error, marker, color=f"C{index}", label=None if index else key)
    overall.set_xticks(range(len(runs)), map(plain, runs), rotation=35, ha="right")
    overall.set(
        ylabel="error" if measure == "error" else "relative L2 error", xlim=(-0.5, len(runs) - 0.5)
    )
    overall.grid(alpha=0.25)
    overall.legend(frameon=False)
    errors = {name: run["test"]["error_by_step"] for name, run in runs.items()}
    errors["persistence"] = next(iter(runs.values()))["test"]["persistence_by_step"]
    curves = {name: (np.arange(1, len(e) + 1), np.array(e, float)) for name, e in errors.items()}
    draw_curves(
        by_step, curves, xlabel="lead time (steps)", ylabel="test error, relative to the solution"
    )
    by_step.get_legend().remove()
    histories = {
        name: np.array([(row["seconds"], row["validation"]) for row in run["history"]], float)
        .reshape(-1, 2)
        .T
        for name, run in runs.items()
    }
    draw_curves(learning, histories, xlabel="training time (s)", ylabel="validation error")  # type: ignore[arg-type]
    learning.get_legend().remove()
    figure.legend(*by_step.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    for axes in (overall, by_step, learning):
        in_percent(axes)
    return figure


def spectra(
    runs: Mapping[str, HostFrames], channels: Sequence[str], lengths: Lengths = None
) -> Figure:
    figure, (row,) = panels(1, len(channels), (5.4 if len(channels) == 1 else 3.6, 3.6))
    powers = {name: statistics.spectrum(u, lengths)[1:] for name, u in runs.items()}
    for channel, axes in enumerate(row):
        curves = {
            name: (np.arange(1, len(p) + 1), p[:, channel] + 1e-300) for name, p in powers.items()
        }
        label = f"variance of {plain(channels[channel])}"
        draw_curves(axes, curves, xscale="log", yscale="log", xlabel="wavenumber", ylabel=label)
    return figure


def autocorrelations(runs: Mapping[str, HostFrames], lengths: Lengths = None) -> Figure:
    """Of the first channel (flame paper, figures 8 and 11)."""
    figure, ((axes,),) = panels(1, 1, (5.4, 3.6))
    curves = {}
    for name, u in runs.items():
        values = statistics.autocorrelation(u, lengths)[:, 0]
        curves[name] = (
            np.arange(len(values)) * (lengths[0] / u.shape[2] if lengths else 1),
            values,
        )
    draw_curves(
        axes, curves, xlabel="distance" if lengths else "distance (cells)", ylabel="autocorrelation"
    )
    return figure


def time_series(series: Mapping[str, np.ndarray], label: str) -> Figure:
    """One number per step, such as `statistics.front_size` (flame paper, figures 6 and 10)."""
    figure, ((axes,),) = panels(1, 1, (5.4, 3.6))
    curves = {name: (np.arange(1, len(values) + 1), values) for name, values in series.items()}
    draw_curves(axes, curves, xlabel="step", ylabel=plain(label))
    return figure
