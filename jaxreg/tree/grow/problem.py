"""What a growth reads, and what it returns."""

from typing import NamedTuple

from jax import Array

from jaxreg._numerics.sharding import Peers
from jaxreg.tree.binning import Binned


class Problem(NamedTuple):
    """The data and the limits of one tree."""

    bins: Binned
    target: Array  # (rows,) complex(weight, y), so that one gather fetches both
    min_split: Array
    max_depth: Array
    min_leaf: Array | None  # None spares counting rows, when one row is enough
    min_sse: Array  # a node with no more than this cannot pay for a split
    seed: Array | None
    n_drawn: Array | None  # the columns that a node may use, or None for all that it reads
    peers: Peers  # the devices that hold the other rows


class Rule(NamedTuple):
    """How a node parts its rows, as int32. With `n_left` 0 the node is a leaf."""

    n_left: Array
    feature: Array
    below: Array  # the last code on the left, gaps aside; -1 if only gaps go left
    above: Array  # the first code on the right
    saw_gaps: Array
    gaps_right: Array


class Skeleton(NamedTuple):
    """A grown tree, with one entry per node. Children have higher numbers than their parents."""

    rows: Array  # each node owns `count` of them, from `start`
    parent: Array
    depth: Array
    start: Array
    count: Array  # type: ignore[assignment]
    child: Array  # the left one; the right one follows it; 0 for a leaf
    rule: Rule
    n_nodes: Array
    overflowed: Array
    level_sides: Array | None = None  # (nodes, words), if the schedule finds them on its way


class Moments(NamedTuple):
    """The statistics of y in each node."""

    weight: Array
    mean: Array
    sse: Array
    gain: Array  # the fall in SSE from the node's split
