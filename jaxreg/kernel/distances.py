"""Squared distances between a tile of rows and a block of queries, both with columns first."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.algebra import dot
from jaxreg._numerics.tracing import Traced, trace
from jaxreg.kernel.choices import Choice

_MOST_UNROLLED_COLUMNS = 32

CONTRACT = "The metric must map two rows to their distance"


class Metric(Choice):
    def __call__(self, a: Any, b: Any) -> Array:
        """The distance between two rows."""
        a, b = (1.0 * jnp.asarray(row)[:, None] for row in (a, b))
        return jnp.sqrt(self.squares(a, b, jnp.ones_like(a[:, 0]))[0, 0])

    def squares(self, rows: Array, queries: Array, stretch: Array) -> Array:
        """(rows, queries) values, after multiplying each column by its `stretch`."""
        raise NotImplementedError


class Norm(Metric):
    """A metric that grows with each column's difference, so that boxes bound it."""

    def of_sides(self, sides: Array) -> Array:
        """The squared length of vectors along the last axis."""
        raise NotImplementedError


class Euclidean(Norm):
    """sqrt(sum((a - b)^2))."""

    def squares(self, rows: Array, queries: Array, stretch: Array) -> Array:
        return _sum_of_squares(rows, queries, stretch)

    def of_sides(self, sides: Array) -> Array:
        return jnp.sum(sides**2, axis=-1)


class Manhattan(Norm):
    """sum(|a - b|)."""

    def squares(self, rows: Array, queries: Array, stretch: Array) -> Array:
        return _sum_over_columns(jnp.abs, rows, queries, stretch) ** 2

    def of_sides(self, sides: Array) -> Array:
        return jnp.sum(jnp.abs(sides), axis=-1) ** 2


class OwnMetric(Metric):
    function: Traced

    def squares(self, rows: Array, queries: Array, stretch: Array) -> Array:
        def square(a: Array, b: Array) -> Array:
            # A norm has no gradient at 0, so equal rows never reach the function.
            is_same = jnp.all(a == b)
            apart = jnp.where(is_same, lax.stop_gradient(1.5 * b + (b == 0)), b)
            return jnp.where(is_same, 0, self.function(a, apart) ** 2)

        rows, queries = (points * stretch[:, None] for points in (rows, queries))
        return jax.vmap(jax.vmap(square, (None, 1)), (1, None))(rows, queries)


euclidean, manhattan = Euclidean(), Manhattan()
BY_NAME: dict[str, Metric] = {"euclidean": euclidean, "manhattan": manhattan}


def as_metric(metric: Callable[[Array, Array], Array], n_columns: int, dtype: Any) -> Metric:
    if isinstance(metric, Metric):
        return metric
    return OwnMetric(trace(metric, ((n_columns,), (n_columns,)), dtype, CONTRACT))


def pairwise(symmetric: Callable[[Array, Array], Array], rows: Array, queries: Array) -> Array:
    """(rows, queries) values. A GPU fuses sums over them only if rows are adjacent in memory."""
    if tiles.for_backend().is_parallel:
        return symmetric(queries, rows).T
    return symmetric(rows, queries)


def _sum_over_columns(
    size: Callable[[Array], Array], rows: Array, queries: Array, stretch: Array
) -> Array:
    """Subtracting comes first, so that offsets cost no digits."""

    def between(a: Array, b: Array) -> Array:
        if len(a) > _MOST_UNROLLED_COLUMNS:
            return size((a[:, :, None] - b[:, None]) * stretch[:, None, None]).sum(axis=0)
        terms = [size((a[j, :, None] - b[j]) * stretch[j]) for j in range(len(a))]
        return sum(terms[1:], terms[0])

    return pairwise(between, rows, queries)


@jax.custom_jvp
def _sum_of_squares(rows: Array, queries: Array, stretch: Array) -> Array:
    return _sum_over_columns(jnp.square, rows, queries, stretch)


@_sum_of_squares.defjvp
def _by_products(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """As |a|^2 + |b|^2 - 2 a'b, the gradient is two matrix products and no slow reduction."""
    centre = lax.stop_gradient(primals[1][:, :1])

    def expanded(rows: Array, queries: Array, stretch: Array) -> Array:
        a, b = ((points - centre) * stretch[:, None] for points in (rows, queries))
        left = jnp.vstack([-2 * a, jnp.sum(a**2, axis=0), jnp.ones_like(a[0])])
        return dot(left.T, jnp.vstack([b, jnp.ones_like(b[0]), jnp.sum(b**2, axis=0)]))

    return _sum_of_squares(*primals), jax.jvp(expanded, primals, tangents)[1]
