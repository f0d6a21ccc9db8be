"""The devices and processes that share the work."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from imno_jax.core.arrays import PyTree

MOST_CPU_DEVICES = 8


def use_all_cores() -> None:
    """Present each CPU core as a JAX device. Call this before JAX computes anything.

    XLA spreads the small products of a neural operator poorly over threads; a share of the batch
    for each core is much faster. The command line does this by itself.
    """
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", min(cores or 1, MOST_CPU_DEVICES))


def start(all_cores: bool) -> None:
    """Set JAX up for the command line. The library itself changes no global setting."""
    if all_cores:
        use_all_cores()
    use_compilation_cache()
    if "JAX_COORDINATOR_ADDRESS" in os.environ:  # JAX reads the address, and asks Slurm or MPI
        count, index = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
        jax.distributed.initialize(
            num_processes=int(count) if count else None, process_id=int(index) if index else None
        )


def use_compilation_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX already has a place."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        jax.config.update("jax_compilation_cache_dir", str(cache / "imno-jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def is_writer() -> bool:
    """Of several processes, only the first writes files and reports progress."""
    return jax.process_index() == 0


def gather(value: np.ndarray | bool) -> np.ndarray:
    """Stack a host value from every process. None returns until all have arrived."""
    if jax.process_count() == 1:
        return np.asarray(value)[None]
    return np.asarray(multihost_utils.process_allgather(np.asarray(value)))


def device_mesh() -> Mesh:
    """Every device of every process, along one axis."""
    return Mesh(np.array(jax.devices()), ("batch",))


def put(value: np.ndarray, layout: PartitionSpec | None = None) -> jax.Array:
    """Lay a value out on the mesh, whole on each device by default. All processes pass the same."""
    host, sharding = np.asarray(value), NamedSharding(device_mesh(), layout or PartitionSpec())
    return jax.make_array_from_callback(host.shape, sharding, lambda index: host[index])


def to_host(tree: PyTree) -> PyTree:
    """The whole of each array on the mesh, in NumPy. All processes must call this together."""
    if jax.process_count() > 1:
        tree = multihost_utils.process_allgather(tree, tiled=True)
    return jax.device_get(tree)


def map_batch(
    function: Callable[[PyTree, np.ndarray], PyTree],
    shared: PyTree,
    batch: np.ndarray,
    out_of: int = 0,
) -> PyTree:
    """`function(shared, piece)` for pieces of a batch, on all local devices, joined on the host.

    On a CPU the pieces are small enough to stay in its cache. A batch that is part of `out_of`
    states is cut as they would be, which saves compiling the function again.
    """
    devices = jax.local_devices()
    most = max(1, (2**12 if jax.default_backend() == "cpu" else 2**20) // batch[0, ..., 0].size)
    size = min(most, -(-max(len(batch), out_of) // len(devices)))
    pieces = np.resize(batch, (-(-len(batch) // size), size, *batch.shape[1:]))
    shares = [share for share in np.array_split(pieces, len(devices)) if len(share)]

    def work(device: jax.Device, share: np.ndarray) -> list[PyTree]:
        local = jax.device_put(shared, device)
        return [jax.device_get(function(local, piece)) for piece in share]

    with ThreadPoolExecutor(len(shares)) as pool:
        results = [result for part in pool.map(work, devices, shares) for result in part]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(batch)], *results)


def progress(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A progress bar with the time left."""
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=f" {unit}",
        mininterval=1,
        smoothing=0.1,
        disable=not is_writer(),
    )
