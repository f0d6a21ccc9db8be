"""Write the docs' tables and stability figures from results/: python experiments/tables.py.

A page marks the place of a table with <!-- table: NAME --> and <!-- end -->.
"""

import re
from pathlib import Path

import numpy as np

from imno_jax import CASES
from imno_jax.analysis.figures import draw_curves, panels
from imno_jax.core.errors import percent
from imno_jax.core.files import read_json
from imno_jax.workflows.papers import published

RESULTS = Path(__file__).parent / "results"
DOCS = RESULTS.parent.parent / "docs"
PAGES = [DOCS.parent / "README.md", *(DOCS / f"{x}.md" for x in ("results", "manifold", "speed"))]
HEADLINES = ("burgers", "ks_8pi", "cns_1d", "kolmogorov", "flame_ks_10", "flame_ms_40")
PROBLEMS = {
    "heater": "A rod with a heater and a wall temperature as signals",
    "block": "Dye round a block that differs between runs; three steady fields",
    "wave": "Waves in a box with a mask; only the displacement",
    "ks_param": "Kuramoto-Sivashinsky at five ν; 20 steps at ν = 0.7, 0.9, 1.3",
    "era5": "Measured hourly temperature; the time of day",
    "cavity": "A lid-driven cavity, at Reynolds numbers between those of training",
    "dam_break": "Shallow water between walls; three channels",
    "reactor": "A tubular reactor with a signal and a parameter",
}
SINGLE = "60 frames after the first 70%"
FRESH = "50 steps of four fresh runs"
FLOWS = {
    "KS": ("`KS.mat`, one run", SINGLE),
    "KdV": ("`KdV.mat`, one run", SINGLE),
    "NLS": ("`NLS.mat`, one complex run", SINGLE),
    "noisy": ("Kuramoto-Sivashinsky, one run with 3% noise", "20 steps from clean states"),
    "flame_ks_10": ("KS flames at five β from 6 to 24", "20 steps, at the worst of nine β"),
    "flame_ms_10": ("MS flames at six β from 6.7 to 40", "20 steps, at the worst of eleven β"),
    "cahn_hilliard": ("Cahn-Hilliard in 2D, five runs", FRESH),
    "ginzburg_landau": ("Complex Ginzburg-Landau, five runs", FRESH),
    "fitzhugh_nagumo": ("FitzHugh-Nagumo in 2D, five runs", FRESH),
    "swift_hohenberg": ("Swift-Hohenberg in 2D, five runs", FRESH),
    "gray_scott": ("Gray-Scott in 2D, five runs", FRESH),
}
INEXPRESSIBLE = {
    "budworm": "The budworm's reaction, with u² / (1 + u²)",
    "saturating": "The reaction sin 3u - u / (1 + u²)",
    "burgers_sharp": "`burgers_sharp`, whose shocks the grid does not resolve",
    "under_resolved": "`kolmogorov_turbulent` on 32² points",
    "winds": "Measured monthly winds, declared periodic",
    "white_noise": "White noise",
}
APEBENCH = {
    "1d_diff_burgers": "1.3e-02",
    "1d_diff_kdv": "1.2e-02",
    "1d_diff_ks": "5.1e-02",
    "1d_diff_ks_cons": "2.4e-01",
    "2d_diff_burgers": "5.3e-02",
    "2d_diff_ks": "2.0e-01",
    "2d_phy_gs_type": "5.5e-02",
    "2d_phy_kolm_flow": "6.9e-01",
    "2d_phy_kolm_flow_64": "4.3e-01",
    "3d_diff_burgers": "1.5e-01",
    "3d_diff_ks": "3.7e-01",
    "3d_phy_gs_type": "5.2e-02",
    "3d_phy_sh": "4.9e-02",
}
GOALS = {"training": 4, "rollout": 5, "data": 2, "time": 100}


def by_case(folder, suffix=""):
    files = {case: RESULTS / folder / f"{case}{suffix}.json" for case in CASES}
    return {case: read_json(file) for case, file in files.items() if file.exists()}


def timings(part):
    return read_json(RESULTS / f"speed/{part}.json")


def figures(values, digits=2):
    return (
        ", ".join(np.format_float_positional(x, digits, False, False, "-") for x in values)
        or "none"
    )


def errors(run, horizons):
    return [100 * run["test"]["rel_l2_up_to_step"][steps - 1] for steps in horizons]


def accuracy():
    yield (
        "Case",
        "Steps",
        "Published, %",
        "Ours, %",
        "Times lower",
        "Median, %",
        "Parameters",
        "Minutes",
    )
    for case, run in by_case("zoo", "-0").items():
        theirs = published(case)
        horizons = list(theirs) or [run["test"]["steps"] // 2, run["test"]["steps"]]
        ours = errors(run, horizons)
        yield (
            f"`{case}`",
            figures(horizons),
            figures(theirs.values(), 4),
            figures(ours),
            figures(a / b for a, b in zip(theirs.values(), ours, strict=False)),
            figures([100 * run["test"]["median_rel_l2"]]),
            f"{run['parameters']:,}",
            f"{run['train_seconds'] / 60:.1f}",
        )


def problems():
    yield "Problem", "What it has", "Default", "Minutes", "DMD", "U-Net at equal time"
    for name, features in PROBLEMS.items():
        runs = read_json(RESULTS / f"problems/{name}.json")
        default, dmd, unet = (problem_error(runs.get(x)) for x in ("default", "dmd", "unet"))
        yield f"`{name}`", features, default, f"{runs['default']['seconds'] / 60:.1f}", dmd, unet


def problem_error(run):
    if run is None:
        return ""
    if "rmse" in run:
        return f"{run['rmse']:.2f} K"
    if "by_viscosity" in run:
        return ", ".join(percent(run["by_viscosity"][nu]) for nu in ("0.7", "0.9", "1.3"))
    return "diverged" if run["diverged"] else percent(run["rel_l2"])


def public_files():
    yield "File", "Steps", "Test error", "Persistence", "Time mean", "DMD", "Minutes"
    for file in sorted(RESULTS.glob("public/*.json"), key=lambda x: x.stem.lower()):
        run = read_json(file)
        found = map(percent, (run["error"], *run["baselines"].values()))
        yield f"`{file.stem}`", str(run["steps"]), *found, f"{run['seconds'] / 60:.1f}"


def flow_results(names):
    return {name: read_json(RESULTS / f"flows/{name}.json") for name in names}


def flows():
    yield "Data", "Scored on", "Error", "Worst coefficient", "Seconds"
    for name, run in flow_results(FLOWS).items():
        worst = percent(run["coefficient_error"]) if "coefficient_error" in run else ""
        yield *FLOWS[name], percent(run["rel_l2"]), worst, f"{run['seconds']:.0f}"


def inexpressible():
    yield "Data", "Equation claimed", "Flow", "Seconds"
    for name, run in flow_results(INEXPRESSIBLE).items():
        claimed = "yes" if run["claimed"] else "no"
        yield INEXPRESSIBLE[name], claimed, run["flow"], f"{run['seconds']:.0f}"


def few_runs():
    yield "Runs", "Noise", "Default", "Network alone", "FNO"
    for runs, noise in [(1, 0), (10, 0), (1000, 0), (10, 0.01), (10, 0.1)]:
        each = (
            read_json(RESULTS / f"few_runs/{x}-{runs}-{noise:g}.json")
            for x in ("default", "network", "fno")
        )
        yield (
            f"{runs:,}",
            f"{noise:.0%}",
            *(f"{percent(x['rel_l2'])} ({x['seconds']:.0f} s)" for x in each),
        )


def sindy():
    yield "Data", "Ours", "PySINDy"
    for name, run in read_json(RESULTS / "sindy.json").items():
        yield name, *(f"{percent(x['error'])} ({x['false_terms']})" for x in run.values())


def defaults():
    yield "Case", "Model", "Test error", "Shipped", "Minutes", "Diverged", "Long runs"
    for case, run in by_case("defaults").items():
        late = f"pattern {percent(run['pattern_error'])}" if "pattern_error" in run else ""
        if gaps := run.get("gaps"):
            late = f"RMS {gaps['rms']:.1%}, autocorrelation {gaps['autocorrelation']:.3f}"
        if own := run.get("solver_in_float32"):
            late += f" (solver in float32: {own['rms']:.1%}, {own['autocorrelation']:.3f})"
        errors = list(run["errors"].values())[-1], by_case("zoo", "-0")[case]["test"]["rel_l2"]
        yield (
            f"`{case}`",
            run["chosen"].split(",")[0].removeprefix("the "),
            *map(percent, errors),
            f"{run['seconds'] / 60:.1f}",
            f"{run['diverged']} of {run['runs']}",
            late,
        )


def apebench_headlines():
    return (row[:3] for row in apebench() if row[1])


def apebench():
    yield "Scenario", "Best published", "imno-jax", "Seconds"
    for file in sorted(RESULTS.glob("apebench/*.json")):
        run, (dimension, name) = read_json(file), file.stem.split("_", 1)
        best = APEBENCH.get(file.stem, "")
        yield f"{dimension.upper()} `{name}`", best, f"{run['error']:.1e}", f"{run['seconds']:.0f}"


def coverage():
    yield "Case", "Under the expected error", "At the worst and the best lead time"
    for case, run in by_case("coverage").items():
        yield f"`{case}`", f"{run['share']:.0%}", f"{run['least']:.0%}, {run['most']:.0%}"


def headlines():
    yield "Case", "Steps", "Best in the papers", "imno-jax", "Minutes on one core"
    for case in HEADLINES:
        run, (steps, theirs) = by_case("zoo", "-0")[case], max(published(case).items())
        ours = figures(errors(run, [steps]))
        yield f"`{case}`", steps, f"{theirs}%", f"{ours}%", f"{run['train_seconds'] / 60:.0f}"


def seeds():
    yield "Case", "Steps", "Each seed's error, %"
    for case in by_case("zoo", "-1"):
        runs = map(read_json, sorted(RESULTS.glob(f"zoo/{case}-*.json")))
        each = (figures(errors(run, published(case))) for run in runs)
        yield f"`{case}`", figures(published(case)), "; ".join(each)


def other_solver():
    yield "Model", "Trajectories", "Steps", "Error", "Median"
    for case, x in read_json(RESULTS / "pdebench.json").items():
        yield (
            f"`{case}`",
            x["forecasts"],
            x["steps"],
            percent(x["rel_l2"]),
            percent(x["median_rel_l2"]),
        )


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


def families(cases=("burgers", "ks_8pi", "flame_ks_10")):
    results = {case: x for case, x in by_case("families").items() if case in cases}
    yield "Model", *(f"`{case}`" for case in results)
    for name in results[cases[0]]:
        cells = (f"{percent(x[name]['error'])} ({x[name]['updates']:,})" for x in results.values())
        yield name if " " in name else f"`{name}`", *cells


def turbulence():
    return families(["kolmogorov_turbulent"])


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


def operators():
    yield "Work", "Ours, s", "Peer, s", "Ratio", "Goal", "Matrix rate", "Compiling, s", "Memory, MB"
    for x in timings("operators") + timings("sizes"):
        yield (
            x["name"],
            *(figures([x[key]], 3) for key in ("ours_s", "peer_s")),
            f"{x['peer_s'] / x['ours_s']:.1f}",
            GOALS[x["name"].replace(",", "").split()[0]],
            f"{x['share_of_matrix_rate']:.0%}",
            *(
                f"{x[f'ours_{key}']:.0f}, {x[f'peer_{key}']:.0f}"
                for key in ("compile_s", "peak_mb")
            ),
        )


def solvers():
    yield "Work", "Ours, s", "Peer, s", "Ratio", "Goal", "Errors", "The peer's settings"
    for x in timings("solvers"):
        times = (figures([x[key]]) for key in ("ours_s", "peer_s"))
        ratio = x["peer_s"] / x["ours_s"]
        both = f"{x['ours_error']:.0e}, {x['peer_error']:.0e}"
        yield (
            x["name"].split(", ", 1)[1],
            *times,
            f"{ratio:.1f}",
            GOALS["data"],
            both,
            x["peer"].split(", ", 1)[1],
        )


def learning():
    yield "Case", "Published", "Ours", "Peer", "Ratio"
    for x in timings("learning"):
        sides = (
            f"{percent(x[f'{side}_error'])} after {x[f'{side}_s']:.0f} s "
            f"and {x[f'{side}_updates']:,} updates"
            for side in ("ours", "peer")
        )
        ratio = "over " * (x["peer_error"] > x["target"]) + figures([x["peer_s"] / x["ours_s"]])
        yield f"`{x['name'].split()[-1]}`", percent(x["target"]), *sides, ratio


def scaling():
    yield "Work", "Times as long"
    for x in timings("scaling"):
        yield x["name"], f"{x['ours_s'] / x['peer_s']:.1f}"


def models():
    yield "Model", "Rollout, s", "Compiling, s", "Million operations a frame"
    for x in timings("models"):
        sizes = x["ours_s"], x["ours_compile_s"], x["operations"] / 1e6
        yield f"`{x['name'].split()[-1]}`", *(figures([size]) for size in sizes)


def commands():
    yield "Command", "First time, s", "Again, s"
    for x in timings("commands"):
        yield f"`{x['name']}`", f"{x['ours_first_s']:.1f}", f"{x['ours_s']:.1f}"


def filled(page):
    def table(match):
        head, *rows = (f"| {' | '.join(map(str, row))} |" for row in globals()[match[1]]())
        lines = [head, "|---" * (head.count("|") - 1) + "|", *rows]
        return "\n".join([f"<!-- table: {match[1]} -->", *lines, "<!-- end -->"])

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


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


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
    draw("variation", "step", "RMS about the spatial mean")
    draw("autocorrelation", "distance (cells)", "autocorrelation")
