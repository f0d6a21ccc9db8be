"""A run's report: one HTML file with everything in it."""

import base64
import html
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from imno_jax.analysis import dynamics, figures, metrics, pictures, portraits, statistics
from imno_jax.analysis.metrics import percent
from imno_jax.core.arrays import Frames
from imno_jax.core.errors import describe_shape
from imno_jax.core.files import write_text
from imno_jax.data.splits import Splits, spread
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.manifold import relative_residual
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models.base import Extras

EXAMPLE_VALUES = 2**21
LONG_RUN_VALUES = 2**23
MOST_CHANNELS_SHOWN = 4
PORTRAIT_STEPS = 400
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430 }
body { max-width: 1120px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.4em 0 .4em; border-bottom: 1px solid #d8dde4 }
th { text-align: left; font-weight: 500; color: #566070; padding-right: 2em }
figure { display: inline-block; vertical-align: top; margin: .4em 1em .8em 0; max-width: 100% }
figcaption { color: #566070; font-size: 14px; width: 0; min-width: 100% }
img { max-width: 100% }
pre { background: #f4f6f8; padding: 1em; overflow-x: auto }
"""


def write_report(
    path: Path, model: Surrogate, data: Trajectories, splits: Splits, results: Mapping[str, Any]
) -> None:
    """`results` are the run's metrics. All pictures show test data."""
    title = html.escape(f"{results['model']} on {results['data']}")
    with np.errstate(all="ignore"):
        body = "\n".join(
            [
                _summary(model, results),
                *_forecasts(model, data, splits, results),
                *_long_run(model, data, splits),
            ]
        )
    config = html.escape(json.dumps(model.config, indent=2, ensure_ascii=False))
    write_text(
        path,
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>\n'
        f"<style>{STYLE}</style>\n<h1>{title}</h1>\n{body}\n"
        f"<details><summary>Config</summary><pre>{config}</pre></details></html>\n",
    )


def _summary(model: Surrogate, results: Mapping[str, Any]) -> str:
    test, description = results["test"], model.description
    units = ", channels scaled to unit variance" if description.standardised else ""
    drifts = test["conserved_mean_drift"].items()
    rows = {
        "Test error": f"{percent(test['rel_l2'])} (relative L2 over {test['steps']} steps, mean of "
        f"{test['forecasts']:,} forecasts{units})",
        "Median and worst": f"{percent(test['median_rel_l2'])} and {percent(test['worst_rel_l2'])}",
        "Persistence": f"{percent(test['persistence_rel_l2'])} (repeating the first frame)",
        "Correlation above 0.9": f"for {test['correlation_steps']:.1f} of {test['steps']} steps",
        "Diverged": f"{test['diverged']:.1%} of forecasts",
        "Drift of conserved means": ", ".join(f"{name}: at most {x:.1e}" for name, x in drifts)
        or "no mean is conserved in the data",
        "Data": f"{', '.join(description.channels)} on {describe_shape(description.shape)} points",
        "Training": f"{results['parameters']:,} parameters, {results['updates']:,} updates in "
        f"{results['train_seconds']:.0f} s on {results['hardware']}",
    }
    cells = "".join(f"<tr><th>{key}<td>{html.escape(value)}" for key, value in rows.items())
    return f"<table>{cells}</table>"


def _forecasts(
    model: Surrogate, data: Trajectories, splits: Splits, results: Mapping[str, Any]
) -> Iterator[str]:
    description, steps, test = model.description, splits.horizon, results["test"]
    count = min(32, max(2, EXAMPLE_VALUES // (steps * data.frame_values)))
    frames = data.read(spread(splits.test.tile(steps), count), steps + 1)
    forecast, extras = model.forecast(frames[:, 0], steps)
    runs = {"truth": frames[:, 1:], "forecast": np.asarray(forecast)}
    errors = metrics.relative_l2(runs["forecast"], runs["truth"])
    typical = np.argsort(errors)[len(errors) // 2]
    shown = runs | (
        {"manifold part": np.asarray(extras["manifold"])} if "manifold" in extras else {}
    )
    shown["error"] = runs["forecast"] - runs["truth"]
    moments = np.unique(np.ceil(steps * np.array([1 / steps, 0.25, 0.5, 1])).astype(int)).tolist()
    channels = description.channels[:MOST_CHANNELS_SHOWN]

    yield "<h2>A typical forecast</h2>"
    yield f"<p>The median of {len(errors)} test forecasts: error {percent(errors[typical])}.</p>"
    for channel, label in enumerate(channels):
        fields = {name: u[typical, ..., channel] for name, u in shown.items()}
        if len(data.shape) == 1:
            yield _figure(pictures.space_time(fields, label, description.dt, description.lengths))
        else:
            rows = moments if len(channels) == 1 else sorted({moments[0], moments[-1]})
            yield _figure(pictures.snapshots(fields, rows, label, description.lengths))
    fields = {name: u[typical, ..., 0] for name, u in shown.items() if name != "error"}
    if len(data.shape) == 1:
        yield _figure(pictures.profiles(fields, moments, channels[0], description.lengths))
    yield _image(pictures.animation(fields), "gif", f"An animation of {channels[0]}.")

    yield "<h2>Errors and training</h2>"
    by_step = {"forecast": test["error_by_step"], "persistence": test["persistence_by_step"]}
    yield _figure(
        figures.error_against_time(by_step), "Each frame's RMS error over the trajectory's RMS."
    )
    yield _figure(
        figures.training_curve(results["history"]), "The best validation is the one kept."
    )

    yield "<h2>Statistics</h2>"
    few = {name: shown[name][..., : len(channels)] for name in ("truth", "forecast", "error")}
    yield _figure(figures.spectra(few, channels, description.lengths), "Spectra, over all steps.")
    yield _figure(
        figures.autocorrelations(runs, description.lengths), f"Of {channels[0]}, over all steps."
    )
    if "latent" in extras and all(np.isfinite(x).all() for x in (forecast, *extras.values())):
        yield from _manifold(model, forecast, extras)


def _manifold(model: Surrogate, forecast: Frames, extras: Extras) -> Iterator[str]:
    description, card, found = model.description, model.card, []
    residuals = relative_residual(extras["manifold"], forecast, description)
    yield f"<h2>The manifold</h2><p>{html.escape(card.manifold)}</p>"
    yield _figure(
        portraits.residual_decay(np.asarray(residuals), card.switch),
        "What the manifold part misses of each forecast, relative to its variation in space.",
    )
    paths, caption = np.asarray(extras["latent"]), "The manifold coordinate h of each forecast."
    if card.switch is not None:  # only then is the manifold known to be right
        manifold, found = model.manifold, dynamics.equilibria(model.manifold)
        paths = np.asarray(manifold.paths(dynamics.at_mean(manifold, paths[:, 0]), PORTRAIT_STEPS))
        caption = (
            f"{PORTRAIT_STEPS} steps of h from each forecast, at one value of any conserved mean."
            " Black equilibria are stable. The manifold's dimension is about "
            f"{dynamics.dimension(manifold)}, without phases and conserved means."
        )
    yield _figure(portraits.latent_paths(paths, found), caption)
    if found:
        figure = portraits.equilibrium_states(found, description.channels[0], description.lengths)
        yield _figure(figure, "The equilibria, decoded.")


def _long_run(model: Surrogate, data: Trajectories, splits: Splits) -> Iterator[str]:
    """Where the test trajectories outlast the scored horizon, follow one much further."""
    steps = min(len(splits.test.frames) - 1, 2000, LONG_RUN_VALUES // data.frame_values)
    if steps < 5 * splits.horizon:
        return
    description, label = model.description, model.description.channels[0]
    frames = data.read(splits.test.tile(steps)[:1], steps + 1)
    forecast = np.asarray(model.forecast(frames[:, 0], steps, extras=False).frames)
    runs = {"truth": frames[:, 1:], "forecast": forecast}
    fields = {name: u[0, ..., 0] for name, u in runs.items()}
    yield f"<h2>One run of {steps:,} steps</h2>"
    if len(data.shape) == 1:
        yield _figure(pictures.space_time(fields, label, description.dt, description.lengths))
    else:
        yield _figure(pictures.snapshots(fields, [steps // 2, steps], label, description.lengths))
    late = {name: u[:, steps // 2 :: max(1, steps // 100)] for name, u in runs.items()}
    yield _figure(
        figures.autocorrelations(late, description.lengths), "Over the second half of the run."
    )
    if "beta" in data.physics and description.lengths:
        beta, length = data.physics["beta"], description.lengths[0]
        sizes = {name: statistics.front_size(u, beta, length)[0] for name, u in runs.items()}
        name = "front length" if len(data.shape) == 1 else "front area"
        yield _figure(figures.time_series(sizes, name), "Relative to a flat front.")
    sizes = {name: u.reshape(steps, -1).std(axis=1) for name, u in fields.items()}
    yield _figure(figures.time_series(sizes, f"standard deviation of {label}"), "Over space.")


def _figure(figure: Figure, caption: str = "") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=96)
    return _image(buffer.getvalue(), "png", caption)


def _image(content: bytes, kind: str, caption: str) -> str:
    source, caption = (
        f"data:image/{kind};base64,{base64.b64encode(content).decode()}",
        html.escape(caption),
    )
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )
