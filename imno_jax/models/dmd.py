"""Dynamic mode decomposition with control, as a model of its own."""

import math
from dataclasses import replace
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from imno_jax.core.arrays import Field, PyTree, Shape
from imno_jax.models.base import Inputs, Model
from imno_jax.models.linear import linear_step
from imno_jax.models.stages import Fit, Stage

FIT_DMD = Fit("DMD", lambda data, params: params | {"dmd": data.dmd()}, starts_afresh=True)


class DMD(Model):
    """The linear step of `models/linear.py`. It has no weights until its stage has fitted them."""

    mirrors: ClassVar[bool] = False
    fixed: ClassVar[tuple[str, ...]] = ("dmd",)

    def advance(self, u: Field, inputs: Inputs) -> Field:
        return self.linear(u, inputs)

    def linear(self, u: Field, inputs: Inputs) -> Field:
        if not self.has_variable("params", "dmd"):
            return u

        def flat(x: Field) -> jax.Array:
            return jnp.moveaxis(x, -2, 0).reshape(u.shape[-2], x.size // u.shape[-2])

        by_frame = inputs.memory.reshape(*u.shape[:-1], self.domain.history - 1, u.shape[-1])
        memory = jnp.moveaxis(by_frame, (-3, -2), (0, 1))
        memory = memory.reshape(*memory.shape[:2], math.prod(memory.shape[2:]))
        weights: PyTree = self.get_variable("params", "dmd")
        with jax.default_matmul_precision("highest"):
            after = linear_step(weights, flat(u), memory, flat(inputs.fields), inputs.values)
        return jnp.moveaxis(after.reshape(u.shape[-2], *u.shape[:-2], u.shape[-1]), 0, -2)

    @nn.nowrap
    def stages(self) -> list[Stage]:
        return [replace(FIT_DMD, starts_afresh=False)]  # fine-tuning has nothing else to fit

    @nn.nowrap
    def working_shape(self, shape: Shape) -> Shape:
        return self.domain.shape
