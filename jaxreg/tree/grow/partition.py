"""Move rows to the children of their nodes, and record the rule that parts them."""

import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import arange, put_flat, put_where, running_count, take
from jaxreg._numerics.segments import running_sums
from jaxreg._numerics.sharding import Peers
from jaxreg.tree.grow.criterion import NO_CODE, Split
from jaxreg.tree.grow.problem import Rule
from jaxreg.tree.slices import Chunks, Slices


def goes_left(keys: Array, is_gap: Array, last_key: Array, gaps_right: Array) -> Array:
    return (keys <= last_key) & ~(is_gap & gaps_right)


def divide_columns(order: Array, is_left: Array, start: Array, n_left: Array, size: int) -> Array:
    """Part (places, columns) row numbers within each node, and keep their order on either side.

    `is_left` has one entry per row. `start` and `n_left` give each place's node. Only the first
    `size` places are returned.
    """
    left = take(is_left, order)
    n_upto, place = running_sums(left, start), arange(len(order))
    to_right = (place + n_left)[:, None] - n_upto
    # Arithmetic, since a select here compiles to a branch that cannot be predicted.
    new_place = to_right + left * (start[:, None] + n_upto - 1 - to_right)
    return put_flat(order, new_place, arange(order.shape[1]), order)[:size]


def sides_in_chunks(chunks: Chunks, split: Split, keys: Array, is_gap: Array) -> Array:
    """1 for each row that goes left, otherwise 0."""
    cut = (take(values, chunks.slot)[:, None] for values in (split.key, split.gaps_right))
    return (chunks.live & goes_left(keys, is_gap, *cut)).astype(jnp.int32)


def divide_chunks(
    divided: Array, nodes: Slices, chunks: Chunks, left: Array, left_before: Array
) -> Array:
    """Write left rows from the front of their node's slice and right rows from its back.

    `left` is 1 or 0. `left_before` counts the left rows in the node's earlier chunks.
    """
    start, count = (take(values, chunks.slot)[:, None] for values in nodes)
    n_left = left_before[:, None] + running_count(left)
    position = start + n_left + (1 - left) * (count - 1 - chunks.offset)
    return put_where(divided, materialize(position), chunks.rows, chunks.live)


def boundary(chunks: Chunks, left: Array, codes: Array, is_gap: Array) -> Array:
    """Per chunk: the last left code, minus the first right code, and whether it has gaps.

    The maximum over a node's chunks gives the same for the node.
    """
    codes = codes.astype(jnp.int32)
    below = left * ~is_gap * (codes + 1) - 1
    above = NO_CODE + (chunks.live - left) * ~is_gap * (codes - NO_CODE)
    return jnp.stack([below.max(1), -above.min(1), is_gap.any(1).astype(jnp.int32)], axis=1)


def make_rule(peers: Peers, nodes: Slices, split: Split, n_left: Array, edges: Array) -> Rule:
    """From each node's rows that went left, and its `boundary`."""
    n_left = jnp.where(split.worthwhile & (peers.sum(nodes.count - n_left) > 0), n_left, 0)
    edges = peers.max(edges)
    fields = n_left, split.feature, edges[:, 0], -edges[:, 1], edges[:, 2], split.gaps_right
    return Rule(*(field.astype(jnp.int32) for field in fields))
