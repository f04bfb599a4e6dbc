"""What a split is worth, and which one a node takes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.indexing import arange, take
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.sharding import Peers
from jaxreg.tree.binning import Binned
from jaxreg.tree.slices import Chunks, Slices

NO_CODE = np.int32(np.iinfo(np.int32).max)
_N_SHUFFLES = 128


class Problem(NamedTuple):
    """What a split search reads."""

    bins: Binned
    target: Array  # complex(weight, y), so that one gather fetches both
    min_leaf: Array | None  # None spares counting rows, when one row is enough
    min_sse: Array  # a node with no more than this cannot pay for a split
    seed: Array | None
    peers: Peers  # the devices that hold the other rows


class Batch(NamedTuple):
    """Nodes that are searched together."""

    rows: Array
    nodes: Slices
    paired: Array  # whether a node's neighbour is its sibling and their parent's sums were kept


class Workspace(NamedTuple):
    """What the searches of one level write."""

    divided: Array  # the rows, as the next level reads them
    kept: Any  # histograms for `subtraction`, if it is used


class Sums(NamedTuple):
    """Sums over rows of w, of w * r and of 1, with r measured from the y of the node's first row.

    That origin makes the sums blind to offsets in y, and exactly 0 for a constant y.
    """

    weight: Any
    total: Any
    count: Any


class Split(NamedTuple):
    """A node's split, as int32. With `n_left` 0 the node is a leaf."""

    n_left: Array
    feature: Array
    below: Array  # the last code on the left, gaps aside; -1 if only gaps go left
    above: Array  # the first code on the right
    saw_gaps: Array
    gaps_right: Array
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


def residuals(problem: Problem, chunks: Chunks, origin: Array) -> tuple[Array, Array]:
    """Each entry's weight, 0 if it is spare, and its y less its chunk's `origin`."""
    target = take(problem.target, chunks.rows)
    return jnp.where(chunks.live, target.real, 0), target.imag - origin[:, None]


def origins(problem: Problem, rows: Array, nodes: Slices) -> Array:
    own = take(problem.target, take(rows, nodes.start)).imag
    return problem.peers.first(own, nodes.count > 0)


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


def best_merit(upto: Sums, gaps: Sums | None, node: Sums, min_leaf: Array | None) -> Array:
    """A cut's merit with the gaps on the better side. They sort first, so `upto` holds them."""
    gaps_left = merit(upto, node, min_leaf)
    if gaps is None:
        return gaps_left
    return jnp.maximum(gaps_left, merit(subtract(upto, gaps), node, min_leaf))


def _ties_with_best(merits: Array, mean_square: Array) -> Array:
    best = jnp.max(merits, axis=1, keepdims=True)
    rounding = sum_tolerance(merits.dtype) * jnp.sqrt(best * mean_square[:, None])
    return (merits >= best - rounding) & (merits > 0)


def choose_lane(merits: Array, column: Array, mean_square: Array, seeds: Array | None) -> Array:
    """Each node's best lane. Ties go to the first column, or with `seeds` to a random one."""
    n_lanes = merits.shape[1]
    lane_bits = (n_lanes - 1).bit_length()
    if seeds is None:
        rank = jnp.where(_ties_with_best(merits, mean_square), column, NO_CODE)
        is_candidate, priority = rank == jnp.min(rank, axis=1, keepdims=True), jnp.uint32(0)
    else:
        is_candidate = _ties_with_best(merits, mean_square)
        priority = _mix(seeds[:, None] + _mix(column)) >> (lane_bits + 1) << lane_bits
    keys = jnp.where(is_candidate, priority.astype(jnp.int32) | arange(n_lanes), NO_CODE)
    return jnp.minimum(keys.min(axis=1) & ((1 << lane_bits) - 1), n_lanes - 1)


class Cut(NamedTuple):
    key: Array  # rows with keys up to this go left
    gaps_right: Array
    worthwhile: Array
    exhausted: Array


def choose_cut(
    problem: Problem, keys: Array, upto: Sums, gaps: Sums | None, node: Sums, mean_square: Array
) -> Cut:
    """The lowest of the best cuts in one column, from its candidates' `keys` and running sums."""
    whole = select(node, np.s_[:, None])
    merits = merit(upto, whole, problem.min_leaf)
    choices = 2 * keys.astype(jnp.int32)
    if gaps is not None:
        without_gaps = subtract(upto, select(gaps, np.s_[:, None]))
        merits = jnp.hstack([merits, merit(without_gaps, whole, problem.min_leaf)])
        choices = jnp.hstack([choices, choices + 1])
    choice = jnp.min(jnp.where(_ties_with_best(merits, mean_square), choices, NO_CODE), axis=1)
    best = jnp.max(merits, axis=1)
    tolerance = sum_tolerance(best.dtype)
    variance = mean_square - (node.total / node.weight) ** 2 + tolerance * mean_square
    worthwhile = (best > tolerance**2 * mean_square) & (variance * node.weight > problem.min_sse)
    exhausted = (variance - best) * node.weight <= problem.min_sse
    return Cut(choice >> 1, (choice & 1) == 1, worthwhile, exhausted)


def goes_left(chunks: Chunks, cut: Cut, keys: Array, is_gap: Array) -> Array:
    """1 for each row that goes left, otherwise 0."""
    last, gaps_right = (take(values, chunks.slot)[:, None] for values in (cut.key, cut.gaps_right))
    return (chunks.live & (keys <= last) & ~(is_gap & gaps_right)).astype(jnp.int32)


def boundary(chunks: Chunks, left: Array, codes: Array, is_gap: Array) -> Array:
    """Per chunk: the last left code, minus the first right code, and whether it has gaps.

    The maximum over a node's chunks gives the same for the node.
    """
    codes = codes.astype(jnp.int32)
    below = left * ~is_gap * (codes + 1) - 1
    above = NO_CODE + (chunks.live - left) * ~is_gap * (codes - NO_CODE)
    return jnp.stack([below.max(1), -above.min(1), is_gap.any(1).astype(jnp.int32)], axis=1)


def make_split(
    peers: Peers, nodes: Slices, feature: Array, cut: Cut, n_left: Array, edges: Array
) -> Split:
    n_left = jnp.where(cut.worthwhile & (peers.sum(nodes.count - n_left) > 0), n_left, 0)
    edges = peers.max(edges)
    fields = n_left, feature, edges[:, 0], -edges[:, 1], edges[:, 2], cut.gaps_right, cut.exhausted
    return Split(*(field.astype(jnp.int32) for field in fields))


def node_seeds(problem: Problem, nodes: Slices) -> Array | None:
    """Random bits that depend on the node alone, and not on its batch."""
    if problem.seed is None:
        return None
    return _mix(_mix(problem.seed + _mix(nodes.start)) + nodes.count.astype(jnp.uint32))


def sample_columns(seeds: Array | None, n_columns: int, n_drawn: int) -> Array | None:
    """`n_drawn` distinct columns per node, or None for all.

    Sorting random numbers would cost more than a small node's search, so each node takes a
    random window of one of many fixed shuffles.
    """
    if seeds is None or n_drawn == n_columns:
        return None
    shuffles = np.random.RandomState(0).rand(_N_SHUFFLES, n_columns).argsort().astype(np.int32)
    wrapped = jnp.asarray(np.hstack([shuffles, shuffles[:, :n_drawn]]))
    shuffle, start = seeds % _N_SHUFFLES, (seeds // _N_SHUFFLES) % n_columns
    return take(wrapped, (shuffle[:, None], start.astype(jnp.int32)[:, None] + arange(n_drawn)))


def _mix(bits: Array) -> Array:
    """A multiply-and-shift integer hash."""
    bits = bits.astype(jnp.uint32) + jnp.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
