"""Cost-complexity pruning: minimise SSE / (root SSE) + cp * leaves, preferring the smaller tree.

Gains are shares of the root's SSE.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.indexing import take
from jaxreg._numerics.loops import discrete
from jaxreg._numerics.precision import sum_tolerance
from jaxreg.tree import sweeps
from jaxreg.tree.sweeps import Shape


def just_above(cp: Array) -> Array:
    """Complexities that differ only by rounding count as tied, and a tie is pruned."""
    return cp * (1 + 4 * sum_tolerance(cp.dtype))


def truncated(shape: Shape, count: Array, min_split: Array, max_depth: Array) -> Shape:
    """The tree that stricter limits would have grown. Its lost nodes stay in the table."""
    allowed = (count >= min_split) & (shape.depth < max_depth)
    return shape._replace(child=jnp.where(allowed, shape.child, 0))


def surviving_splits(shape: Shape, gain: Array, cp: Array) -> Array:
    """Which nodes are still split at `cp`. A weak split survives if its descendants pay for it."""
    survivors = _survivors if sweeps.sweeps_whole(gain) else discrete(_survivors)
    return survivors(shape, *lax.stop_gradient((gain, cp)))


def _survivors(shape: Shape, gain: Array, cp: Array) -> Array:
    def profit(table: Array, node: Array) -> Array:
        is_split, left, right = sweeps.children(shape, table, node)
        return jnp.where(
            is_split, jnp.maximum(take(gain, node) - just_above(cp) + left + right, 0), 0
        )

    def inherit(survives: Array, node: Array) -> Array:
        return take(survives, node) & take(survives, take(shape.parent, node))

    return sweeps.downward(shape, sweeps.upward(shape, jnp.zeros_like(gain), profit) > 0, inherit)


def collapse_points(shape: Shape, gain: Array) -> Array:
    """The cp from which each split is pruned, or 0: Breiman's weakest-link sequence, exactly.

    Splits that collapse together form a connected block, and do so at their mean gain. Removing
    one weakest link at a time takes quadratic time. Instead start from one block, and in each
    round part every block into the top that survives at its mean gain and the branches that do
    not, until no block can be parted.
    """
    is_split = surviving_splits(shape, gain, jnp.zeros((), gain.dtype))
    shape = shape._replace(child=jnp.where(is_split, shape.child, 0))

    def part_blocks(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, level, heads_block = state
        sums = _block_sums(shape, gain, level, heads_block)

        def settle(table: Array, node: Array) -> Array:
            parent_level, parent_in_top, _ = take(table, take(shape.parent, node)).T
            profit, _, _, all_gain, n_all = take(sums, node).T
            falls = take(is_split, node) & (parent_in_top > 0) & (profit < 0)
            level = jnp.where(falls, all_gain / n_all, parent_level)
            joined = jnp.stack([level, parent_in_top * ~falls, falls], axis=1)
            return jnp.where(take(heads_block, node)[:, None], take(table, node), joined)

        ones = jnp.ones_like(gain)
        as_heads = jnp.stack([sums[:, 1] / jnp.maximum(sums[:, 2], 1), ones, ones], axis=1)
        level, _, heads = sweeps.downward(shape, as_heads, settle).T
        heads = is_split & (heads > 0)
        return jnp.any(heads & ~heads_block), level, heads

    mean_gain = jnp.sum(gain * is_split) / jnp.maximum(jnp.sum(is_split), 1)
    is_root = jnp.zeros_like(is_split).at[0].set(True)
    start = is_split[0], jnp.full_like(gain, mean_gain), is_root
    return jnp.where(is_split, lax.while_loop(lambda state: state[0], part_blocks, start)[1], 0)


def _block_sums(shape: Shape, gain: Array, level: Array, heads_block: Array) -> Array:
    """Sums over each split's branch within its block.

    The columns are the best profit at the block's level, the gain and number of the splits that
    earn it, and the gain and number of all of them.
    """

    def add_up(table: Array, node: Array) -> Array:
        is_split, *sides = sweeps.children(shape, table, node)
        own, one = take(gain, node), jnp.ones(len(node), gain.dtype)
        # The margin keeps splits of equal gain in one block.
        sums = [own * (1 + sum_tolerance(gain.dtype)) - take(level, node), own, one, own, one]
        for is_right, side in enumerate(sides):
            in_block = ~take(
                heads_block, jnp.minimum(take(shape.child, node) + is_right, len(gain) - 1)
            )
            counts = [in_block & (side[0] >= 0)] * 3 + [in_block] * 2
            sums = [a + jnp.where(c, b, 0) for a, b, c in zip(sums, side, counts, strict=True)]
        return jnp.where(is_split[:, None], jnp.stack(sums, axis=1), 0)

    return sweeps.upward(shape, jnp.zeros((len(gain), 5), gain.dtype), add_up)
