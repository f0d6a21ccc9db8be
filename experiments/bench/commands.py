"""Whole commands in new processes: with an empty compilation cache, and then again."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .timing import row, seconds

PREDICT = "predict ks_4pi --overwrite --out out.h5 --input"
COMMANDS = (
    "--help",
    "card burgers",
    "data ks_4pi --samples 100 --out ks.h5 --overwrite",
    "inspect ks.h5",
    f"{PREDICT} one.npy --steps 40",
    f"{PREDICT} ks.h5 --steps 1000",
    f"{PREDICT} ks.h5 --steps 1000 --fast-forward",
    "eval ks_4pi --data ks.h5",
)


def rows():
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder) / "one.npy", np.sin(2 * np.pi * np.arange(256) / 256))
        for index, command in enumerate(COMMANDS):
            cache = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache{index}"}

            def call(command=command, cache=cache):
                words = [sys.executable, "-m", "imno_jax", *command.split()]
                subprocess.run(words, cwd=folder, env=cache, check=True, capture_output=True)

            first = seconds(call)
            name = f"imno {command}".replace(" --overwrite", "").replace(" --out out.h5", "")
            yield row(name, None, seconds(call), None, ours_first_s=first)
