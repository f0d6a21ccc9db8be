"""The same FNO in imno-jax and in neuraloperator: training steps and rollouts.

Both run the same weights in float32, which is checked first. The peer's time is the better of
eager and compiled.
"""

from dataclasses import dataclass

import jax
import numpy as np
import torch
from neuralop.models import FNO

from .models import products, training_step, untrained
from .timing import compare

WINDOW = 10
UPDATES = 3
"""In each timed call. Training runs many updates to a call, and allocates memory once for all."""
DEVICE = "cpu" if jax.default_backend() == "cpu" else "cuda"
torch.backends.cudnn.allow_tf32 = False


@dataclass(frozen=True)
class Size:
    name: str
    shape: tuple[int, ...]
    width: int
    modes: int
    batch: int
    rollouts: tuple[tuple[int, int], ...]
    """Each is a batch and its steps, which are fewer where the peer would take many seconds."""


PAPER_SIZES = [
    Size("1D", (256,), 64, 24, 32, ((1, 40), (64, 40))),
    Size("2D", (64, 64), 20, 12, 5, ((1, 20), (64, 5))),
    Size("3D", (32, 32, 32), 20, 6, 2, ((1, 10), (64, 1))),
]
OTHER_SIZES = [
    Size("1D, odd grid", (255,), 64, 24, 32, ((1, 40), (64, 10))),
    Size("1D, tenfold grid", (2560,), 64, 24, 4, ((1, 40), (64, 2))),
    # With an odd second axis the peer shifts its spectrum by one mode, and is another function.
    Size("2D, odd grid", (45, 64), 20, 12, 5, ((1, 20), (64, 2))),
    Size("2D, tenfold grid", (200, 200), 20, 12, 2, ((1, 20), (8, 2))),
]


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
        spectral = for_peer(spectral)
        values[f"fno_blocks.convs.{i}.weight.tensor"] = spectral.T.swapaxes(0, 1)
        values[f"fno_blocks.convs.{i}.bias"] = layer["bias"]
        values[f"fno_blocks.fno_skips.{i}.conv.weight"] = layer["kernel"].T
    for name, weights in peer.named_parameters():
        weights.data.copy_(torch.from_numpy(np.array(values[name])).reshape(weights.shape))
    return with_single_gelus(peer).to(DEVICE)


def for_peer(spectral):
    """It centres the modes of the full axes. It also counts once each mode of the first plane whose
    conjugate is not kept, where we count it twice."""
    full_axes = range(1, spectral.ndim - 2)
    spectral = np.fft.fftshift(spectral, axes=full_axes) if full_axes else spectral
    is_unpaired = (np.indices(spectral.shape[1:-2]) == 0).any(axis=0)
    spectral[0] *= 1 + is_unpaired[..., None, None]
    return spectral


def with_single_gelus(peer):
    """Without its channel MLP the peer applies each GELU twice. We spare it the second."""

    def layer(v, index, output_shape=None):
        v = peer.fno_blocks.convs[index](v) + peer.fno_blocks.fno_skips[index](v)
        return torch.nn.functional.gelu(v) if index < 3 else v

    peer.fno_blocks.forward = layer
    return peer


def to_peer(u):
    """(batch, *space, 1) as (batch, 1, *reversed space)."""
    return torch.from_numpy(np.array(np.moveaxis(u.T, -1, 0), order="C")).to(DEVICE)


def check_same_function(ours, peer, u):
    with torch.no_grad():
        theirs = peer(to_peer(u))
    difference = torch.linalg.norm(to_peer(np.asarray(ours(u))) - theirs) / theirs.std()
    assert difference / theirs.numel() ** 0.5 < 1e-3, f"The models differ by {difference}."


def peer_training_step(peer, windows):
    frames = [to_peer(windows[:, t]) for t in range(WINDOW + 1)]
    optimizer = torch.optim.Adam(peer.parameters(), 1e-6, foreach=True)

    def update():
        u, loss = frames[0], 0
        for truth in frames[1:]:
            u = peer(u)
            loss = loss + torch.nn.functional.mse_loss(u, truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return lambda: [update() for _ in range(UPDATES)][-1].item()  # waits for an accelerator


def peer_rollout(peer, u0, steps):
    @torch.no_grad()
    def rollout():
        frames = [to_peer(u0)]
        for _ in range(steps):
            frames.append(peer(frames[-1]))
        return torch.stack(frames, 1).cpu()

    return rollout


def rows(size, compile_peer):
    rng = np.random.default_rng(0)
    ours = untrained("fno", size.shape, width=size.width, modes=size.modes)
    peers = {"neuraloperator, eager": peer_model(size, ours.params)}
    check_same_function(ours, *peers.values(), rng.standard_normal((2, *size.shape, 1), "f"))
    if compile_peer:
        torch.compiler.reset()
        torch._dynamo.config.recompile_limit = 64
        compiled = torch.compile(peer_model(size, ours.params), dynamic=False)
        peers["neuraloperator, compiled"] = compiled
    windows = rng.standard_normal((size.batch, WINDOW + 1, *size.shape, 1), np.float32)
    step = training_step(ours, windows, UPDATES)
    yield compare(
        f"training step, {size.name}, batch {size.batch}, {WINDOW} steps",
        step,
        {kind: peer_training_step(peer, windows) for kind, peer in peers.items()},
        products(step) * jax.device_count(),  # the program is that of one device
        per=UPDATES,
    )
    for batch, steps in size.rollouts:
        u0 = rng.standard_normal((batch, *size.shape, 1), np.float32)
        yield compare(
            f"rollout, {size.name}, batch {batch}, {steps} steps",
            lambda u0=u0, steps=steps: ours.rollout(u0, steps),
            {kind: peer_rollout(peer, u0, steps) for kind, peer in peers.items()},
            products(lambda u0, steps=steps: ours.rollout(u0, steps), u0),
        )
