"""Split search for nodes so small that their histograms would be nearly empty.

Every row's code is a candidate cut, scored against every other row of its node.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import arange, take, take_flat
from jaxreg.tree.binning import stored_columns
from jaxreg.tree.grow import criterion, draws, partition
from jaxreg.tree.grow.batches import Batch, Workspace, origins, residuals
from jaxreg.tree.grow.criterion import Node, Split, Sums, select
from jaxreg.tree.grow.problem import Problem, Rule
from jaxreg.tree.slices import whole_nodes

_CHAIN = 4  # additions in a row; separate chains overlap in the processor


def split_nodes(
    problem: Problem, batch: Batch, workspace: Workspace, *, size: int, n_read: int
) -> tuple[Split, Rule, Workspace]:
    """Find the splits of nodes of at most `size` rows, and divide their rows."""
    rows, nodes, _ = batch
    layout, table = problem.bins.layout, problem.bins.codes
    chunks = whole_nodes(rows, nodes, size)
    seeds = draws.node_seeds(problem, nodes)
    columns = draws.drawn_columns(seeds, problem.bins.shape[1], n_read)
    if columns is None:
        codes = problem.bins.row_codes(chunks.rows)
        codes = jnp.pad(codes, ((0, 0), (0, 0), (0, table.shape[1] - codes.shape[2])))
        columns = jnp.broadcast_to(stored_columns(n_read), (len(codes), table.shape[1]))
    else:
        columns = columns[:, stored_columns(n_read)]
        codes = take_flat(table, chunks.rows[..., None], columns[:, None])
    origin = origins(problem, rows, nodes)
    weight, residual = residuals(problem, chunks, origin)
    count = None if problem.min_leaf is None else chunks.live.astype(jnp.int32)
    codes, each = materialize((codes.astype(jnp.int32), Sums(weight, weight * residual, count)))
    node = Node(_sum_where(True, each, axis=1), jnp.sum(each.total * residual, axis=1), origin)

    gaps = None
    if layout.has_gaps:
        is_gap = layout.is_gap(codes, columns[:, None])
        gaps = select(_sum_where(is_gap, select(each, np.s_[..., None]), axis=1), np.s_[:, None])
    upto = jax.tree.map(lambda values: _sums_upto(codes, values), each)
    merits = criterion.best_merit(
        upto, gaps, select(node.sums, np.s_[:, None, None]), problem.min_leaf
    )
    merits = draws.only_drawn(
        problem, seeds, stored_columns(n_read), materialize(merits).max(axis=1)
    )

    lane = criterion.choose_lane(merits, columns, node, seeds)
    feature = take(columns, (chunks.slot, lane))
    keys = take(codes, (chunks.slot[:, None], arange(size), lane[:, None]))
    is_gap = layout.is_gap(keys, feature[:, None])
    upto = _sum_where(keys[..., None] <= keys[:, None], select(each, np.s_[..., None]), axis=1)
    gaps = _sum_where(is_gap, each, axis=1) if layout.has_gaps else None
    split = criterion.choose_cut(problem, feature, keys, upto, gaps, node)

    left = partition.sides_in_chunks(chunks, split, keys, is_gap)
    edges = partition.boundary(chunks, left, keys, is_gap)
    rule = partition.make_rule(problem.peers, nodes, split, left.sum(axis=1), edges)
    divided = partition.divide_chunks(workspace.divided, nodes, chunks, left, chunks.done)
    return split, rule, workspace._replace(divided=divided)


def _sum_where(mask: Array | bool, each: Sums, axis: int) -> Sums:
    return jax.tree.map(lambda v: jnp.where(mask, v, 0).sum(axis, dtype=v.dtype), each)


def _sums_upto(codes: Array, values: Array) -> Array:
    """out[node, i, column] = sum over k of values[node, k] where codes[k] <= codes[i].

    Unrolled, this is one vectorised kernel; as a reduction it is ten times slower.
    """

    def add_row(partial: Array, k: int) -> Array:
        return jnp.where(codes[:, k, None] <= codes, partial + values[:, k, None, None], partial)

    zero = jnp.zeros((), values.dtype)
    starts = range(0, codes.shape[1], _CHAIN)
    return reduce(jnp.add, (reduce(add_row, range(k, k + _CHAIN), zero) for k in starts))
