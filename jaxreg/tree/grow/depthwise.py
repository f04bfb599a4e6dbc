"""Grow a tree one depth at a time, with all nodes of that depth in one step.

Every step does the same work on arrays of the same shapes. So the program is small, a GPU gets
few and wide kernels, and `vmap` grows many trees in the same steps. This is the method of SPRINT
(Shafer, Agrawal and Mehta, 1996).
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.indexing import add_at, arange, ceil_divide, put_at, put_where, take
from jaxreg._numerics.loops import in_any_lane
from jaxreg._numerics.segments import order_within, running_sums
from jaxreg.tree.grow import partition, sorted_search
from jaxreg.tree.grow.plan import Plan
from jaxreg.tree.grow.problem import Moments, Problem, Rule, Skeleton
from jaxreg.tree.routing import LEFT, LEVELS_PER_WORD, RIGHT
from jaxreg.tree.slices import Slices

# A larger table of the levels' sides is better made after pruning.
_MOST_LEVEL_WORDS = 1 << 22


class _State(NamedTuple):
    order: Array  # (places, columns) row numbers, as `sorted_search` reads them
    owners: Array  # (4, places): the number, parent, start and count of each place's node
    records: Array  # (nodes, 5 + fields of Rule): parent, start, count, depth, child and rule
    moments: Array  # (nodes, fields of Moments)
    level_sides: Array | None  # (nodes, words)
    depth: Array
    n_done: Array  # the nodes from this number on are new
    n_nodes: Array


def grow(problem: Problem, used: Array, plan: Plan) -> tuple[Skeleton, Moments]:
    """Split nodes until none can be. The root owns the `used` rows."""
    (n_rows, n_columns), zeros = problem.bins.shape, partial(jnp.zeros, dtype=jnp.int32)
    n_used = used.sum(dtype=jnp.int32)
    # Under `vmap`, trees on the same bins share this sort.
    order = order_within(problem.bins.codes[:, :n_columns], problem.bins.layout.n_cells)
    order = partition.divide_columns(
        order, used.astype(jnp.int32), zeros(n_rows), n_used, plan.max_rows
    )
    # The places of unused rows form a segment of their own, which counts none.
    in_root, none = arange(plan.max_rows) < n_used, zeros(plan.max_rows)
    count = jnp.minimum(n_used, plan.max_rows)
    n_words = ceil_divide(max(problem.bins.layout.n_levels), LEVELS_PER_WORD)
    records_levels = plan.order_at_nodes and plan.max_nodes * n_words <= _MOST_LEVEL_WORDS
    state = _State(
        order,
        owners=jnp.stack([none, none, ~in_root * count, in_root * count]),
        records=zeros((plan.max_nodes, 5 + len(Rule._fields))),
        moments=jnp.zeros((plan.max_nodes, len(Moments._fields)), problem.min_sse.dtype),
        level_sides=zeros((plan.max_nodes, n_words)) if records_levels else None,
        depth=jnp.int32(0),
        n_done=jnp.int32(0),
        n_nodes=jnp.int32(1),
    )
    # A finished tree is unchanged by further steps, so `vmap` need not shield it from them.
    state = lax.while_loop(
        lambda state: in_any_lane(state.n_done < state.n_nodes),
        partial(_split_new_nodes, problem, plan),
        state,
    )
    parent, start, count, depth, child, *fields = state.records.T
    rule = Rule(*fields)
    overflowed = jnp.any((rule.n_left > 0) & (child == 0)) | (n_used > plan.max_rows)
    rows = state.order[:, 0]
    skeleton = Skeleton(rows, parent, depth, start, count, child, rule, state.n_nodes, overflowed)
    return skeleton._replace(level_sides=state.level_sides), Moments(*state.moments.T)


def _split_new_nodes(problem: Problem, plan: Plan, state: _State) -> _State:
    """Record the nodes of one depth, and give the rows of those that split to their children."""
    number, parent, start, count = state.owners
    place = arange(len(start))
    found = sorted_search.search(problem, state.order, Slices(start, count), plan.order_at_nodes)
    is_new = (number >= state.n_done) & (count > 0)
    may_split = (count >= problem.min_split) & (state.depth < problem.max_depth)
    wanted = is_new & may_split & found.split.worthwhile
    n_splits = running_sums((wanted & (place == start)).astype(jnp.int32)[:, None], 0 * start)[:, 0]
    child = state.n_nodes + 2 * (n_splits - 1)
    splits = wanted & (child + 2 <= plan.max_nodes)

    rule = Rule(*(wanted * field.astype(jnp.int32) for field in found.rule))
    record = jnp.broadcast_arrays(parent, start, count, state.depth, splits * child, *rule)
    (weight, total, _), squares, origin = found.node
    sse = jnp.maximum(squares - total * (total / weight), 0)
    moments = weight, origin + total / weight, sse, jnp.where(splits, found.split.gain, 0)

    def recorded(table: Array, fields: list[Array] | tuple[Array, ...]) -> Array:
        return put_where(table, number, jnp.stack(fields, axis=1), is_new & (place == start))

    n_left, is_left = splits * rule.n_left, (splits & found.is_left).astype(jnp.int32)
    is_left = put_at(jnp.zeros(problem.bins.shape[0], jnp.int32), found.row, is_left)
    is_right = splits & (place >= start + n_left)
    owners = [
        jnp.where(splits, child + is_right, number),
        jnp.where(splits, number, parent),
        start + is_right * n_left,
        jnp.where(splits & ~is_right, n_left, count - n_left),
    ]
    room = (plan.max_nodes - state.n_nodes) >> 1
    return _State(
        partition.divide_columns(state.order, is_left, start, n_left, len(start)),
        jnp.stack(owners),
        recorded(state.records, record),
        recorded(state.moments, moments),
        _with_level_sides(state.level_sides, problem, number, found, splits),
        state.depth + 1,
        n_done=state.n_nodes,
        n_nodes=state.n_nodes + 2 * jnp.minimum(take(n_splits, len(start) - 1), room),
    )


def _with_level_sides(
    sides: Array | None, problem: Problem, number: Array, found: sorted_search.Found, splits: Array
) -> Array | None:
    """Record where the nodes that split on a column of levels send each one."""
    if sides is None:
        return None
    layout, feature = problem.bins.layout, found.split.feature
    level = found.code.astype(jnp.int32) - take(layout.first_cell, feature) - 1
    # A level's rows are adjacent, so adding at the last of them sets its bits once.
    counts = (
        splits & take(jnp.asarray(layout.categorical), feature) & (level >= 0) & found.ends_code
    )
    word, place = jnp.divmod(counts * level, LEVELS_PER_WORD)
    return add_at(
        sides,
        (number, word),
        counts * jnp.where(found.is_left, LEFT, RIGHT).astype(jnp.int32) << 2 * place,
    )
