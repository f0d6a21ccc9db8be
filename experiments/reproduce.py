"""Reproduce a table of either paper: python experiments/reproduce.py imno3 --budget 0.01."""

import sys

from imno_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["reproduce", *sys.argv[1:]]))
