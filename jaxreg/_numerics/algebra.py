"""Products at full precision, and branches that also work on the host."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import arange
from jaxreg._numerics.inputs import is_traced

Result = TypeVar("Result")
MOST_ELIMINATED = 16
_MOST_FUSED_SUMS = 8
_LARGEST_CONSTANT = 64


def dot(a: Any, b: Any) -> Any:
    """`a @ b`, which a GPU would otherwise round to TF32."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a @ b
    return jnp.matmul(a, b, precision="highest")


def fused_dot(few: Array, computed: Array) -> Array:
    """`few @ computed`. A GPU sums `computed` as it arises, instead of writing it to memory."""
    if not tiles.for_backend().is_parallel or len(few) > _MOST_FUSED_SUMS:
        return dot(few, computed)
    return _by_reduction(few, computed)


def column_sums(weights: Array, computed: Array) -> Array:
    """The same for one row of `weights`."""
    if tiles.for_backend().is_parallel:
        return jnp.sum(weights[:, None] * computed, axis=0)
    return dot(weights, computed)


@jax.custom_jvp
def _by_reduction(few: Array, computed: Array) -> Array:
    """XLA fuses a dear operation only into a single user. So the reduction itself multiplies: it
    holds each partial sum as a factor and its cofactors."""

    def add(a: list[Array], b: list[Array]) -> list[Array]:
        sums = (a[0] * x + b[0] * y for x, y in zip(a[1:], b[1:], strict=True))
        return [jnp.ones_like(a[0]), *sums]

    operands = [computed.T, *(jnp.broadcast_to(row, computed.T.shape) for row in few)]
    factor, *sums = lax.reduce(operands, [jnp.zeros((), few.dtype)] * len(operands), add, (1,))
    return factor * jnp.stack(sums)


_by_reduction.defjvp(lambda primals, tangents: jax.jvp(dot, primals, tangents))


def cross_products(matrix: Array) -> Array:
    """`matrix.T @ matrix`. Transposed first, a wide one reaches XLA's faster CPU kernel."""
    if matrix.shape[1] < 40:
        return dot(matrix.T, matrix)
    columns = materialize(matrix.T)
    return dot(columns, columns.T)


def identity(size: int, dtype: Any) -> Any:
    """A small one is a constant, which needs no kernel."""
    return np.eye(size, dtype=dtype) if size <= _LARGEST_CONSTANT else jnp.eye(size, dtype=dtype)


def diagonal_of(matrix: Array) -> Array:
    """`jnp.diagonal`, whose gather would be compiled as a kernel of its own."""
    return matrix.ravel()[:: len(matrix) + 1]


def with_diagonal(matrix: Array, values: Any) -> Array:
    """`jnp.fill_diagonal`, without its scatter."""
    return jnp.where(identity(len(matrix), bool), values, matrix)


def cholesky(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def cholesky_with_diagonal(symmetric: Array, diagonal: Any) -> Array:
    """Of the matrix with its diagonal replaced. Transposed, it is in LAPACK's order already."""
    return cholesky(with_diagonal(symmetric, diagonal).T)


def cholesky_solve(lower: Array, values: Array) -> Array:
    columns = values.reshape(len(values), -1)
    for transposed in (False, True):
        columns = lax.linalg.triangular_solve(
            lower, columns, left_side=True, lower=True, transpose_a=transposed
        )
    return columns.reshape(values.shape)


def inverse_diagonal(lower: Array) -> Array:
    """The diagonal of a matrix's inverse, from its Cholesky factor."""
    eye = identity(len(lower), lower.dtype)
    inverse = lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)
    return jnp.sum(inverse**2, axis=0)


def solve_positive(matrix: Array, values: Array) -> tuple[Array, Array]:
    """Solve with a positive matrix of unit diagonal, and return the pivots too.

    LAPACK takes a batch one matrix at a time, so small ones are eliminated in place.
    """
    size = len(matrix)
    if size > MOST_ELIMINATED:
        lower = cholesky(matrix)
        return cholesky_solve(lower, values), jnp.diagonal(lower) ** 2

    def eliminate(system: Array, j: Array) -> tuple[Array, Array]:
        row, column = (lax.dynamic_index_in_dim(system, j, axis, False) for axis in (0, 1))
        pivot = jnp.maximum(lax.dynamic_index_in_dim(row, j, 0, False), jnp.finfo(row.dtype).eps)
        row /= pivot
        return jnp.where(arange(size)[:, None] == j, row, system - column[:, None] * row), pivot

    system, pivots = lax.scan(eliminate, jnp.column_stack([matrix, values]), arange(size))
    return system[:, size:].reshape(values.shape), pivots


def branch(condition: Any, if_true: Callable[[], Result], if_false: Callable[[], Result]) -> Result:
    """`lax.cond`, but a known condition neither traces nor compiles the other side."""
    if is_traced(condition):
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()
