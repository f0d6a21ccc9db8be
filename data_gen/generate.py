"""Generate a case's data set: python data_gen/generate.py burgers [--samples N] [--out FILE]."""

import sys

from imno_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["data", *sys.argv[1:]]))
