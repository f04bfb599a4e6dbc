"""Split search by histograms: sum each node's rows into cells, then scan the cells."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import add_at, arange, take, take_flat
from jaxreg._numerics.tiles import Tiles
from jaxreg.tree.grow import criterion, draws, histograms, partition, subtraction
from jaxreg.tree.grow.batches import Batch, Workspace
from jaxreg.tree.grow.criterion import Node, Split, Sums, select
from jaxreg.tree.grow.histograms import Cells, Histograms
from jaxreg.tree.grow.problem import Problem, Rule
from jaxreg.tree.layout import STRIP, Layout, fold_strips
from jaxreg.tree.level_order import by_code, ordered_codes
from jaxreg.tree.slices import Chunks, Slices, for_each_chunk


def split_nodes(
    problem: Problem,
    batch: Batch,
    workspace: Workspace,
    *,
    size: int | None,
    n_read: int,
    order_levels: bool,
    tiles: Tiles,
) -> tuple[Split, Rule, Workspace]:
    """Find the splits of a batch of nodes, and divide their rows."""
    rows, nodes, paired = batch
    divided, kept = workspace
    cells = histograms.cells_for(problem.bins, rows, nodes, size)
    whole_nodes = problem.peers.sum(nodes)
    seeds = draws.node_seeds(problem, whole_nodes)
    columns = draws.drawn_columns(seeds, problem.bins.shape[1], n_read)
    # A long table's large nodes repay longer steps.
    stride = 2 if size is None and kept is not None else 1
    rows_per_step = stride * tiles.table_values // n_read
    fill = partial(histograms.fill, problem, cells, rows, columns, rows_per_step)
    if size is None and kept is not None:
        large = subtraction.smallest_parent(cells.layout, len(rows))
        filled, kept = subtraction.fill_by_subtraction(fill, kept, nodes, paired, large)
    else:
        filled = fill(nodes)
    level_keys = None
    if order_levels:
        filled, level_keys = _order_levels(cells.layout, filled)
    split = _scan(problem, cells.layout, filled, whole_nodes, seeds)

    step = partial(_divide_chunks, problem, cells, nodes, split, level_keys)
    splitting = Slices(nodes.start, jnp.where(split.worthwhile, nodes.count, 0))
    state = divided, jnp.zeros_like(nodes.count), jnp.full((len(paired), 3), -criterion.NO_CODE)
    rows_per_step = tiles.rows if kept is None else 2 * stride * tiles.rows
    divided, n_left, edges = for_each_chunk(rows, splitting, rows_per_step, step, state)
    return (
        split,
        partition.make_rule(problem.peers, nodes, split, n_left, edges),
        Workspace(divided, kept),
    )


def _order_levels(layout: Layout, filled: Histograms) -> tuple[Histograms, Array]:
    """Sort each node's categorical cells by mean, and return the key of each of their codes."""
    keys = materialize(ordered_codes(layout, filled.packed.real, filled.packed.imag))
    index = arange(len(keys))[:, None, None], keys % STRIP, keys // STRIP
    levels = np.s_[..., : keys.shape[-1]]
    # Adding, since a GPU sets complex values one at a time.
    packed, count = jax.tree.map(
        lambda h: h.at[levels].set(0).at[index].add(h[levels]), (filled.packed, filled.count)
    )
    return filled._replace(packed=packed, count=count), by_code(keys)


def _unpacked(cells: tuple[Array, Array | None], index: Any) -> Sums:
    packed, count = select(cells, index)
    return Sums(packed.real, packed.imag, count)


def _scan(
    problem: Problem, layout: Layout, filled: Histograms, nodes: Slices, seeds: Array | None
) -> Split:
    """Score a cut after every cell, with strips as vector lanes, then look into the best strip."""
    weight, total, squares = filled.moments.T
    node = Node(
        Sums(weight, total, None if filled.count is None else nodes.count), squares, filled.origin
    )
    cells = filled.packed, filled.count
    in_strip = materialize(jax.tree.map(partial(fold_strips, jnp.add), cells))
    before = _unpacked(jax.tree.map(layout.sums_before, in_strip), ...)
    gaps = None
    if layout.has_gaps:
        gaps = materialize(_unpacked(cells, np.s_[:, 0, arange(layout.n_strips) - layout.place]))

    upto, merits, whole = before, jnp.zeros_like(before.weight), select(node.sums, np.s_[:, None])
    for k in range(STRIP):
        upto = criterion.add(upto, _unpacked(cells, np.s_[:, k]))
        found = criterion.best_merit(upto, gaps, whole, problem.min_leaf)
        merits = lax.select(found > merits, found, merits)

    merits = materialize(draws.only_drawn(problem, seeds, layout.column, merits))
    strip = criterion.choose_lane(merits, layout.column, node, seeds)
    slot = arange(len(strip))
    within = jax.tree.map(partial(jnp.cumsum, axis=1), _unpacked(cells, np.s_[slot, :, strip]))
    upto = criterion.add(select(before, np.s_[slot[:, None], strip[:, None]]), within)
    keys = strip[:, None] * STRIP + arange(STRIP)
    feature = take(layout.column, strip)
    return criterion.choose_cut(problem, feature, keys, upto, select(gaps, (slot, strip)), node)


def _divide_chunks(
    problem: Problem,
    cells: Cells,
    nodes: Slices,
    split: Split,
    level_keys: Array | None,
    chunks: Chunks,
    state: tuple[Array, Array, Array],
) -> tuple[Array, Array, Array]:
    divided, n_left, edges = state
    column = take(split.feature, chunks.slot)[:, None]
    codes = keys = problem.bins.code(chunks.rows, column)
    if cells.table is not problem.bins.codes:
        keys = take_flat(cells.table, cells.table_row(chunks), column).astype(jnp.int32)
    if level_keys is not None:
        last = level_keys.shape[1] - 1
        ordered = take(level_keys, (chunks.slot[:, None], jnp.minimum(keys, last)))
        keys = jnp.where(keys <= last, ordered, keys)
    is_gap = problem.bins.layout.is_gap(codes, column)
    left = partition.sides_in_chunks(chunks, split, keys, is_gap)

    in_chunk = left.sum(axis=1, dtype=jnp.int32)
    updated = add_at(n_left, chunks.slot, in_chunk)
    # Chunks come in order, so the nodes before a chunk's own are complete.
    in_batch = n_left.sum(dtype=jnp.int32) + jnp.cumsum(in_chunk) - in_chunk
    left_before = in_batch - take(jnp.cumsum(updated) - updated, chunks.slot)
    edges = edges.at[chunks.slot].max(partition.boundary(chunks, left, codes, is_gap))
    return partition.divide_chunks(divided, nodes, chunks, left, left_before), updated, edges
