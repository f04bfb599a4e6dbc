"""Sum nodes' rows into histogram cells."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import (
    add_at,
    arange,
    ceil_divide,
    put_where,
    take,
    take_flat,
)
from jaxreg.tree.binning import Binned
from jaxreg.tree.grow.batches import origins, residuals
from jaxreg.tree.grow.criterion import shifted
from jaxreg.tree.grow.problem import Problem
from jaxreg.tree.layout import STRIP, Layout, make_layout
from jaxreg.tree.slices import Chunks, Slices, for_each_chunk, whole_nodes

_RANK_BLOCK, _MOST_READ_SINGLY = 16, 32


class Cells(NamedTuple):
    """The codes by which a batch of nodes fills its histograms."""

    layout: Layout
    table: Array
    table_row: Callable[[Chunks], Array]
    read_rows: Callable[[Array], Array]


class Histograms(NamedTuple):
    """The sums of a batch of nodes, with r = y - origin."""

    packed: Array  # (nodes, STRIP, strips) complex(sum of w, sum of w r): one scatter for both
    count: Array | None  # type: ignore[assignment]
    moments: Array  # (nodes, 3): each node's sums of w, w r and w r^2
    origin: Array

    @staticmethod
    def zeros(problem: Problem, layout: Layout, n_nodes: int) -> "Histograms":
        packed = jnp.zeros((n_nodes, STRIP, layout.n_strips), problem.target.dtype)
        count = None if problem.min_leaf is None else jnp.zeros(packed.shape, jnp.int32)
        moments = jnp.zeros((n_nodes, 3), packed.real.dtype)
        return Histograms(packed, count, moments, moments[:, 0])

    def measured_from(self, origin: Array) -> "Histograms":
        shift = self.origin - origin
        weight, total, squares = self.moments.T
        moments = shifted(weight, total, squares, shift)
        cell_weight = self.packed.real
        packed = lax.complex(cell_weight, self.packed.imag + shift[:, None, None] * cell_weight)
        return Histograms(packed, self.count, jnp.stack(moments, axis=1), origin)


def local_layout(layout: Layout, size: int) -> Layout:
    """The layout for nodes of fewer than `size` rows."""
    n_levels = tuple(min(n, size - 1) for n in layout.n_levels)
    return jax.tree.map(jnp.asarray, make_layout(n_levels, size - layout.has_gaps, layout.has_gaps))


def cells_for(bins: Binned, rows: Array, nodes: Slices, size: int | None) -> Cells:
    """The table's own codes, or with `size`, ranks within nodes of fewer rows than that.

    Ranks keep a histogram as small as its node, however many bins the table has.
    """
    if size is None:
        return Cells(bins.layout, bins.codes, lambda chunks: chunks.rows, bins.row_codes)
    layout = local_layout(bins.layout, size)
    chunks = whole_nodes(rows, nodes, size)
    codes = take(bins.codes, chunks.rows)[..., : bins.shape[1]]
    own = codes - bins.layout.first_cell
    reserves_gap = layout.categorical | layout.has_gaps
    rank = _rank_within_nodes(bins, chunks, jnp.max(nodes.count)) + reserves_gap
    keeps_own = (layout.categorical & (np.array(bins.layout.n_levels) < size)) | (
        reserves_gap & (own == 0)
    )
    table = (layout.first_cell + jnp.where(keeps_own, own, rank)).astype(layout.code_dtype)
    table = table.reshape(-1, codes.shape[-1])
    return Cells(
        layout,
        table,
        lambda chunks: chunks.slot[:, None] * size + chunks.offset,
        partial(take, table),
    )


def decoder(
    bins: Binned, cells: Cells, rows: Array, nodes: Slices, size: int | None
) -> Callable[[Array], Array]:
    """A function from (nodes, ...) codes of `cells_for` to the table's own."""
    if size is None:
        return lambda codes: codes
    chunks = whole_nodes(rows, nodes, size)
    local = cells.table.reshape(*chunks.rows.shape, -1)
    index = chunks.slot[:, None, None] * cells.layout.n_cells + local
    own = jnp.zeros(len(local) * cells.layout.n_cells, bins.codes.dtype)
    own = put_where(
        own, index, take(bins.codes, chunks.rows)[..., : bins.shape[1]], chunks.live[..., None]
    )
    return lambda codes: take(own, (chunks.slot * cells.layout.n_cells + codes.T).T).astype(
        jnp.int32
    )


def _rank_within_nodes(bins: Binned, chunks: Chunks, most_rows: Array) -> Array:
    """How many of its node's rows have a lower code than each of (nodes, rows, columns)."""
    # With rows last, narrow tables fill the vector lanes too.
    n_columns = bins.shape[1]
    if n_columns <= _MOST_READ_SINGLY:  # XLA transposes few columns slowly.
        codes = take_flat(bins.codes, chunks.rows[:, None], arange(n_columns)[:, None])
    else:
        codes = take(bins.codes, chunks.rows)[..., :n_columns].swapaxes(1, 2)
    codes = jnp.where(chunks.live[:, None], codes, jnp.iinfo(codes.dtype).max)

    def count_block(block: Array, rank: Array) -> Array:
        others = lax.dynamic_slice_in_dim(codes, block * _RANK_BLOCK, _RANK_BLOCK, axis=2)
        for k in range(_RANK_BLOCK):
            rank += others[..., k, None] < codes
        return rank

    n_blocks = ceil_divide(most_rows, _RANK_BLOCK)
    rank = lax.fori_loop(jnp.int32(0), n_blocks, count_block, jnp.zeros(codes.shape, jnp.int16))
    return rank.swapaxes(1, 2)


def add_rows(
    flat: Any, cells: Cells, chunks: Chunks, which: Array, values: Any, columns: Array | None = None
) -> Any:
    """Add each row's `values` to its cells, in the histogram of `flat` that `which` numbers."""
    # Spare entries fall off the end: on a GPU they would queue for the same few cells.
    start = jnp.where(chunks.live, which * cells.layout.n_cells, len(jax.tree.leaves(flat)[0]))
    per_row = cells.table_row(chunks), chunks.slot[:, None], start, values
    # XLA flattens a scatter's operands, which is only cheap from two dimensions.
    row, slot, base, values = materialize(
        jax.tree.map(lambda a: jnp.broadcast_to(a, chunks.rows.shape).ravel(), per_row)
    )
    if columns is not None:
        codes = take_flat(cells.table, row[:, None], take(columns, slot))
    else:
        codes = cells.read_rows(row)[:, : len(cells.layout.n_levels)]
    index = lax.optimization_barrier(base[:, None] + cells.layout.offset(codes))
    return jax.tree.map(
        lambda h, v: h.at[index].add(v[:, None], mode="drop", wrap_negative_indices=False),
        flat,
        values,
    )


def fill(
    problem: Problem,
    cells: Cells,
    rows: Array,
    columns: Array | None,
    rows_per_step: int,
    nodes: Slices,
) -> Histograms:
    """The histograms of a batch of nodes: of all columns, or of those listed for each node."""
    n_nodes = len(nodes.start)
    origin = origins(problem, rows, nodes)
    counted = problem.min_leaf is not None

    def add_chunks(chunks: Chunks, state: tuple[Any, Array]) -> tuple[Any, Array]:
        flat, moments = state
        weight, residual = materialize(residuals(problem, chunks, take(origin, chunks.slot)))
        total = weight * residual
        values = lax.complex(weight, total), chunks.live.astype(jnp.int32) if counted else None
        in_chunk = jnp.stack([weight.sum(1), total.sum(1), (total * residual).sum(1)], axis=1)
        return (
            add_rows(flat, cells, chunks, chunks.slot[:, None], values, columns),
            add_at(moments, chunks.slot, in_chunk),
        )

    empty = Histograms.zeros(problem, cells.layout, n_nodes)
    state = jax.tree.map(jnp.ravel, (empty.packed, empty.count)), empty.moments
    flat, moments = problem.peers.sum(for_each_chunk(rows, nodes, rows_per_step, add_chunks, state))
    packed, count = jax.tree.map(lambda h: h.reshape(n_nodes, STRIP, -1), flat)
    return Histograms(packed, count, moments, origin)


def cell_codes(layout: Layout) -> Array:
    """The code of each entry of a (STRIP, strips) histogram."""
    return arange(layout.n_strips) * STRIP + arange(STRIP)[:, None]
