"""imno-jax against neuraloperator, side by side: python experiments/benchmark.py [--json FILE].

Both libraries run the same FNO with the same weights in float32, which is checked first. Their
calls are interleaved and the medians reported. The peer's time is the better of eager and compiled.
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import torch
from neuralop.models import FNO

import imno_jax
from imno_jax.config import TrainConfig
from imno_jax.data.examination import Normalisation
from imno_jax.devices import put
from imno_jax.layers.domain import Domain
from imno_jax.models import build
from imno_jax.models.rollout import initialise
from imno_jax.run import hardware
from imno_jax.surrogate import Description, Surrogate
from imno_jax.training.loop import initial_state
from imno_jax.training.updates import place, run_updates

WINDOW = 10


@dataclass(frozen=True)
class Size:
    name: str
    shape: tuple[int, ...]
    width: int
    modes: int
    batch: int
    steps: int


PAPER_SIZES = [Size("1D", (256,), 64, 24, 32, 40), Size("2D", (64, 64), 20, 12, 5, 5)]
OTHER_SIZES = [
    Size("1D, odd grid", (255,), 64, 24, 32, 40),
    Size("1D, tenfold grid", (2560,), 64, 24, 8, 4),
    Size("2D, odd grid", (45, 63), 20, 12, 5, 5),
]


def our_model(size):
    domain = Domain(size.shape, symmetric=tuple(range(len(size.shape))))
    network = build("fno", domain, {"width": size.width, "modes": size.modes})
    description = Description(("u",), size.shape, Normalisation((0.0,), (1.0,)))
    params = jax.jit(initialise, static_argnums=0)(network, jax.random.key(0))
    return Surrogate(params, network, description, "{}")


def peer_model(size, params):
    """neuraloperator's FNO, given our weights. It halves the last axis and we the first."""
    peer = FNO(
        n_modes=(2 * size.modes,) * (len(size.shape) - 1) + (2 * size.modes - 2,),
        in_channels=1,
        out_channels=1,
        hidden_channels=size.width,
        n_layers=4,
        use_channel_mlp=False,
        positional_embedding=None,
        lifting_channel_ratio=0,
        projection_channel_ratio=128 / size.width,
    )
    params = jax.tree.map(np.array, params)
    stack, head = params["FourierStack_0"], params["MLP_0"]
    values = {"lifting.fcs.0.weight": stack["lift"][0], "lifting.fcs.0.bias": stack["lift"][1]}
    for i in range(2):
        values[f"projection.fcs.{i}.weight"] = head[f"Affine_{i}"]["kernel"].T
        values[f"projection.fcs.{i}.bias"] = head[f"Affine_{i}"]["bias"]
    for i in range(4):
        layer = stack[f"FourierLayer_{i}"]
        spectral = layer["spectral"][..., : size.width] + 1j * layer["spectral"][..., size.width :]
        if len(size.shape) == 2:
            spectral = np.fft.fftshift(spectral, axes=1)
            spectral[0, 0] *= 2  # this mode's conjugate is not kept; we count it, the peer does not
        values[f"fno_blocks.convs.{i}.weight.tensor"] = spectral.T.swapaxes(0, 1)
        values[f"fno_blocks.convs.{i}.bias"] = layer["bias"]
        values[f"fno_blocks.fno_skips.{i}.conv.weight"] = layer["kernel"].T
    for name, weights in peer.named_parameters():
        weights.data.copy_(torch.from_numpy(np.array(values[name])).reshape(weights.shape))

    def layer(v, index, output_shape=None):
        # Without its channel MLP the peer applies each GELU twice. We spare it the second.
        v = peer.fno_blocks.convs[index](v) + peer.fno_blocks.fno_skips[index](v)
        return torch.nn.functional.gelu(v) if index < 3 else v

    peer.fno_blocks.forward = layer
    return peer


def to_peer(u):
    """(batch, *space, 1) as (batch, 1, *reversed space)."""
    return torch.from_numpy(np.array(np.moveaxis(u.T, -1, 0), order="C"))


def check_same_function(ours, peer, u):
    with torch.no_grad():
        theirs = peer(to_peer(u))
    difference = torch.linalg.norm(to_peer(np.asarray(ours(u))) - theirs) / theirs.std()
    assert difference / theirs.numel() ** 0.5 < 1e-3, f"The models differ by {difference}."


def our_training_step(model, windows):
    config = TrainConfig(optimizer="adam", loss="squared", clip=0.0)
    stacked = jax.tree.map(lambda x: np.asarray(x)[None], model.params)
    weights, pool = place(initial_state(stacked, config).weights), put(windows)
    picks = np.outer(np.arange(len(windows)), [1, 0])[None, None].astype(np.int32)
    arguments = weights, pool, picks, np.float32([1e-6]), np.int32(1)
    return lambda: jax.block_until_ready(run_updates(model.network, config, WINDOW, *arguments))


def peer_training_step(peer, windows):
    frames = [to_peer(windows[:, t]) for t in range(WINDOW + 1)]
    optimizer = torch.optim.Adam(peer.parameters(), 1e-6, foreach=True)

    def step():
        u, loss = frames[0], 0
        for truth in frames[1:]:
            u = peer(u)
            loss = loss + torch.nn.functional.mse_loss(u, truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def peer_rollout(peer, u0, steps):
    @torch.no_grad()
    def rollout():
        frames = [to_peer(u0)]
        for _ in range(steps):
            frames.append(peer(frames[-1]))
        return torch.stack(frames, 1)

    return rollout


def seconds(function):
    time.sleep(0.05)  # lets the other library's threads stop spinning
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compare(name, ours, peers, repeats=7):
    calls = {"ours": ours, **peers}
    first = {key: seconds(call) for key, call in calls.items()}
    rounds = [{key: seconds(call) for key, call in calls.items()} for _ in range(repeats)]
    median = {key: statistics.median(times[key] for times in rounds) for key in calls}
    best = min(peers, key=median.get)
    row = {
        "name": name,
        "peer": f"neuraloperator, {best}",
        "ours_s": median["ours"],
        "peer_s": median[best],
        "ours_first_call_s": first["ours"],
        "peer_first_call_s": first[best],
    }
    print(
        f"{name:<52}{row['ours_s']:9.4f} s{row['peer_s']:9.4f} s"
        f"{row['peer_s'] / row['ours_s']:7.2f}x  {best}",
        flush=True,
    )
    return row


def rows_for(size, compile_peer):
    rng = np.random.default_rng(0)
    ours = our_model(size)
    peers = {"eager": peer_model(size, ours.params)}
    check_same_function(ours, peers["eager"], rng.standard_normal((2, *size.shape, 1), np.float32))
    if compile_peer:
        torch.compiler.reset()
        peers["compiled"] = torch.compile(peer_model(size, ours.params), dynamic=False)
    windows = rng.standard_normal((size.batch, WINDOW + 1, *size.shape, 1), np.float32)
    yield compare(
        f"training step, {size.name}, batch {size.batch}, {WINDOW} steps",
        our_training_step(ours, windows),
        {kind: peer_training_step(peer, windows) for kind, peer in peers.items()},
    )
    for batch in (1, 64):
        u0 = rng.standard_normal((batch, *size.shape, 1), np.float32)
        yield compare(
            f"rollout, {size.name}, batch {batch}, {size.steps} steps",
            lambda u0=u0: ours.rollout(u0, size.steps).block_until_ready(),
            {kind: peer_rollout(peer, u0, size.steps) for kind, peer in peers.items()},
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the papers' sizes only")
    parser.add_argument("--eager", action="store_true", help="do not try torch.compile")
    parser.add_argument("--json", type=Path, help="write the rows to this file")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # the peer runs on the CPU too
    imno_jax.use_all_cores()
    print(f"{hardware()}; JAX {jax.__version__}, PyTorch {torch.__version__}")
    print(f"{'':<52}{'ours':>11}{'peer':>11}{'ratio':>8}")
    sizes = PAPER_SIZES if options.quick else PAPER_SIZES + OTHER_SIZES
    rows = [row for size in sizes for row in rows_for(size, not options.eager)]
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    main()
