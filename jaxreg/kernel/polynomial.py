"""The terms of a local polynomial, and its normal equations for many queries at once."""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.indexing import arange, take
from jaxreg._numerics.precision import sum_tolerance


def n_terms(n_columns: int, degree: int) -> int:
    return math.comb(n_columns + degree, degree)


def term_degrees(n_columns: int, degree: int) -> np.ndarray:
    return np.count_nonzero(_factors(n_columns, degree), axis=0)


def _factors(n_columns: int, degree: int) -> np.ndarray:
    """Each term's two factors among 1 and the columns. Lower degrees come first."""
    pairs = combinations_with_replacement(range(n_columns + 1), 2)
    return np.array([next(pairs) for _ in range(n_terms(n_columns, degree))]).T


def terms(offsets: Array, degree: int) -> Array:
    """(terms, points) values from (columns, points) offsets."""
    with_one = jnp.vstack([jnp.ones_like(offsets[:1]), offsets])
    if degree < 2:
        return with_one[: n_terms(len(offsets), degree)]
    first, second = _factors(len(offsets), degree)
    return take(with_one, first) * take(with_one, second)


def slopes(coef: Array, offsets: Array, degree: int) -> Array:
    """The gradient of each point's polynomial at that point."""
    with_one = jnp.vstack([jnp.ones_like(offsets[:1]), offsets])
    first, second = _factors(len(offsets), degree)
    total = jnp.zeros_like(with_one).at[first].add(coef * take(with_one, second))
    return total.at[second].add(coef * take(with_one, first))[1:]


def products(values: Array) -> Array:
    """The product of each pair of terms, once."""
    first, second = np.triu_indices(len(values))
    return take(values, first) * take(values, second)


def as_symmetric(sums: Array, size: int) -> Array:
    """(terms, terms, queries) matrices from sums of `products`."""
    place = np.zeros((size, size), np.int32)
    place[np.triu_indices(size)] = np.arange(len(sums))
    return take(sums, np.maximum(place, place.T))


def quadratic_form(matrix: Array, vector: Array) -> Array:
    """v' M v for each query. Where its parts cancel, it is taken to be their rounding error."""
    parts = vector[:, None] * matrix * vector
    rounding = 4 * jnp.finfo(parts.dtype).eps * jnp.abs(parts).sum(axis=(0, 1))
    return jnp.maximum(parts.sum(axis=(0, 1)), rounding)


class Solution(NamedTuple):
    unknowns: Array  # (terms, right-hand sides, queries)
    pivots: Array  # each term's share that earlier ones do not explain; 0 if it was left out


def solve(matrix: Array, sides: Array, allowed: Array) -> Solution:
    """Gauss-Jordan elimination that leaves out terms that are not `allowed`, or add nothing."""
    size, dtype = len(matrix), matrix.dtype
    diagonal = lax.stop_gradient(jnp.diagonal(matrix).T)
    usable = allowed & (diagonal > jnp.finfo(dtype).tiny ** 0.5)
    scale = jnp.where(usable, lax.rsqrt(diagonal), 0)

    def eliminate(system: Array, j: Array) -> tuple[Array, Array]:
        row, column = (lax.dynamic_index_in_dim(system, j, axis, False) for axis in (0, 1))
        pivot = lax.dynamic_index_in_dim(row, j, 0, False)
        is_kept = pivot > 4 * sum_tolerance(dtype)
        row *= is_kept / jnp.where(is_kept, pivot, 1)
        system = jnp.where((arange(size) == j)[:, None, None], row, system - column[:, None] * row)
        return system, pivot * is_kept

    system = jnp.concatenate([matrix * scale, sides], axis=1) * scale[:, None]
    system, pivots = lax.scan(eliminate, system, arange(size))
    return Solution(system[:, size:] * scale[:, None], lax.stop_gradient(pivots))
