"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient statistics."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from imno_jax.core.arrays import PyTree
from imno_jax.core.devices import on_cpu

LARGEST_SIDE = 256
"""A longer side of a matrix is left unrotated: its eigenvectors would cost more than they gain."""

OBSERVE_EVERY = 4
"""The statistics take in only some gradients: they change slowly, and cost a third of an update."""


class Side(NamedTuple):
    """The running mean of G Gᵀ along one side of a gradient G, and its eigenvectors."""

    covariance: Array
    basis: Array


class Moments(NamedTuple):
    """Adam's moments in the rotated basis, for one stack of matrices."""

    first: Array
    second: Array
    rows: Side | None
    columns: Side | None


class SoapState(NamedTuple):
    step: Array
    moments: PyTree


def scale_by_soap(
    b1: float = 0.95, b2: float = 0.99, eps: float = 1e-12, period: int = 40
) -> optax.GradientTransformation:
    """Treat the last two axes of each leaf as a matrix. Renew the bases every `period` updates."""

    def init(params: PyTree) -> SoapState:
        return SoapState(jnp.zeros((), jnp.int32), jax.tree.map(_start, params))

    def observe(g: Array, m: Moments) -> Moments:
        def blend(side: Side | None, g: Array) -> Side | None:
            return side and side._replace(
                covariance=b2**OBSERVE_EVERY * side.covariance + (1 - b2**OBSERVE_EVERY) * g @ g.mT
            )

        return m._replace(rows=blend(m.rows, g), columns=blend(m.columns, g.mT))

    def accumulate(g: Array, m: Moments) -> Moments:
        g = _sandwich(m.rows and m.rows.basis.mT, g, m.columns and m.columns.basis)
        return m._replace(first=b1 * m.first + (1 - b1) * g, second=b2 * m.second + (1 - b2) * g**2)

    def update(grads: PyTree, state: SoapState, params: PyTree = None) -> tuple[PyTree, SoapState]:
        count = state.step + 1

        def direction(_: Array, m: Moments) -> Array:
            step = m.first / (1 - b1**count) / (jnp.sqrt(m.second / (1 - b2**count)) + eps)
            return _sandwich(m.rows and m.rows.basis, step, m.columns and m.columns.basis.mT)

        moments = jax.lax.cond(
            (count % OBSERVE_EVERY == 0) | (count < period),
            lambda ms: jax.tree.map(observe, grads, ms),
            lambda ms: ms,
            state.moments,
        )
        # Early statistics change fast, so the bases are also renewed at the first powers of two.
        due = (count % period == 0) | ((count < period) & (count & (count - 1) == 0))
        moments = jax.lax.cond(
            due, lambda ms: jax.tree.map(lambda _, m: _renew(m), grads, ms), lambda ms: ms, moments
        )
        moments = jax.tree.map(accumulate, grads, moments)
        return jax.tree.map(direction, grads, moments), SoapState(count, moments)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


def _start(weights: Array) -> Moments:
    def side(size: int) -> Side | None:
        identity = jnp.broadcast_to(
            jnp.eye(size, dtype=weights.dtype), (*weights.shape[:-2], size, size)
        )
        return Side(0 * identity, identity) if 1 < size <= LARGEST_SIDE else None

    zeros = jnp.zeros_like(weights)
    return Moments(zeros, zeros, side(weights.shape[-2]), side(weights.shape[-1]))


def _sandwich(left: Array | None, x: Array, right: Array | None) -> Array:
    x = x if left is None else left @ x
    return x if right is None else x @ right


def _eigenvectors(matrices: Array) -> Array:
    # A batched call on a CPU waits for XLA's threads while holding one. Two at once can deadlock.
    at_once = None if on_cpu() else 0
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    return jax.lax.map(jnp.linalg.eigh, flat, batch_size=at_once)[1].reshape(matrices.shape)


def _renew(m: Moments) -> Moments:
    """Move to the current eigenbases. Variances mix by the squares of the change of basis."""

    def renewed(side: Side | None) -> Side | None:
        if side is None:
            return None
        trace = jnp.linalg.trace(side.covariance)[..., None, None]
        return side._replace(basis=_eigenvectors(side.covariance / (trace + 1e-30)))

    rows, columns = renewed(m.rows), renewed(m.columns)
    left = rows.basis.mT @ m.rows.basis if rows and m.rows else None
    right = m.columns.basis.mT @ columns.basis if columns and m.columns else None
    squares = jax.tree.map(jnp.square, (left, right))
    return Moments(
        _sandwich(left, m.first, right), _sandwich(squares[0], m.second, squares[1]), rows, columns
    )
