"""Pictures of fields. Each takes named trajectories of one channel, as (time, *space).

All share the first entry's colour scale, except one called "error", which gets its own.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from imno_jax.analysis.figures import Lengths, draw_curves, panels, plain

Fields = Mapping[str, np.ndarray]


class Labels(NamedTuple):
    """The name of each spatial axis with its first coordinate, and the name of time."""

    names: tuple[str, ...] = ("x", "y", "z")
    origins: tuple[float, ...] = (0.0, 0.0, 0.0)
    time: str = "time"


PLAIN = Labels()


def sliced(fields: Fields) -> Fields:
    """3D fields on the plane that halves their last axis. Others stay as they are."""
    return {name: u[..., u.shape[-1] // 2] if u.ndim == 4 else u for name, u in fields.items()}


def _span(axis: int, points: int, lengths: Lengths, labels: Labels) -> tuple[float, float]:
    """From the edge of the first cell to that of the last."""
    length = lengths[axis] if lengths else points
    start = labels.origins[axis] - length / points / 2
    return start, start + length


def _name(axis: int, lengths: Lengths, labels: Labels) -> str:
    return plain(labels.names[axis] + ("" if lengths else " (points)"))


def _colours(name: str, fields: Fields, frame: Any = ...) -> dict[str, Any]:
    values = (fields[name] if name == "error" else next(iter(fields.values())))[frame]
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.001, 0.999]) if values.size else (0, 1)
    if low == high and name != "error":  # a constant lies in the middle of its scale
        low, high = np.array([-1, 1]) * (0.01 * abs(low) or 1) + low
    if name == "error" or low < 0 < high:  # white is zero
        size = max(-low, high, 1e-30)
        return {"cmap": "PuOr_r" if name == "error" else "RdBu_r", "norm": Normalize(-size, size)}
    return {"cmap": "viridis", "norm": Normalize(low, high)}


def space_time(
    fields: Fields,
    label: str = "u",
    dt: float | None = None,
    lengths: Lengths = None,
    labels: Labels = PLAIN,
) -> Figure:
    """1D trajectories side by side, with time upwards (IMNO paper, figures 3, 4, 6 and 8)."""
    figure, (row,) = panels(1, len(fields), (2.9, 3.3), sharey=True)
    images = {}
    for axes, (name, u) in zip(row, fields.items(), strict=True):
        times = np.array([0.5, len(u) + 0.5]) * (dt or 1)
        extent = (*_span(0, u.shape[1], lengths, labels), *times)
        images[name] = axes.imshow(
            u,
            origin="lower",
            aspect="auto",
            extent=extent,
            interpolation="nearest",
            **_colours(name, fields),
        )
        axes.set(title=plain(name), xlabel=_name(0, lengths, labels))
    row[0].set_ylabel(plain(labels.time) if dt else "step")
    shared = [axes for axes, name in zip(row, fields, strict=True) if name != "error"]
    figure.colorbar(next(iter(images.values())), ax=shared, pad=0.015)
    figure.suptitle(plain(label), x=0, ha="left", weight="bold")
    if "error" in images:
        figure.colorbar(images["error"], ax=images["error"].axes)
    return figure


def snapshots(
    fields: Fields,
    steps: Sequence[int],
    label: str = "u",
    lengths: Lengths = None,
    labels: Labels = PLAIN,
) -> Figure:
    """2D fields, a row for each step (IMNO paper, figures 9 to 11; flame paper, figure 9).

    Index 0 of a trajectory is step 1. Each row has its own scale, so that decay hides nothing.
    3D fields are `sliced`.
    """
    if next(iter(fields.values())).ndim == 4:
        label, fields = f"{label}, halfway along {labels.names[2]}", sliced(fields)
    shape = next(iter(fields.values())).shape[1:]
    extent = (*_span(0, shape[0], lengths, labels), *_span(1, shape[1], lengths, labels))
    ratio = (extent[3] - extent[2]) / (extent[1] - extent[0])
    size = 3.5, 0.6 + 2.2 * np.clip(ratio, 0.6, 1.3)
    figure, grid = panels(len(steps), len(fields), size, sharex=True, sharey=True)
    for row, step in zip(grid, steps, strict=True):
        for index, (axes, (name, u)) in enumerate(zip(row, fields.items(), strict=True)):
            colours = _colours(name, fields, step - 1)
            image = axes.imshow(
                u[step - 1].T, origin="lower", extent=extent, aspect="auto", **colours
            )
            axes.set(title=plain(name) if step == steps[0] else "", facecolor="silver")
            axes.set_xlabel(_name(0, lengths, labels) if step == steps[-1] else "")
            if name == "error" or index == len(fields) - 1 - ("error" in fields):
                figure.colorbar(image, ax=axes)
        row[0].set_ylabel(f"step {step}")
    figure.supylabel(_name(1, lengths, labels), size="medium")
    figure.suptitle(plain(label), x=0, ha="left", weight="bold")
    return figure


def profiles(
    fields: Fields,
    steps: Sequence[int],
    label: str = "u",
    lengths: Lengths = None,
    labels: Labels = PLAIN,
) -> Figure:
    """1D fields on top of each other, a panel for each step (flame paper, figure 4)."""
    figure, (row,) = panels(1, len(steps), (2.9, 2.6))
    for axes, step in zip(row, steps, strict=True):
        points = next(iter(fields.values())).shape[1]
        x = labels.origins[0] + np.arange(points) * (lengths[0] / points if lengths else 1)
        curves = {name: (x, u[step - 1]) for name, u in fields.items()}
        draw_curves(axes, curves, title=f"step {step}", xlabel=_name(0, lengths, labels))
        axes.get_legend().remove()
    row[0].set_ylabel(plain(label))
    figure.legend(
        *row[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=len(fields),
        frameon=False,
    )
    return figure


def animation(fields: Fields, most_frames: int = 60) -> bytes:
    """A looping GIF of the trajectories side by side: curves in 1D, images in 2D.

    It is drawn with Pillow, in a hundredth of the time that Matplotlib takes.
    """
    first = next(iter(fields.values()))
    width = 260
    height = (
        160 if first.ndim == 2 else int(260 * np.clip(first.shape[2] / first.shape[1], 0.25, 2))
    )
    margin = 24
    colours = {name: _colours(name, fields) for name in fields}
    pictures = []
    for frame in np.unique(np.linspace(0, len(first) - 1, most_frames).round().astype(int)):
        picture = Image.new("RGB", ((width + margin) * len(fields), height + 2 * margin), "white")
        pen = ImageDraw.Draw(picture)
        for index, (name, u) in enumerate(fields.items()):
            left = index * (width + margin) + margin // 2
            level = np.nan_to_num(np.asarray(colours[name]["norm"](u[frame]))).clip(-0.1, 1.1)
            if first.ndim == 2:
                x = left + np.linspace(0, width, len(level))
                y = margin + height * (1.1 - level) / 1.2
                pen.rectangle((left, margin, left + width, margin + height), outline="lightgrey")
                pen.line(
                    list(zip(x, y, strict=True)), fill="#1f77b4" if index else "black", width=2
                )
            else:
                pixels = colormaps[colours[name]["cmap"]](level.T[::-1], bytes=True)
                pixels[np.isnan(u[frame]).T[::-1]] = 192  # silver, as in the snapshots
                picture.paste(
                    Image.fromarray(pixels).resize(
                        (width, max(1, height)), Image.Resampling.NEAREST
                    ),
                    (left, margin),
                )
            pen.text((left, 4), f"{name}, step {frame + 1}", fill="black", font_size=14)
        pictures.append(picture.quantize(method=Image.Quantize.FASTOCTREE))
    buffer = io.BytesIO()
    pictures[0].save(buffer, "GIF", save_all=True, append_images=pictures[1:], duration=120, loop=0)
    return buffer.getvalue()
