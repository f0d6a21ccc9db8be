"""What a trained manifold says about the dynamics: equilibria, eigenvalues and dimension."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Complex, Float

from imno_jax.core.arrays import Latent
from imno_jax.core.errors import InputError
from imno_jax.inference.manifold import InertialManifold, Named

AT_REST = 1e-5
SAME = 0.05
NEAR_THE_DATA = 1.5
"""All three are RMS distances in h, whose unit is a standard deviation of the data."""


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """A shape that does not change: a fixed point or, if it moves, a travelling wave.

    Attributes:
        state: The decoded field, at phase zero.
        speed: Along each axis, in the data's units where they have them, else domains per frame.
        multipliers: The factors by which small changes of shape grow in a frame, largest first.
    """

    h: Float[np.ndarray, " latent"]
    state: Float[np.ndarray, "*space channels"]
    speed: Float[np.ndarray, " axes"]
    multipliers: Complex[np.ndarray, " directions"]

    @property
    def unstable_directions(self) -> int:
        return int(np.sum(np.abs(self.multipliers) > 1))

    @property
    def stable(self) -> bool:
        return self.unstable_directions == 0


def equilibria(
    manifold: InertialManifold, mean: ArrayLike | None = None, inputs: Named = None
) -> list[Equilibrium]:
    """The zeros of ḣ, stable ones first, by Newton's method from each of the manifold's landmarks.

    Zeros far from all the data are left out: nothing has taught the manifold anything there.

    Args:
        manifold: `model.manifold`.
        mean: Where to hold the conserved means, one value per channel. By default, at the data's.
        inputs: A value for each parameter, by name. By default, their means in the data.

    Returns:
        The fixed points and the travelling waves.

    Example:
        >>> found = equilibria(load("nonlocal_burgers_forced").manifold, mean=0)
        >>> [point.unstable_directions for point in found]
        [0, 0, 1]
    """
    free, own, landmarks = _free(manifold), manifold.description, np.asarray(manifold.landmarks)
    roots, misfits = map(np.asarray, _newton(manifold, at_mean(manifold, landmarks, mean, inputs)))

    def distance(h: np.ndarray, others: np.ndarray) -> float:
        return np.sqrt(np.mean((others - h)[:, free] ** 2, axis=1)).min(initial=np.inf)

    kept = np.empty((0, len(free)), np.float32)
    for h in roots[np.argsort(misfits)][: np.sum(misfits < AT_REST)]:
        if distance(h, kept) > SAME and distance(h, landmarks) < NEAR_THE_DATA:
            kept = np.vstack([kept, h])
    # A growing phase moves the field towards smaller x.
    per_radian = -np.asarray(own.lengths or 1.0) / (2 * np.pi * (own.dt or 1.0))
    found = [
        Equilibrium(
            h,
            np.asarray(manifold.decode(h[None])[0]),
            per_radian * np.asarray(manifold.vector_field(h[None])[1][0]) + 0.0,
            _eigenpairs(manifold, h)[0],
        )
        for h in kept
    ]
    return sorted(found, key=lambda x: (x.unstable_directions, *x.speed, *x.h))


def at_mean(
    manifold: InertialManifold, h: np.ndarray, mean: ArrayLike | None = None, inputs: Named = None
) -> np.ndarray:
    """h with its conserved means and its parameters set to these values, or to the data's means."""
    held, own = np.asarray(manifold.landmarks).mean(axis=0), manifold.description
    if mean is not None:
        if np.size(mean) not in (1, len(own.channels)):
            raise InputError(f"mean needs one value for each of {len(own.channels)} channel(s).")
        held[: len(own.channels)] = own.normalisation.apply(np.asarray(mean, float))
    if inputs:
        held[-manifold.network.domain.parameters :] = manifold.parameters_in_h(inputs)
    return np.where(_free(manifold), h, held)


def modes(
    manifold: InertialManifold, h: ArrayLike | None = None
) -> tuple[Complex[np.ndarray, " modes"], Complex[np.ndarray, "modes *space channels"]]:
    """The eigenvalues of one frame, largest first, and the field that goes with each.

    With Koopman dynamics they hold everywhere. A Neural ODE is linearised at `h`, or else at the
    centre of the data.
    """
    h = jnp.asarray(manifold.landmarks.mean(axis=0) if h is None else h, float)
    values, vectors = _eigenpairs(manifold, h)
    change = jax.vmap(jax.linearize(lambda h: manifold.decode(h[None])[0], h)[1])
    directions = np.zeros((len(values), len(h)), np.complex64)
    directions[:, _free(manifold)] = vectors.T
    return values, np.asarray(change(directions.real)) + 1j * np.asarray(change(directions.imag))


def dimension(manifold: InertialManifold, survival: float = 0.05, steps: int = 20) -> int:
    """How many directions keep more than `survival` of a small change after `steps` frames.

    The others are slaved to these. It counts Lyapunov exponents along latent paths, and leaves out
    the phases and the conserved means, which never decay.
    """
    exponents = np.median(_lyapunov_exponents(manifold, manifold.landmarks[:32]), axis=0)
    return int(np.sum(steps * exponents > np.log(survival)))


def _free(manifold: InertialManifold) -> np.ndarray:
    """The entries of h that are not conserved."""
    return manifold.network.moving[: manifold.network.size]


@jax.jit
def _jacobian(manifold: InertialManifold, h: Array) -> Float[Array, "free free"]:
    free = np.flatnonzero(_free(manifold))
    return jax.jacfwd(lambda h: manifold.step(h[None])[0][0])(h)[np.ix_(free, free)]


def _eigenpairs(manifold: InertialManifold, h: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eig(np.asarray(_jacobian(manifold, h), float))
    order = np.argsort(-np.abs(values), kind="stable")
    return values[order].astype(complex), vectors[:, order]


@jax.jit
def _newton(manifold: InertialManifold, starts: Latent) -> tuple[Latent, Float[Array, " batch"]]:
    """Where the method ends, and the RMS change of h in a frame there."""
    free = np.flatnonzero(_free(manifold))

    def change(h: Array) -> Array:
        return (manifold.step(h[None])[0][0] - h)[free]

    def improve(_: int, h: Array) -> Array:
        step = jnp.linalg.solve(jnp.eye(len(free)) - _jacobian(manifold, h), change(h))
        return h.at[free].add(step / jnp.maximum(1, jnp.linalg.norm(step)))

    roots = jax.lax.map(lambda h: jax.lax.fori_loop(0, 30, improve, h), starts)
    return roots, jnp.sqrt(jnp.mean(jax.vmap(change)(roots) ** 2, axis=1))


@jax.jit
def _lyapunov_exponents(manifold: InertialManifold, starts: Latent) -> Float[Array, "batch free"]:
    def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        h, frame = carry
        frame, stretch = jnp.linalg.qr(_jacobian(manifold, h) @ frame)
        return (manifold.step(h[None])[0][0], frame), jnp.log(jnp.abs(jnp.diag(stretch)) + 1e-30)

    def along_path(h: Array) -> Array:
        logs = jax.lax.scan(step, (h, jnp.eye(_free(manifold).sum())), length=150)[1]
        return jnp.sort(logs[50:].mean(axis=0))  # the frame needs a while to align

    return jax.lax.map(along_path, starts)
