"""Dynamic mode decomposition with control, as a model of its own."""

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

    def advance(self, u: Field, inputs: Inputs) -> Field:  # type: ignore[override]
        return self.linear(u, inputs)

    def linear(self, u: Field, inputs: Inputs) -> Field:
        if not self.has_variable("params", "dmd"):
            return u

        def flat(x: Field) -> jax.Array:
            return jnp.moveaxis(x, -2, 0).reshape(u.shape[-2], x.size // u.shape[-2])

        earlier = (
            jnp.split(inputs.memory, self.domain.history - 1, axis=-1)
            if self.domain.history > 1
            else []
        )
        memory = jnp.stack([flat(x) for x in (u, *earlier)], axis=1)[:, 1:]
        weights: PyTree = self.get_variable("params", "dmd")
        with jax.default_matmul_precision("highest"):
            after = linear_step(weights, flat(u), memory, flat(inputs.fields), inputs.values)
        return jnp.moveaxis(after.reshape(u.shape[-2], *u.shape[:-2], u.shape[-1]), 0, -2)

    @nn.nowrap
    def stages(self) -> list[Stage]:
        return [Fit(FIT_DMD.name, FIT_DMD.fit)]

    @nn.nowrap
    def working_shape(self, shape: Shape) -> Shape:
        return self.domain.shape
