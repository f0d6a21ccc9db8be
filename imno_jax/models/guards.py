"""Guards: filters f(before, after) that follow a step, and that any model can have."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool

from imno_jax.core.arrays import Field, PyTree
from imno_jax.models.base import Model
from imno_jax.models.bound import fit_bound, trim_between_walls
from imno_jax.models.stages import Fit, StageData
from imno_jax.schema.domain import Domain, point_weights


def guarded(
    model: Model, params: PyTree, before: Field, after: Field, mask: Array | None
) -> tuple[Field, Bool[Array, " batch"]]:
    """`after` once the model's guards have acted, and whether the bound had to.

    Points outside the `mask` keep their values, whatever the guards are.
    """
    domain, guards = model.domain, model.active_guards()
    free = mask
    if "held" in guards and "held" in params:
        free = params["held"] == 0 if mask is None else (params["held"] == 0) & mask
    after = hold(before, after, free)
    if "conservation" in guards and domain.conserved:
        after = conserve(domain, before, after, free)
    if "bound" not in guards or "bound" not in params:
        return after, jnp.zeros(after.shape[-2], bool)
    after, acted = trim_between_walls(domain, params["bound"]["peak"], before, after)
    return hold(before, after, free), acted


def hold(before: Field, after: Field, free: Array | None) -> Field:
    """Only the `free` values change."""
    return after if free is None else jnp.where(free, after, before)


def conserve(domain: Domain, before: Field, after: Field, free: Array | None) -> Field:
    """Add to the `free` values of each conserved channel the constant that restores its mean."""
    weights = point_weights(after.shape[:-2], domain.walled, domain.end_weight)[..., None, None]
    free = jnp.ones((), bool) if free is None else free
    lost = jnp.sum(weights * (before - after), domain.space)
    shift = lost / jnp.maximum(jnp.sum(weights * free, domain.space), 1)
    return after + shift * free * np.isin(range(domain.channels), domain.conserved)


def fit_guards(model: Model) -> Fit:
    """The stage that gives the guards their weights."""

    def fit(data: StageData, params: PyTree) -> PyTree:
        domain, guards = model.domain, model.active_guards()
        params = {name: x for name, x in params.items() if name != "held"}
        if "held" in guards and data.held.any():
            held = (
                data.held if domain.held_points else np.min(data.held, domain.space, keepdims=True)
            )
            params["held"] = held[..., None, :].astype(np.float32)
        if "bound" in guards:
            params["bound"] = fit_bound(domain, data.examples, params.get("bound"))
        return params

    return Fit("Guards", fit)
