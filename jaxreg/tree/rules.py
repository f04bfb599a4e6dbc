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
from jaxreg._numerics.sharding import Peers
from jaxreg._numerics.tiles import Tiles
from jaxreg.tree import agreement
from jaxreg.tree.agreement import N_SURROGATES
from jaxreg.tree.binning import Binned, midpoint
from jaxreg.tree.grow import histograms
from jaxreg.tree.grow.histograms import Cells
from jaxreg.tree.grow.queued import batch_size, local_sizes
from jaxreg.tree.layout import STRIP, Layout
from jaxreg.tree.model import Tree
from jaxreg.tree.routing import LEVELS_PER_WORD, Surrogates
from jaxreg.tree.slices import Chunks, Slices, for_each_chunk

_LARGEST_LEVEL_TABLE = 8 << 30  # bytes

_Tables = tuple[Surrogates | None, Array | None]


class Settings(NamedTuple):
    with_levels: bool
    with_surrogates: bool
    by_size: bool  # whether small nodes get small histograms, which takes a larger program
    tiles: Tiles


def complete_rules(
    tree: Tree,
    bins: Binned,
    rows: Array,
    weights: Array,
    settings: Settings,
    peers: Peers,
) -> Tree:
    """Fill in `level_sides` and `surrogates`. `rows` are in the order that growth left them."""
    with_levels, with_surrogates, by_size, tiles = settings
    # A surrogate needs two rows on each side.
    wanted = with_surrogates & (tree.nodes.count >= 4)
    if with_levels:
        wanted |= take(jnp.asarray(bins.layout.categorical), tree.router.feature)
    wanted &= tree.router.child > 0
    tables = _empty_tables(tree, with_levels, with_surrogates)
    smallest, n_rows = 2, len(rows) * peers.size
    sizes = (STRIP, *local_sizes(bins.layout, False)) if by_size and not peers.exist else ()
    for size in (*sizes, None):
        if smallest > n_rows:
            break
        layout = bins.layout if size is None else histograms.local_layout(bins.layout, size)
        fits = (tree.nodes.count >= smallest) & (tree.nodes.count < (size or n_rows + 1))
        queue, n_queued = true_positions(wanted & fits)
        batch = batch_size(tiles.histogram_cells // 4, layout.n_cells, n_rows // smallest)
        step = partial(_complete_batch, tree, bins, rows, weights, queue, size, tiles, peers)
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
    return surrogates if with_surrogates else None, jnp.zeros(
        words, jnp.int32
    ) if with_levels else None


def _complete_batch(
    tree: Tree,
    bins: Binned,
    rows: Array,
    weights: Array,
    queue: Array,
    size: int | None,
    tiles: Tiles,
    peers: Peers,
    index: Array,
    live: Array,
    tables: _Tables,
) -> _Tables:
    surrogates, level_sides = tables
    node = take(queue, index)
    nodes = Slices(take(tree.nodes.start, node), live * take(tree.nodes.count, node))
    feature, child = take(tree.router.feature, node), take(tree.router.child, node)
    nodes, feature, n_left = materialize((nodes, feature, take(tree.nodes.count, child)))
    if rows.ndim == 2:  # A shard finds its own slices from where its rows' leaves start.
        ends = nodes.start + jnp.stack([0 * n_left, n_left, nodes.count])
        first, middle, end = jnp.searchsorted(rows[:, 1], ends).astype(jnp.int32)
        rows, nodes, n_left = rows[:, 0], Slices(first, end - first), middle - first
    cells = histograms.cells_for(bins, rows, nodes, size)
    left, right = _fill_sides(bins, cells, rows, weights, nodes, feature, n_left, tiles, peers)
    decode = histograms.decoder(bins, cells, rows, nodes, size)

    layout, columns, level_agreement = cells.layout, feature[:, None], None
    if level_sides is not None:
        right_is_higher = take(tree.mean, child + 1) >= take(tree.mean, child)
        sides, level_agreement = agreement.best_level_sets(layout, left, right, right_is_higher)
    if surrogates is not None:
        found = agreement.best_surrogates(layout, left, right, feature, level_agreement)
        threshold = jnp.where(
            found.above > 0, midpoint(bins, decode(found.below), decode(found.above)), 0
        )
        new = Surrogates(found.column, threshold, found.flipped)
        surrogates = jax.tree.map(lambda old, new: put_where(old, node, new, live), surrogates, new)
        columns = jnp.hstack([columns, found.column])
    if level_sides is not None:
        columns = jnp.where(live[:, None], columns, -1)
        level_sides = _record_levels(level_sides, bins, layout, decode, node, columns, sides)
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
    peers: Peers,
) -> tuple[Array, Array]:
    """complex(weight, count) per cell of the rows sent left and of those sent right, gaps aside."""
    layout = cells.layout

    def add_chunks(chunks: Chunks, flat: Array) -> Array:
        column = take(feature, chunks.slot)[:, None]
        present = chunks.live & ~bins.layout.is_gap(bins.code(chunks.rows, column), column)
        value = lax.complex(present * take(weights, chunks.rows), present.astype(weights.dtype))
        went_right = chunks.offset >= take(n_left, chunks.slot)[:, None]
        return histograms.add_rows(
            flat, cells, chunks, went_right * len(feature) + chunks.slot[:, None], value
        )

    flat = jnp.zeros(2 * len(feature) * layout.n_cells, jnp.result_type(weights, 1j))
    flat = for_each_chunk(rows, nodes, tiles.table_values // bins.shape[1], add_chunks, flat)
    sides = peers.sum(flat).reshape(2, len(feature), STRIP, layout.n_strips)
    if layout.has_gaps:
        sides = sides.at[:, :, 0].set(sides[:, :, 0] * (layout.place > 0))
    return sides[0], sides[1]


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
