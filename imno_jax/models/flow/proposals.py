"""Which terms to try next: a regression of what a flow misses on the whole library."""

import math
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from imno_jax.models.flow.library import library, powers
from imno_jax.models.flow.samples import Samples
from imno_jax.models.flow.selection import backward, compress, least_squares, stepwise
from imno_jax.pdes.learnt import coefficients_at, equation, forcing, symbol
from imno_jax.pdes.phi import phi_functions
from imno_jax.schema.flow import RECIPROCAL, Factor, Flow, Power, Term
from imno_jax.spectral import Grid

MOST_ENTRIES = 2**23
MOST_MODES = 2048
WAVES = 3
NEW_TERMS = (10, 5, 3, 2)
PRICE = 0.02

Column = tuple[Term, Power]


def propose(flow: Flow, samples: Samples, missed: np.ndarray) -> list[dict[Column, float]]:
    """For each count in NEW_TERMS, changes to the coefficients with that many new terms a channel.

    A term's effect on a step is taken from its values at both ends, which costs no solving.

    Args:
        missed: The frame after each start, less the flow's forecast of it.
    """
    grid, channels = Grid(samples.shape, flow.lengths), len(flow.origins)
    space = tuple(range(-grid.ndim, 0))
    parameters = samples.parameters - flow.parameter_origins
    w = (samples.frames - flow.origins).reshape(-1, channels)
    positive = np.flatnonzero(w.min(axis=0) > 0.02 * np.abs(w).mean(axis=0)).tolist()
    terms, exponents = library(grid.ndim, channels, positive), powers(parameters)
    spectra = np.fft.rfftn(
        np.moveaxis(samples.frames[:, :2] - flow.origins, -1, 0), axes=space, norm="forward"
    )
    missed = np.fft.rfftn(np.moveaxis(missed, -1, 0), axes=space, norm="forward")

    power = np.mean(np.abs(spectra) ** 2, axis=(0, 1, 2)) * (grid.laplacian != 0)
    typical = np.sum(power * grid.laplacian) / (np.sum(power) + 1e-300) - 1e-300
    emphasis = 1 / (1 + (grid.laplacian / typical) ** 2)  # short waves change too fast to regress
    rows = MOST_ENTRIES * channels // (len(terms) * len(exponents) * len(samples))
    modes = np.argsort(-(power + (grid.laplacian == 0)), axis=None)[: min(MOST_MODES, rows)]

    def kept(spectrum: np.ndarray) -> np.ndarray:
        return spectrum.reshape(*spectrum.shape[: -grid.ndim], -1)[..., modes]

    @cache
    def value(factor: Factor) -> np.ndarray:
        spectrum = symbol(grid, factor[1]) * spectra[factor[0]]
        values = np.fft.irfftn(spectrum, grid.shape, space, norm="forward")
        return 1 / values if factor[1] == RECIPROCAL else values

    @cache
    def product(factors: tuple[Factor, ...]) -> np.ndarray:
        values = reduce(np.multiply, map(value, factors))
        return kept(np.fft.rfftn(values, axes=space, norm="forward"))

    def at_both_ends(term: Term) -> np.ndarray:
        if not term.factors:
            return np.broadcast_to(kept(forcing(grid, term)), (len(samples), 2, len(modes)))
        return kept(symbol(grid, term.outer)) * product(term.factors)

    # Calm windows change almost linearly, so they must not be drowned by lively ones.
    changes = np.sqrt(np.sum(np.abs(kept(spectra[:, :, 1] - spectra[:, :, 0])) ** 2, axis=(0, 2)))
    shares = 1 / (changes + np.median(changes) / 3 + 1e-300)[:, None]
    proposals: list[dict[Column, float]] = [{} for _ in NEW_TERMS]
    for channel, rates in enumerate(_own_rates(flow, grid, samples)):
        phi1, phi2, _ = phi_functions(kept(rates))
        weights = shares * kept(
            emphasis * ((grid.laplacian != 0) | (channel not in flow.conserved))
        )
        own = [x for x in (*flow.terms, *terms) if x.channel == channel]
        own = list(dict.fromkeys(own + _waves(grid, channel, missed[channel])))
        effects = [np.sum(at_both_ends(x) * [phi1 - phi2, phi2], axis=1) for x in own]
        columns = [(term, exponent) for term in own for exponent in exponents]
        matrix = [
            effect * (parameters[:, [index]] ** exponent if exponent else 1)
            for effect in effects
            for index, exponent in exponents
        ]
        matrix, target = compress(
            np.stack([_real(weights * x) for x in matrix], axis=1),
            _real(weights * kept(missed[channel])),
        )
        held = [columns.index(x) for x in zip(flow.terms, flow.powers, strict=True) if x in columns]
        prices = PRICE * np.array([1 + math.log1p(abs(x[1])) for _, x in columns])
        prices += 1e-6 * np.arange(len(columns))
        prices[held] = 0  # only a fit through the integrator may drop a term
        chosen = backward(matrix, target, held, len(held) + NEW_TERMS[0])
        for proposal, count in zip(proposals, len(held) + np.array(NEW_TERMS), strict=True):
            kept_first = np.flatnonzero(np.isin(chosen, held))
            fewer = [chosen[x] for x in backward(matrix[:, chosen], target, kept_first, count)]
            chosen = stepwise(matrix, target, [held, fewer], prices, most=count)
            steps = least_squares(matrix[:, chosen], target, 1e-8) if chosen else []
            proposal |= dict(zip([columns[x] for x in chosen], steps, strict=True))
    return proposals


def with_columns(flow: Flow, columns: dict[Column, float]) -> Flow:
    """The flow with these terms and coefficients in place of its own."""
    ordered = sorted(columns)
    return replace(
        flow,
        terms=tuple(term for term, _ in ordered),
        powers=tuple(power for _, power in ordered),
        coefficients=tuple(float(columns[x]) for x in ordered),
    )


def columns_of(flow: Flow) -> dict[Column, float]:
    return dict(zip(zip(flow.terms, flow.powers, strict=True), flow.coefficients, strict=True))


def _own_rates(flow: Flow, grid: Grid, samples: Samples) -> np.ndarray:
    """The rate at which the linear part changes each channel by itself, in a typical sample."""
    if not flow.terms:
        return np.zeros((len(flow.origins), *grid.laplacian.shape))
    coefficients = np.median(coefficients_at(flow, samples.parameters), axis=0)
    found = equation(flow, grid, coefficients, flow.scheme.dealiasing)
    return np.einsum("ii...->i...", found.linear) if found.coupled else np.asarray(found.linear)


def _waves(grid: Grid, channel: int, missed: np.ndarray) -> list[Term]:
    """A steady forcing shows as a few modes that stand out in the mean of what is missed."""
    steady = np.abs(missed.mean(axis=0)) * (grid.laplacian != 0)
    steady *= np.all(grid.nyquist_fraction < 1, axis=0)
    waves = grid.indices.reshape(grid.ndim, -1).T[np.argsort(-steady, axis=None)[:WAVES]]
    waves = {max(tuple(k), tuple(-k)) for k in waves.astype(int)}
    return [
        Term(channel, wave=tuple(map(int, k)), sine=sine)
        for k in sorted(waves)
        for sine in (False, True)
    ]


def _real(spectra: np.ndarray) -> np.ndarray:
    return np.concatenate([spectra.real.ravel(), spectra.imag.ravel()])
