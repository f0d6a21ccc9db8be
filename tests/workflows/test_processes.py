"""Runs in processes of their own: signals, kills, many devices and many hosts."""

import os
import re
import signal
import socket
import subprocess
import sys
import time

import h5py
import jax
import numpy as np
import pytest
from conftest import SMALL, drifting_waves, finish, flags, reaction, spawn

import imno_jax
from imno_jax.training.checkpoints import saved_steps

KILLS = int(os.environ.get("IMNO_TEST_KILLS", 1))


@pytest.fixture(scope="module")
def waves(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "waves.npy"
    np.save(path, np.concatenate([reaction(), 5 + reaction(seed=1)], axis=-1))
    return path


def weights(workdir):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(imno_jax.load(workdir).params)])


def wait_for_new_checkpoint(process, workdir):
    before, deadline = saved_steps(workdir / "checkpoints"), time.monotonic() + 200
    while saved_steps(workdir / "checkpoints")[-1:] in ([], [0], before[-1:]):
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()
        time.sleep(0.01)


def test_signals_and_kills_change_nothing(waves, tmp_path):
    """Bit for bit, and across a change of window."""
    rounds = 5 * (KILLS + 2) + 15
    settings = SMALL | {
        "manifold.steps": 100,
        "optimizer": "soap",
        "windows": "1,2",
        "shares": "1,4",
    }
    command = (
        "train",
        waves,
        *flags(**settings | {"steps": 60 * rounds, "validations": rounds}),
        "--workdir",
    )
    finish(spawn(*command, tmp_path / "unbroken"))
    workdir, rng = tmp_path / "broken", np.random.default_rng(0)
    for sent in [signal.SIGINT, signal.SIGTERM] + [signal.SIGKILL] * KILLS:
        process = spawn(*command, workdir)
        wait_for_new_checkpoint(process, workdir)
        started = time.monotonic()
        wait_for_new_checkpoint(process, workdir)
        round_seconds = min(time.monotonic() - started, 0.5)  # longer ones include compiling
        time.sleep(rng.uniform(0, round_seconds))  # saving is part of a round
        process.send_signal(sent)
        err = process.communicate(timeout=100)[1]
        if sent != signal.SIGKILL:
            assert process.returncode == 130 and "Traceback" not in err
            assert f"Stopped after update {saved_steps(workdir / 'checkpoints')[-1]:,}" in err
    assert not (workdir / "metrics.json").exists()
    finish(spawn(*command, workdir))
    np.testing.assert_array_equal(weights(workdir), weights(tmp_path / "unbroken"))


def test_ctrl_c_while_starting_or_compiling_stops_cleanly(waves, tmp_path):
    command = "train", waves, *flags(**SMALL), "--workdir", tmp_path
    process = spawn(*command, env={"JAX_ENABLE_COMPILATION_CACHE": "0"})
    while "trains on" not in (line := process.stderr.readline()):
        assert line
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    err = process.communicate(timeout=100)[1]
    assert (
        process.returncode == 130
        and "Traceback" not in err
        and not list(tmp_path.rglob("*.partial"))
    )


def two_hosts(arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    cluster = {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": "2",
    }
    processes = [spawn(*arguments(i), env=cluster | {"JAX_PROCESS_ID": str(i)}) for i in range(2)]
    try:
        return [finish(process) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_devices_and_hosts_give_the_one_device_result(waves, tmp_path):
    """The batch of 5 divides by neither 2 nor 4."""
    settings = SMALL | {"modes": 8, "steps": 20, "batch": 5, "epsilon": 1e-6}
    command = "train", waves, *flags(**settings), "--workdir"
    dump = {
        "XLA_FLAGS": f"--xla_dump_to={tmp_path / 'hlo'} --xla_dump_hlo_module_re=run_updates",
        "JAX_ENABLE_COMPILATION_CACHE": "0",
    }
    for process in [
        spawn(*command, tmp_path / "one"),
        spawn(*command, tmp_path / "four", devices=4, env=dump),
    ]:
        finish(process)
    outputs = two_hosts(lambda _: (*command, tmp_path / "hosts"))
    for other in ("four", "hosts"):
        forecasts = (
            imno_jax.load(tmp_path / x).rollout(np.load(waves)[:, 0], 8) for x in (other, "one")
        )
        np.testing.assert_allclose(*forecasts, atol=1e-3)
    assert "Test error" in outputs[0] and "Test error" not in outputs[1]
    assert not list((tmp_path / "hosts").rglob("*process_1*"))
    program = "".join(x.read_text() for x in (tmp_path / "hlo").glob("*after_optimizations.txt"))
    gathers = [line for line in program.splitlines() if " all-gather(" in line]
    assert gathers and all(
        re.search(r"= f32\[1,8,\d+,16\]", line) for line in gathers
    )  # spectral weights only


def test_two_hosts_generate_the_same_data(tmp_path):
    settings = "--samples", 3, "--config.data.frames=3"
    two_hosts(lambda i: ("data", "ks_4pi", "--out", tmp_path / f"host{i}.h5", *settings))
    alone = imno_jax.generate("ks_4pi", tmp_path / "alone.h5", samples=3, frames=3)
    np.testing.assert_allclose(
        imno_jax.read(tmp_path / "host0.h5"), imno_jax.read(alone), atol=1e-6
    )
    assert not (tmp_path / "host1.h5").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_50_gb_file_trains_in_little_memory(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        u = file.create_dataset("u", (120_000, 101, 1024), "f4", chunks=(1, 101, 1024))
        u[::1000] = drifting_waves(120, 101, (1024,))[..., 0]
        assert u.nbytes > 49e9
    script = """
import imno_jax, os, resource, sys
from imno_jax.analysis import scores
scores.MOST_SCORED_VALUES = 2**20
handles = len(os.listdir("/proc/self/fd"))
tiny = dict(model="fno", width=4, modes=4, layers=1, windows=1, optimizer="adam")
imno_jax.fit(sys.argv[1], steps=200, **tiny)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(len(os.listdir("/proc/self/fd")) - handles)
"""
    out = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "huge.h5"],
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert out.returncode == 0, out.stderr[-2000:]
    kilobytes, handles = map(int, out.stdout.split())
    assert kilobytes < 4e6 and handles < 5


def test_importing_changes_no_jax_setting():
    script = """
import jax
before = dict(jax.config.values)
from imno_jax import *
assert all(jax.config.values[key] == value for key, value in before.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)
