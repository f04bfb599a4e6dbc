"""Split search on sorted rows: one running sum down a column scores all cuts of all its nodes.

Each column lists the rows node by node, and within a node by code. So a place in the lists belongs
to the same node in every column. Arrays here have one entry per place, and what concerns a node is
repeated at each of its places.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import add_at, arange, take, take_flat
from jaxreg._numerics.segments import order_within, running_sums, segment_max, segment_min
from jaxreg.tree.grow import criterion, draws, partition
from jaxreg.tree.grow.criterion import NO_CODE, Node, Split, Sums, select
from jaxreg.tree.grow.problem import Problem, Rule
from jaxreg.tree.slices import Slices


class Found(NamedTuple):
    """The search's answer at each place."""

    node: Node
    split: Split
    rule: Rule
    row: Array  # the rows in the order of the chosen column
    is_left: Array  # whether that row goes left
    code: Array  # its code in that column
    ends_code: Array  # whether it is its node's last row with that code


def search(problem: Problem, order: Array, nodes: Slices, order_levels: bool) -> Found:
    """The best split of every node, from (places, columns) sorted row numbers."""
    layout, (n_places, n_columns) = problem.bins.layout, order.shape
    place, column = arange(n_places), arange(n_columns)
    origin = take(problem.target, take_flat(order, nodes.start, 0)).imag
    if order_levels:
        order = _with_levels_by_mean(problem, order, nodes.start, origin)
    codes = materialize(take_flat(problem.bins.codes, order, column))
    node, upto, gaps = _sums(problem, order, layout.is_gap(codes, column), nodes, origin)

    # A cut falls between two codes of one node.
    following = jnp.minimum(place + 1, n_places - 1)
    is_cut = (codes != take(codes, following)) & (upto.count < nodes.count[:, None])
    seeds, whole = draws.node_seeds(problem, nodes), select(node.sums, np.s_[:, None])
    sides = criterion.left_sides(upto, gaps)
    merits = [criterion.merit(left, whole, problem.min_leaf) for left in sides]
    merits = materialize(
        [draws.only_drawn(problem, seeds, column, jnp.where(is_cut, each, 0)) for each in merits]
    )
    better = merits[0] if gaps is None else jnp.maximum(*merits)
    best = segment_max(better, nodes.start)
    ranks = criterion.lane_ranks(criterion.ties_with(best, better, node), column, seeds)
    feature = criterion.lane_of(segment_min(ranks, nodes.start), n_columns)

    def in_column(table: Array, place: Array) -> Array:
        return take_flat(table, place, feature if table.shape[1] > 1 else 0)

    own_merits = jnp.stack([in_column(each, place) for each in merits], axis=1)
    ranks = criterion.cut_ranks(place[:, None], len(sides))
    ranks = jnp.where(criterion.ties_with(best, own_merits, node), ranks, NO_CODE)
    rank = segment_min(ranks, nodes.start)
    last = jnp.minimum(rank >> 1, n_places - 1)
    left = jax.tree.map(
        lambda *each: jnp.where(rank & 1, in_column(each[-1], last), in_column(each[0], last)),
        *sides,
    )
    split = criterion.make_split(problem, feature, rank, best, left, node)

    def is_gap(place: Array) -> Array:
        return layout.is_gap(in_column(codes, place), feature)

    rule = Rule(
        n_left=left.count,
        feature=feature,
        below=jnp.where(is_gap(last), -1, in_column(codes, last).astype(jnp.int32)),
        above=in_column(codes, jnp.minimum(last + 1, n_places - 1)),
        saw_gaps=is_gap(nodes.start),
        gaps_right=split.gaps_right,
    )
    is_left = partition.goes_left(place, is_gap(place), split.key, split.gaps_right)
    code = in_column(codes, place)
    ends_code = (code != in_column(codes, following)) | (place + 1 == nodes.start + nodes.count)
    return Found(node, split, rule, in_column(order, place), is_left, code, ends_code)


def _sums(
    problem: Problem, order: Array, is_gap: Array, nodes: Slices, origin: Array
) -> tuple[Node, Sums, Sums | None]:
    """Each place's whole node, and per column the sums up to that place and of the gaps there."""
    n_columns, target = order.shape[1], take(problem.target, order)
    weight, residual = target.real, target.imag - origin[:, None]
    terms = [weight, weight * residual]
    if problem.bins.layout.has_gaps:
        terms += [jnp.where(is_gap, term, 0) for term in (*terms, jnp.ones_like(weight))]
    sums = running_sums(jnp.hstack([*terms, (weight * residual**2)[:, :1]]), nodes.start)
    parts = [sums[:, k * n_columns : (k + 1) * n_columns] for k in range(len(terms))]

    last = jnp.maximum(nodes.start + nodes.count - 1, 0)
    weight, total, squares = take_flat(sums, last, np.int32([[0], [1], [len(terms)]]) * n_columns)
    node = Node(Sums(weight, total, nodes.count), squares, origin)
    upto = Sums(parts[0], parts[1], (arange(len(order)) + 1 - nodes.start)[:, None])
    gaps = Sums(parts[2], parts[3], parts[4].astype(jnp.int32)) if parts[2:] else None
    return node, upto, gaps


def _with_levels_by_mean(problem: Problem, order: Array, start: Array, origin: Array) -> Array:
    """`order` with each node's levels in the order of their means. Gaps stay first."""
    layout = problem.bins.layout
    column = np.flatnonzero(layout.categorical).astype(np.int32)
    rows, lane, place = order[:, column], arange(len(column)), arange(len(order))
    codes = materialize(take_flat(problem.bins.codes, rows, column))
    opens = (codes != take(codes, jnp.maximum(place - 1, 0))) | (place == start)[:, None]
    # The rows of one level in one node are adjacent. Number those runs, and sum each.
    run = (running_sums(opens.astype(jnp.int32), 0 * start) - 1) * len(column) + lane
    target = take(problem.target, rows)
    weight, residual = target.real, target.imag - origin[:, None]
    sums = add_at(jnp.zeros(run.size, target.dtype), run, weight + 1j * (weight * residual))
    sums = take(sums, run)
    mean = jnp.where(sums.real > 0, sums.imag / sums.real, 0)

    # As integers that span the node's residuals, the means sort several times faster.
    n_bits = 36 if mean.dtype == jnp.float64 else 23
    reach = segment_max(jnp.where(weight > 0, jnp.abs(residual), 0)[:, :1], start)
    steps = jnp.round(mean / jnp.where(reach > 0, reach, 1)[:, None] * 2 ** (n_bits - 2))
    keys = jnp.where(layout.is_gap(codes, column), 0, steps.astype(int) + 2 ** (n_bits - 1))
    return order.at[:, column].set(take_flat(rows, order_within(keys, 2**n_bits, start), lane))
