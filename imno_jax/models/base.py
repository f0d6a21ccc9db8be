"""What every model is: three pure functions."""

from collections.abc import Iterable
from typing import Any, ClassVar

import flax.linen as nn
from jax import Array

from imno_jax.core.arrays import Field, PyTree
from imno_jax.schema.domain import Domain

Extras = dict[str, Array]
"""Named by-products of decoding: fields, or vectors of shape (batch, size)."""


class Model(nn.Module):
    """encode(u) → state, advance(state) → state, decode(state) → (u, extras).

    Fields are (*space, batch, channels), normalised. The defaults make the field its own state, so
    a one-step network only has to define `advance`.

    Attributes:
        block: The rollout encodes its own forecast again after this many frames. 0 means never.
        decodes_blocks: Whether `decode` takes all the states of a block, stacked on a first axis.
        fixed_grid: Whether the weights are tied to the training grid.
        trains_coarse: Whether, by default, smooth data are trained on a coarser grid.
        fixed: The names of weights, or of groups of them, that the optimiser leaves alone.
    """

    domain: Domain
    block: int = 1

    decodes_blocks: ClassVar[bool] = False
    fixed_grid: ClassVar[bool] = False
    trains_coarse: ClassVar[bool] = False
    fixed: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def defaults(cls, domain: Domain) -> dict[str, Any]:
        """The settings that users may change, with values that fit the domain."""
        return {}

    def encode(self, u: Field) -> PyTree:
        return u

    def advance(self, state: PyTree) -> PyTree:
        raise NotImplementedError

    def decode(self, state: PyTree) -> tuple[Field, Extras]:
        return state, {}

    @nn.nowrap
    def calibrate(self, params: PyTree, before: Field, after: Field) -> PyTree:
        """Improve the initial weights, given pairs of consecutive frames."""
        return params

    @nn.nowrap
    def enclose(self, params: PyTree, u: Field) -> PyTree:
        """Take note that forecasts must be free to reach fields like these."""
        return params

    @nn.nowrap
    def confine(self, params: PyTree, batches: Iterable[Field]) -> PyTree:
        """Add or widen `params["reach"]`, a guard against fields unlike these.

        It is fitted to trained weights, and training never sees it.
        """
        return params

    @nn.nowrap
    def reduced(self) -> "Model | None":
        """The manifold as a model of its own, whose weights are `params["manifold"]`."""
        return None
