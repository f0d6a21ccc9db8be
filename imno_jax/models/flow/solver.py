"""Forecasts of samples and their derivatives, in double precision, with a count of the work."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
from jax import Array

from imno_jax.core.arrays import HostFrames, States
from imno_jax.models.flow.samples import Samples
from imno_jax.pdes.learnt import coefficients_at, solve, symbol
from imno_jax.schema.flow import CONSTANT, Flow
from imno_jax.spectral import Grid

NUDGE = 1e-7


@dataclass
class Solver:
    """`work` counts transformed values. Limits are set on it, not on time, so that fits repeat."""

    work: float = 0.0

    def forecast(self, flow: Flow, samples: Samples, graded: bool = False) -> HostFrames:
        """The frames after the start of each sample."""
        if not flow.terms:
            return np.repeat(samples.frames[:, :1], samples.steps, axis=1)
        return self._each(flow, samples, [coefficients_at(flow, samples.parameters)], graded)[0]

    def missed(self, flow: Flow, samples: Samples, graded: bool = False) -> np.ndarray:
        """The truth less the forecast, as (windows, values)."""
        missed = samples.frames[:, 1:] - self.forecast(flow, samples, graded)
        return missed.reshape(len(samples), -1)

    def jacobian(self, flow: Flow, samples: Samples) -> np.ndarray:
        """The derivative by each distinct term's coefficient, as (terms, windows, values).

        Differences need no second program, and cost less than forward-mode derivatives.
        """
        base, nudges = coefficients_at(flow, samples.parameters), NUDGE / _sizes(flow, samples)
        centre, *moved = self._each(flow, samples, [base, *(base + x for x in np.diag(nudges))])
        with np.errstate(invalid="ignore", over="ignore"):
            slopes = [(x - centre) / nudge for x, nudge in zip(moved, nudges, strict=True)]
        return np.reshape(slopes, (len(nudges), len(samples), -1))

    def _each(
        self, flow: Flow, samples: Samples, coefficients: Sequence[np.ndarray], graded: bool = False
    ) -> list[HostFrames]:
        scheme, terms = flow.scheme, flow.distinct_terms
        form = replace(  # all that a compiled program depends on
            flow,
            scheme=replace(scheme, substeps=scheme.substeps if graded else 0, dealiasing=(0, 0)),
            terms=terms,
            powers=(CONSTANT,) * len(terms),
            coefficients=(),
        )

        def run(own: np.ndarray) -> HostFrames:
            with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
                frames, arguments = (
                    [samples.frames[:, 0]],
                    (own, scheme.substeps, scheme.dealiasing),
                )
                for _ in range(samples.steps):
                    frames.append(np.asarray(_step(form, graded, frames[-1], *arguments)))
                return np.stack(frames[1:], axis=1)

        self.work += len(coefficients) * len(samples) * samples.steps * cost(flow)
        first = run(coefficients[0])  # by itself, so that only one thread compiles
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return [first, *pool.map(run, coefficients[1:])]


def cost(flow: Flow) -> float:
    """The values that one frame of one forecast transforms."""
    scheme, products = flow.scheme, [x for x in flow.distinct_terms if len(x.factors) > 1]
    transforms = len({f for x in products for f in x.factors} | {x.outer for x in products})
    per_stage = (transforms + 2 * len(flow.origins)) * math.prod(scheme.shape)
    return (scheme.order * scheme.substeps + 2) * per_stage


@partial(jax.jit, static_argnums=(0, 1))
def _step(
    form: Flow, graded: bool, u: States, coefficients: Array, substeps: Array, dealiasing: Array
) -> States:
    return solve(form, u, coefficients, form.scheme.substeps or substeps, dealiasing, graded)


def _sizes(flow: Flow, samples: Samples) -> np.ndarray:
    """Roughly, the RMS of each distinct term with a coefficient of 1."""
    grid = Grid(samples.shape, flow.lengths)
    w = np.moveaxis(samples.frames[:, 0] - flow.origins, -1, 0)
    spectra = np.fft.rfftn(w, axes=range(-grid.ndim, 0), norm="forward")
    power = np.mean(np.abs(spectra) ** 2, axis=1) + 1e-30

    def size(channel: int, operator: str) -> float:
        return math.sqrt(np.sum(np.abs(symbol(grid, operator)) ** 2 * power[channel]))

    return np.array(
        [
            math.prod(size(*f) for f in x.factors) * size(x.channel, x.outer) / size(x.channel, "")
            for x in flow.distinct_terms
        ]
    )
