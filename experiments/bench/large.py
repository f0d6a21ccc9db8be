"""Whole runs on large grids and in 3D: the time, the peak memory and the error.

The data are two coupled oscillating fields with a saturating rate, solved by finite differences.
Their spirals have cores a few points wide, so a coarser grid cannot hold them.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from imno_jax.core.errors import describe_shape
from imno_jax.core.files import read_json

from .timing import row

FRAMES, RUNS, SUBSTEPS = 200, 3, 10
RATE, DIFFUSION = 0.05, 0.04
"""Per substep, with lengths in grid steps."""
WALLS, PERIODIC = True, False
GRIDS = [
    ((512, 512), WALLS, 6),
    ((30, 30, 30), WALLS, 6),
    ((64, 64, 64), PERIODIC, 6),
]
"""Each with its budget in minutes. The 3D grids differ tenfold in points."""


@partial(jax.jit, static_argnums=1)
def next_frame(u, walls):
    """a_t = D Δa + r a (1 - (1 + i) s / (1 + s / 4)), with s = |a|² + |b|² / 3; and b alike.

    The channels come first here: the real parts of a and b, and then the imaginary ones.
    """
    space = range(1, u.ndim)

    def substep(_, u):
        padded = jnp.pad(u, [(0, 0)] + [(1, 1) for _ in space], "edge" if walls else "wrap")
        inner = (..., *(slice(1, -1) for _ in space))
        spread = sum(jnp.roll(padded, way, axis)[inner] - u for axis in space for way in (1, -1))
        power = u[:2] ** 2 + u[2:] ** 2
        s = jnp.concatenate([power + power[::-1] / 3] * 2)
        turned = jnp.concatenate([-u[2:], u[:2]])
        return u + DIFFUSION * spread + RATE * (u - (u + turned) * s / (1 + s / 4))

    return jax.lax.fori_loop(0, SUBSTEPS, substep, u)


def write_runs(path, shape, walls, runs=RUNS, frames=FRAMES):
    data = np.lib.format.open_memmap(path, "w+", np.float32, (runs, frames, *shape, 4))
    for run in range(runs):
        u = np.random.default_rng(run).standard_normal((4, *shape), np.float32)
        for frame in range(-20, frames):  # the first ones only form the pattern
            u = next_frame(u, walls)
            data[run, max(0, frame)] = np.moveaxis(np.asarray(u), 0, -1)


def train(path, workdir, *settings):
    """The seconds and the peak memory of `imno train`, in a process of its own, and its metrics."""
    command = [sys.executable, "-m", "imno_jax", "train", path, "--workdir", workdir]
    started = time.perf_counter()
    process = subprocess.Popen([*command, *(f"--config.{x}" for x in settings)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{path} did not train."
    seconds = time.perf_counter() - started
    return seconds, usage.ru_maxrss / 1e6, read_json(workdir / "metrics.json")


def rows():
    for shape, walls, minutes in GRIDS:
        with tempfile.TemporaryDirectory() as folder:
            path, workdir = Path(folder) / "u.npy", Path(folder) / "run"
            write_runs(path, shape, walls)
            seconds, gigabytes, results = train(path, workdir, f"minutes={minutes}", "horizon=20")
        yield row(
            f"{describe_shape(shape)}, {'walls' if walls else 'periodic'}",
            None,
            seconds,
            None,
            minutes=minutes,
            peak_gb=gigabytes,
            updates=results["updates"],
            train_s=results["train_seconds"],
            chosen=results["findings"]["Chosen"],
            steps=results["test"]["steps"],
            error=results["test"]["error"],
            baselines=results["test"]["baselines"],
        )
