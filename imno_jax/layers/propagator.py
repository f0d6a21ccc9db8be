"""The linear part of a step, which is diagonal in Fourier space and covers every mode."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from imno_jax.core.arrays import Coefficients, Field, Phases, PyTree
from imno_jax.layers.pointwise import MLP, matmul
from imno_jax.schema.domain import Domain
from imno_jax.spectral import Modes

Means = Float[Array, "batch channels"]
Matrices = Complex[Array, "*modes batch channels channels"]

VELOCITY_UNIT = 0.05
"""Radians per step. It is small because an error in the drift displaces every sharp front."""


class Propagator(nn.Module):
    """û_k ↦ (A_k + B_k(m)) û_k + b_k, where m holds the spatial means of the channels.

    A takes the stiff linear dynamics, so that the network need not. b is a steady forcing, present
    only where it breaks no symmetry. With several channels an MLP gives B on the `low` modes: that
    is what learns waves whose speed differs between samples, such as sound.

    A and b start from a least-squares fit, and train in units of what that fit misses. In any
    larger unit, the optimiser's jitter would swamp the modes that the fit has nearly right.
    """

    domain: Domain
    low: Modes

    def setup(self) -> None:
        channels, zeros = self.domain.channels, nn.initializers.zeros
        counts = Modes.every(self.domain.periodic_shape).counts
        shape = (*counts, 1, channels + 1, channels)  # the rows of A, and then b
        fitted, learnt = (self.param(name, zeros, (2, *shape)) for name in ("fitted", "learnt"))
        self.affine = jax.lax.complex(*fitted + self.param("leeway", zeros, shape) * learnt)
        if self.domain.symmetric:
            self.velocity = self.param("velocity", zeros, (channels, self.domain.ndim))
        if channels > 1:
            self.correction = MLP((64, 64, 2 * channels**2), gain=0.0)

    def __call__(self, c: Coefficients, means: Means) -> Coefficients:
        result = _apply(self.affine, c)
        if self.domain.channels > 1:
            low = np.ix_(*self.low.axes)
            result = result.at[low].add(self.waves(c[low], means))
        return result

    def waves(self, low: Coefficients, means: Means) -> Coefficients:
        """B(m) û, on the low modes."""
        return _apply(self._correction(means), low)

    def force(self) -> Coefficients | float:
        """b, which a call leaves out."""
        if not self.domain.asymmetric:
            return 0.0
        return self.affine[..., -1, :] * _forceable(self.domain)

    def drift(self, means: Means) -> Phases:
        """How far the means carry the whole field in one step, as a mean velocity does."""
        if not self.domain.symmetric:
            return jnp.zeros((means.shape[0], self.domain.ndim))
        symmetric = np.isin(self.domain.space, self.domain.symmetric)
        return matmul(means, self.velocity) * VELOCITY_UNIT * symmetric

    def _correction(self, means: Means) -> Matrices:
        k = 4 * self.low.indices[..., None, :] / self.low.counts[0]
        waves = np.concatenate([k, np.linalg.norm(k, axis=-1, keepdims=True)], axis=-1)
        lead, channels = (*self.low.counts, means.shape[0]), self.domain.channels
        inputs = [jnp.broadcast_to(x, (*lead, x.shape[-1])) for x in (waves, means)]
        parts = self.correction(jnp.concatenate(inputs, axis=-1))
        return jax.lax.complex(*jnp.split(parts, 2, axis=-1)).reshape(*lead, channels, channels)


def _apply(matrices: Matrices, c: Coefficients) -> Coefficients:
    return sum(c[..., i, None] * matrices[..., i, :] for i in range(c.shape[-1]))  # type: ignore[return-value]


def _forceable(domain: Domain) -> np.ndarray:
    """True for the modes that are constant along every symmetric axis."""
    k = Modes.every(domain.periodic_shape).indices[..., list(domain.symmetric)]
    return np.all(k == 0, axis=-1)[..., None, None]


def least_squares(
    domain: Domain, before: Field, after: Field, means: Means
) -> tuple[PyTree, np.ndarray]:
    """Fit the propagator to pairs of frames. Returns its weights and each channel's RMS misfit."""
    modes = Modes.every(domain.periodic_shape)
    x, y = (
        np.fft.rfftn(np.asarray(u, float), axes=domain.space[::-1], norm="forward")
        for u in (before, after)
    )
    weights = {}
    if domain.symmetric:
        velocity = _fit_velocity(domain, x, y, np.asarray(means))
        weights["velocity"] = velocity / VELOCITY_UNIT
        y = y * np.exp(-1j * modes.indices @ (np.asarray(means) @ velocity).T)[..., None]
    constant = np.broadcast_to(_forceable(domain), (*x.shape[:-1], 1))
    x = np.concatenate([x, constant], axis=-1)
    adjoint = x.conj().swapaxes(-1, -2)
    # The ridge sets to zero the modes that hold only rounding error.
    ridge = 1e-10 * len(means) * np.eye(x.shape[-1])
    solution = np.linalg.solve(adjoint @ x + ridge, adjoint @ y)
    given, missed = (np.mean(np.abs(c) ** 2, axis=-2) for c in (x, y - x @ solution))
    leeway = np.sqrt(missed[..., None, :] / (given[..., None] + missed[..., None, :] + 1e-30))
    weights["fitted"] = np.stack([solution.real, solution.imag])[..., None, :, :]
    weights["leeway"] = leeway[..., None, :, :]
    return weights, np.sqrt(2 * missed.sum(axis=domain.space))


def _fit_velocity(domain: Domain, x: np.ndarray, y: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Regress on the means how far the longest waves turn, weighting each by its energy.

    A slope within five standard errors of zero is noise, as where waves run both ways.
    """
    velocity = np.zeros((domain.channels, domain.ndim))
    centred = means - means.mean(axis=0)
    for axis in domain.symmetric:
        first = tuple(np.eye(domain.ndim, dtype=int)[axis])
        turn = np.sum(x[first].conj() * y[first], axis=-1)
        weighted = centred.T * np.abs(turn) / (np.abs(turn).sum() + 1e-30)
        ridge = 1e-3 * np.eye(domain.channels)  # means that hardly vary explain nothing
        estimator = np.linalg.solve(weighted @ centred + ridge, weighted)
        slopes = estimator @ np.angle(turn)
        errors = np.linalg.norm(estimator * (np.angle(turn) - centred @ slopes), axis=1)
        velocity[:, axis] = slopes * (np.abs(slopes) > 5 * errors)
    return velocity
