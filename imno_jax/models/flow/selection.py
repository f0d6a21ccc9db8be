"""Choosing a few columns of a linear least-squares problem."""

from collections.abc import Sequence

import numpy as np

DEPENDENT = 3e-6
"""A column adds nothing if the chosen ones leave less than this share of it."""


def compress(columns: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A problem with the same solutions and misfits, and hardly more rows than columns."""
    both = np.asarray(np.linalg.qr(np.column_stack([columns, target]), mode="r"))
    return both[:, :-1], both[:, -1]


def least_squares(columns: np.ndarray, target: np.ndarray, damping: float = 0.0) -> np.ndarray:
    """Marquardt's step: each coefficient is damped in proportion to its column."""
    sizes = np.linalg.norm(columns, axis=0) + 1e-300
    left, values, right = np.linalg.svd(columns / sizes, full_matrices=False)
    return right.T @ (values / (values**2 + damping + DEPENDENT**2) * (left.T @ target)) / sizes


def backward(
    columns: np.ndarray, target: np.ndarray, held: Sequence[int] | np.ndarray, most: int
) -> list[int]:
    """From all columns down to `most`, dropping those that the others can best stand in for.

    It finds sets that only work together, which adding one column at a time would miss.
    """
    columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)
    gram, moments = columns.T @ columns, columns.T @ target
    subset = np.arange(len(gram))
    while len(subset) > most:
        inverse = np.linalg.inv(gram[np.ix_(subset, subset)] + 1e-10 * np.eye(len(subset)))
        losses = (inverse @ moments[subset]) ** 2 / np.diag(inverse)
        losses[np.isin(subset, held)] = np.inf
        subset = np.sort(subset[np.argsort(losses)[max(1, (len(subset) - most) // 10) :]])
    return subset.tolist()


def stepwise(
    columns: np.ndarray,
    target: np.ndarray,
    starts: Sequence[Sequence[int]],
    prices: np.ndarray,
    floor: float = 0.0,
    most: int = 10**6,
) -> list[int]:
    """Add, drop and swap columns for as long as that lowers log(misfit² + floor) + Σ prices.

    It returns the best of the subsets that it reaches from the `starts`, with at most `most`
    columns. A column that costs nothing is never dropped.
    """
    columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)

    def with_best_addition(subset: list[int]) -> list[tuple[float, list[int]]]:
        """The cost of a subset, and of the subset with the column that helps it most."""
        left, values, _ = np.linalg.svd(columns[:, subset], full_matrices=False)
        basis = left[:, values > DEPENDENT]
        missed, new = (x - basis @ (basis.T @ x) for x in (target, columns))
        sizes = np.sum(new**2, axis=0)
        gains = np.where(sizes > DEPENDENT**2, (missed @ new) ** 2 / (sizes + 1e-300), 0)
        misfit, price = missed @ missed, prices[subset].sum()
        costs = np.log(np.maximum(misfit - gains, 1e-14 * misfit) + floor + 1e-300) + prices
        options = [(np.log(misfit + floor + 1e-300) + price, subset)]
        costs[subset] = np.inf
        if len(subset) < most:
            options.append((costs.min() + price, [*subset, int(costs.argmin())]))
        return options

    def descend(subset: list[int]) -> tuple[float, list[int]]:
        best = np.inf, subset
        while (options := with_best_addition(subset))[0][0] < best[0] - 1e-5:
            best = options[0][0], sorted(subset)
            for index in subset:
                if prices[index] > 0:
                    options += with_best_addition([x for x in subset if x != index])
            subset = min(options)[1]
        return best

    return min(descend(list(start)) for start in starts)[1]
