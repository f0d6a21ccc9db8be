"""The tables of times. Each function yields the rows of one."""

from imno_jax.core.errors import percent
from imno_jax.core.files import read_json

from .results import RESULTS, figures

GOALS = {"training": 4, "rollout": 5, "data": 2, "time": 100}


def timings(part):
    return read_json(RESULTS / f"speed/{part}.json")


def operators(part="operators"):
    yield "Work", "Ours, s", "Peer, s", "Ratio", "Goal", "Matrix rate", "Compiling, s", "Memory, MB"
    for x in timings(part):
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


def sizes():
    return operators("sizes")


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
    yield "Case", "Published", "With the flow", "Network alone", "Peer", "Ratios"
    for x in timings("learning"):
        ours = [(x["ours_s"], x["ours_error"]), (x["network_s"], x["network_error"])]
        flow, network, *peer = (
            f"{percent(error)} after {seconds:,.0f} s"
            for seconds, error, *_ in ours + x["peer_runs"][-2:]
        )
        ratios = figures(x["peer_s"] / seconds for seconds, _ in ours)
        yield (
            f"`{x['name'].split()[-1]}`",
            percent(x["target"]),
            flow,
            network,
            "; ".join(peer),
            ratios,
        )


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
        if "ours_first_s" in x:
            pairs = ((x[f"ours_{key}"], x[f"peer_{key}"]) for key in ("first_s", "s"))
            yield f"`{x['name']}`", *(f"{ours:.1f} ({theirs:.1f})" for ours, theirs in pairs)


def first_updates():
    yield "From the prompt to the", "Seconds", "Version 0.1.0, to its network's", "Ratio"
    for x in timings("commands"):
        if "ours_first_s" not in x:
            times = x["ours_s"], x["peer_s"], x["peer_s"] / x["ours_s"]
            yield x["name"], *(f"{each:.1f}" for each in times)


def shipped():
    yield "Case", "Forecasts", "Model, s", "Solver, s", "Ratio"
    for x in timings("shipped"):
        times = x["ours_s"], x["peer_s"], x["peer_s"] / x["ours_s"]
        size = f"{x['batch']} of {x['steps']} steps"
        yield f"`{x['name'].split()[-1]}`", size, *(figures([each]) for each in times)


def large():
    yield "Grid", "Budget, min", "Taken, min", "Peak, GB", "Updates", "Error", "Persistence", "DMD"
    for x in sorted(timings("large"), key=lambda x: (x["name"].count("x"), x["name"])):
        errors = x["error"], x["baselines"]["persistence"], x["baselines"]["dmd"]
        sizes = f"{x['ours_s'] / 60:.1f}", f"{x['peak_gb']:.1f}", f"{x['updates']:,}"
        yield x["name"], x["minutes"], *sizes, *map(percent, errors)
