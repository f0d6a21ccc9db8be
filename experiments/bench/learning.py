"""The time to the published error, against neuraloperator's FNO with Adam.

Both see the same windows and are scored on the same validation forecasts. Our times include setting
up and compiling. The peer gets the best of three rates, and then ever longer schedules until one
gets there.
"""

import time
from functools import partial

import jax
import numpy as np
import torch
from neuralop.models import FNO

from imno_jax import Config
from imno_jax.analysis.metrics import relative_l2
from imno_jax.data.identity import identify
from imno_jax.data.reading import open_data
from imno_jax.models.registry import model_class
from imno_jax.training.problem import examine
from imno_jax.training.validation import held_out
from imno_jax.workflows.building import Own, build
from imno_jax.workflows.papers import published

from .operators import with_single_gelus
from .rehearsal import Rehearsal
from .timing import row

CASES = ("burgers", "ks_4pi")
LENGTHS = (500, 700, 1000, 1400, 2000, 2800, 4000)
FIRST_SECONDS = 100
SLOPE = 0.65
"""The peer's error falls about as its time to this power, which tells how long to try next."""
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


def with_flow(data):
    """The seconds until the default model forecasts validation data, and its error there."""
    jax.clear_caches()
    start, config = time.perf_counter(), Config().updated({"source": data.case})
    problem = examine(*identify(data), config.data)
    built = build(problem, config, Own(model_class(config.model.name)), 0)
    error = Rehearsal(built.job, built.state).relative_l2(built.state)
    return time.perf_counter() - start, error


def network_alone(data, config, target):
    """The seconds, the error and the updates of the shortest run that gets there, and its job."""
    jax.clear_caches()
    start = time.perf_counter()
    run = Rehearsal.of(data, config)
    setup = time.perf_counter() - start
    for steps in LENGTHS:
        state = run.train(steps)
        if (error := run.relative_l2(state)) <= target:
            break
    return setup + state.progress.seconds, error, steps, run.job


def peer_until_there(job, target):
    """Its rate, and the seconds, error and updates of each schedule. The last got there."""
    problem, length = job.problem, job.problem.data.frames
    frames = problem.examples.frames(problem.splits.train.tile(length - 1), length)
    attempt = partial(peer_run, problem, job.plan, torch.from_numpy(frames.swapaxes(-1, -2)))
    rate = min(RATES, key=lambda rate: attempt(rate, SECONDS_PER_TRIAL)[0])
    runs, duration = [], FIRST_SECONDS
    while not runs or runs[-1][1] > target:
        runs.append((duration, *attempt(rate, duration)))
        print(f"The peer errs by {runs[-1][1]:.3%} after {duration:.0f} s.", flush=True)
        duration *= np.clip((runs[-1][1] / target) ** (1 / SLOPE), 1.3, 6)
    return rate, runs


def rows(cases=CASES):
    torch.set_num_threads(jax.device_count())
    for case in cases:
        config = Config().updated({"source": case, "windows": 1, "validations": 1, "long_run": 0})
        data, target = open_data(config.data), published(case)[40] / 100
        flow_s, flow_error = with_flow(data)
        network_s, network_error, updates, job = network_alone(data, config, target)
        rate, runs = peer_until_there(job, target)
        yield row(
            f"time to the published error, {case}",
            f"neuraloperator with Adam at {rate:g}",
            flow_s,
            runs[-1][0],
            target=target,
            ours_error=flow_error,
            network_s=network_s,
            network_error=network_error,
            network_updates=updates,
            peer_runs=runs,
        )
