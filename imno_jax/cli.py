"""The `imno` command. Each subcommand imports only what it needs, to start quickly."""

import argparse
import gc
import logging
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from imno_jax.core.config import Config, DataConfig, load_config_file
from imno_jax.core.errors import DivergenceError, InputError

MODEL_HELP = "a run's folder, a model file, or the name of a case for its shipped model"


def main(arguments: Sequence[str] | None = None) -> int:
    logger = logging.getLogger("imno_jax")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed
    gc.set_threshold(100_000)  # the collector would keep scanning all that JAX imports
    try:
        options, rest = _parser().parse_known_args(arguments)
        settings = parse_settings(rest)
        if settings and options.command in (_card, _compare):
            raise InputError("This command takes no settings.")
        from imno_jax.core.devices import start

        start(all_cores=options.command not in (_predict, _inspect))
        options.command(options, settings)
    except (InputError, DivergenceError, OSError, MemoryError) as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 130
    finally:
        logger.handlers = []
    return 0


def parse_settings(arguments: Sequence[str]) -> dict[str, str]:
    """`--config.KEY=VALUE` or `--config.KEY VALUE`, as ml_collections writes them."""
    settings, remaining = {}, iter(arguments)
    for argument in remaining:
        if not argument.startswith("--config."):
            raise InputError(
                f"Unknown argument {argument}. Settings are written --config.KEY=VALUE."
            )
        key, equals, value = argument.removeprefix("--config.").partition("=")
        settings[key] = value if equals else next(remaining, "true")
    return settings


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "imno", description="Learn fast surrogates of dissipative PDEs.", allow_abbrev=False
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, *, writes: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            function.__name__.lstrip("_"),
            help=function.__doc__,
            description=function.__doc__,
            epilog="Give any setting as --config.KEY=VALUE, such as --config.data.time_stride=5.",
            allow_abbrev=False,
        )
        sub.set_defaults(command=function)
        if writes:
            sub.add_argument(
                "--overwrite", action="store_true", help="replace the file if it exists"
            )
        return sub

    data = command(_data, writes=True)
    data.add_argument("case")
    data.add_argument(
        "--out", type=_path, help="the HDF5 file (default: where training looks for it)"
    )
    data.add_argument("--samples", type=int, help="the number of trajectories")
    data.add_argument("--seed", type=int)

    train = command(_train)
    train.add_argument("source", nargs="?", metavar="CASE_OR_FILE")
    train.add_argument("--workdir", type=_path, help="the run's folder (default: runs/NAME)")
    train.add_argument("--model", help="default: imno_plus")
    train.add_argument("--config", metavar="FILE", help="an ml_collections config file")

    evaluate = command(_eval)
    evaluate.add_argument("run", metavar="MODEL", help=MODEL_HELP)
    evaluate.add_argument("--data", help="score all of this file (default: the run's test split)")
    evaluate.add_argument("--json", action="store_true", help="print every metric as JSON")

    predict = command(_predict, writes=True)
    predict.add_argument("run", metavar="MODEL", help=MODEL_HELP)
    predict.add_argument("--input", required=True, help="a file of states or trajectories")
    predict.add_argument("--steps", type=int, required=True)
    predict.add_argument("--out", type=_path, required=True, help="an HDF5 or .npy file")
    predict.add_argument(
        "--frame", type=int, default=0, help="the frame to start from; -1 is the last"
    )

    predict.add_argument("--every", type=int, default=1, help="keep only every k-th frame")
    predict.add_argument(
        "--fast-forward", action="store_true", help="let the manifold carry on settled trajectories"
    )

    command(_card).add_argument("run", metavar="MODEL", help=MODEL_HELP)
    command(_inspect).add_argument("file")

    compare = command(_compare, writes=True)
    compare.add_argument("runs", nargs="+", type=_path, metavar="DIR")
    compare.add_argument("--out", type=_path, required=True, help="a .png, .pdf or .svg file")

    reproduce = command(_reproduce)
    reproduce.add_argument(
        "cells", metavar="TABLE[/CASE[/STEPS[/COLUMN]]]", help="imno1 to imno6, flames1 or flames2"
    )
    reproduce.add_argument("--seeds", type=int, default=3)
    reproduce.add_argument(
        "--budget", type=float, default=1.0, help="the share of the paper's updates"
    )
    reproduce.add_argument("--workdir", type=_path, default=Path("runs/papers"))
    reproduce.add_argument("--list", action="store_true", help="print the cells and stop")
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()  # shells leave the ~ in --out=~/file alone


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _data(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Generate a case's data set."""
    from imno_jax.data.generation import generate
    from imno_jax.data.reading import case_file

    settings |= _given(samples=options.samples, seed=options.seed)
    data = DataConfig(options.case).updated(settings)
    used = ("samples", "frames", "seed", "physics", *["folder"] * (options.out is None))
    if data != DataConfig(options.case, **{name: getattr(data, name) for name in used}):
        raise InputError(f"Only these settings apply to generating data: {', '.join(used)}.")
    if options.out is None:
        print(case_file(data))
    else:
        size: dict[str, Any] = {"samples": data.samples, "frames": data.frames, "seed": data.seed}
        print(
            generate(data.source, options.out, overwrite=options.overwrite, **size, **data.physics)
        )


def _train(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Train a model, score it and write a report. Run it again to resume."""
    config = load_config_file(options.config) if options.config else Config()
    config = config.updated(_given(source=options.source, model=options.model) | settings)
    if not config.data.source:
        raise InputError("Name a case, a file or a --config file to train on.")
    file, _, argument = (options.config or "").partition(".py:")
    name = argument.replace("/", "-") or Path(options.source or file).stem
    workdir = options.workdir or Path("runs") / (
        f"{name}-{options.model}" if options.model else name
    )
    from imno_jax.core.devices import is_writer
    from imno_jax.workflows.run import run

    results = run(config, workdir)[1]
    if is_writer():
        print(_summary("Test error", results["test"]))
        print(f"Report: {workdir / 'report.html'}")


def _eval(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Score a trained model."""
    from imno_jax.analysis.evaluation import evaluate
    from imno_jax.core.files import strict_json
    from imno_jax.inference.surrogate import load

    scores = evaluate(load(options.run), options.data, **settings)
    print(
        strict_json(scores)
        if options.json
        else _summary("Error" if options.data else "Test error", scores)
    )


def _predict(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Forecast from the states in a file."""
    from imno_jax.inference.surrogate import load
    from imno_jax.workflows.prediction import initial_states, predict

    model = load(options.run)
    u0 = initial_states(model, DataConfig(options.input).updated(settings), options.frame)
    predict(
        model,
        u0,
        options.steps,
        options.out,
        options.overwrite,
        options.fast_forward,
        options.every,
    )
    print(options.out)


def _card(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Show how a model was made, how good it is, and what it is valid for."""
    from imno_jax.inference.surrogate import load

    print(load(options.run).card)


def _inspect(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Show how a file or folder will be read."""
    from imno_jax.workflows.inspection import describe

    rows = describe(DataConfig(options.file).updated(settings))
    print("\n".join(f"{key:<14}{value}" for key, value in rows.items()))


def _compare(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Draw several runs in one figure."""
    from imno_jax.analysis.figures import compare_runs
    from imno_jax.core.errors import check_name
    from imno_jax.core.files import atomic, check_writable, read_json

    check_name(options.out.suffix, (".png", ".pdf", ".svg"), "file ending")
    check_writable(options.out, 0, options.overwrite)
    distinct = len({run.name for run in options.runs}) == len(options.runs)
    runs = {
        run.name if distinct else str(run): read_json(run / "metrics.json") for run in options.runs
    }
    with atomic(options.out) as scratch:
        compare_runs(runs).savefig(scratch, format=options.out.suffix[1:], dpi=120)
    print(options.out)


def _reproduce(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Train the cells of a paper's table, and print them beside the published errors."""
    from imno_jax.workflows.papers import select
    from imno_jax.workflows.reproduction import reproduce

    cells = select(options.cells)
    if options.list:
        print("\n".join(f"{cell.name:<56}{cell.published:>8}%" for cell in cells))
    else:
        for line in reproduce(cells, options.seeds, options.budget, options.workdir, settings):
            print(line, flush=True)


def _summary(label: str, scores: dict[str, Any]) -> str:
    from imno_jax.analysis.metrics import percent

    line = (
        f"{label}: {percent(scores['rel_l2'])} (relative L2 over {scores['steps']} steps, mean of "
        f"{scores['forecasts']:,} forecasts; persistence {percent(scores['persistence_rel_l2'])})"
    )
    if scores.get("seen"):
        line += (
            f"\nThis is no test error: {scores['seen']:,} of these trajectories are in the model's "
            "own data set, which had the same seed. Generate them with another --seed."
        )
    return line
