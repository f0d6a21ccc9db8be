"""Running a case's solver from given states."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from imno_jax.core.arrays import Frames, HostStates, States
from imno_jax.core.checks import as_array, check_states, check_steps, is_traced
from imno_jax.core.errors import DivergenceError, InputError
from imno_jax.core.loops import Count
from imno_jax.pdes import Equation, Resolution, advance, graded_start
from imno_jax.pdes.case import Case
from imno_jax.pdes.cases import get_case
from imno_jax.spectral import Grid, resample, sample


def simulate(case: str | Case, u0: ArrayLike, steps: int, **settings: Any) -> Frames:
    """Solve a case's equation from given states.

    The solver picks its resolution from the solution, frame by frame. Under `jit`, `vmap` or
    `grad` it cannot see the solution, and takes one that suits the case's own initial states.

    Args:
        case: The name of a case, or a `Case` of your own.
        u0: Initial states of shape (batch, *space, channels), on any grid.
        steps: How many frames to solve for.
        **settings: Changes to the physics (such as `beta=20`), `length`, `dt`, or the solver's
            `points` and `substeps`.

    Returns:
        (batch, steps + 1, *space, channels), frame 0 being `u0`.

    Example:
        >>> u0 = np.sin(2 * np.pi * np.arange(64) / 64)[None, :, None]
        >>> simulate("burgers", u0, steps=3, viscosity=0.05).shape
        (1, 4, 64, 1)
    """
    preset = get_case(case)
    if np.iscomplexobj(u0):
        raise InputError("States must be real; store real and imaginary parts as two channels.")
    u0 = jnp.asarray(as_array(u0), float)
    check_states(u0, preset.grid.ndim, len(preset.channels))
    check_steps(steps, u0.nbytes)
    case = preset.configured(**settings)
    if case.swept:
        raise InputError(f"simulate takes one value of {case.swept[0]}; generate makes sweeps.")
    if is_traced(u0, settings):
        known = {key: value for key, value in settings.items() if not isinstance(value, jax.Array)}
        resolution = _usual_resolution(preset.configured(**known), u0.shape[1:-1])
        return _solve_traced(case, u0, steps, resolution)
    if case.admissible is not None and not case.admissible(np.asarray(u0)):
        raise InputError(f"The initial states are not physical for {case.name}.")
    case = replace(case, grid=case.grid.with_shape(u0.shape[1:-1]))
    frames = [np.asarray(u0)]
    for frame in solve_frames(case, frames[0], steps):
        if not np.isfinite(frame).all():
            raise DivergenceError(f"The {case.name} solver blew up in step {len(frames)}.")
        frames.append(frame)
    return jnp.asarray(np.stack(frames, axis=1))


def solve_frames(case: Case, u: HostStates, steps: int) -> Iterator[HostStates]:
    """Yield the frames after u on the case's grid. A trajectory that blows up turns to NaN."""
    physics = tuple((key, np.asarray(x).item()) for key, x in case.keywords(case.equation).items())
    for step in range(steps):
        alive = np.abs(u).reshape(len(u), -1).max(axis=1) < 1e12
        if case.admissible is not None:
            alive &= [case.admissible(state) for state in u]
        if not alive.any():
            yield np.full((len(u), *case.grid.shape, u.shape[-1]), np.nan, u.dtype)
            continue
        shape, substeps = case.resolve(u[alive])
        u = resample(np.where(alive.reshape(-1, *[1] * (u.ndim - 1)), u, np.nan), shape, 1)
        grid = case.grid.with_shape(shape)
        h = case.dt / substeps
        legs = [(case.dt, substeps)]
        if step == 0:
            legs = [(size, 1) for size in graded_start(h)] + [(case.dt - h, max(1, substeps - 1))]
        time = step * case.dt
        for duration, count in legs:
            u = _advance(case.equation, grid, physics, duration, u, Count.of(count), time)
            time += duration
        u = np.asarray(u)
        yield sample(u, case.grid.shape, first_axis=1)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _advance(
    equation: Callable[..., Equation],
    grid: Grid,
    physics: tuple[tuple[str, Any], ...],
    dt: float,
    u: States,
    substeps: Count,
    start: float,
) -> States:
    return advance(equation(grid, **dict(physics)), u, dt, substeps, start)


def _usual_resolution(case: Case, shape: tuple[int, ...]) -> Resolution:
    rng = np.random.default_rng(0)
    states = [case.draw(rng) for _ in range(32)]
    usual = np.stack([u for u in states if case.admissible is None or case.admissible(u)])
    shape, substeps = replace(case, grid=case.grid.with_shape(shape)).resolve(usual)
    return Resolution(shape, case.substeps or 2 * substeps)


def _solve_traced(case: Case, u0: States, steps: int, resolution: Resolution) -> Frames:
    grid = case.grid.with_shape(resolution.shape)
    equation = case.equation(grid, **case.keywords(case.equation))

    @jax.checkpoint
    def frame(u: States, leg: tuple[jax.Array, jax.Array]) -> tuple[States, States]:
        dt, end = leg
        u = advance(equation, u, dt, resolution.substeps, end - dt)
        return u, sample(u, u0.shape[1:-1], first_axis=1)

    h = case.dt / resolution.substeps
    u = resample(u0, grid.shape, first_axis=1)
    sizes = jnp.array(graded_start(h))
    legs = sizes, jnp.cumsum(sizes) - sizes
    u, _ = jax.lax.scan(lambda u, leg: (advance(equation, u, leg[0], 1, leg[1]), None), u, legs)
    durations = jnp.where(jnp.arange(steps) == 0, case.dt - h, case.dt)
    _, frames = jax.lax.scan(frame, u, (durations, case.dt * jnp.arange(1, steps + 1)))
    return jnp.concatenate([u0[:, None], jnp.moveaxis(frames, 0, 1)], axis=1)
