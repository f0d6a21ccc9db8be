"""Data generation against exponax, at equal error.

The reference has twice the points, a third of the time step and double precision. exponax gets
the grid, order and step that are fastest among those within twice our error, and every core.
"""

from dataclasses import replace
from functools import partial

import equinox
import exponax
import jax
import jax.numpy as jnp
import numpy as np

from imno_jax import CASES
from imno_jax.analysis.metrics import relative_l2
from imno_jax.core.devices import map_batch
from imno_jax.data.generation import solve
from imno_jax.spectral import resample, sample

from .timing import compare, seconds

# For each case: the trajectories that are timed, and the grids that exponax may choose from.
WORK = {
    "ks_8pi": (1024, (64, 96, 128)),
    "burgers": (128, (384, 512, 768, 1024)),
    "kolmogorov": (16, (32, 48, 64)),
}
MOST_SUBSTEPS = 1024


def stepper(case, points, substeps, order):
    size = case.grid.ndim, case.grid.lengths[0], points, case.dt / substeps
    if case.name == "burgers":
        viscosity = case.physics["viscosity"]
        return exponax.stepper.Burgers(*size, diffusivity=viscosity, conservative=True, order=order)
    if case.name == "kolmogorov":
        return exponax.stepper.KolmogorovFlowVorticity(
            *size,
            diffusivity=case.physics["viscosity"],
            convection_scale=-1.0,  # its stream function has the other sign
            drag=0.0,
            injection_mode=1,
            injection_scale=case.physics["forcing"],
            order=order,
        )
    return exponax.stepper.KuramotoSivashinskyConservative(*size, order=order)


@partial(jax.jit, static_argnums=(0, 1))
def trajectories(step, frames, substeps, u0):
    def frame(u, _):
        spectrum = exponax.fft(u)
        spectrum = jax.lax.fori_loop(0, substeps, lambda _, s: step(s), spectrum)
        u = exponax.ifft(spectrum, num_points=u.shape[-1])
        return u, u[0, ..., None]

    return jax.vmap(lambda u: jax.lax.scan(frame, jnp.moveaxis(u, -1, 0), length=frames)[1])(u0)


def peer_solver(case, points, substeps, order):
    step = equinox.filter_jit(stepper(case, points, substeps, order).step_fourier)
    run = partial(trajectories, lambda spectrum: step(spectrum), case.frames - 1)

    def solver(u0):
        frames = map_batch(run, substeps, resample(u0, (points,) * case.grid.ndim, 1).astype("f"))
        return sample(frames, case.grid.shape, first_axis=2)

    return solver


def best_peer(case, grids, u0, reference, allowed):
    """(solver, its settings, its error): the fastest that is good enough, or the most accurate."""
    tried = []
    for points in grids:
        for order in (2, 4):
            substeps, error = case.resolve(u0).substeps // 4, np.inf
            while error > allowed and substeps < MOST_SUBSTEPS:
                substeps, earlier = int(1.5 * substeps + 1), error
                solver = peer_solver(case, points, substeps, order)
                error = relative_l2(solver(u0), reference).mean()
                if np.isfinite(error) and error > 0.85 * earlier:  # the step is not the limit
                    break
            settings = f"{points} points, order {order}, {substeps} steps a frame"
            tried.append(
                (max(error, allowed), seconds(partial(solver, u0)), settings, error, solver)
            )
    *_, settings, error, solver = min(tried)
    return solver, settings, error


def rows():
    for name, (count, grids) in WORK.items():
        case = CASES[name]
        u0 = np.stack([case.draw(np.random.default_rng([0, index])) for index in range(count)])
        few = u0[: max(2, count // 32)]
        (points, *_), substeps = case.resolve(few)
        fine = replace(case, points=2 * points, substeps=6 * substeps, double=True)
        reference = solve(fine, few)[:, 1:]
        error = relative_l2(solve(case, few)[:, 1:], reference).mean()
        peer, settings, peer_error = best_peer(case, grids, few, reference, 2 * error)
        yield compare(
            f"data generation, {name}, {count} trajectories",
            partial(solve, case, u0),
            {f"exponax, {settings}": partial(peer, u0)},
            repeats=3,
            ours_error=error,
            peer_error=peer_error,
        )
