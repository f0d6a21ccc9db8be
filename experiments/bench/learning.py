"""The time to the published error, against neuraloperator's FNO with Adam.

Both see the same windows and are scored on the same validation forecasts. Our time is that of the
shortest run that gets there, without setting up. The peer gets the best of three rates, and then
one whole schedule that lasts `PATIENCE` times as long.
"""

import time

import numpy as np
import torch
from neuralop.models import FNO

from bench.rehearsal import Rehearsal
from bench.timing import row
from imno_jax import Config
from imno_jax.analysis.metrics import relative_l2
from imno_jax.data.reading import open_data
from imno_jax.papers import published
from imno_jax.training import loop

LENGTHS = (700, 1200, 2000, 3200, 5000)
PATIENCE = 10
RATES = (1e-3, 3e-3, 1e-2)
SECONDS_PER_TRIAL = 8


def peer_run(problem, plan, frames, rate, duration):
    """The validation error of the IMNO paper's FNO after `duration` seconds, and its updates."""
    torch.manual_seed(0)
    peer = FNO((46,), 1, 1, 64, positional_embedding=None, use_channel_mlp=False)
    optimizer = torch.optim.Adam(peer.parameters(), rate, foreach=True)
    train, start, updates = problem.splits.train, time.perf_counter(), 0
    while (done := (time.perf_counter() - start) / duration) < 1:
        optimizer.param_groups[0]["lr"] = rate * min(done / 0.05, (1 - done) / 0.95)
        drawn = train.draw(0, updates * plan.batch, plan.batch, 1, first_frame=plan.first_frame)
        rows, times = np.searchsorted(train.trajectories, drawn[:, 0]), drawn[:, 1]
        before, after = frames[rows, times], frames[rows, times + 1]
        errors = (before + peer(before) - after).norm(dim=-1) / (after.norm(dim=-1) + 1e-3)
        optimizer.zero_grad()
        errors.mean().backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        updates += 1
    truth = loop.validation_frames(problem)
    forecast = [torch.from_numpy(truth[:, 0].swapaxes(-1, -2))]
    with torch.no_grad():
        for _ in range(problem.splits.horizon):
            forecast.append(forecast[-1] + peer(forecast[-1]))
    undo = problem.description.normalisation.undo
    forecast = torch.stack(forecast[1:], 1).numpy().swapaxes(-1, -2)
    return float(relative_l2(undo(forecast), undo(truth[:, 1:])).mean()), updates


def rows(cases=("burgers", "ks_4pi")):
    for case in cases:
        config = Config().updated({"source": case, "windows": 1, "validations": 1, "long_run": 0})
        data, target = open_data(config.data), published(case)[40] / 100
        start = time.perf_counter()
        run = Rehearsal.of(data, config)
        problem, plan, setup = run.problem, run.plan, time.perf_counter() - start
        for steps in LENGTHS:
            done = run.train(steps)
            taken, error = done.seconds, done.best_errors[0]
            if error <= target:
                break
        train = problem.splits.train
        frames = problem.read(train.tile(len(train.frames) - 1), len(train.frames))
        frames = torch.from_numpy(frames.swapaxes(-1, -2))
        rate = min(RATES, key=lambda x: peer_run(problem, plan, frames, x, SECONDS_PER_TRIAL)[0])
        peer_error, updates = peer_run(problem, plan, frames, rate, PATIENCE * taken)
        outcome = "had reached it" if peer_error <= target else "had not reached it"
        yield row(
            f"time to the published error, {case}",
            f"neuraloperator with Adam at {rate:g}, which {outcome}",
            taken,
            PATIENCE * taken,
            target=target,
            ours_compile_s=setup,
            ours_error=error,
            ours_updates=steps,
            peer_error=peer_error,
            peer_updates=updates,
        )
