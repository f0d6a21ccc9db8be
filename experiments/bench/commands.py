"""Whole commands in new processes, beside the first release: with no compiled programs, and again.

The release comes from this repository's history.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from .timing import row, seconds

ROOT, RELEASE = Path(__file__).parents[2], "f717048"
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
UNTIL_FIRST_UPDATE = """
import importlib, os, sys
import jax
from imno_jax.cli import main

module, name = importlib.import_module(sys.argv[1]), sys.argv[2]
update = getattr(module, name)
setattr(module, name, lambda *x, **y: (jax.block_until_ready(update(*x, **y)), os._exit(0)))
main(sys.argv[3:])
sys.exit("No update was made.")
"""
FLOW = "imno_jax.models.flow.rounds", "improve"
NETWORK = "imno_jax.training.loop", "run_updates"


def timed(folder, source, cache, *words):
    """The seconds that Python takes on `words`, with the library in `source`."""
    env = os.environ | {"PYTHONPATH": str(source), "JAX_COMPILATION_CACHE_DIR": str(cache)}
    run = partial(subprocess.run, cwd=folder, env=env, check=True, capture_output=True)
    return seconds(lambda: run([sys.executable, *words]))


def rows():
    with tempfile.TemporaryDirectory() as name:
        folder, release = Path(name), Path(name) / "release"
        subprocess.run(["git", "clone", "--quiet", ROOT, release], check=True)
        subprocess.run(["git", "-C", release, "checkout", "--quiet", RELEASE], check=True)
        np.save(folder / "one.npy", np.sin(2 * np.pi * np.arange(256) / 256))

        def cold(source, *words, times=1):
            cache = tempfile.mkdtemp(dir=folder)
            return [timed(folder, source, cache, *words) for _ in range(times)]

        for source in (ROOT, release):  # Python compiles its own files only once
            cold(source, "-m", "compileall", "-q", source / "imno_jax")
        for command in COMMANDS:
            words = "-m", "imno_jax", *command.split()
            # The release goes last, so that both can read the data set that is left.
            ours, theirs = (cold(source, *words, times=2) for source in (ROOT, release))
            label = f"imno {command}".replace(" --overwrite", "").replace(" --out out.h5", "")
            firsts = {"ours_first_s": ours[0], "peer_first_s": theirs[0]}
            yield row(label, RELEASE, ours[1], theirs[1], **firsts)

        def first_update(source, where, *settings):
            words = "train", "ks.h5", "--workdir", tempfile.mkdtemp(dir=folder), *settings
            return cold(source, "-c", UNTIL_FIRST_UPDATE, *where, *words)[0]

        theirs = first_update(release, NETWORK)
        yield row("first update of the flow", RELEASE, first_update(ROOT, FLOW), theirs)
        ours = first_update(ROOT, NETWORK, "--config.without=flow")
        yield row("first update of the network", RELEASE, ours, theirs)
