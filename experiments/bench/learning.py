"""The time to the published error, against neuraloperator's FNO with Adam.

Both see the same windows and are scored on the same validation forecasts. Our time is that of the
shortest run that gets there, with setting up and compiling. The peer gets the best of three rates,
and then a whole schedule that lasts `PATIENCE` times as long, halved while it still gets there.
"""

import time
from functools import partial

import jax
import numpy as np
import torch
from neuralop.models import FNO

from imno_jax import Config
from imno_jax.analysis.metrics import relative_l2
from imno_jax.data.reading import open_data
from imno_jax.training.validation import held_out
from imno_jax.workflows.papers import published

from .operators import with_single_gelus
from .rehearsal import Rehearsal
from .timing import row

CASES = ("burgers", "ks_4pi")
LENGTHS = (500, 700, 1000, 1400, 2000, 2800, 4000)
PATIENCE = 10
RATES = (1e-3, 3e-3, 1e-2)
SECONDS_PER_TRIAL = 20
LATE_WINDOW, LATE_FROM = 4, 0.75
"""On single steps alone the peer's forecasts may diverge, so it ends on longer windows."""


def peer_run(problem, plan, frames, rate, duration):
    """The validation error of the IMNO paper's FNO after `duration` seconds, and its updates."""
    torch.manual_seed(0)
    peer = with_single_gelus(FNO((46,), 1, 1, 64, positional_embedding=None, use_channel_mlp=False))
    optimizer = torch.optim.Adam(peer.parameters(), rate, foreach=True)

    def forecast(u, steps):
        return torch.stack([u := u + peer(u) for _ in range(steps)], dim=1)

    train, start, updates = problem.splits.train, time.perf_counter(), 0
    while (done := (time.perf_counter() - start) / duration) < 1:
        optimizer.param_groups[0]["lr"] = rate * min(done / 0.05, (1 - done) / 0.95)
        steps = LATE_WINDOW if done > LATE_FROM else 1
        drawn = train.draw(
            0, updates * plan.batch, plan.batch, steps, first_frame=plan.config.first_frame
        )
        rows = np.searchsorted(train.runs, drawn[:, :1])
        windows = frames[rows, drawn[:, 1:] + np.arange(steps + 1)]
        after = windows[:, 1:].flatten(1)
        errors = (forecast(windows[:, 0], steps).flatten(1) - after).norm(dim=1)
        optimizer.zero_grad()
        (errors / (after.norm(dim=1) + 1e-3)).mean().backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        updates += 1
    (past, truth, _), undo = held_out(problem.examples), problem.description.normalisation.undo
    with torch.no_grad():
        ahead = forecast(torch.from_numpy(past[:, 0].swapaxes(-1, -2)), problem.splits.horizon)
    error = relative_l2(undo(ahead.numpy().swapaxes(-1, -2)), undo(truth)).mean()
    return float(np.nan_to_num(error, nan=np.inf)), updates


def rows(cases=CASES):
    torch.set_num_threads(jax.device_count())
    for case in cases:
        config = Config().updated({"source": case, "windows": 1, "validations": 1, "long_run": 0})
        data, target = open_data(config.data), published(case)[40] / 100
        start = time.perf_counter()
        run = Rehearsal.of(data, config)
        problem, plan, setup = run.job.problem, run.job.plan, time.perf_counter() - start
        for steps in LENGTHS:
            state = run.train(steps)
            taken, error = setup + state.progress.seconds, run.relative_l2(state)
            if error <= target:
                break
        train = problem.splits.train
        frames = problem.examples.frames(train.tile(data.frames - 1), data.frames)
        attempt = partial(peer_run, problem, plan, torch.from_numpy(frames.swapaxes(-1, -2)))
        trials = {rate: attempt(rate, SECONDS_PER_TRIAL)[0] for rate in RATES}
        rate, duration = min(trials, key=trials.get), PATIENCE * taken
        peer_error, updates = attempt(rate, duration)
        while peer_error <= target and (sooner := attempt(rate, duration / 2))[0] <= target:
            (peer_error, updates), duration = sooner, duration / 2
        outcome = "had reached it" if peer_error <= target else "had not reached it"
        yield row(
            f"time to the published error, {case}",
            f"neuraloperator with Adam at {rate:g}, which {outcome}",
            taken,
            duration,
            target=target,
            ours_compile_s=setup,
            ours_error=error,
            ours_updates=steps,
            peer_error=peer_error,
            peer_updates=updates,
            peer_trials=trials,
        )
