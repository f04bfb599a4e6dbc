"""Send rows down a tree."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import (
    arange,
    put_where,
    running_count,
    take,
    take_flat,
    true_positions,
)
from jaxreg._numerics.inputs import as_matrix
from jaxreg._numerics.loops import in_any_lane, map_blocks
from jaxreg._numerics.records import Record, static
from jaxreg._numerics.sharding import SPLIT, WHOLE, mesh_of, on_shards
from jaxreg.tree.binning import Binned

# Where a rule sends a row, in two bits.
UNDECIDED, LEFT, RIGHT = 0, 1, 2
LEVELS_PER_WORD = 16
_STEPS_PER_CHECK = 4
_MOST_ROWS_TOGETHER = 4096


class Surrogates(NamedTuple):
    """Each node's stand-in rules, best first: (nodes, 5) arrays."""

    feature: Array  # -1 where a node has fewer
    threshold: Array
    flipped: Array  # whether values below the threshold go right


class Queries(Record):
    """Rows to route. Knowing that they have no gaps makes each step shorter."""

    X: Array
    has_gaps: bool = static()
    # Whether so many trees will route them that even few rows repay a larger, faster program.
    meet_many_trees: bool = static(default=False)


def pack_links(child: Any, feature: Any, gap_side: Any, last_resort: Any, xp: Any = jnp) -> Any:
    """Everything that a step needs but the threshold, side by side for one gather.

    `xp` is `jax.numpy` or NumPy.
    """
    rule = feature.astype(np.int32) << 4 | gap_side << 2 | last_resort
    return xp.stack([child, rule], axis=-1).astype(np.int32)


class Router(Record):
    """The part of a tree that predicts. Values below a node's threshold go left."""

    links: Array
    threshold: Array
    value: Array | None  # None if the leaves' values are kept in their unused thresholds
    surrogates: Surrogates | None
    level_sides: Array | None  # (nodes, rules, words): each level's side, primary rule first
    level_rank: Array | None  # if levels were ordered once, each one's rank, or NaN
    first_level: Array  # each categorical column's place in `level_rank`
    n_levels: tuple[int, ...] = static()

    @property
    def child(self) -> Array:
        return self.links[..., 0]

    @property
    def feature(self) -> Array:
        return self.links[..., 1] >> 4

    @property
    def gap_side(self) -> Array:
        return self.links[..., 1] >> 2 & 3

    @property
    def last_resort(self) -> Array:
        return self.links[..., 1] & 3

    def apply(self, X: Any, where: Array | None = None) -> Array:
        """The node in which each row of X ends. Rows left out by `where` stay at the root."""
        if isinstance(X, Binned):
            X = Queries(X.X, X.layout.has_gaps)
        queries = X if isinstance(X, Queries) else Queries(as_matrix(X), has_gaps=True)
        n_rows, n_columns = queries.X.shape
        if n_columns != len(self.n_levels):
            raise ValueError(
                f"X has {n_columns} columns, but the tree was fitted on {len(self.n_levels)}."
            )
        if n_rows == 0:
            return arange(0)

        def of_shard(router: Router, queries: Queries, where: Array | None) -> Array:
            n = len(queries.X)
            are_few = n <= _MOST_ROWS_TOGETHER and not queries.meet_many_trees
            if are_few or tiles.for_backend().is_parallel:
                return _route_together(
                    router, queries, jnp.ones(n, bool) if where is None else where
                )
            wanted = (arange(n), jnp.int32(n)) if where is None else true_positions(where)
            return _route_by_queue(router, queries, *wanted)

        run = on_shards(of_shard, mesh_of(queries.X), (WHOLE, SPLIT, SPLIT), SPLIT)
        return run(*lax.stop_gradient((self, queries)), where)

    def predict(self, X: Any, where: Array | None = None) -> Array:
        return take(self.threshold if self.value is None else self.value, self.apply(X, where))

    def without_last_resort(self) -> "Router":
        """One in which a row that no rule decides stops at its node. NumPy arrays stay in NumPy."""
        xp = self.links.__array_namespace__()
        return replace(
            self, links=pack_links(self.child, self.feature, self.gap_side, UNDECIDED, xp)
        )

    def without_inner_values(self) -> "Router":
        """A third smaller, for a tree in NumPy arrays in which every row reaches a leaf."""
        assert self.value is not None
        merged: Any = np.where(self.child > 0, self.threshold, self.value)
        return replace(self, threshold=merged, value=None)

    def map_nodes(self, function: Callable[[Any], Any]) -> "Router":
        """Apply `function` to every table that has one row per node."""
        names = "links", "threshold", "value", "surrogates", "level_sides"
        return replace(
            self, **{name: jax.tree.map(function, getattr(self, name)) for name in names}
        )


def level_side(words: Any, level: Any) -> Any:
    """A level's two bits, from the word that holds them."""
    return (words >> 2 * (level % LEVELS_PER_WORD)) & 3


def _route_together(router: Router, queries: Queries, is_wanted: Array) -> Array:
    """Take each tile of rows down until its deepest row has arrived."""

    def route_tile(rows: Array) -> Array:
        going = take(is_wanted, rows)
        return going * _descend(router, queries, rows, jnp.zeros_like(rows), going, 0)[0]

    return map_blocks(route_tile, len(is_wanted), tiles.for_backend().rows)


def _route_by_queue(router: Router, queries: Queries, wanted: Array, n_wanted: Array) -> Array:
    """Take rows down in tiles. The deepest quarter of a tile rejoins the queue."""
    size = min(tiles.for_backend().rows, len(wanted))

    def route_tile(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        queue, head, tail, reached = state
        live = head + arange(size) < tail
        rows = take(queue, head + live * arange(size))
        may_wait = jnp.where(tail - head > size, size // 4, 0)
        node, going = _descend(
            router, queries, *materialize((rows, take(reached, rows))), live, may_wait
        )
        queue = put_where(queue, tail + running_count(going), rows, going)
        head = jnp.minimum(head + size, tail)
        return queue, head, tail + going.sum(dtype=jnp.int32), put_where(reached, rows, node, live)

    start = (
        jnp.pad(wanted, (0, len(wanted) // 3 + 1)),
        jnp.int32(0),
        n_wanted,
        jnp.zeros_like(wanted),
    )
    return lax.while_loop(lambda state: state[1] < state[2], route_tile, start)[3]


def _descend(
    router: Router, queries: Queries, rows: Array, node: Array, going: Array, may_wait: Any
) -> tuple[Array, Array]:
    """Step until at most `may_wait` rows are still going. Returns the nodes, and who those are."""
    # With scalar gathers from flat tables and one result, a step compiles to a single kernel.
    links, X = router.links.ravel(), queries.X
    always_decided = not queries.has_gaps and not any(router.n_levels)

    def step(_: Array, node: Array) -> Array:
        child, rule = take(links, 2 * node), take(links, 2 * node + 1)
        threshold = take(router.threshold, node)
        if always_decided:
            return jnp.where(child > 0, child + (take_flat(X, rows, rule >> 4) >= threshold), node)
        side, is_gap = _side(router, X, rows, node, 0, rule >> 4, threshold)
        side |= is_gap * (rule >> 2 & 3)
        if router.surrogates is not None:
            stuck = in_any_lane((child > 0) & (side == UNDECIDED))
            side = lax.cond(
                stuck, lambda: _by_surrogates(router, X, rows, node, side), lambda: side
            )
        side |= (side == UNDECIDED) * (rule & 3)
        return node + ((child > 0) & (side != UNDECIDED)) * (child + side - LEFT - node)

    def few_steps(state: tuple[Array, Array]) -> tuple[Array, Array]:
        node = lax.fori_loop(0, _STEPS_PER_CHECK, step, state[0])
        return node, jnp.minimum(take(links, 2 * node), jnp.minimum(node - state[0], 1))

    node, going = lax.while_loop(
        lambda s: in_any_lane(s[1].sum() > may_wait), few_steps, (node, going.astype(jnp.int32))
    )
    return node, going > 0


def _side(
    router: Router, X: Array, rows: Array, node: Array, rule: Any, feature: Array, threshold: Array
) -> tuple[Array, Array]:
    """Where one rule sends each row, and whether the row has a gap in its column."""

    def compared(value: Array) -> Array:
        return LEFT * (value < threshold).astype(jnp.int32) | RIGHT * (value >= threshold)

    # Integer arithmetic throughout: selecting between floats compiles to unpredictable branches.
    x = take_flat(X, rows, feature)
    if not any(router.n_levels):
        return compared(x), jnp.isnan(x)
    n_levels = take(jnp.asarray(np.array(router.n_levels, np.int32)), feature)
    level = jnp.maximum(jnp.minimum(x.astype(jnp.int32), n_levels - 1), 0)
    is_number, is_level = n_levels == 0, (n_levels > 0) & (level == x)
    if router.level_rank is not None:
        by_level = compared(
            take(router.level_rank, is_level * take(router.first_level, feature) + level)
        )
    else:
        assert router.level_sides is not None
        by_level = level_side(
            take(router.level_sides, (node, rule, level // LEVELS_PER_WORD)), level
        )
    return is_number * compared(x) | is_level * by_level, jnp.isnan(x) | ~(is_number | is_level)


def _by_surrogates(router: Router, X: Array, rows: Array, node: Array, side: Array) -> Array:
    assert router.surrogates is not None
    feature, threshold, flipped = (take(values, node) for values in router.surrogates)
    rule = 1 + arange(feature.shape[1])
    sides, _ = _side(
        router, X, rows[:, None], node[:, None], rule, jnp.maximum(feature, 0), threshold
    )
    usable = (feature >= 0) & (sides != UNDECIDED)
    sides = usable * jnp.where(flipped, LEFT + RIGHT - sides, sides)
    first = take(sides, (arange(len(node)), jnp.argmax(usable, axis=1)))
    return jnp.where(side == UNDECIDED, first, side)
