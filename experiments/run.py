"""Train from a config file.

python experiments/run.py --config=experiments/configs/burgers.py
    [--config.train.steps=200] [--workdir=DIR]
"""

import sys

from imno_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
