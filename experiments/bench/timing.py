"""Timing calls side by side, and the rows that the benchmarks report."""

import ctypes
import re
import statistics
import time
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp

STATUS = Path("/proc/self/status")


def seconds(call):
    time.sleep(0.05)  # lets the other library's threads stop spinning
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def median_seconds(call, repeats=3):
    seconds(call)
    return statistics.median(seconds(call) for _ in range(repeats))


def peak_megabytes(call):
    """How far one call raises the host's resident memory. Only Linux tells."""
    if not STATUS.exists():
        return None

    def read(key):
        return int(re.search(rf"{key}:\s*(\d+)", STATUS.read_text())[1]) / 1e3

    ctypes.CDLL(None).malloc_trim(0)
    STATUS.with_name("clear_refs").write_text("5")
    before = read("VmRSS")
    jax.block_until_ready(call())
    return read("VmHWM") - before


@cache
def matrix_rate():
    """The operations per second of a large float32 product, at its best."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    x, square = jnp.ones((size, size)), jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    return 2 * size**3 / min(seconds(lambda: square(x)) for _ in range(6))


def row(name, peer, ours_s, peer_s, **more):
    ratio = f"{peer_s:9.4f} s{peer_s / ours_s:8.2f}x  {peer}" if peer else ""
    print(f"{name:<64}{ours_s:9.4f} s{ratio}", flush=True)
    return {"name": name, "peer": peer, "ours_s": ours_s, "peer_s": peer_s, **more}


def compare(name, ours, peers, products=None, repeats=5, per=1, **more):
    """Interleave the calls, and hold our median against that of the fastest peer.

    Each call does the named work `per` times.
    """
    calls = {"ours": ours, **peers}
    first = {key: seconds(call) for key, call in calls.items()}
    rounds = [{key: seconds(call) for key, call in calls.items()} for _ in range(repeats)]
    median = {key: statistics.median(times[key] for times in rounds) for key in calls}
    best = min(peers, key=median.get)
    for side, key in (("ours", "ours"), ("peer", best)):
        more[f"{side}_compile_s"] = max(0.0, first[key] - median[key])
        more[f"{side}_peak_mb"] = peak_megabytes(calls[key])
    if products:
        more["share_of_matrix_rate"] = products * per / median["ours"] / matrix_rate()
    return row(name, best, median["ours"] / per, median[best] / per, **more)
