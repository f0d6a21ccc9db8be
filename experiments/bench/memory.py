"""Whole default runs on large grids, and on a tenth of their points: time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from .timing import row

SIZES = {(512, 512): 200, (162, 162): 200, (64, 64, 64): 100, (30, 30, 30): 100}
"""The frames of a run, by grid."""
RUNS, CHANNELS, MINUTES = 3, 4, 3


def write(path, shape, frames):
    """Four species that drift, spread and feed on each other. They stay too fine to coarsen."""
    rng = np.random.default_rng(0)
    runs = np.lib.format.open_memmap(path, "w+", np.float32, (RUNS, frames, *shape, CHANNELS))
    for run in runs:
        u = rng.standard_normal((CHANNELS, *shape), np.float32)
        u = ndimage.gaussian_filter(u, (0, *[1.5] * len(shape)), mode="wrap")
        u /= u.std()
        for frame in run:
            frame[:] = np.moveaxis(u, 0, -1)
            mean = ndimage.uniform_filter(u, (1, *[3] * len(shape)), mode="wrap")
            reaction = np.tanh(2 * u) - u + np.roll(u, 1, axis=0) - np.roll(u, -1, axis=0)
            u = u + 0.2 * (mean - u) + 0.1 * (np.roll(u, 1, axis=1) - u) + 0.1 * reaction


def rows():
    for shape, frames in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder) / "u.npy", shape, frames)
            command = [
                sys.executable,
                "-m",
                "imno_jax",
                "train",
                "u.npy",
                f"--config.minutes={MINUTES}",
            ]
            started = time.monotonic()
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
            assert status == 0
            name = "x".join(map(str, (*shape, CHANNELS)))
            yield row(
                name, None, time.monotonic() - started, None, ours_peak_gb=usage.ru_maxrss / 1e6
            )
