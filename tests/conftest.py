import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

import imno_jax
from imno_jax.data.identity import identify
from imno_jax.data.reading import as_config, open_data
from imno_jax.training.problem import examine

ROOT = Path(__file__).parent.parent
TINY = {"width": 8, "modes": 6, "layers": 1, "windows": 1, "optimizer": "adam", "validations": 2}
SMALL = TINY | {"radius": 1, "latent": 4, "encoder_modes": 3, "decoder_modes": 3, "long_run": 0}
SMALL |= {"without": "flow", "symmetric": (), "mirrored": False}
"""For the default model's network, with no trials."""

# Most of the tests' time is compilation, which this shortens. Their own processes inherit it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")


def distance(a, b):
    """The largest relative L2 distance among the entries of a batch."""
    a, b = (np.asarray(x, float).reshape(len(x), -1) for x in (a, b))
    return np.max(np.linalg.norm(a - b, axis=1) / np.linalg.norm(b, axis=1))


def smooth(shape, channels=1, batch=2, seed=0, highest=3):
    """Random periodic states, with the same formula on every grid."""
    rng = np.random.default_rng(seed)
    x = np.stack(np.meshgrid(*(np.arange(n) / n for n in shape), indexing="ij"), -1)
    k = np.concatenate([np.eye(len(shape)), rng.integers(-highest, highest + 1, (6, len(shape)))])
    amplitude, turn = rng.random((2, batch, *[1] * len(shape), channels, len(k)))
    waves = (0.2 + amplitude) * np.cos(2 * np.pi * ((x @ k.T)[..., None, :] + turn))
    return (waves.sum(-1) / 3).astype(np.float32)


def drifting_waves(count=20, frames=9, shape=(32,), channels=1):
    """Trajectories of linear advection and diffusion."""
    axes = tuple(range(1, 1 + len(shape)))
    spectrum = np.fft.fftn(smooth(shape, channels, count), axes=axes)
    k = np.stack(np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"))
    step = np.exp(-0.3j * k.sum(0) - 0.02 * (k**2).sum(0))[..., None]
    u = [np.fft.ifftn(spectrum * step**t, axes=axes).real for t in range(frames)]
    return np.stack(u, axis=1).astype(np.float32)


def walled_heat(basis=np.sin, count=20, frames=9, points=33, seed=0):
    """Runs of the heat equation on (0, 1), both ends included: held at zero, or insulated."""
    k, x, t = np.pi * np.arange(1, 6), np.linspace(0, 1, points), np.arange(frames)[:, None]
    amplitudes = np.random.default_rng(seed).standard_normal((count, 1, 5))
    return (amplitudes * np.exp(-0.004 * k**2 * t)) @ basis(np.outer(k, x))


def reaction(count=20, frames=9, points=32, seed=0):
    """A nonlinear field on a ring: u_t = 0.002 u_xx + u - u³, with frames 0.2 apart."""
    u, k = smooth((points,), batch=count, seed=seed)[..., 0], 2 * np.pi * np.arange(points // 2 + 1)
    runs = []
    for _ in range(frames):
        runs.append(u)
        for _ in range(4):
            u = np.fft.irfft(np.fft.rfft(u + 0.05 * (u - u**3)) * np.exp(-1e-4 * k**2))
    return np.stack(runs, axis=1)[..., None].astype(np.float32)


def examined(data, **settings):
    """What a run would conclude from the data, as a `Problem`."""
    config, arrays = as_config(data, settings)
    return examine(*identify(open_data(config, arrays)), config)


def flags(**settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


@pytest.fixture(scope="session", autouse=True)
def scratch(tmp_path_factory):
    """Run in an empty folder, and share compiled programs between the tests' processes."""
    folder = tmp_path_factory.mktemp("cwd")
    os.chdir(folder)
    cache = str(tmp_path_factory.getbasetemp().parent / "imno-compiled")
    if "PYTEST_XDIST_WORKER" not in os.environ:
        cache = str(folder / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    jax.devices()  # from here on, in-process commands leave the number of devices alone
    return folder


@pytest.fixture(scope="module", autouse=True)
def fresh_programs():
    """Each compiled program takes memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def reference():
    if "IMNO_REFERENCE_DATA" not in os.environ:
        pytest.skip("IMNO_REFERENCE_DATA is not set")
    return Path(os.environ["IMNO_REFERENCE_DATA"])


@pytest.fixture
def imno(capsys, monkeypatch):
    """Run the command line in this process. Returns (exit status, stdout, stderr)."""
    from imno_jax.cli import main

    monkeypatch.setattr("imno_jax.core.devices.use_all_cores", lambda: None)

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


def spawn(*arguments, devices=1, env=None, **options):
    """Start the command line in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "imno_jax", *map(str, arguments)],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, err[-2000:]
    return out


@pytest.fixture(scope="session")
def ks_run(scratch):
    """The default model, briefly trained on a case. Returns its folder."""
    workdir = scratch / "ks"
    small = {"width": 16, "modes": 12, "layers": 2, "radius": 1, "samples": 200, "frames": 11}
    imno_jax.fit(
        "ks_4pi",
        workdir,
        without="flow",
        mirrored=False,
        steps=400,
        windows=1,
        validations=3,
        manifold={"steps": 100},
        **small,
    )
    return workdir
