"""Each node's weight, mean and sum of squares, and the means' derivatives."""

import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import add_at, arange, put_where, running_count, take
from jaxreg._numerics.sharding import Peers, heaviest_row
from jaxreg.tree import sweeps
from jaxreg.tree.grow.criterion import shifted
from jaxreg.tree.grow.problem import Moments
from jaxreg.tree.slices import Slices
from jaxreg.tree.sweeps import Shape


def node_moments(shape: Shape, nodes: Slices, target: Array, peers: Peers) -> Moments:
    """Sum the leaves and merge upward. `target` is complex(weight, y), in the rows' final order.

    A mean is kept as the y of its node's first row plus a remainder, so a constant leaf is exact
    and an offset in y costs no digits.
    """
    position = arange(len(target))
    is_leaf = (shape.child == 0) & (nodes.count > 0)
    opens_leaf = put_where(position == 0, nodes.start, True, is_leaf)
    leaf = materialize(running_count(opens_leaf) + opens_leaf - 1)
    n_leaves = min(len(target), len(shape.child))
    origin = put_where(jnp.zeros(n_leaves, target.real.dtype), leaf, target.imag, opens_leaf)
    weight = jnp.where(position < nodes.count[0], target.real, 0)
    residual = target.imag - take(origin, leaf)
    terms = jnp.stack([weight, weight * residual, weight * residual**2], axis=1)
    sums = add_at(jnp.zeros((n_leaves, 3), weight.dtype), leaf, materialize(terms))

    def of_leaves(node: Array) -> tuple[Array, ...]:
        own = take(leaf, take(nodes.start, node))
        return take(origin, own), *take(sums, own).T

    if peers.exist:
        own, weight, total, squares = of_leaves(arange(len(is_leaf)))
        common = peers.first(own, is_leaf)
        moved = shifted(weight, total, squares, own - common)
        joined = jnp.stack([common, *peers.sum([jnp.where(is_leaf, a, 0) for a in moved])], axis=1)

    def merge(table: Array, node: Array) -> Array:
        is_split, left, right = sweeps.children(shape, table, node)
        weight = left[0] + right[0]
        step = (right[1] - left[1]) + (right[2] - left[2])
        gain = left[0] * (right[0] / weight) * step**2
        merged = (
            weight,
            left[1],
            left[2] + step * right[0] / weight,
            left[3] + right[3] + gain,
            gain,
        )

        first, weight, total, squares = take(joined, node).T if peers.exist else of_leaves(node)
        sse = jnp.maximum(squares - total * (total / weight), 0)
        alone = weight, first, total / weight, sse, jnp.zeros_like(sse)
        return jnp.stack([jnp.where(is_split, a, b) for a, b in zip(merged, alone, strict=True)], 1)

    table = sweeps.upward(shape, jnp.zeros((len(shape.child), 5), weight.dtype), merge)
    weight, origin, remainder, sse, gain = table.T
    return Moments(weight, origin + remainder, sse, gain)


def means_of_routed_rows(
    child: Array, nodes: Slices, reached: Array, y: Array, weights: Array
) -> Array:
    """Each node's weighted mean of y over the rows that end in or below it.

    This has no loop, so it can be differentiated in either mode.
    """
    # On a line of half-rows, each node has a point of its own inside its ancestors' ranges.
    point = 2 * nodes.start + jnp.where(child > 0, 2 * take(nodes.count, child) - 1, 0)
    end = jnp.maximum(2 * (nodes.start + nodes.count) - 1, 0)

    def node_sums(values: Array) -> Array:
        at_node = jnp.zeros(len(child), y.dtype).at[reached].add(values)
        at_point = jnp.zeros(2 * len(y), y.dtype).at[point].add(at_node)
        before = jnp.cumsum(jnp.pad(at_point, (1, 0)))
        return jnp.where(child > 0, before[end] - before[2 * nodes.start], at_node)

    centre = heaviest_row(y, weights)
    weight = jnp.where(nodes.count > 0, node_sums(weights), 1)
    return centre + node_sums(weights * (y - centre)) / weight
