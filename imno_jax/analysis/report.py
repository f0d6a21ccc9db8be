"""A run's report: one HTML file with everything in it."""

import base64
import html
import io
import json
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from imno_jax.analysis import dynamics, figures, metrics, pictures, portraits, statistics
from imno_jax.analysis.scores import read_forecasts
from imno_jax.core.errors import percent
from imno_jax.core.files import write_text
from imno_jax.data.coordinates import describe_step
from imno_jax.data.splits import Splits, subsample
from imno_jax.data.trajectories import Trajectories
from imno_jax.inference.manifold import relative_residual
from imno_jax.inference.surrogate import Surrogate
from imno_jax.models.rollout import Forecast
from imno_jax.pdes.cases import SHIPPED

EXAMPLE_VALUES = 2**21
LONG_RUN_VALUES = 2**23
MOST_CHANNELS_SHOWN = 4
PORTRAIT_STEPS = 400
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430 }
body { max-width: 1120px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.4em 0 .4em; border-bottom: 1px solid #d8dde4 }
th { text-align: left; vertical-align: top; white-space: nowrap }
th { font-weight: 500; color: #566070; padding-right: 2em }
figure { display: inline-block; vertical-align: top; margin: .4em 1em .8em 0; max-width: 100% }
figcaption { color: #566070; font-size: 14px; width: 0; min-width: 100% }
img { max-width: 100% }
.verdict { font-size: 18px; background: #f4f6f8; padding: .6em 1em }
.verdict p { margin: .3em 0 }
pre { background: #f4f6f8; padding: 1em; overflow-x: auto }
"""


def write_report(
    path: Path, model: Surrogate, data: Trajectories, splits: Splits, results: Mapping[str, Any]
) -> None:
    """`results` are the run's metrics. All pictures show test data."""
    title = html.escape(f"{results['model']} on {results['data']}")
    verdict = "".join(f"<p>{html.escape(line)}</p>" for line in model.card.verdict)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a failed forecast leaves nothing to scale an axis by
        body = "\n".join(
            [
                f'<div class="verdict">{verdict}</div>',
                *_equation(model),
                *_errors(model, data, results),
                *_examples(model, data, results["test"]),
                *_statistics(model, data, splits),
                *_long_run(model, data, splits),
                "<h2>What was read and concluded</h2>",
                _table(model.card.findings or {}),
            ]
        )
    config = html.escape(json.dumps(model.config, indent=2, ensure_ascii=False))
    write_text(
        path,
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>\n'
        f"<style>{STYLE}</style>\n<h1>{title}</h1>\n{body}\n"
        f"<details><summary>Config</summary><pre>{config}</pre></details></html>\n",
    )


def _equation(model: Surrogate) -> Iterator[str]:
    if model.card.equation:
        yield "<h2>Equation</h2>"
        yield from (
            f"<p><code>{html.escape(x)}</code></p>" for x in model.card.equation.splitlines()
        )
        yield f"<p>It has {html.escape((model.card.findings or {}).get('Flow', ''))}.</p>"


def _errors(model: Surrogate, data: Trajectories, results: Mapping[str, Any]) -> Iterator[str]:
    test, (dt, labels) = results["test"], _physical_axes(data)[::2]
    rows = {f"Error of {name}": percent(x) for name, x in test["error_by_channel"].items()}
    drifts = test["conserved_mean_drift"].items()
    rows |= {
        "Median and worst forecast": f"{percent(test['median_error'])} and "
        f"{percent(test['worst_error'])}",
        "Relative L2, as in the papers": f"{percent(test['rel_l2'])}; persistence "
        f"{percent(test['persistence_rel_l2'])}",
        "Correlation above 0.9": f"for {test['correlation_steps']:.1f} of {test['steps']} steps",
        "Drift of conserved means": ", ".join(f"{name}: at most {x:.1e}" for name, x in drifts),
        "Training": f"{results['parameters']:,} parameters, {results['updates']:,} updates in "
        f"{results['train_seconds']:.0f} s on {results['hardware']}",
    }
    yield (
        "<h2>Errors</h2><p>An error is the RMS error over the channel's deviation in training.</p>"
    )
    yield _table(rows)
    yield _figure(
        figures.error_spread(test, dt, labels.time),
        "Test forecasts, and the baselines' mean errors.",
    )
    for name, errors in test["error_by_parameter"].items():
        yield _figure(
            figures.error_against_parameter(name, errors), f"The test error against {name}."
        )
    if results["history"]:
        yield _figure(
            figures.training_curve(results["history"]), "The best validation is the one kept."
        )


def _examples(model: Surrogate, data: Trajectories, test: Mapping[str, Any]) -> Iterator[str]:
    steps, (dt, lengths, labels) = test["steps"], _physical_axes(data)
    moments = np.unique(np.ceil(steps * np.array([1 / steps, 0.25, 0.5, 1])).astype(int)).tolist()
    examples = {
        "A typical forecast": test["typical_window"],
        "The worst forecast": test["worst_window"],
    }
    for index, (title, window) in enumerate(list(examples.items())[: test["forecasts"]]):
        request, truth = read_forecasts(model, data, np.array([window]), steps)
        forecast = np.asarray(model.answer(request, steps).frames)
        error = metrics.error(forecast, truth, model.description.deviations or ())[0]
        yield (
            f"<h2>{title}</h2><p>Run {window[0]}, from frame {window[1]}: error "
            f"{percent(error)}.</p>"
        )
        shown = {"truth": truth[0], "forecast": forecast[0], "error": forecast[0] - truth[0]}
        channels = _shown_channels(model)
        for channel, label in channels.items():
            fields = {name: u[..., channel] for name, u in shown.items()}
            if data.ndim == 1:
                yield _figure(pictures.space_time(fields, label, dt, lengths, labels))
            else:
                rows = moments[-1:] if index else sorted({moments[0], moments[-1]})
                yield _figure(pictures.snapshots(fields, rows, label, lengths, labels))
        if not index:
            channel, label = next(iter(channels.items()))
            fields = {name: shown[name][..., channel] for name in ("truth", "forecast")}
            if data.ndim == 1:
                yield _figure(pictures.profiles(fields, moments, label, lengths, labels))
            yield _image(
                pictures.animation(pictures.sliced(fields)), "gif", f"An animation of {label}."
            )


def _statistics(model: Surrogate, data: Trajectories, splits: Splits) -> Iterator[str]:
    steps, lengths, channels = splits.horizon, model.description.lengths, _shown_channels(model)
    count = min(32, max(1, EXAMPLE_VALUES // (steps * data.frame_values)))
    request, truth = read_forecasts(model, data, subsample(splits.test.tile(steps), count), steps)
    # A manifold that stands alone may have had no training. The paper's trains with its model.
    is_trained = not model.network.has_own_manifold or model.config["manifold"]["steps"]
    forecast = model.answer(request, steps, extras=bool(is_trained))
    runs = {"truth": truth, "forecast": np.asarray(forecast.frames)}
    runs = {
        name: np.where(np.isnan(u), np.nanmean(truth, tuple(range(truth.ndim - 1))), u)[
            ..., list(channels)
        ]
        for name, u in runs.items()
    }
    names = list(channels.values())
    yield "<h2>Statistics</h2>"
    with_error = runs | {"error": runs["forecast"] - runs["truth"]}
    yield _figure(figures.spectra(with_error, names, lengths), "Spectra, over all steps.")
    yield _figure(figures.autocorrelations(runs, lengths), f"Of {names[0]}, over all steps.")
    if "latent" in forecast.extras and all(
        np.isfinite(x).all() for x in (forecast.frames, *forecast.extras.values())
    ):
        yield from _manifold(model, forecast)


def _manifold(model: Surrogate, forecast: Forecast) -> Iterator[str]:
    description, card, found = model.description, model.card, []
    part, frames = (
        description.normalisation.apply(np.asarray(x))
        for x in (forecast.extras["manifold"], forecast.frames)
    )
    yield f"<h2>The manifold</h2><p>{html.escape(card.manifold)}</p>"
    yield _figure(
        portraits.residual_decay(relative_residual(part, frames), card.switch),
        "What the manifold part misses of each forecast, relative to its variation in space.",
    )
    paths = np.asarray(forecast.extras["latent"])
    caption = "The manifold coordinate h of each forecast."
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
    steps = min(int(splits.test.steps.max()), 2000, LONG_RUN_VALUES // data.frame_values)
    if steps < 5 * splits.horizon:
        return
    dt, lengths, labels = _physical_axes(data)
    channel, label = next(iter(_shown_channels(model).items()))
    request, truth = read_forecasts(model, data, splits.test.tile(steps)[:1], steps)
    runs = {"truth": truth, "forecast": np.asarray(model.answer(request, steps).frames)}
    fields = {name: u[0, ..., channel] for name, u in runs.items()}
    yield f"<h2>One run of {steps:,} steps</h2>"
    if data.ndim == 1:
        yield _figure(pictures.space_time(fields, label, dt, lengths, labels))
    else:
        yield _figure(pictures.snapshots(fields, [steps // 2, steps], label, lengths, labels))
    if not model.network.domain.masked:
        late = {
            name: u[:, steps // 2 :: max(1, steps // 100), ..., [channel]]
            for name, u in runs.items()
        }
        yield _figure(figures.autocorrelations(late, lengths), "Over the second half of the run.")
    is_flame = data.case in SHIPPED and "beta" in SHIPPED[data.case].physics
    if is_flame and lengths:
        beta = request.inputs["beta"].item() if "beta" in request.inputs else data.physics["beta"]
        sizes = {name: statistics.front_size(u, beta, lengths[0])[0] for name, u in runs.items()}
        name = "front length" if data.ndim == 1 else "front area"
        yield _figure(figures.time_series(sizes, name), "Relative to a flat front.")
    sizes = {name: np.nanstd(u.reshape(steps, -1), axis=1) for name, u in fields.items()}
    yield _figure(figures.time_series(sizes, f"standard deviation of {label}"), "Over space.")


def _shown_channels(model: Surrogate) -> dict[int, str]:
    """The first few of those that are scored."""
    own = model.description
    scored = metrics.scored_channels(np.array(own.deviations), np.array(own.normalisation.scale))[0]
    return {int(channel): own.channels[channel] for channel in scored[:MOST_CHANNELS_SHOWN]}


def _physical_axes(data: Trajectories) -> tuple[float | None, figures.Lengths, pictures.Labels]:
    """The frame step, the lengths of the axes, and their labels, in the file's own units."""
    names, origins = [], []
    for axis in range(data.ndim):
        positions = data.positions(axis) if data.spacing else None
        units = f" ({positions.units})" if positions and positions.units else ""
        names.append(data.axis_name(axis) + units)
        origins.append(float(positions.values.min()) if positions else 0.0)
    dt, time = data.dt, "lead time"
    if dt and data.time_unit:
        count, unit = describe_step(dt, data.time_unit).split()
        dt, time = float(count), f"lead time ({unit.removesuffix('s')}s)"
    lengths = data.spacing and tuple(np.multiply(data.spacing, data.shape))
    return dt, lengths, pictures.Labels(tuple(names), tuple(origins), time)


def _table(rows: Mapping[str, str]) -> str:
    cells = (f"<tr><th>{html.escape(key)}<td>{html.escape(x)}" for key, x in rows.items() if x)
    return f"<table>{''.join(cells)}</table>"


def _figure(figure: Figure, caption: str = "") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=96)
    return _image(buffer.getvalue(), "png", caption)


def _image(content: bytes, kind: str, caption: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    caption = html.escape(caption)
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )
