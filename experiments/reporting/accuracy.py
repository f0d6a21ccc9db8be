"""The tables of errors. Each function yields the rows of one."""

from imno_jax.core.errors import percent
from imno_jax.core.files import read_json
from imno_jax.workflows.papers import published

from .results import RESULTS, by_case, figures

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


def families(cases=("burgers", "ks_8pi", "flame_ks_10")):
    results = {case: x for case, x in by_case("families").items() if case in cases}
    yield "Model", *(f"`{case}`" for case in results)
    for name in results[cases[0]]:
        cells = (f"{percent(x[name]['error'])} ({x[name]['updates']:,})" for x in results.values())
        yield name if " " in name else f"`{name}`", *cells


def turbulence():
    return families(["kolmogorov_turbulent"])
