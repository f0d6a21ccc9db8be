"""Forecasts of samples and their derivatives, in double precision, with a count of the work."""

import math
import os
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from imno_jax.core.arrays import HostFrames, States
from imno_jax.models.flow.samples import Samples
from imno_jax.pdes.learnt import coefficients_at, solve, symbol
from imno_jax.schema.flow import RECIPROCAL, Flow
from imno_jax.spectral import Grid

NUDGE = 1e-7
MOST_THREADS = 8
COMPILATION = 5e6
"""The work that takes as long as compiling one term."""


class Solver:
    """`work` counts transformed values. Limits are set on it, not on time, so that fits repeat."""

    def __init__(self) -> None:
        self.work = 0.0
        self._programs: dict[Hashable, Callable[..., States]] = {}  # they go when the solver does

    def forecast(self, flow: Flow, samples: Samples, graded: bool = False) -> HostFrames:
        """The frames after the start of each sample."""
        if not flow.terms:
            return np.repeat(samples.frames[:, :1], samples.steps, axis=1)
        self.work += len(samples) * samples.steps * cost(flow)
        return self._forecaster(flow, samples, graded)(coefficients_at(flow, samples.parameters))

    def missed(self, flow: Flow, samples: Samples, graded: bool = False) -> np.ndarray:
        """The truth less the forecast, as (windows, values)."""
        missed = samples.frames[:, 1:] - self.forecast(flow, samples, graded)
        return missed.reshape(len(samples), -1)

    def jacobian(self, flow: Flow, samples: Samples, values: np.ndarray) -> np.ndarray:
        """The slopes of some values in each distinct term, as (terms, windows, values).

        Differences need no second program, and cost less than forward-mode derivatives.
        """
        forecaster, base = (
            self._forecaster(flow, samples),
            coefficients_at(flow, samples.parameters),
        )

        def forecast(change: np.ndarray | float) -> np.ndarray:
            return forecaster(base + change).reshape(len(samples), -1)[:, values]

        self.work += jacobian_cost(flow, samples)
        centre, nudges = forecast(0.0), NUDGE / _sizes(flow, samples)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
            moved = np.stack(list(pool.map(forecast, np.diag(nudges))))
        with np.errstate(invalid="ignore", over="ignore"):
            return (moved - centre) / nudges[:, None, None]

    def _forecaster(
        self, flow: Flow, samples: Samples, graded: bool = False
    ) -> Callable[[np.ndarray], HostFrames]:
        """From coefficients to forecasts. Substeps and dealiasing change with no new program."""
        scheme, terms = flow.scheme, flow.distinct_terms
        key = terms, replace(scheme, substeps=scheme.substeps * graded, dealiasing=(0, 0)), graded
        if key not in self._programs:
            self._programs[key] = jax.jit(
                partial(solve, flow, graded=graded), static_argnums=[2] * graded
            )
            self.work += COMPILATION * (8 + len(terms))
        step = self._programs[key]

        def forecast(coefficients: np.ndarray) -> HostFrames:
            frames = [samples.frames[:, 0]]
            with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
                for _ in range(samples.steps):
                    after = step(frames[-1], coefficients, scheme.substeps, scheme.dealiasing)
                    frames.append(np.asarray(after))
            return np.stack(frames[1:], axis=1)

        return forecast


def cost(flow: Flow) -> float:
    """The values that one frame of one forecast transforms."""
    scheme, products = flow.scheme, [x for x in flow.distinct_terms if len(x.factors) > 1]
    transforms = len({f for x in products for f in x.factors} | {x.outer for x in products})
    per_stage = (transforms + 2 * len(flow.origins)) * math.prod(scheme.shape)
    return (scheme.order * scheme.substeps + 2) * per_stage


def jacobian_cost(flow: Flow, samples: Samples) -> float:
    return (len(flow.distinct_terms) + 1) * len(samples) * samples.steps * cost(flow)


def _sizes(flow: Flow, samples: Samples) -> np.ndarray:
    """Roughly, the RMS of each distinct term with a coefficient of 1."""
    grid = Grid(samples.shape, flow.lengths)
    w = np.moveaxis(samples.frames[:, 0] - flow.origins, -1, 0)
    spectra = np.fft.rfftn(w, axes=range(-grid.ndim, 0), norm="forward")
    power = np.mean(np.abs(spectra) ** 2, axis=1) + 1e-30

    def size(channel: int, operator: str) -> float:
        rms = math.sqrt(np.sum(np.abs(symbol(grid, operator)) ** 2 * power[channel]))
        return 1 / rms if operator == RECIPROCAL else rms

    return np.array(
        [
            math.prod(size(*f) for f in x.factors) * size(x.channel, x.outer) / size(x.channel, "")
            for x in flow.distinct_terms
        ]
    )
