"""Where each numeric column's bins begin and end."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import TREES, compiled
from jaxreg._numerics.indexing import arange, put_where, running_count
from jaxreg._numerics.inputs import is_on_host
from jaxreg._numerics.ranks import Ranked, ascending
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, mesh_of, on_shards

_TRANSPOSED_ROWS = 1024


class Edges(NamedTuple):
    lowest: Array  # (columns, bins)
    highest: Array
    n_bins: Array


def find_edges(X: Array, used: Any, columns: np.ndarray, limit: int) -> Edges:
    """At most `limit` bins for each of these columns, from the `used` rows."""
    if is_on_host(X, used):
        return _of_sorted(_sorted_on_host(np.asarray(X), used, columns), limit)
    return _on_devices(X, used, columns, limit)


def _sorted_on_host(X: np.ndarray, used: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """NumPy sorts ten times faster than XLA's CPU backend."""
    ordered = np.empty((len(columns), len(X)), X.dtype)
    chosen = slice(None) if len(columns) == X.shape[1] else columns
    for start in range(0, len(X), _TRANSPOSED_ROWS):
        rows = slice(start, start + _TRANSPOSED_ROWS)
        ordered[:, rows] = X[rows, chosen].T
    ordered[:, ~used] = np.nan
    ordered.sort(axis=1)
    return ordered


@partial(compiled, static="limit")
def _on_devices(X: Array, used: Array, columns: Array, limit: int) -> Edges:
    def of_shard(X: Array, used: Array, columns: Array) -> Edges:
        return _of_sorted(ascending(jnp.where(used, X.T[columns], jnp.nan)), limit)

    return on_shards(of_shard, mesh_of(X), (SPLIT, SPLIT, WHOLE), WHOLE)(X, used, columns)


@partial(compiled, static="limit", options=TREES)
def _of_sorted(ordered: Array, limit: int) -> Edges:
    """From one ascending row per column, which ends in NaN for gaps and unused rows."""
    peers = Peers.here()

    def of_column(ordered: Array) -> Edges:
        values = ordered
        if peers.exist:  # One value more than the limit shows that not all of them fit.
            values = ascending(peers.joined(_distinct(ordered, jnp.nan)[: limit + 1]))
        n_distinct = jnp.sum(_starts_run(values), dtype=jnp.int32)
        if limit < len(ordered) * peers.size:
            return _even_bins(Ranked.of(ordered, peers), limit, n_distinct <= limit)
        values = _distinct(values, jnp.inf)
        return Edges(values, values, n_distinct)

    if len(ordered) == 0:
        none = jnp.zeros((0, limit), ordered.dtype)
        return Edges(none, none, jnp.zeros(0, jnp.int32))
    return jax.vmap(of_column)(ordered)


def _starts_run(ordered: Array) -> Array:
    return ~jnp.isnan(ordered) & jnp.append(True, ordered[1:] != ordered[:-1])


def _distinct(ordered: Array, filler: float) -> Array:
    new = _starts_run(ordered)
    return put_where(jnp.full_like(ordered, filler), running_count(new), ordered, new)


def _even_bins(column: Ranked, limit: int, all_fit: Array) -> Edges:
    """Give each bin in turn an equal share of the remaining rows, without parting ties."""
    size = column.run_of(jnp.full((), jnp.nan, column.own.dtype))[0]

    def next_bin(start: Array, bins_left: Array) -> tuple[Array, Array]:
        share = jnp.where(all_fit, 1, jnp.maximum(lax.div(size - start, bins_left), 1))
        first, end = column.run_of(column.at(start + share - 1))
        # A value that fills a bin by itself starts the next one.
        stands_alone = (end - first >= share) & (first > start) & (bins_left > 1)
        return jnp.minimum(jnp.where(stands_alone, first, end), size), start

    starts = lax.scan(next_bin, jnp.int32(0), limit - arange(limit))[1]
    ends = column.at(jnp.stack([starts, jnp.append(starts[1:], size) - 1]))
    lowest, highest = jnp.where(starts < size, ends, jnp.inf)
    return Edges(lowest, highest, jnp.sum(lowest < jnp.inf, dtype=jnp.int32))
