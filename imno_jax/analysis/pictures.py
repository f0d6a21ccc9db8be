"""Pictures of fields. Each takes named trajectories of one channel, as (time, *space).

All share the first entry's colour scale, except one called "error", which gets its own.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from imno_jax.analysis.figures import Lengths, draw_curves, panels, plain

Fields = Mapping[str, np.ndarray]


def _colours(name: str, fields: Fields, frame: Any = ...) -> dict[str, Any]:
    values = (fields[name] if name == "error" else next(iter(fields.values())))[frame]
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.001, 0.999]) if values.size else (0, 1)
    if name == "error" or low < 0 < high:  # white is zero
        size = max(-low, high, 1e-30)
        return {"cmap": "PuOr_r" if name == "error" else "RdBu_r", "norm": Normalize(-size, size)}
    return {"cmap": "viridis", "norm": Normalize(low, high)}


def space_time(
    fields: Fields, label: str = "u", dt: float | None = None, lengths: Lengths = None
) -> Figure:
    """1D trajectories side by side, with time upwards (IMNO paper, figures 3, 4, 6 and 8)."""
    figure, (row,) = panels(1, len(fields), (2.9, 3.3), sharey=True)
    images = {}
    for axes, (name, u) in zip(row, fields.items(), strict=True):
        times = np.array([0.5, len(u) + 0.5]) * (dt or 1)
        extent = (0, lengths[0] if lengths else u.shape[1], *times)
        images[name] = axes.imshow(
            u,
            origin="lower",
            aspect="auto",
            extent=extent,
            interpolation="nearest",
            **_colours(name, fields),
        )
        axes.set(title=plain(name), xlabel="x" if lengths else "point")
    row[0].set_ylabel("time" if dt else "step")
    shared = [axes for axes, name in zip(row, fields, strict=True) if name != "error"]
    figure.colorbar(next(iter(images.values())), ax=shared, pad=0.015)
    figure.suptitle(plain(label), x=0, ha="left", weight="bold")
    if "error" in images:
        figure.colorbar(images["error"], ax=images["error"].axes)
    return figure


def snapshots(
    fields: Fields, steps: Sequence[int], label: str = "u", lengths: Lengths = None
) -> Figure:
    """2D fields, a row for each step (IMNO paper, figures 9 to 11; flame paper, figure 9).

    Index 0 of a trajectory is step 1. Each row has its own scale, so that decay hides nothing.
    """
    figure, grid = panels(len(steps), len(fields), (2.8, 2.2))
    for row, step in zip(grid, steps, strict=True):
        for index, (axes, (name, u)) in enumerate(zip(row, fields.items(), strict=True)):
            width, height = lengths or u.shape[1:]
            colours = _colours(name, fields, step - 1)
            image = axes.imshow(
                u[step - 1].T, origin="lower", extent=(0, width, 0, height), **colours
            )
            axes.set(xticks=[], yticks=[], title=plain(name) if step == steps[0] else "")
            if name == "error" or index == len(fields) - 1 - ("error" in fields):
                figure.colorbar(image, ax=axes)
        row[0].set_ylabel(f"step {step}")
    figure.suptitle(plain(label), x=0, ha="left", weight="bold")
    return figure


def profiles(
    fields: Fields, steps: Sequence[int], label: str = "u", lengths: Lengths = None
) -> Figure:
    """1D fields on top of each other, a panel for each step (flame paper, figure 4)."""
    figure, (row,) = panels(1, len(steps), (2.9, 2.6))
    for axes, step in zip(row, steps, strict=True):
        points = next(iter(fields.values())).shape[1]
        x = np.arange(points) * (lengths[0] / points if lengths else 1)
        curves = {name: (x, u[step - 1]) for name, u in fields.items()}
        draw_curves(axes, curves, title=f"step {step}", xlabel="x" if lengths else "point")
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
    width, height, margin = (
        260,
        160 if first.ndim == 2 else 260 * first.shape[2] // first.shape[1],
        24,
    )
    colours = {name: _colours(name, fields) for name in fields}
    pictures = []
    for frame in np.unique(np.linspace(0, len(first) - 1, most_frames).round().astype(int)):
        picture = Image.new("RGB", ((width + margin) * len(fields), height + 2 * margin), "white")
        pen = ImageDraw.Draw(picture)
        for index, (name, u) in enumerate(fields.items()):
            left = index * (width + margin) + margin // 2
            level = np.nan_to_num(np.asarray(colours[name]["norm"](u[frame]))).clip(-0.1, 1.1)
            if first.ndim == 2:
                x, y = (
                    left + np.linspace(0, width, len(level)),
                    margin + height * (1.1 - level) / 1.2,
                )
                pen.rectangle((left, margin, left + width, margin + height), outline="lightgrey")
                pen.line(
                    list(zip(x, y, strict=True)), fill="#1f77b4" if index else "black", width=2
                )
            else:
                pixels = colormaps[colours[name]["cmap"]](level.T[::-1], bytes=True)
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
