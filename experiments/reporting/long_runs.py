"""The tables and figures of long runs and of the manifold. Each function yields the rows of one."""

import numpy as np

from imno_jax.analysis.figures import draw_curves, panels
from imno_jax.core.errors import percent

from .results import DOCS, by_case, figures


def stability():
    yield (
        "Case",
        "Diverged",
        "Peak over the data's",
        "At the bound",
        "RMS",
        "Front",
        "Autocorrelation",
    )
    for case, x in by_case("stability").items():
        forms = {"rms": ".1%", "front": ".1%", "autocorrelation": ".3f"}
        gaps = [
            f"{x['gaps'][key]:{form}} ({x['spread'][key]:{form}})"
            if key in x.get("gaps", {})
            else ""
            for key, form in forms.items()
        ]
        diverged = f"{x['diverged']} of {x['runs']}"
        yield (
            f"`{case}`",
            diverged,
            f"{x['peak_over_data']:.2f}",
            f"{x['share_at_bound']:.1%}",
            *gaps,
        )


def sensitivity():
    results = {case: x for case, x in by_case("sensitivity").items() if "shares" in x}
    yield "Share of the model's error", *(f"`{case}`" for case in results)
    for row, share in enumerate(results["flame_ms_10"]["shares"]):
        gaps = (x["rms_gaps"][row] for x in results.values())
        yield f"{share:.1%}", *("a run diverges" if gap is None else f"{gap:+.1%}" for gap in gaps)


def fast_forward():
    yield "Case", "Full model", "Solver", "Fast-forward", "Over the model", "Over the solver"
    for case, x in by_case("manifolds").items():
        fast = x["fast_s"], x["settled_s"], x["fast_every_100_s"]
        ratios = (figures((x[key] / each for each in fast), 3) for key in ("full_s", "solver_s"))
        yield (
            f"`{case}`",
            *(f"{figures(t)} s" for t in ([x["full_s"]], [x["solver_s"]], fast)),
            *ratios,
        )


def manifold_errors():
    yield "Case", "Steps", "Full model", "Fast-forward", "20 settled steps", "Dimension"
    for case, x in by_case("manifolds").items():
        pairs = (
            f"{percent(x[k]['mean'])} ({percent(x[k]['median'])})"
            for k in ("full", "fast", "settled")
        )
        yield f"`{case}`", x["steps"], *pairs, x["dimension"]


def equilibria():
    yield "Case", "Unstable directions", "Distance from the solver's", "Speed", "The solver's speed"
    for case, results in by_case("manifolds").items():
        for x in results.get("equilibria", []):
            speeds = (f"{round(x[key], 4) + 0:.4f}" for key in ("speed", "solver_speed"))
            found = (percent(x["distance"]), *speeds) if x["confirmed"] else ("not found", "", "")
            yield f"`{case}`", x["unstable_directions"], *found


def draw(key, xlabel, ylabel):
    results = {case: x for case, x in by_case("stability").items() if key in x}
    figure, grid = panels(-(-len(results) // 4), 4, (3.0, 2.1))
    for axes, (case, x) in zip(grid.ravel(), results.items(), strict=False):
        unit = x["every"] if key == "variation" else 1
        named = {"truth": x[key]["solver"], "model": x[key]["model"]}
        draw_curves(
            axes,
            {k: (unit * np.arange(len(y)), np.array(y, float)) for k, y in named.items()},
            title=case,
        )
        axes.get_legend().remove()
        if key == "variation":
            axes.set_ylim(bottom=0)
    for axes in grid.ravel()[len(results) :]:
        axes.remove()
    figure.supxlabel(xlabel)
    figure.supylabel(ylabel)
    figure.legend(
        grid[0, 0].lines, ["solver", "model"], loc="outside upper center", ncols=2, frameon=False
    )
    figure.savefig(DOCS / f"figures/long-run-{key}.png", dpi=80)
