"""Rows picked by their rank in the first column, however the table is ordered, scaled or split."""

from dataclasses import replace
from functools import partial

import numpy as np
from jax import Array

from jaxreg._numerics.inputs import without_gradient
from jaxreg._numerics.ranks import Ranked
from jaxreg._numerics.sharding import WHOLE
from jaxreg.kernel import shards
from jaxreg.kernel import table as tables
from jaxreg.kernel.bookkeeping import bookkeeping, namespace, take
from jaxreg.kernel.table import Copies, Table, in_data_order

# X, y less its level, weights with the robustness weights, and the labels of copies.
Rows = tuple[Array, Array, Array, Array]


def thinned(table: Table, size: int, degree: int) -> Table:
    """One row from each of `size` runs. If there are too few, the last have weight 0."""
    X, y, weights, labels = _spread_rows(table, size=size)
    sample = tables.build(X, y, weights, degree)
    return tables.trusting(_labelled(sample, labels), sample.trust)


@bookkeeping
def _labelled(sample: Table, labels: Array) -> Table:
    """The sample with its rows' copies, of which it may hold only some."""
    xp = namespace(labels)
    labels = xp.pad(take(labels, sample.order), (0, len(sample.y) - len(labels)))
    labels = xp.where(sample.weights > 0, labels, -1)
    first, end = (xp.searchsorted(xp.sort(labels), labels, side) for side in ("left", "right"))
    return replace(sample, copies=Copies(labels, (end - first).astype(np.int32)))


@bookkeeping
def middle_row(table: Table) -> Array:
    return _at_ranks(table, table.n_rows.sum(dtype=np.int32)[None] // 2)[0][0]


@partial(bookkeeping, static="size")
def _spread_rows(table: Table, size: int) -> Rows:
    xp, dtype = namespace(table.y), table.y.dtype
    runs = xp.arange(size, dtype=dtype)
    length = xp.maximum(table.n_rows.sum() / size, 1).astype(dtype)
    first, end = (xp.floor(edge * length) for edge in (runs, runs + 1))
    return _at_ranks(
        table, (first + xp.floor(runs * 0.618034 % 1 * (end - first))).astype(np.int32)
    )


def _at_ranks(table: Table, ranks: Array) -> Rows:
    def of_part(table: Table, ranks: Array) -> Rows:
        xp, peers = namespace(table.y), table.peers
        place = xp.arange(len(table.y), dtype=np.int32)
        column = xp.where(place < table.n_rows, without_gradient(table.X[:, 0].ravel()), xp.nan)
        # The data's order decides ties.
        column, place = (in_data_order(table.order, values) for values in (column, place))
        order = xp.argsort(column, stable=True)
        own_ranks, is_here = ranks, ranks < table.n_rows
        if peers.exist:
            own_ranks, is_here = Ranked.of(take(column, order), peers).locate(ranks)
        index = take(place, take(order, xp.where(is_here, own_ranks, 0)))
        rows = table.rows, table.y, table.weights * table.trust, table.copies.label
        X, y, weights, labels = peers.sum([xp.where(is_here, take(a, index).T, 0).T for a in rows])
        # A spare row repeats the first, since a user's metric may not take zeros.
        return xp.where(peers.sum(1 * is_here)[:, None] > 0, X, X[0]), y, weights, labels

    return shards.on_parts(of_part, table, [WHOLE], WHOLE)(ranks)
