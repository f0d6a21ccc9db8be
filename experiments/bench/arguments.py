"""The command line that the scripts which loop over cases share."""

import argparse

from imno_jax import CASES
from imno_jax.core.devices import start


def parse(description, cases=CASES, **defaults):
    """[CASE ...], and an option for each of `defaults`. Also sets JAX up."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(cases))
    for name, value in defaults.items():
        parser.add_argument(f"--{name}", type=type(value), default=value)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"{unknown.pop()} is not one of {', '.join(cases)}")
    start(all_cores=True)
    return options
