"""Grow a tree in rounds, each of which splits all waiting nodes of one range of sizes.

Each size has its own search, and works in tiles that fit the cache. That is the fastest way on a
CPU, and a large program.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import arange, put_where, round_up, running_count, take
from jaxreg._numerics.loops import for_each_tile
from jaxreg.tree.grow import histogram_search, pairwise_search, subtraction
from jaxreg.tree.grow.batches import Batch, Workspace
from jaxreg.tree.grow.criterion import Split
from jaxreg.tree.grow.histograms import local_layout
from jaxreg.tree.grow.plan import Plan
from jaxreg.tree.grow.problem import Problem, Rule, Skeleton
from jaxreg.tree.layout import STRIP, Layout
from jaxreg.tree.slices import Slices

# Each size costs compilation, which only the many small nodes of single-row leaves repay.
_PAIRWISE_SIZES, _FEW_PAIRWISE_SIZES = (4, 12, 20, 32), (8, 32)
_SORT_COST = 100  # of ordering a level of a long column, in scanned cells


class _Search(NamedTuple):
    most_rows: int
    batch: int
    split_nodes: Callable[[Problem, Batch, Workspace], tuple[Split, Rule, Workspace]]


class _State(NamedTuple):
    workspace: Workspace
    table: Array  # (nodes, 4): start, count, parent, depth
    found: Array  # (nodes, fields): the rule, and whether the split is exhausted
    child: Array
    n_nodes: Array
    queues: Array  # end to end: one for each search, then one of sibling pairs for the last
    heads: Array
    tails: Array


def local_sizes(layout: Layout, sorts_levels: bool) -> list[int]:
    """The node sizes above one strip for which ranking rows beats scanning every cell."""
    long_cells = (layout.n_level_strips - layout.n_short_level_strips) * STRIP
    cost_per_column = (layout.n_cells + sorts_levels * _SORT_COST * long_cells) // len(
        layout.n_levels
    )
    return [size for size in (256, 2048) if cost_per_column >= 4 * size + size**2 // 256]


def batch_size(budget: int, cost: int, most_nodes: int) -> int:
    """A power of two of nodes whose total `cost` is near `budget`. Siblings need two."""
    return max(min(round_up(budget // cost + 1) // 2, round_up(most_nodes)), 2)


def _searches(problem: Problem, n_rows: int, plan: Plan) -> list[_Search]:
    """The search for each range of node sizes, smallest first."""
    layout, searches = problem.bins.layout, []
    smallest, is_shard = 2, problem.peers.exist

    def add(most_rows: int, budget: int, cost: int, split_nodes: Callable[..., Any]) -> None:
        nonlocal smallest
        if smallest <= n_rows:
            # Few of a short table's nodes wait at once, and a CPU pays for each spare slot.
            each = smallest if plan.tiles.is_parallel else max(smallest, 2 * min(most_rows, STRIP))
            batch = batch_size(budget, cost, min(n_rows // each, plan.max_nodes // 2))
            searches.append(_Search(most_rows, batch, partial(split_nodes, n_read=plan.n_read)))
        smallest = most_rows + 1

    by_histogram = partial(
        histogram_search.split_nodes, order_levels=plan.order_at_nodes, tiles=plan.tiles
    )
    sizes = local_sizes(layout, plan.order_at_nodes)
    if is_shard:  # Only histograms of the table's own bins add up across devices.
        sizes = []
    elif plan.order_at_nodes:
        sizes.insert(0, STRIP)
    else:
        for size in _PAIRWISE_SIZES if problem.min_leaf is None else _FEW_PAIRWISE_SIZES:
            pairwise = partial(pairwise_search.split_nodes, size=size)
            add(size, 2 * plan.tiles.table_values, size * plan.n_read, pairwise)
    for size in sizes:
        n_cells = local_layout(layout, size).n_cells
        add(size - 1, plan.tiles.histogram_cells, n_cells, partial(by_histogram, size=size))
    add(n_rows, plan.tiles.histogram_cells, layout.n_cells, partial(by_histogram, size=None))
    return searches


class _Round(NamedTuple):
    """The nodes that wait for one search: first `n_paired` siblings, then single nodes."""

    search: Array
    n_nodes: Array
    n_paired: Array
    first_single: Array
    first_paired: Array

    def nodes(self, queues: Array, index: Array) -> Array:
        single = self.first_single + index - self.n_paired
        return take(queues, jnp.where(index < self.n_paired, self.first_paired + index, single))


@dataclass(frozen=True)
class _Grower:
    problem: Problem
    searches: list[_Search]
    plan: Plan

    def enqueue(self, state: _State, node: Array, count: Array, wanted: Array) -> _State:
        """Queue (parents, 2) siblings for the search that suits each."""
        wanted &= count >= self.problem.min_split
        queue = sum((count > search.most_rows for search in self.searches[:-1]), 0 * count)
        if state.workspace.kept is not None:
            large = subtraction.smallest_parent(
                self.problem.bins.layout, self.problem.bins.shape[0]
            )
            both = jnp.all(wanted & (queue == len(self.searches) - 1), axis=1)
            queue += (both & (count.sum(axis=1) >= large))[:, None]
        queue = materialize(jnp.where(wanted, queue, -1).ravel())
        joins = (queue == arange(len(state.tails))[:, None]).astype(jnp.int32)
        place = sum(joins * (state.tails[:, None] + running_count(joins)))
        return state._replace(
            queues=put_where(state.queues, place, node.ravel(), queue >= 0),
            tails=state.tails + joins.sum(axis=1, dtype=jnp.int32),
        )

    def run_round(self, state: _State) -> _State:
        """Split the waiting nodes of the largest size. Smaller ones gather into full batches."""
        waiting, last = state.tails - state.heads, len(self.searches) - 1
        queue = jnp.minimum(arange(len(waiting)), last)
        search = jnp.max(queue * (waiting > 0))
        n_paired = waiting[-1]
        current = _Round(
            search, waiting[search] + n_paired, n_paired, state.heads[search], state.heads[-1]
        )
        heads = jnp.where(queue == search, state.tails, state.heads)

        results = state.found, state.workspace
        for number, each in enumerate(self.searches):
            step = partial(self.search_batch, each, state, current)
            results = for_each_tile(current.n_nodes * (search == number), each.batch, step, results)
        state = state._replace(found=results[0], workspace=results[1], heads=heads)
        batch = min(self.plan.tiles.nodes, self.plan.max_nodes)
        return for_each_tile(current.n_nodes, batch, partial(self.add_children, current), state)

    def search_batch(
        self,
        search: _Search,
        state: _State,
        current: _Round,
        index: Array,
        live: Array,
        results: tuple[Array, Workspace],
    ) -> tuple[Array, Workspace]:
        found, workspace = results
        node = current.nodes(state.queues, index)
        start, count, _, _ = take(state.table, node).T
        nodes = Slices(start, live * count)
        batch = Batch(state.workspace.divided, nodes, live & (index < current.n_paired))
        split, rule, workspace = search.split_nodes(self.problem, batch, workspace)
        return put_where(found, node, jnp.stack([*rule, split.exhausted], axis=1), live), workspace

    def add_children(self, current: _Round, index: Array, live: Array, state: _State) -> _State:
        node = current.nodes(state.queues, index)
        start, count, _, depth = take(state.table, node).T
        *fields, exhausted = take(state.found, node).T
        rule = Rule(*fields)
        wanted = live & (self.problem.peers.sum(rule.n_left) > 0)
        left = state.n_nodes + 2 * running_count(wanted)
        made = wanted & (left + 2 <= self.plan.max_nodes)
        is_right = arange(2)
        children, n_left = left[:, None] + is_right, rule.n_left[:, None]
        counts = jnp.where(is_right, count[:, None] - n_left, n_left)
        fields = [start[:, None] + is_right * n_left, counts, node[:, None], depth[:, None] + 1]
        records = jnp.stack(jnp.broadcast_arrays(*fields), axis=-1)
        goes_on = made & (depth + 1 < self.problem.max_depth) & (exhausted == 0)
        state = state._replace(
            table=put_where(state.table, children, records, made[:, None]),
            child=put_where(state.child, node, left, made),
            n_nodes=state.n_nodes + 2 * made.sum(dtype=jnp.int32),
        )
        return self.enqueue(state, children, self.problem.peers.sum(counts), goes_on[:, None])


def grow(problem: Problem, rows: Array, n_used: Array, plan: Plan) -> Skeleton:
    """Split nodes until none can be. The root owns the first `n_used` of `rows`.

    On a shard, slices and `n_left` are of its own rows, and all else is common.
    """
    peers = problem.peers
    n_rows = len(rows) * peers.size
    searches = _searches(problem, max(n_rows, 2), plan)
    grower = _Grower(problem, searches, plan)
    can_subtract = plan.n_read == problem.bins.shape[1] and not peers.exist
    kept = subtraction.nothing_kept(problem) if can_subtract else None
    queue_size, n_queues = min(n_rows, plan.max_nodes), len(searches) + 1
    zeros = partial(jnp.zeros, dtype=jnp.int32)
    state = _State(
        workspace=Workspace(rows, kept),
        table=zeros((plan.max_nodes, 4)).at[0, 1].set(n_used),
        found=zeros((plan.max_nodes, len(Rule._fields) + 1)),
        child=zeros(plan.max_nodes),
        n_nodes=jnp.int32(1),
        queues=zeros(n_queues * queue_size),
        heads=arange(n_queues) * queue_size,
        tails=arange(n_queues) * queue_size,
    )
    counts = zeros((1, 2)).at[0, 0].set(peers.sum(n_used))
    state = grower.enqueue(state, zeros((1, 2)), counts, problem.max_depth > 0)
    state = lax.while_loop(
        lambda state: jnp.any(state.heads < state.tails), grower.run_round, state
    )
    start, count, parent, depth = state.table.T
    rows, rule = state.workspace.divided, Rule(*state.found.T[:-1])
    overflowed = jnp.any((peers.sum(rule.n_left) > 0) & (state.child == 0))
    return Skeleton(rows, parent, depth, start, count, state.child, rule, state.n_nodes, overflowed)
