"""Which terms to try next: a regression of what a flow misses on the whole library."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from imno_jax.models.flow.library import Library, powers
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


def propose(
    flow: Flow, samples: Samples, missed: np.ndarray, library: Library
) -> list[dict[Column, float]]:
    """For each count in NEW_TERMS, changes to the coefficients with that many new terms a channel.

    A term's effect on a step is taken from its values at both ends, which costs no solving.

    Args:
        flow, samples: The flow so far, and what it is fitted to.
        missed: The frame after each start, less the flow's forecast of it.
        library: Gives the terms to choose from.
    """
    grid, channels = Grid(samples.shape, flow.lengths), len(flow.origins)
    w, parameters = (
        samples.frames[:, :2] - flow.origins,
        samples.parameters - flow.parameter_origins,
    )
    values = (samples.frames - flow.origins).reshape(-1, channels)
    positive = np.flatnonzero(values.min(axis=0) > 0.02 * np.abs(values).mean(axis=0)).tolist()
    terms, exponents = library(grid.ndim, channels, positive), powers(parameters)
    rows = MOST_ENTRIES * channels // (len(terms) * len(exponents) * len(samples))
    steps, missed = _Steps(grid, _spectra(grid, w), min(MOST_MODES, rows)), _spectra(grid, missed)

    proposals: list[dict[Column, float]] = [{} for _ in NEW_TERMS]
    for channel, rates in enumerate(_own_rates(flow, grid, samples)):
        phi1, phi2, _ = phi_functions(steps.kept(rates))
        weights = steps.weights * steps.kept(
            (grid.laplacian != 0) | (channel not in flow.conserved)
        )
        own = [x for x in (*flow.terms, *terms) if x.channel == channel]
        effects = {
            term: weights * np.sum(steps.at_both_ends(term) * [phi1 - phi2, phi2], axis=1)
            for term in own + _waves(grid, channel, missed[channel])
        }
        columns = {
            (term, (index, n)): _real(effect * (parameters[:, [index]] ** n if n else 1))
            for term, effect in effects.items()
            for index, n in exponents
        }
        found = _sparse_fits(columns, _real(weights * steps.kept(missed[channel])), flow)
        for proposal, changes in zip(proposals, found, strict=True):
            proposal |= changes
    return proposals


class _Steps:
    """The strongest modes of both ends of some steps, from (channels, steps, 2, *modes)."""

    def __init__(self, grid: Grid, spectra: np.ndarray, most: int) -> None:
        power = np.mean(np.abs(spectra) ** 2, axis=(0, 1, 2)) * (grid.laplacian != 0)
        self.grid, self.spectra = grid, spectra
        self.modes = np.argsort(-(power + (grid.laplacian == 0)), axis=None)[:most]
        self.values: dict[Factor, np.ndarray] = {}
        self.products: dict[tuple[Factor, ...], np.ndarray] = {}

        # Long waves and calm steps change almost linearly, so they tell a regression the most.
        typical = np.sum(power * grid.laplacian) / (np.sum(power) + 1e-300) - 1e-300
        changes = np.linalg.norm(self.kept(spectra[:, :, 1] - spectra[:, :, 0]), axis=(0, 2))
        self.weights = np.outer(
            1 / (changes + np.median(changes) / 3 + 1e-300),
            self.kept(1 / (1 + (grid.laplacian / typical) ** 2)),
        )

    def kept(self, spectrum: np.ndarray) -> np.ndarray:
        return spectrum.reshape(*spectrum.shape[: -self.grid.ndim], -1)[..., self.modes]

    def at_both_ends(self, term: Term) -> np.ndarray:
        """A term's modes, as (steps, 2, modes)."""
        grid, space = self.grid, range(-self.grid.ndim, 0)
        if not term.factors:
            return np.tile(self.kept(forcing(grid, term)), (len(self.weights), 2, 1))
        for channel, operator in set(term.factors) - set(self.values):
            spectrum = symbol(grid, operator) * self.spectra[channel]
            values = np.fft.irfftn(spectrum, grid.shape, space, norm="forward")
            self.values[channel, operator] = 1 / values if operator == RECIPROCAL else values
        if term.factors not in self.products:
            product = reduce(np.multiply, [self.values[x] for x in term.factors])
            self.products[term.factors] = self.kept(
                np.fft.rfftn(product, axes=space, norm="forward")
            )
        return self.kept(symbol(grid, term.outer)) * self.products[term.factors]


def _sparse_fits(
    columns: dict[Column, np.ndarray], target: np.ndarray, flow: Flow
) -> Iterator[dict[Column, float]]:
    """Least squares on the flow's own columns, and on at most each count in NEW_TERMS of others."""
    names, own = list(columns), columns_of(flow)
    matrix, target = compress(np.stack(list(columns.values()), axis=1), target)
    held = [index for index, name in enumerate(names) if name in own]
    prices = PRICE * np.array([1 + math.log1p(abs(power[1])) for _, power in names])
    prices += 1e-6 * np.arange(len(names))  # a tie goes to the more usual term
    prices[held] = 0  # only a fit through the integrator may drop a term
    chosen = backward(matrix, target, held, len(held) + NEW_TERMS[0])
    for count in len(held) + np.array(NEW_TERMS):
        fewer = backward(matrix[:, chosen], target, np.flatnonzero(np.isin(chosen, held)), count)
        chosen = stepwise(matrix, target, [held, [chosen[x] for x in fewer]], prices, most=count)
        changes = least_squares(matrix[:, chosen], target, 1e-8) if chosen else np.zeros(0)
        yield dict(zip([names[x] for x in chosen], changes, strict=True))


def _spectra(grid: Grid, u: np.ndarray) -> np.ndarray:
    return np.fft.rfftn(np.moveaxis(u, -1, 0), axes=range(-grid.ndim, 0), norm="forward")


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
    strongest = grid.indices.reshape(grid.ndim, -1).T[np.argsort(-steady, axis=None)[:WAVES]]
    waves = {max(tuple(k), tuple(-k)) for k in strongest.astype(int)}
    return [
        Term(channel, wave=tuple(map(int, k)), sine=sine)
        for k in sorted(waves)
        for sine in (False, True)
    ]


def _real(spectra: np.ndarray) -> np.ndarray:
    return np.concatenate([spectra.real.ravel(), spectra.imag.ravel()])
