"""The terms of a local polynomial, and its normal equations for many queries at once.

Terms come first in every array, and queries last. `terms` and `solve` take NumPy arrays too.
"""

import math
from functools import cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.inputs import without_gradient
from jaxreg._numerics.precision import sum_tolerance
from jaxreg.kernel.bookkeeping import namespace, take


def n_terms(n_columns: int, degree: int) -> int:
    return math.comb(n_columns + degree, degree)


def term_degrees(n_columns: int, degree: int) -> np.ndarray:
    return np.count_nonzero(_factors(n_columns, degree), axis=0).astype(np.int32)


@cache
def _factors(n_columns: int, degree: int) -> np.ndarray:
    """Each term's two factors among 1 and the columns. Lower degrees come first."""
    pairs = combinations_with_replacement(range(n_columns + 1), 2)
    return np.array([next(pairs) for _ in range(n_terms(n_columns, degree))], np.int32).T


def terms(offsets: Any, degree: int) -> Any:
    """(terms, ...) values from (columns, ...) offsets."""
    xp = namespace(offsets)
    ones = xp.ones((1, *offsets.shape[1:]), offsets.dtype)
    if degree == 0:
        return ones
    with_one = xp.concatenate([ones, offsets])
    if degree == 1:
        return with_one
    first, second = _factors(len(offsets), degree)
    return take(with_one, first) * take(with_one, second)


def slopes(coef: Array, offsets: Array, degree: int) -> Array:
    """The (columns, ...) gradient of each point's polynomial at that point."""
    if degree == 0:
        return jnp.zeros((len(offsets), *coef.shape[1:]), coef.dtype)
    if degree == 1:
        return coef[1:]
    size = len(offsets) + 1
    # A column's slope takes each term that has it as a factor, and its square twice.
    times = (1 + np.eye(size, dtype=coef.dtype))[1:].reshape(-1, size, *[1] * (coef.ndim - 1))
    return jnp.sum(times * as_symmetric(coef, size - 1, 1)[1:] * terms(offsets, 1), axis=1)


@cache
def _pairs(n_columns: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """(2, products) terms that give each distinct product, and the (terms, terms) product that
    each pair gives. At degree 2 many pairs give the same one, as x x and 1 x^2 do."""
    factors = _factors(n_columns, degree)
    size = factors.shape[1]
    pairs = np.indices((size, size), np.int32).reshape(2, -1)
    powers = np.sort(factors[:, pairs].reshape(4, -1), axis=0)
    keys = np.ravel_multi_index(tuple(powers), (n_columns + 1,) * 4) if degree else pairs[0]
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return pairs[:, first], place.reshape(size, size).astype(np.int32)


def n_products(n_columns: int, degree: int) -> int:
    return n_terms(n_columns, 2 * degree)


def products(values: Array, n_columns: int, degree: int) -> Array:
    """Each distinct product of two terms, from the (terms, ...) `values`. The first is 1."""
    if degree == 0:
        return values * values
    first, second = _pairs(n_columns, degree)[0]
    return take(values, first) * take(values, second)


def as_symmetric(sums: Array, n_columns: int, degree: int) -> Array:
    """(terms, terms, ...) matrices from sums of `products`."""
    return take(sums, _pairs(n_columns, degree)[1]) if degree else sums[None]


def diagonal(matrix: Any) -> Any:
    """(terms, ...) from (terms, terms, ...). Unlike `jnp.diagonal`, it gathers nothing."""
    flat, step = matrix.reshape(-1, *matrix.shape[2:]), len(matrix) + 1
    return flat[::step] if namespace(flat) is np else lax.slice_in_dim(flat, 0, None, step)


def quadratic_form(matrix: Array, vector: Array) -> Array:
    """v' M v for each query. Where its parts cancel, it is taken to be their rounding error."""
    parts = vector[:, None] * matrix * vector
    rounding = 4 * jnp.finfo(parts.dtype).eps * jnp.abs(parts).sum(axis=(0, 1))
    return jnp.maximum(parts.sum(axis=(0, 1)), rounding)


class Solution(NamedTuple):
    unknowns: Any  # (terms, right-hand sides, queries)
    pivots: Any  # each term's share that earlier ones do not explain; 0 if it was left out


def solve(matrix: Any, sides: Any, allowed: Any) -> Solution:
    """Gauss-Jordan elimination that leaves out terms that are not `allowed`, or add nothing.

    `matrix` is (terms, terms, queries), and `sides` is (terms, right-hand sides, queries).
    """
    return (_eliminated if namespace(matrix) is np else _differentiable)(matrix, sides, allowed)


def _eliminated(matrix: Any, sides: Any, allowed: Any) -> Solution:
    xp, size, dtype = namespace(matrix), len(matrix), matrix.dtype
    sizes = without_gradient(diagonal(matrix))
    usable = allowed & (sizes > np.finfo(dtype).tiny ** 0.5)
    if size == 1:
        return Solution(sides * (usable / xp.where(usable, matrix, 1)), usable.astype(dtype))
    scale = xp.where(usable, 1 / xp.sqrt(sizes), 0)
    numbers = np.arange(size, dtype=np.int32)[:, None, None]

    def eliminate(j: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        system, pivots = state
        row, column = _line(system, j, 0), _line(system, j, 1)
        pivot = _line(row, j, 0)
        is_kept = pivot > 4 * sum_tolerance(dtype)
        row = row * (is_kept / xp.where(is_kept, pivot, 1))
        system = xp.where(numbers == j, row, system - column[:, None] * row)
        return system, xp.where(numbers[:, 0] == j, without_gradient(pivot) * is_kept, pivots)

    state = xp.concatenate([matrix * scale, sides], axis=1) * scale[:, None], scale
    if xp is np:
        for j in range(size):
            state = eliminate(j, state)
    else:
        state = lax.fori_loop(0, size, eliminate, state)
    return Solution(state[0][:, size:] * scale[:, None], state[1])


_differentiable = jax.custom_jvp(_eliminated)


@_differentiable.defjvp
def _by_the_inverse(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """From M u = b follows du = M^-1 (db - dM u), which spares differentiating the loop."""
    (matrix, sides, allowed), n_sides = primals, primals[1].shape[1]
    identity = jnp.broadcast_to(np.eye(len(matrix), dtype=matrix.dtype)[..., None], matrix.shape)
    both, pivots = _differentiable(matrix, jnp.concatenate([sides, identity], axis=1), allowed)
    unknowns, inverse = both[:, :n_sides], both[:, n_sides:]
    change = _times(inverse, tangents[1] - _times(tangents[0], unknowns))
    return Solution(unknowns, pivots), Solution(change, jnp.zeros_like(pivots))


def _times(left: Array, right: Array) -> Array:
    """A matrix product for each query."""
    return jnp.sum(left[:, :, None] * right, axis=1)


def _line(values: Any, number: Any, axis: int) -> Any:
    if namespace(values) is np:
        return values.take(number, axis)
    return lax.dynamic_index_in_dim(values, number, axis, False, allow_negative_indices=False)
