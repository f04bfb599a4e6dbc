"""Where each numeric column's bins begin and end."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.compiling import TREES, compiled
from jaxreg._numerics.indexing import either, put_where, running_count
from jaxreg._numerics.inputs import is_on_host
from jaxreg._numerics.ranks import Ranked, ascending
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, mesh_of, on_shards
from jaxreg.tree import cuts

_TRANSPOSED_ROWS = 1024


class Edges(NamedTuple):
    lowest: Array  # (columns, bins)
    highest: Array
    n_bins: Array


def find_edges(X: Array, used: Any, columns: np.ndarray, limit: int) -> Edges:
    """At most `limit` bins for each of these columns, from the `used` rows."""
    if is_on_host(X, used):
        ordered = _sorted_on_host(np.asarray(X), np.asarray(used), columns)
        is_new = ~np.isnan(ordered)
        is_new[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
        n_values: Any = is_new.sum(axis=1, dtype=np.int32)
        if n_values.max(initial=0) > limit:
            return _of_sorted(ordered, limit, Peers.over(None))
        # Every value gets a bin, which needs no program.
        values: Any = np.full((len(columns), limit), np.inf, X.dtype)
        values[np.arange(limit) < n_values[:, None]] = ordered[is_new]
        return Edges(values, values, n_values)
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
    mesh = mesh_of(X)

    def of_shard(X: Array, used: Array, columns: Array) -> Edges:
        ordered = ascending(jnp.where(used, X.T[columns], jnp.nan))
        return _of_sorted(ordered, limit, Peers.over(mesh))

    return on_shards(of_shard, mesh, (SPLIT, SPLIT, WHOLE), WHOLE)(X, used, columns)


@partial(compiled, static=("limit", "peers"), options=TREES, brief=1 << 18)
def _of_sorted(ordered: Array, limit: int, peers: Peers) -> Edges:
    """From one ascending row per column, which ends in NaN for gaps and unused rows."""

    def of_column(ordered: Array) -> Edges:
        if limit >= len(ordered) * peers.size:
            return _bin_per_value(ordered, limit, peers)
        shared = _shared_bins(Ranked.of(ordered, peers), limit)
        if limit <= cuts.MOST_HALVINGS:  # Halving then reaches every value, if all fit.
            return shared
        exact = _bin_per_value(ordered, limit, peers)
        return either(exact.n_bins <= limit, exact, shared)

    if len(ordered) == 0:
        none = jnp.zeros((0, limit), ordered.dtype)
        return Edges(none, none, jnp.zeros(0, jnp.int32))
    return jax.vmap(of_column)(ordered)


def _starts_run(ordered: Array) -> Array:
    return ~jnp.isnan(ordered) & jnp.append(True, ordered[1:] != ordered[:-1])


def _distinct(ordered: Array, filler: float) -> Array:
    new = _starts_run(ordered)
    return put_where(jnp.full_like(ordered, filler), running_count(new), ordered, new)


def _bin_per_value(ordered: Array, limit: int, peers: Peers) -> Edges:
    """The first `limit` distinct values. `n_bins` exceeds the limit if there are more."""
    if peers.exist:
        ordered = ascending(peers.joined(_distinct(ordered, jnp.nan)[: limit + 1]))
    values = _distinct(ordered, jnp.inf)[:limit]
    return Edges(values, values, jnp.sum(_starts_run(ordered), dtype=jnp.int32))


def _shared_bins(column: Ranked, limit: int) -> Edges:
    size = column.run_of(jnp.full((), jnp.nan, column.own.dtype))[0]
    starts = cuts.bin_starts(column, size, limit)
    ends = column.at(jnp.stack([starts, jnp.append(starts[1:], size) - 1]))
    lowest, highest = jnp.where(starts < size, ends, jnp.inf)
    return Edges(lowest, highest, jnp.sum(lowest < jnp.inf, dtype=jnp.int32))
