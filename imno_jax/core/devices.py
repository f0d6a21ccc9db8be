"""The devices and processes that share the work."""

import json
import os
import platform
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from imno_jax.core.arrays import PyTree
from imno_jax.core.errors import InputError, counted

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
    if "JAX_COORDINATOR_ADDRESS" in os.environ:
        _join_cluster()


def _join_cluster() -> None:
    # That service would take SIGTERM for itself, and let the process run on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**cluster_settings(os.environ))
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the other processes: {error} Set JAX_NUM_PROCESSES and JAX_PROCESS_ID."
        ) from error


def cluster_settings(environment: Mapping[str, str]) -> dict[str, Any]:
    """Where this process stands among the others. JAX reads the coordinator's address itself."""

    def number(*names: str) -> int | None:
        return next((int(environment[name]) for name in names if environment.get(name)), None)

    processes = number("JAX_NUM_PROCESSES", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS")
    # Under Slurm and Open MPI, JAX gives each process one GPU, even if it has a host to itself.
    is_alone = number("OMPI_COMM_WORLD_LOCAL_SIZE") == 1
    is_alone |= processes is not None and processes == number("SLURM_STEP_NUM_NODES")
    return {
        "num_processes": processes,
        "process_id": number("JAX_PROCESS_ID", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"),
        "cluster_detection_method": "deactivate" if is_alone else None,
    }


def use_compilation_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX already has a place."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "imno-jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def drop_damaged_program(warning: str) -> bool:
    """If JAX warns of a damaged cache entry, delete it: JAX never writes over one."""
    found = re.match(r"Error reading persistent compilation cache entry for '(\w+)'", warning)
    if found:
        cache = Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
        for entry in cache.glob(f"{found[1]}-*-cache"):
            entry.unlink(missing_ok=True)
    return bool(found)


def on_cpu() -> bool:
    """Whether the work is done by CPU cores, and not by GPUs or TPUs."""
    return jax.default_backend() == "cpu"


def hardware() -> str:
    """The devices in use, in words."""
    device = jax.devices()[0]
    if device.platform != "cpu":
        return counted(jax.device_count(), device.device_kind)
    return f"{counted(jax.device_count(), 'CPU device')} ({processor()})"


def processor() -> str:
    """The CPU's name. Virtual machines often give only its make, so its generation follows."""
    file = Path("/proc/cpuinfo")
    lines = re.findall(r"^(.+?)\s*: (.+)$", file.read_text(), re.MULTILINE) if file.exists() else []
    facts = dict(lines)
    if "model name" not in facts:
        return platform.processor() or platform.machine()
    generation = [f"{key} {facts[key]}" for key in ("cpu family", "model") if key in facts]
    return ", ".join([facts["model name"], *generation]).replace("cpu family", "family")


def is_writer() -> bool:
    """Of several processes, only the first writes files and reports progress."""
    return jax.process_index() == 0


def gather(value: np.ndarray | bool) -> np.ndarray:
    """Stack a host value from every process. None returns until all have arrived."""
    if jax.process_count() == 1:
        return np.asarray(value)[None]
    return np.asarray(multihost_utils.process_allgather(np.asarray(value)))


def from_first_process(tree: PyTree) -> PyTree:
    """Processes may round differently, and training would drive their weights apart."""
    if jax.process_count() == 1:
        return tree
    return jax.device_get(multihost_utils.broadcast_one_to_all(tree))


def json_from_first_process(value: Any) -> Any:
    """The same for what JSON can hold, whose size may differ between processes."""
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    length = int(from_first_process(np.int32(len(text))))
    return json.loads(from_first_process(np.resize(text, length)).astype(np.uint8).tobytes())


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


def split_batch(count: int, points: int, out_of: int = 0) -> list[np.ndarray]:
    """The rows of a batch in equal pieces, at least one for each device. The last wraps round.

    On a CPU the pieces are small enough to stay in its cache. A batch that is part of `out_of`
    states is cut as they would be, which saves compiling again.
    """
    most = max(1, (2**12 if on_cpu() else 2**20) // points)
    size = min(most, -(-max(count, out_of) // jax.local_device_count()))
    return list(np.resize(np.arange(count), (-(-count // size), size)))


def map_pieces(
    function: Callable[[PyTree, Any], Any], shared: PyTree, pieces: Sequence[Any]
) -> list[Any]:
    """`function(shared, piece)` for each piece, with a thread for each local device."""
    shares = np.array_split(range(len(pieces)), min(len(pieces), jax.local_device_count()))

    def work(device: jax.Device, share: np.ndarray) -> list[Any]:
        local = jax.device_put(shared, device)
        return [function(local, pieces[index]) for index in share]

    with ThreadPoolExecutor(len(shares)) as pool:
        return [result for part in pool.map(work, jax.local_devices(), shares) for result in part]


def map_batch(
    function: Callable[[PyTree, np.ndarray], PyTree], shared: PyTree, batch: np.ndarray
) -> PyTree:
    """`function(shared, piece)` for pieces of a batch of states, joined on the host."""
    rows = split_batch(len(batch), batch[0, ..., 0].size)
    results = map_pieces(lambda x, rows: jax.device_get(function(x, batch[rows])), shared, rows)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(batch)], *results)


def announce(text: str) -> None:
    """Tell the user, on standard error."""
    if text and is_writer():
        print(text, file=sys.stderr, flush=True)


def progress(description: str, total: float, unit: str | None, initial: float = 0) -> tqdm:
    """A progress bar with the time left. With no `unit`, it shows only the share that is done."""
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=f" {unit}",
        bar_format=None if unit else "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]",
        mininterval=1,
        smoothing=0.1,
        disable=not is_writer(),
    )
