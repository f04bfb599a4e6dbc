"""Rows picked by their rank in the first column, however the table is ordered, scaled or split."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange, pad_rows, take
from jaxreg._numerics.inputs import is_on_host
from jaxreg._numerics.ranks import Ranked
from jaxreg._numerics.sharding import WHOLE
from jaxreg.kernel import shards
from jaxreg.kernel import table as tables
from jaxreg.kernel.table import Copies, Table, in_data_order

# X, y less its level, weights with the robustness weights, and the labels of copies.
Rows = tuple[Array, Array, Array, Array]


def thinned(table: Table, size: int, degree: int) -> Table:
    """One row from each of `size` runs. If there are too few, the last have weight 0."""
    X, y, weights, labels = _at_ranks(table, _spread_ranks(table, size))
    sample = tables.build(X, y, weights, degree)
    return tables.trusting(_labelled(sample, labels), sample.trust)


@compiled
def _labelled(sample: Table, labels: Array) -> Table:
    """The sample with its rows' copies, of which it may hold only some."""
    labels = pad_rows(take(labels, sample.order), len(sample.y))
    labels = jnp.where(sample.weights > 0, labels, -1)
    first, end = (jnp.searchsorted(jnp.sort(labels), labels, side) for side in ("left", "right"))
    copies = Copies(labels, (end - first).astype(jnp.int32))
    return replace(sample, copies=copies)


def middle_row(table: Table) -> Array:
    return _at_ranks(table, table.n_rows.sum(dtype=jnp.int32)[None] // 2)[0][0]


@partial(compiled, static="size")
def _spread_ranks(table: Table, size: int) -> Array:
    runs = arange(size).astype(table.y.dtype)
    length = jnp.maximum(table.n_rows.sum() / size, 1).astype(runs.dtype)
    first, end = ((edge * length).astype(jnp.int32) for edge in (runs, runs + 1))
    return first + (runs * 0.618034 % 1 * (end - first)).astype(jnp.int32)


def _at_ranks(table: Table, ranks: Array) -> Rows:
    order = None
    if is_on_host(table):  # NumPy sorts faster than XLA's CPU backend.
        order = np.argsort(np.asarray(_first_column(table)), kind="stable").astype(np.int32)
    return _picked(table, ranks, order)


@compiled
def _first_column(table: Table) -> Array:
    """In data order, which decides ties, and NaN for rows of weight 0."""
    values = lax.stop_gradient(table.X[:, 0].ravel())
    return in_data_order(
        table.order, jnp.where(arange(len(values)) < table.n_rows, values, jnp.nan)
    )


@compiled
def _picked(table: Table, ranks: Array, order: Any) -> Rows:
    def of_part(table: Table, ranks: Array) -> Rows:
        column = _first_column(table)
        own_order = jnp.argsort(column, stable=True) if order is None else order
        place, is_here = Ranked.of(take(column, own_order), table.peers).locate(ranks)
        in_table = in_data_order(table.order, arange(len(column)))
        index = take(in_table, own_order[place])
        rows = table.rows, table.y, table.weights * table.trust, table.copies.label
        X, y, weights, labels = table.peers.rows_at(rows, index, is_here)
        # A spare row repeats the first, since a user's metric may not take zeros.
        return jnp.where(table.peers.sum(1 * is_here)[:, None] > 0, X, X[0]), y, weights, labels

    return shards.on_parts(of_part, table, [WHOLE], WHOLE)(ranks)
