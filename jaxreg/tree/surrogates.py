"""Complete a finished tree's rules: the side of each level, and rpart's surrogate splits.

Both follow from histograms of the rows that a node sent left and of those it sent right.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import add_at, arange, ceil_divide, put_where, take, true_positions
from jaxreg._numerics.loops import for_each_tile
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.tiles import Tiles
from jaxreg.tree import histograms
from jaxreg.tree.binning import Binned, midpoint
from jaxreg.tree.growth import batch_size, local_sizes
from jaxreg.tree.histograms import Cells, cell_codes
from jaxreg.tree.layout import STRIP, Layout
from jaxreg.tree.model import Tree
from jaxreg.tree.routing import LEFT, LEVELS_PER_WORD, RIGHT, Surrogates
from jaxreg.tree.slices import Chunks, Slices, for_each_chunk
from jaxreg.tree.splits import NO_CODE

N_SURROGATES = 5
_LARGEST_LEVEL_TABLE = 8 << 30  # bytes

_Tables = tuple[Surrogates | None, Array | None]


class _Candidates(NamedTuple):
    """Each column's best imitation of a node's split: (nodes, columns) arrays."""

    agreement: Array  # the weight that it sends the same way; 0 if it is not allowed
    below: Array
    above: Array
    flipped: Array


def complete_rules(
    tree: Tree,
    bins: Binned,
    rows: Array,
    weights: Array,
    *,
    with_levels: bool,
    with_surrogates: bool,
    tiles: Tiles,
) -> Tree:
    """Fill in `level_sides` and `surrogates`. `rows` are in the order that growth left them."""
    wanted = tree.router.child > 0
    if not with_surrogates:
        wanted &= take(jnp.asarray(bins.layout.categorical), tree.router.feature)
    tables = _empty_tables(tree, with_levels, with_surrogates)
    smallest = 2
    for size in (STRIP, *local_sizes(bins.layout, False), None):
        if smallest > len(rows):
            break
        layout = bins.layout if size is None else histograms.local_layout(bins.layout, size)
        fits = (tree.nodes.count >= smallest) & (tree.nodes.count < (size or len(rows) + 1))
        queue, n_queued = true_positions(wanted & fits)
        batch = batch_size(tiles.histogram_cells // 4, layout.n_cells, len(rows) // smallest)
        step = partial(_complete_batch, tree, bins, rows, weights, queue, size, tiles)
        tables = for_each_tile(n_queued, batch, step, tables)
        smallest = size or smallest
    return replace(tree, router=replace(tree.router, surrogates=tables[0], level_sides=tables[1]))


def _empty_tables(tree: Tree, with_levels: bool, with_surrogates: bool) -> _Tables:
    n_nodes, n_levels = len(tree.mean), max(tree.router.n_levels)
    shape = n_nodes, N_SURROGATES
    threshold = jnp.zeros(shape, tree.router.threshold.dtype)
    surrogates = Surrogates(jnp.full(shape, -1, jnp.int32), threshold, jnp.zeros(shape, bool))
    words = n_nodes, 1 + with_surrogates * N_SURROGATES, ceil_divide(n_levels, LEVELS_PER_WORD)
    n_bytes = 4 * int(np.prod(words))
    if with_levels and n_bytes > _LARGEST_LEVEL_TABLE:
        raise MemoryError(
            f"Recording {n_levels:,} levels at {n_nodes:,} nodes takes {n_bytes / 2**30:.0f} GiB. "
            "Limit the tree's size, pass missing='majority', or merge rare levels."
        )
    return surrogates if with_surrogates else None, jnp.zeros(words, jnp.int32) if with_levels else None


def _complete_batch(
    tree: Tree,
    bins: Binned,
    rows: Array,
    weights: Array,
    queue: Array,
    size: int | None,
    tiles: Tiles,
    index: Array,
    live: Array,
    tables: _Tables,
) -> _Tables:
    surrogates, level_sides = tables
    node = take(queue, index)
    nodes = Slices(take(tree.nodes.start, node), live * take(tree.nodes.count, node))
    feature, child = take(tree.router.feature, node), take(tree.router.child, node)
    nodes, feature, n_left = materialize((nodes, feature, take(tree.nodes.count, child)))
    cells = histograms.cells_for(bins, rows, nodes, size)
    left, right = _fill_sides(bins, cells, rows, weights, nodes, feature, n_left, tiles)
    decode = histograms.decoder(bins, cells, rows, nodes, size)

    columns = feature[:, None]
    if level_sides is not None:
        right_is_higher = take(tree.mean, child + 1) >= take(tree.mean, child)
        sides, level_agreement = _best_level_sets(cells.layout, left, right, right_is_higher)
    if surrogates is not None:
        left_weight, right_weight = (
            take(_per_column(cells.layout, side.real, "add"), (arange(len(node)), feature))
            for side in (left, right)
        )
        tolerance = sum_tolerance(left_weight.dtype) * (left_weight + right_weight)
        found = _best_thresholds(cells.layout, left, right, tolerance)
        agreement = found.agreement
        if level_sides is not None:
            agreement = jnp.where(cells.layout.categorical, level_agreement, agreement)
        agreement = jnp.where(arange(bins.shape[1]) == columns, 0, agreement)
        chosen = _best_columns(agreement, jnp.maximum(left_weight, right_weight), tolerance)
        _, below, above, flipped = (jnp.take_along_axis(a, jnp.maximum(chosen, 0), 1) for a in found)
        by_level = take(jnp.asarray(cells.layout.categorical), jnp.maximum(chosen, 0))
        by_threshold = (chosen >= 0) & ~(by_level & (level_sides is not None))
        threshold = midpoint(bins, decode(below * by_threshold), decode(above * by_threshold))
        new = Surrogates(chosen, jnp.where(by_threshold, threshold, 0), flipped & by_threshold)
        surrogates = jax.tree.map(lambda old, new: put_where(old, node, new, live), surrogates, new)
        columns = jnp.hstack([columns, chosen])
    if level_sides is not None:
        columns = jnp.where(live[:, None], columns, -1)
        level_sides = _record_levels(level_sides, bins, cells.layout, decode, node, columns, sides)
    return surrogates, level_sides


def _fill_sides(
    bins: Binned,
    cells: Cells,
    rows: Array,
    weights: Array,
    nodes: Slices,
    feature: Array,
    n_left: Array,
    tiles: Tiles,
) -> tuple[Array, Array]:
    """complex(weight, count) per cell of the rows sent left and of those sent right, gaps aside."""
    layout = cells.layout

    def add_chunks(chunks: Chunks, flat: Array) -> Array:
        column = take(feature, chunks.slot)[:, None]
        present = chunks.live & ~bins.layout.is_gap(take(bins.codes, (chunks.rows, column)), column)
        value = lax.complex(present * take(weights, chunks.rows), present.astype(weights.dtype))
        went_right = chunks.offset >= take(n_left, chunks.slot)[:, None]
        return histograms.add_rows(flat, cells, chunks, went_right * len(feature) + chunks.slot[:, None], value)

    flat = jnp.zeros(2 * len(feature) * layout.n_cells, jnp.result_type(weights, 1j))
    flat = for_each_chunk(rows, nodes, tiles.table_values // bins.shape[1], add_chunks, flat)
    sides = flat.reshape(2, len(feature), STRIP, layout.n_strips)
    if layout.has_gaps:
        sides = sides.at[:, :, 0].multiply(layout.place > 0)
    return sides[0], sides[1]


def _per_column(layout: Layout, cells: Array, how: str, empty: Any = 0) -> Array:
    """Reduce (nodes, STRIP, first strips) to (nodes, columns) by "add", "min" or "max"."""
    per_strip = getattr(jnp, "sum" if how == "add" else how)(cells, axis=1).astype(cells.dtype)
    result = jnp.full((len(cells), len(layout.n_levels)), empty, cells.dtype)
    return getattr(result.at[:, layout.column[: cells.shape[-1]]], how)(per_strip)


def _best_thresholds(layout: Layout, left: Array, right: Array, tolerance: Array) -> _Candidates:
    """With D the right less the left weight, a cut agrees on (W + |D - 2 D_below|) / 2."""

    def at_cells(per_column: Array) -> Array:
        return materialize(per_column[:, layout.column])[:, None]

    def add_cell(upto: Array, cell: Array) -> tuple[Array, Array]:
        return upto + cell, upto + cell

    own = lax.complex(right.real - left.real, right.imag + left.imag)
    _, upto = lax.scan(add_cell, layout.sums_before(own.sum(axis=1)), own.swapaxes(0, 1))
    upto, code = upto.swapaxes(0, 1), cell_codes(layout)
    total = _per_column(layout, own, "add")
    lean = at_cells(total.real) - 2 * upto.real
    allowed = (own.imag > 0) & (upto.imag >= 2) & (at_cells(total.imag) - upto.imag >= 2)
    score = materialize(jnp.where(allowed, jnp.abs(lean), -jnp.inf))
    best = _per_column(layout, score, "max", -jnp.inf)
    is_best = score >= at_cells(best - tolerance[:, None])
    choice = _per_column(layout, jnp.where(is_best, 2 * code + (lean < 0), NO_CODE), "min", NO_CODE)
    is_above = (own.imag > 0) & (code > at_cells(choice >> 1))
    above = _per_column(layout, jnp.where(is_above, code, NO_CODE), "min", NO_CODE)
    weight = _per_column(layout, left.real + right.real, "add")
    return _Candidates(jnp.maximum((weight + best) / 2, 0), choice >> 1, above, (choice & 1) == 1)


def _best_level_sets(
    layout: Layout, left: Array, right: Array, right_is_higher: Array
) -> tuple[Array, Array]:
    """Send each level where most of its weight went. Returns cells' sides and columns' agreement."""
    left, right = (side[..., : layout.n_level_strips] for side in (left, right))
    lean = right.real - left.real
    # As in rpart, a tied level joins the heavier child, and then the one with the higher mean.
    overall = _per_column(layout, lean, "add")
    default = jnp.where(overall == 0, right_is_higher[:, None], overall > 0)
    goes_right = jnp.where(lean == 0, default[:, None, layout.column[: lean.shape[-1]]], lean > 0)
    agreeing = _per_column(layout, jnp.where(goes_right, right, left), "add")
    disagreeing = _per_column(layout, jnp.where(goes_right, left, right).imag, "add")
    sides = jnp.where(goes_right, RIGHT, LEFT) * (left.imag + right.imag > 0)
    return sides.astype(jnp.int32), agreeing.real * (agreeing.imag >= 2) * (disagreeing >= 2)


def _best_columns(agreement: Array, majority: Array, tolerance: Array) -> Array:
    """The first five columns by agreement that beat going with the majority, then -1."""

    def pick(agreement: Array, _: None) -> tuple[Array, Array]:
        best = agreement.max(axis=1)
        column = jnp.argmax(agreement >= (best - tolerance)[:, None], axis=1).astype(jnp.int32)
        rest = jnp.where(arange(agreement.shape[1]) == column[:, None], 0, agreement)
        return rest, jnp.where(best > majority + tolerance, column, -1)

    return lax.scan(pick, agreement, length=N_SURROGATES)[1].T


def _record_levels(
    level_sides: Array,
    bins: Binned,
    layout: Layout,
    decode: Any,
    node: Array,
    columns: Array,
    sides: Array,
) -> Array:
    """Write the sides of the levels of each of the (nodes, rules) `columns` that has any."""
    column = jnp.maximum(columns, 0)[..., None]
    place = arange(max(layout.n_levels))
    exists = (columns[..., None] >= 0) & (place < jnp.asarray(layout.n_levels)[column])
    cell = exists * (take(layout.first_cell, column) + 1 + place)
    side = exists * take(sides, (arange(len(node))[:, None, None], cell % STRIP, cell // STRIP))
    level = (side > 0) * (decode(cell) - take(bins.layout.first_cell, column) - 1)
    index = node[:, None, None], arange(columns.shape[1])[:, None], level // LEVELS_PER_WORD
    return add_at(level_sides, index, side << 2 * (level % LEVELS_PER_WORD))
