"""Visit a tree's nodes from the leaves up or from the root down."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.indexing import arange, put_where, take

Update = Callable[[Array, Array], Array]
_MOST_SWEPT_WHOLE = 8192  # values in a table


class Shape(NamedTuple):
    """A tree's links. Children follow their parents, and the table may have spare rows."""

    child: Array  # the left one; the right one follows it; 0 for a leaf
    parent: Array
    depth: Array
    n_nodes: Array


def upward(shape: Shape, table: Array, update: Update) -> Array:
    """Set `table[nodes] = update(table, nodes)`, children before their parents."""
    return _sweep(shape, table, update, shape.n_nodes - 1, -1)


def downward(shape: Shape, table: Array, update: Update) -> Array:
    """Set `table[nodes] = update(table, nodes)` below the root, parents before their children."""
    return _sweep(shape, table, update, jnp.int32(1), 1)


def children(shape: Shape, table: Array, nodes: Array) -> tuple[Array, Array, Array]:
    """Whether each node has children, and their entries in `table`, fields first."""
    left = take(shape.child, nodes)
    right = jnp.minimum(left + 1, len(table) - 1)
    return left > 0, take(table, left).T, take(table, right).T


def sweeps_whole(table: Array) -> bool:
    """Whether to update all nodes at once, as often as the tree is deep, or else tile by tile."""
    return table.size <= _MOST_SWEPT_WHOLE or tiles.for_backend().is_parallel


def _sweep(shape: Shape, table: Array, update: Update, first: Array, direction: int) -> Array:
    if not sweeps_whole(table):
        return _sweep_tiles(shape, table, update, first, direction)
    nodes = arange(len(table))
    is_swept = (nodes >= max(direction, 0)) & (nodes < shape.n_nodes)

    def step(_: Array, table: Array) -> Array:
        return jnp.where(is_swept, update(table, nodes).T, table.T).T

    return lax.fori_loop(jnp.int32(-1), shape.depth.max(), step, table)


def _sweep_tiles(shape: Shape, table: Array, update: Update, first: Array, direction: int) -> Array:
    size = min(max(len(table) // 16, 8), tiles.for_backend().nodes)

    def exists(nodes: Array) -> Array:
        return (nodes >= 0) & (nodes < shape.n_nodes)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, table = state
        wanted = first + direction * arange(size)
        nodes = jnp.where(exists(wanted), wanted, 0)
        # The tile ends at the first node that depends on another node of the tile.
        needed = take(shape.parent if direction > 0 else shape.child, nodes)
        ready = exists(wanted) & ((direction * (needed - first) < 0) | (needed == 0))
        n_ready = jnp.min(jnp.where(ready, size, arange(size)))
        table = put_where(table, nodes, update(table, nodes), arange(size) < n_ready)
        return first + direction * n_ready, table

    return lax.while_loop(lambda state: exists(state[0]), step, (first, table))[1]
