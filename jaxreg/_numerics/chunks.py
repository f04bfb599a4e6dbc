"""Weighted sums over rows, a cache-sized chunk at a time."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg._numerics import tiles
from jaxreg._numerics.bookkeeping import bookkeeping
from jaxreg._numerics.indexing import arange, ceil_divide, round_up
from jaxreg._numerics.sharding import ROWS, SPLIT, WHOLE, mesh_of, on_shards


def chunk_rows(n_columns: int, *, from_host: bool = False) -> int:
    sizes = tiles.for_backend()
    n_values = sizes.host_values if from_host else sizes.matrix_values
    return round_up(max(n_values // n_columns, 4 * n_columns, 256))


def reduce_chunks(
    function: Callable[..., Any], merge: Callable[[Any, Any], Any], rows: Any, n_columns: int
) -> Any:
    """Merge `function(*chunk)` in order. The last of the arrays in `rows` is their weights.

    Rows that are split over devices are merged on each, and only the results travel.
    """
    if (mesh := mesh_of(rows[0])) is not None:

        def of_shard(rows: Any) -> Any:
            each = lax.all_gather(reduce_chunks(function, merge, rows, n_columns), ROWS)
            first, rest = (jax.tree.map(lambda a, k=k: a[k], each) for k in (0, slice(1, None)))
            return lax.scan(lambda total, part: (merge(total, part), None), first, rest)[0]

        return on_shards(of_shard, mesh, SPLIT, WHOLE)(tuple(rows))
    n_rows, size = len(rows[-1]), chunk_rows(n_columns)
    if n_rows <= size:
        return function(*rows)

    def of_chunk(number: Any) -> Any:
        # The last chunk overlaps the one before, and gives the shared rows weight 0.
        start = jnp.minimum(number * size, n_rows - size)
        *parts, weights = (lax.dynamic_slice_in_dim(a, start, size) for a in rows)
        return function(*parts, jnp.where(start + arange(size) >= number * size, weights, 0))

    return merge_each(of_chunk, merge, ceil_divide(n_rows, size))


def merge_each(part: Callable[[Any], Any], merge: Callable[[Any, Any], Any], count: Any) -> Any:
    """Merge `part(0)` to `part(count - 1)` in order, from zeros. `count` may be traced."""
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, 0))
    return lax.fori_loop(0, count, lambda number, total: merge(total, part(number)), nothing)


@bookkeeping
def added(a: Any, b: Any) -> Any:
    return jax.tree.map(operator.add, a, b)
