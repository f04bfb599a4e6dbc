"""What a split is worth, and which one a node takes. Every search uses these rules.

A split's worth is the fall in the weighted sum of squares (Breiman et al., 1984). Among splits
that tie to rounding, a node takes the first column, or with a seed a random one, then the lowest
cut, and then gaps on the left.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.indexing import arange
from jaxreg._numerics.precision import sum_tolerance
from jaxreg.tree.grow import draws
from jaxreg.tree.grow.problem import Problem

NO_CODE = np.int32(np.iinfo(np.int32).max)


class Sums(NamedTuple):
    """Sums over rows of w, of w * r and of 1, where r is y less their node's origin."""

    weight: Any
    total: Any
    count: Any


class Node(NamedTuple):
    """What the criterion needs of a whole node.

    The origin is the y of its first row. That makes the sums blind to offsets in y, and exactly 0
    for a constant y.
    """

    sums: Sums
    squares: Array  # the sum of w * r^2
    origin: Array

    @property
    def mean_square(self) -> Array:
        return self.squares / self.sums.weight


class Split(NamedTuple):
    """A search's answer: each node's best cut, and what it would bring."""

    feature: Array
    key: Array  # rows whose keys are up to this go left
    gaps_right: Array
    gain: Array  # the fall in SSE
    left_value: Array  # the children's means
    right_value: Array
    worthwhile: Array
    exhausted: Array  # neither child can pay for a split


def add(a: Sums, b: Sums) -> Sums:
    return jax.tree.map(jnp.add, a, b)


def subtract(a: Sums, b: Sums) -> Sums:
    return jax.tree.map(jnp.subtract, a, b)


def shifted(weight: Array, total: Array, squares: Array, shift: Array) -> tuple[Array, ...]:
    """The sums of w, w r and w r^2, with `shift` added to every r."""
    return weight, total + shift * weight, squares + shift * (2 * total + shift * weight)


def select(sums: Any, index: Any) -> Any:
    return jax.tree.map(lambda values: values[index], sums)


def merit(left: Sums, node: Sums, min_leaf: Array | None) -> Array:
    """The fall in SSE over the node's weight: (S_l - W_l S / W)^2 / (W_l W_r), or 0 if barred."""
    right_weight = node.weight - left.weight
    allowed = (
        jnp.minimum(left.weight, right_weight) > sum_tolerance(left.weight.dtype) * node.weight
    )
    if min_leaf is not None:
        allowed &= (left.count >= min_leaf) & (left.count <= node.count - min_leaf)
    excess = left.total - left.weight * (node.total / node.weight)
    return jnp.where(allowed, excess * excess / (left.weight * right_weight), 0)


def left_sides(upto: Sums, gaps: Sums | None) -> list[Sums]:
    """A cut's left side with the gaps, and then without. They sort first, so `upto` holds them."""
    return [upto] if gaps is None else [upto, subtract(upto, gaps)]


def best_merit(upto: Sums, gaps: Sums | None, node: Sums, min_leaf: Array | None) -> Array:
    """A cut's merit with the gaps on the better side."""
    merits = [merit(left, node, min_leaf) for left in left_sides(upto, gaps)]
    return merits[0] if gaps is None else jnp.maximum(*merits)


def ties_with(best: Array, merits: Array, node: Node) -> Array:
    """Which of (nodes, candidates) `merits` equal their node's `best`, to rounding."""
    least = best - sum_tolerance(merits.dtype) * jnp.sqrt(best * node.mean_square)
    return (merits >= least[:, None]) & (merits > 0)


def lane_ranks(is_tied: Array, column: Array, seeds: Array | None) -> Array:
    """The order of preference among (nodes, lanes), lowest first. `lane_of` reads the lane back.

    Without `seeds`, earlier lanes come first.
    """
    n_lanes, ranks = is_tied.shape[1], arange(is_tied.shape[1])
    if seeds is not None:
        lane_bits = (n_lanes - 1).bit_length()
        ranks |= (draws.column_bits(seeds, column) >> (lane_bits + 1) << lane_bits).astype(
            jnp.int32
        )
    return jnp.where(is_tied, ranks, NO_CODE)


def lane_of(rank: Array, n_lanes: int) -> Array:
    return jnp.minimum(rank & ((1 << (n_lanes - 1).bit_length()) - 1), n_lanes - 1)


def choose_lane(merits: Array, column: Array, node: Node, seeds: Array | None) -> Array:
    """Each node's best lane, from (nodes, lanes) `merits`. A `column` may have several lanes."""
    is_tied = ties_with(merits.max(axis=1), merits, node)
    if seeds is None:
        tied_column = jnp.where(is_tied, column, NO_CODE)
        is_tied = tied_column == tied_column.min(axis=1, keepdims=True)
    return lane_of(lane_ranks(is_tied, column, seeds).min(axis=1), merits.shape[1])


def cut_ranks(keys: Array, n_sides: int) -> Array:
    """The order of preference among (nodes, cuts) `keys`, for each side of the gaps in turn."""
    return jnp.hstack([2 * keys.astype(jnp.int32) + side for side in range(n_sides)])


def choose_cut(
    problem: Problem, feature: Array, keys: Array, upto: Sums, gaps: Sums | None, node: Node
) -> Split:
    """The best cut in one column, from its candidates' (nodes, cuts) `keys` and running sums."""
    whole, gaps = select((node.sums, gaps), np.s_[:, None])
    sides = left_sides(upto, gaps)
    merits = jnp.hstack([merit(left, whole, problem.min_leaf) for left in sides])
    best, ranks = merits.max(axis=1), cut_ranks(keys, len(sides))
    rank = jnp.where(ties_with(best, merits, node), ranks, NO_CODE).min(axis=1)
    is_chosen = ranks == rank[:, None]
    left = jax.tree.map(
        lambda *parts: jnp.where(is_chosen, jnp.hstack(parts), 0).sum(1) / is_chosen.sum(1), *sides
    )
    return make_split(problem, feature, rank, best, left, node)


def make_split(
    problem: Problem, feature: Array, rank: Array, best: Array, left: Sums, node: Node
) -> Split:
    """From the chosen cut's entry of `cut_ranks`, its merit, and the sums of its left side."""
    (weight, total, _), mean_square = node.sums, node.mean_square
    tolerance = sum_tolerance(best.dtype)
    variance = mean_square - (total / weight) ** 2 + tolerance * mean_square
    return Split(
        feature,
        key=rank >> 1,
        gaps_right=(rank & 1) == 1,
        gain=best * weight,
        left_value=node.origin + left.total / left.weight,
        right_value=node.origin + (total - left.total) / (weight - left.weight),
        worthwhile=(best > tolerance**2 * mean_square) & (variance * weight > problem.min_sse),
        exhausted=(variance - best) * weight <= problem.min_sse,
    )
