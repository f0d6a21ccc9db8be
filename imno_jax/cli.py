"""The `imno` command. Each subcommand imports only what it needs, to start quickly."""

import argparse
import gc
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from imno_jax.core.config import Config, DataConfig, load_config_file
from imno_jax.core.errors import DivergenceError, InputError
from imno_jax.core.signals import STOPPED, handled_by, stop_at_once

MODEL_HELP = "a run's folder, a model file, or the name of a case for its shipped model"
CLASS_HELP = "for a module of your own, where to import it from: package.module:Class"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default that of `sys.argv`, and return its exit status."""
    gc.set_threshold(100_000)  # the collector would keep scanning all that JAX imports
    try:
        with handled_by(stop_at_once), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            rest, settings = split_settings(sys.argv[1:] if arguments is None else arguments)
            options = _parser().parse_args(rest)
            if settings and options.command in (_card, _compare):
                raise InputError("This command takes no settings.")
            from imno_jax.core.devices import start

            start(all_cores=options.command not in (_predict, _inspect))
            options.command(options, settings)
    except (InputError, DivergenceError, OSError, MemoryError) as error:
        return _fail(str(error) or "The machine ran out of memory.")
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return _fail(
            "The device ran out of memory. Lower train.batch, or thin the data with "
            "data.space_stride."
        )
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return STOPPED
    return 0


def _fail(message: str) -> int:
    print("error:", " ".join(message.split()), file=sys.stderr)
    return 1


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    from imno_jax.core.devices import drop_damaged_program

    if not drop_damaged_program(str(message)):
        print(f"warning: {message}", file=sys.stderr)


def split_settings(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The other arguments, and the settings: `--config.KEY=VALUE` or `--config.KEY VALUE`.

    A setting that is true or false may stand alone, for true.
    """
    others, settings, remaining = [], {}, list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("--config."):
            others.append(argument)
            continue
        key, equals, value = argument.removeprefix("--config.").partition("=")
        following = remaining[0] if remaining else "--"
        if not equals and Config.is_switch(key):
            value = remaining.pop(0) if following.lower() in ("true", "false", "0", "1") else "true"
        elif not equals:
            if following.startswith("--"):
                raise InputError(f"{argument} needs a value.")
            value = remaining.pop(0)
        settings[key] = value
    return others, settings


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized"):
            message += ". Settings are written --config.KEY=VALUE"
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
    train.add_argument("--model", help="a name (default: imno_plus), or package.module:Class")
    train.add_argument("--config", metavar="FILE", help="an ml_collections config file")

    evaluate = command(_eval)
    evaluate.add_argument("run", metavar="MODEL", help=MODEL_HELP)
    evaluate.add_argument("--model", help=CLASS_HELP)
    evaluate.add_argument("--data", help="score all of this file (default: the run's test split)")
    evaluate.add_argument("--json", action="store_true", help="print every metric as JSON")

    predict = command(_predict, writes=True)
    predict.add_argument("run", metavar="MODEL", help=MODEL_HELP)
    predict.add_argument("--model", help=CLASS_HELP)
    predict.add_argument("--input", required=True, help="a file of states or trajectories")
    predict.add_argument("--steps", type=int, required=True)
    predict.add_argument("--out", type=_path, required=True, help="a .h5, .nc, .npy or .npz file")
    predict.add_argument("--frame", type=int, help="the frame to start from; -1 is the last")

    predict.add_argument("--every", type=int, default=1, help="keep only every k-th frame")
    predict.add_argument(
        "--fast-forward", action="store_true", help="let the manifold carry on settled trajectories"
    )

    card = command(_card)
    card.add_argument("run", metavar="MODEL", help=MODEL_HELP)
    card.add_argument("--model", help=CLASS_HELP)

    inspect = command(_inspect)
    inspect.add_argument("file")
    inspect.add_argument("--json", action="store_true", help="print the facts as JSON")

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
        f"{name}-{options.model.rpartition(':')[2]}" if options.model else name
    )
    from imno_jax.core.devices import is_writer
    from imno_jax.workflows.run import run

    model, _ = run(config, workdir)
    if is_writer():
        print(*model.card.verdict, *model.card.equation.splitlines(), sep="\n")
        print(f"Report: {workdir / 'report.html'}")


def _eval(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Score a trained model."""
    from imno_jax.analysis.evaluation import evaluate
    from imno_jax.analysis.verdict import verdict
    from imno_jax.core.files import strict_json
    from imno_jax.inference.surrogate import load

    model = load(options.run, options.model)
    scores = evaluate(model, options.data, **settings)
    words = verdict(model, scores, "Error" if options.data else "Test error")
    print(strict_json(scores) if options.json else "\n".join(words))


def _predict(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Forecast from the states in a file."""
    from imno_jax.inference.surrogate import load
    from imno_jax.workflows.prediction import predict

    model = load(options.run, options.model)
    choices = {
        key: getattr(options, key) for key in ("frame", "every", "fast_forward", "overwrite")
    }
    predict(model, options.input, options.steps, options.out, settings, **choices)
    print(options.out)


def _card(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Show how a model was made, how good it is, and what it is valid for."""
    from imno_jax.inference.surrogate import load

    print(load(options.run, options.model).card)


def _inspect(options: argparse.Namespace, settings: dict[str, str]) -> None:
    """Show how a file or folder will be read, and what its training split shows."""
    from imno_jax.core.files import strict_json
    from imno_jax.inference.card import as_table
    from imno_jax.workflows.inspection import inspect

    facts = inspect(DataConfig(options.file).updated(settings))
    print(strict_json(facts) if options.json else as_table(facts["findings"]))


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
