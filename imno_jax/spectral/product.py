"""Multiplication by a constant table, as a JAX primitive.

Autodiff would transpose the product. XLA's CPU kernel for that is far slower than the plain one,
so the gradient multiplies by a transposed copy of the table instead.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Float

Table = tuple[Callable[..., np.ndarray], *tuple[Any, ...]]
"""A function and its arguments. Unlike the matrix that they give, they can be hashed."""

_product = Primitive("table_product")


def table_product(
    v: Float[Array, "stack inputs rest"], table: Table, transposed: bool = False
) -> Float[Array, "stack outputs rest"]:
    """T @ v for each of a stack of matrices, or Tᵀ @ v."""
    return _product.bind(v, table=table, transposed=transposed)


def _matrix(table: Table, transposed: bool) -> np.ndarray:
    matrix = table[0](*table[1:])
    return matrix.T if transposed else matrix


def _multiply(v: Array, table: Table, transposed: bool) -> Array:
    matrix = jnp.asarray(_matrix(table, transposed), v.dtype)
    return jnp.matmul(jnp.broadcast_to(matrix, (len(v), *matrix.shape)), v, precision="highest")


def _shape(v: Any, table: Table, transposed: bool) -> jax.core.ShapedArray:
    return v.update(shape=(v.shape[0], len(_matrix(table, transposed)), v.shape[2]))


def _transpose(cotangent: Array, _: Any, table: Table, transposed: bool) -> list[Array]:
    return [table_product(cotangent, table, not transposed)]


def _batched(operands: tuple[Array], axes: tuple[int], **settings: Any) -> tuple[Array, int]:
    v = jnp.moveaxis(operands[0], axes[0], 0)
    result = table_product(v.reshape(-1, *v.shape[2:]), **settings)
    return result.reshape(*v.shape[:2], *result.shape[1:]), 0


_product.def_impl(_multiply)
_product.def_abstract_eval(_shape)
mlir.register_lowering(_product, mlir.lower_fun(_multiply, multiple_results=False))
ad.deflinear2(_product, _transpose)
batching.primitive_batchers[_product] = _batched
