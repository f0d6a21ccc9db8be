"""Figures of a manifold: the residual's decay, the latent portrait and the equilibria."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from imno_jax.analysis import statistics
from imno_jax.analysis.dynamics import Equilibrium
from imno_jax.analysis.figures import Lengths, draw_curves, in_percent, panels, plain
from imno_jax.core.errors import InputError

MOST_SHOWN = 6


def residual_decay(
    residuals: Float[np.ndarray, "batch time"], switch: float | None = None
) -> Figure:
    """Residuals by step, and the level at which a fast-forward leaves the full model."""
    figure, ((axes,),) = panels(1, 1, (5.4, 3.6))
    steps = np.arange(1, residuals.shape[1] + 1)
    axes.fill_between(
        steps, *np.percentile(residuals, [10, 90], axis=0), alpha=0.2, label="10% to 90%"
    )
    if switch is not None:
        axes.axhline(switch, color="grey", linestyle="--", label="switch")
    curves = {"median": (steps, np.median(residuals, axis=0))}
    draw_curves(axes, curves, xlabel="step", ylabel="residual")
    in_percent(axes)
    return figure


def latent_paths(
    latent: Float[np.ndarray, "batch time latent"], equilibria: Sequence[Equilibrium] = ()
) -> Figure:
    """Paths of h in their principal components (IMNO paper, figures 5 and 7)."""
    centre, directions, shares = statistics.principal_axes(latent)
    directions = np.pad(directions, ((0, 3 - len(shares)), (0, 0)))
    shares, paths = np.pad(shares, (0, 3 - len(shares))), (latent - centre) @ directions.T
    figure, (row,) = panels(1, 2, (5.4, 3.8))
    for axes, other in zip(row, (1, 2), strict=True):
        x, y = paths[..., 0], paths[..., other]
        axes.plot(x.T, y.T, linewidth=0.9, alpha=0.5)
        axes.plot(x[:, 0], y[:, 0], "o", color="grey", markersize=3, label="first step")
        if not equilibria:
            axes.plot(x[:, -1], y[:, -1], "x", color="black", markersize=5, label="last step")
        for index, point in enumerate(equilibria[:MOST_SHOWN]):
            place = (directions @ (point.h - centre))[[0, other]]
            face, ink = ("black", "white") if point.stable else ("white", "black")
            axes.plot(*place, "o", color=face, markeredgecolor="black", markersize=13)
            axes.text(*place, _letter(index), color=ink, size=9, ha="center", va="center_baseline")
        axes.set_xlabel(f"component 1 ({shares[0]:.0%} of the variance)")
        axes.set_ylabel(f"component {other + 1} ({shares[other]:.0%})")
        axes.spines[["top", "right"]].set_visible(False)
    row[0].legend(frameon=False)
    return figure


def equilibrium_states(
    equilibria: Sequence[Equilibrium], label: str = "u", lengths: Lengths = None
) -> Figure:
    """The first channel of each, lettered as in `latent_paths`."""
    if not equilibria:
        raise InputError("There are no equilibria to draw.")
    shown = equilibria[:MOST_SHOWN]
    figure, (row,) = panels(1, len(shown), (3.0, 2.6), sharey=True)
    for index, (axes, point) in enumerate(zip(row, shown, strict=True)):
        u, size = point.state[..., 0], lengths or point.state.shape[:-1]
        if u.ndim == 1:
            axes.plot(np.arange(len(u)) * size[0] / len(u), u)
            axes.set(xlabel="x", ylabel="" if index else plain(label))
            axes.spines[["top", "right"]].set_visible(False)
        else:
            u = u[..., u.shape[-1] // 2] if u.ndim == 3 else u
            image = axes.imshow(u.T, origin="lower", extent=(0, size[0], 0, size[1]), cmap="RdBu_r")
            figure.colorbar(image, label=plain(label))
        speed = ", speed " + ", ".join(f"{x:.3g}" for x in point.speed) if point.speed.any() else ""
        axes.set_title(
            f"{_letter(index)}: {'stable' if point.stable else 'unstable'}{speed}", size=11
        )
    return figure


def _letter(index: int) -> str:
    return chr(ord("A") + index)
