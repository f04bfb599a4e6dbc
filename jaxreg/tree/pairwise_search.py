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
from jaxreg.tree import splits
from jaxreg.tree.binning import stored_columns
from jaxreg.tree.slices import divide, whole_nodes
from jaxreg.tree.splits import Batch, Problem, Split, Sums, Workspace, select

_CHAIN = 4  # additions in a row; separate chains overlap in the processor


def split_nodes(
    problem: Problem, batch: Batch, workspace: Workspace, *, size: int, n_drawn: int
) -> tuple[Split, Workspace]:
    """Find the splits of nodes of at most `size` rows, and divide their rows."""
    rows, nodes, _ = batch
    layout, table = problem.bins.layout, problem.bins.codes
    chunks = whole_nodes(rows, nodes, size)
    seeds = splits.node_seeds(problem, nodes)
    columns = splits.sample_columns(seeds, problem.bins.shape[1], n_drawn)
    if columns is None:
        codes = problem.bins.row_codes(chunks.rows)
        codes = jnp.pad(codes, ((0, 0), (0, 0), (0, table.shape[1] - codes.shape[2])))
        columns = jnp.broadcast_to(stored_columns(n_drawn), (len(codes), table.shape[1]))
    else:
        columns = columns[:, stored_columns(n_drawn)]
        codes = take_flat(table, chunks.rows[..., None], columns[:, None])
    weight, residual = splits.residuals(problem, chunks, splits.origins(problem, rows, nodes))
    count = None if problem.min_leaf is None else chunks.live.astype(jnp.int32)
    codes, each = materialize((codes.astype(jnp.int32), Sums(weight, weight * residual, count)))
    node = _sum_where(True, each, axis=1)
    mean_square = jnp.sum(each.total * residual, axis=1) / node.weight

    gaps = None
    if layout.has_gaps:
        is_gap = layout.is_gap(codes, columns[:, None])
        gaps = select(_sum_where(is_gap, select(each, np.s_[..., None]), axis=1), np.s_[:, None])
    upto = jax.tree.map(lambda values: _sums_upto(codes, values), each)
    merits = splits.best_merit(upto, gaps, select(node, np.s_[:, None, None]), problem.min_leaf)
    merits = materialize(merits).max(axis=1)

    lane = splits.choose_lane(merits, columns, mean_square, seeds)
    feature = take(columns, (chunks.slot, lane))
    keys = take(codes, (chunks.slot[:, None], arange(size), lane[:, None]))
    is_gap = layout.is_gap(keys, feature[:, None])
    upto = _sum_where(keys[..., None] <= keys[:, None], select(each, np.s_[..., None]), axis=1)
    gaps = _sum_where(is_gap, each, axis=1) if layout.has_gaps else None
    cut = splits.choose_cut(problem, keys, upto, gaps, node, mean_square)

    left = splits.goes_left(chunks, cut, keys, is_gap)
    edges = splits.boundary(chunks, left, keys, is_gap)
    split = splits.make_split(problem.peers, nodes, feature, cut, left.sum(axis=1), edges)
    divided = divide(workspace.divided, nodes, chunks, left, chunks.done)
    return split, workspace._replace(divided=divided)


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
