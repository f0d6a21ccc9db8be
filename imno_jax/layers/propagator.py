"""The linear part of a step, which is diagonal in Fourier space and covers every mode."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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
Summary = Float[Array, "batch channels+parameters"]
"""What sets a sample apart: its means, or their logarithms, and its parameters."""
Matrices = Complex[Array, "*modes batch channels channels"]

VELOCITY_UNIT = 0.05
"""Radians per step. It is small because an error in the drift displaces every sharp front."""


class Drivers(NamedTuple):
    """What acts on the next frame linearly, beside the fluctuations of this one."""

    fields: Field
    values: Float[Array, "batch values"]
    means: Float[Array, "batch means"]


class Regression(NamedTuple):
    """Some steps, with states as fluctuations about the first one's means."""

    before: Field
    drivers: Drivers
    after: Field
    summary: Summary


def means_and_units(domain: Domain, u: Field, values: Array) -> tuple[Means, Means, Summary]:
    """Each sample's means, the unit of its fluctuations, and its summary.

    A channel with a floor, such as a density, fluctuates in proportion to its mean, and is
    summarised by the logarithm of that mean.
    """
    means = u.mean(domain.space)
    units, summary = [], []
    for channel, mean in enumerate(means.T):
        size = domain.fluctuations[channel] if domain.fluctuations else 1.0
        relative = jnp.ones_like(mean)
        if domain.floors and domain.floors[channel]:
            floor, zero = domain.floors[channel]
            relative = 1 - jnp.maximum(mean, floor) / zero
            mean = jnp.log(relative)
        units.append(size * relative)
        summary.append(mean)
    parameters = values[:, : domain.parameters].T
    return means, jnp.stack(units, axis=-1), jnp.stack([*summary, *parameters], axis=-1)


def drivers(domain: Domain, u: Field, values: Array, fields: Field, memory: Field) -> Drivers:
    """The state times each parameter and its square makes the step a quadratic in parameters."""
    means, unit, _ = means_and_units(domain, u, values)
    powers = [p[:, None] ** n for p in values[:, : domain.parameters].T for n in (1, 2)]
    memory /= jnp.tile(unit, domain.history - 1)
    fields = jnp.concatenate([memory, fields, *((u - means) / unit * p for p in powers)], axis=-1)
    means = means[:, list(domain.drifting)]
    return Drivers(fields, values, jnp.concatenate([means, *(means * p for p in powers)], axis=-1))


class Propagator(nn.Module):
    """û_k ↦ (A_k + B_k(m)) û_k + b_k + C_k d_k, where m is the sample's summary and d its drivers.

    A takes the stiff linear dynamics, so that the network need not. b is a steady forcing, present
    only where it breaks no symmetry. With several channels, an MLP gives B on
    the `low` modes: that is what learns waves whose speed differs between samples, such as sound.

    A, b and C start from a least-squares fit, and train in units of what that fit misses. In any
    larger unit, the optimiser's jitter would swamp the modes that the fit has nearly right.
    """

    domain: Domain
    low: Modes

    def setup(self) -> None:
        channels, zeros = self.domain.channels, nn.initializers.zeros
        counts = Modes.every(self.domain.periodic_shape).counts
        shape = (*counts, 1, channels + 1 + driver_count(self.domain), channels)  # A, b and C
        fitted, learnt = (self.param(name, zeros, (2, *shape)) for name in ("fitted", "learnt"))
        self.affine = jax.lax.complex(*fitted + self.param("leeway", zeros, shape) * learnt)
        if self.domain.symmetric:
            self.velocity = self.param("velocity", zeros, (channels, self.domain.ndim))
        if channels > 1:
            self.correction = MLP((64, 64, 2 * channels**2), gain=0.0)

    def __call__(self, c: Coefficients, means: Summary) -> Coefficients:
        result = _apply(self.affine, c)
        if self.domain.channels > 1:
            low = np.ix_(*self.low.axes)
            result = result.at[low].add(self.waves(c[low], means))
        return result

    def waves(self, low: Coefficients, means: Summary) -> Coefficients:
        """B(m) û, on the low modes."""
        return _apply(self._correction(means), low)

    def force(self, given: Drivers) -> Coefficients | float:
        """b + C d, which a call leaves out."""
        domain = self.domain
        if not (domain.asymmetric or driver_count(domain)):
            return 0.0
        every = Modes.every(domain.periodic_shape)
        fields = every.forward(given.fields) if given.fields.shape[-1] else None
        return _apply(self.affine[..., domain.channels :, :], _forces(domain, fields, given))

    def drift(self, means: Summary) -> Phases:
        """How far the means carry the whole field in one step, as a mean velocity does."""
        if not self.domain.symmetric:
            return jnp.zeros((means.shape[0], self.domain.ndim))
        symmetric = np.isin(self.domain.space, self.domain.symmetric)
        return matmul(means[:, : self.domain.channels], self.velocity) * VELOCITY_UNIT * symmetric

    def _correction(self, means: Summary) -> Matrices:
        k = 4 * self.low.indices[..., None, :] / self.low.counts[0]
        waves = np.concatenate([k, np.linalg.norm(k, axis=-1, keepdims=True)], axis=-1)
        lead, channels = (*self.low.counts, means.shape[0]), self.domain.channels
        inputs = [jnp.broadcast_to(x, (*lead, x.shape[-1])) for x in (waves, means)]
        parts = self.correction(jnp.concatenate(inputs, axis=-1))
        return jax.lax.complex(*jnp.split(parts, 2, axis=-1)).reshape(*lead, channels, channels)


def _apply(matrices: Matrices, c: Coefficients) -> Coefficients:
    return sum(c[..., i, None] * matrices[..., i, :] for i in range(c.shape[-1]))  # type: ignore[return-value]


def driver_count(domain: Domain) -> int:
    states = domain.channels * (domain.history - 1 + 2 * domain.parameters)
    means = len(domain.drifting) * (1 + 2 * domain.parameters)
    return states + domain.input_fields + domain.input_values + means


def _forces(domain: Domain, fields: Any, given: Drivers) -> Any:
    """What b and C multiply, in NumPy or in JAX, given the coefficients of the drivers' fields.

    A number can only force the modes that are constant along every symmetric axis.
    """
    xp, k = given.values.__array_namespace__(), Modes.every(domain.periodic_shape).indices
    forceable = np.all(k[..., list(domain.symmetric)] == 0, axis=-1)[..., None, None]
    ones = xp.ones((given.values.shape[0], 1), dtype=given.values.dtype)
    numbers = forceable * xp.concat([ones, given.values], axis=-1)
    parts = [numbers, np.all(k == 0, axis=-1)[..., None, None] * given.means]
    return xp.concat(parts if fields is None else [*parts, fields], axis=-1)


def least_squares(
    domain: Domain, pieces: Callable[[], Iterator[Regression]]
) -> tuple[PyTree, np.ndarray]:
    """The propagator's weights and each channel's misfit, from sums over `pieces` of steps."""
    modes, weights = Modes.every(domain.periodic_shape), {}

    def transformed(u: Field) -> np.ndarray:
        return np.fft.rfftn(np.asarray(u, float), axes=domain.space[::-1], norm="forward")

    velocity = np.zeros((domain.channels, domain.ndim))
    if domain.symmetric:
        firsts = tuple(np.eye(domain.ndim, dtype=int))
        turns = [
            (
                np.sum(
                    transformed(x.before)[firsts].conj() * transformed(x.after)[firsts], axis=-1
                ).T,
                x.summary,
            )
            for x in pieces()
        ]
        velocity = _fit_velocity(domain, *map(np.concatenate, zip(*turns, strict=True)))
        weights["velocity"] = velocity / VELOCITY_UNIT
    count = 0
    xx: Any = 0
    xy, yy = xx, xx
    for before, given, after, summary in pieces():
        shifts = np.asarray(summary)[:, : domain.channels] @ velocity
        y = transformed(after) * np.exp(-1j * modes.indices @ shifts.T)[..., None]
        x = np.concatenate(
            [transformed(before), _forces(domain, transformed(given.fields), given)], axis=-1
        )
        adjoint = x.conj().swapaxes(-1, -2)
        count, xx, xy = count + len(summary), xx + adjoint @ x, xy + adjoint @ y
        yy = yy + np.sum(np.abs(y) ** 2, axis=-2)
    # The ridge sets to zero the modes that hold only rounding error.
    solution = np.linalg.solve(xx + 1e-10 * count * np.eye(xx.shape[-1]), xy)
    explained = np.sum(solution.conj() * (2 * xy - xx @ solution), axis=-2).real
    missed = np.maximum(yy - explained, 0)[..., None, :] / count
    given_power = np.diagonal(xx, axis1=-2, axis2=-1).real[..., None] / count
    weights["fitted"] = np.stack([solution.real, solution.imag])[..., None, :, :]
    weights["leeway"] = np.sqrt(missed / (given_power + missed + 1e-30))[..., None, :, :]
    return weights, np.sqrt(2 * missed.sum(axis=(*domain.space, -2)))


def _fit_velocity(domain: Domain, turns: np.ndarray, summary: np.ndarray) -> np.ndarray:
    """Regress on the means how far the longest waves turn, weighting each by its energy.

    A slope within five standard errors of zero is noise, as where waves run both ways.
    """
    velocity = np.zeros((domain.channels, domain.ndim))
    means = summary[:, : domain.channels]
    centred = means - means.mean(axis=0)
    for axis in domain.symmetric:
        turn = turns[:, axis]
        weighted = centred.T * np.abs(turn) / (np.abs(turn).sum() + 1e-30)
        ridge = 1e-3 * np.eye(domain.channels)  # means that hardly vary explain nothing
        estimator = np.linalg.solve(weighted @ centred + ridge, weighted)
        slopes = estimator @ np.angle(turn)
        errors = np.linalg.norm(estimator * (np.angle(turn) - centred @ slopes), axis=1)
        velocity[:, axis] = slopes * (np.abs(slopes) > 5 * errors)
    return velocity
