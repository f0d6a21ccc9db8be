"""imno-jax against its peers, and against itself at ten times the work.

python experiments/benchmark.py [PART ...] [--quick] [--json FILE]. Each part has a file in bench/.
"""

import argparse
from importlib import import_module
from pathlib import Path

import jax

import imno_jax
from imno_jax.core.devices import hardware
from imno_jax.core.files import write_json

PARTS = (
    "operators",
    "sizes",
    "solvers",
    "shipped",
    "scaling",
    "models",
    "commands",
    "learning",
    "large",
)


def rows(part, options):
    if part not in ("operators", "sizes"):
        return import_module(f"bench.{part}").rows()
    operators = import_module("bench.operators")
    sizes = operators.PAPER_SIZES if part == "operators" else operators.OTHER_SIZES
    return (row for size in sizes for row in operators.rows(size, not options.eager))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="only the operators")
    parser.add_argument("--eager", action="store_true", help="do not try torch.compile")
    parser.add_argument("--gpu", action="store_true", help="run both sides on the accelerator")
    parser.add_argument("--json", type=Path, help="write the rows to this file")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if not options.gpu:
        jax.config.update("jax_platforms", "cpu")
        imno_jax.use_all_cores()
    print(f"{hardware()}; JAX {jax.__version__}\n{'':<64}{'ours':>11}{'peer':>11}{'ratio':>9}")
    done = []
    for part in options.parts or PARTS[: 1 if options.quick else None]:
        for row in rows(part, options):
            done.append(row | {"hardware": hardware()})
            if options.json:
                write_json(options.json, done)


if __name__ == "__main__":
    main()
