"""Choose a schedule and the static sizes of a growth. Neither changes the tree."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from jaxreg._numerics import tiles
from jaxreg._numerics.indexing import round_up
from jaxreg._numerics.inputs import is_traced
from jaxreg._numerics.segments import WHOLE_BLOCKS
from jaxreg._numerics.sharding import mesh_of
from jaxreg._numerics.tiles import Tiles
from jaxreg.tree.binning import Binned

# Tables up to this size ignore the size limits, so that changing a limit does not recompile.
_FIXED_NODES = 8192
# On a CPU the queue runs several times faster, and takes about five seconds longer to compile.
# Work is counted in values visited, at about 10 ns each.
_MOST_DEPTHWISE_WORK = 1.3e8
_MOST_BRIEF_WORK = 1.5e6
_USUAL_FITS = 8  # A program that is compiled for one tree is seldom used only once.
_COST_OF_ORDERING = 3  # a column's levels at every node, in numeric columns
# Reading only the drawn columns needs a program for each number of them.
_MOST_VALUES_READ_IN_VAIN = 3e7


class Limits(NamedTuple):
    """The numeric settings, which may be traced."""

    cp: Any  # None for no pruning
    max_depth: Any
    min_split: Any
    min_leaf: Any  # None for 1, which needs no counting
    n_drawn: Any  # the columns that each node may use; None for all that the search reads


@dataclass(frozen=True)
class Plan:
    """The static settings of a growth."""

    is_depthwise: bool  # or else queued
    is_brief: bool  # whether optimising the program would take longer than many runs of it
    max_nodes: int
    max_rows: int  # of positive weight
    n_read: int  # columns read at each node
    masks_columns: bool  # whether a node reads all columns, and ignores those it did not draw
    order_at_nodes: bool  # whether levels are ordered anew at each node
    tiles: Tiles


def make_plan(
    bins: Binned,
    limits: Limits,
    max_nodes: int | None = None,
    order_levels: str = "node",
    n_fits: int = 1,
    max_rows: int | None = None,
) -> Plan:
    """For `n_fits` trees, each on at most `max_rows` rows of `bins`."""
    (n_rows, n_columns), sizes = bins.shape, tiles.for_backend()
    max_rows = max_rows or n_rows
    if sizes.is_parallel:
        max_rows = min(max_rows + -max_rows % WHOLE_BLOCKS, n_rows)
    if max_nodes is None:
        max_nodes = _most_nodes(max_rows, limits)
    elif not isinstance(max_nodes, Integral) or max_nodes < 1:
        raise ValueError(f"max_nodes={max_nodes!r} is invalid. Give a positive integer.")
    n_ordered = int(bins.layout.categorical.sum()) * (order_levels == "node")
    values = max_rows * (n_columns + _COST_OF_ORDERING * n_ordered)
    work = values * _likely_depth(max_rows, limits)  # of one tree
    is_brief = n_fits * work <= _MOST_BRIEF_WORK
    if mesh_of(bins.codes) is not None:
        is_depthwise = False  # Only the queue's histograms add up across devices.
    elif sizes.is_parallel:
        is_depthwise = tiles.trees_at_once(n_rows, n_columns) > 0  # The queue needs less memory.
    else:
        is_depthwise = max(n_fits, _USUAL_FITS) * work <= _MOST_DEPTHWISE_WORK
    masks = is_depthwise or n_fits * n_rows * n_columns <= _MOST_VALUES_READ_IN_VAIN
    n_read = n_columns if masks or limits.n_drawn is None else int(limits.n_drawn)
    return Plan(
        is_depthwise, is_brief, int(max_nodes), max_rows, n_read, masks, n_ordered > 0, sizes
    )


def without_idle_steps(limits: Limits, plan: Plan) -> Limits:
    """Leave steps out of the program where they do nothing, and would cost time."""
    if _known(limits.cp) == 0:
        limits = limits._replace(cp=None)
    if not plan.masks_columns:
        limits = limits._replace(n_drawn=None)
    if not plan.is_depthwise and _known(limits.min_leaf) in (0, 1):
        limits = limits._replace(min_leaf=None)
    return limits


def count_drawn(max_features: Any, n_columns: int) -> int:
    """The number of columns that `max_features` stands for."""
    if isinstance(max_features, Integral):
        if 1 <= int(max_features) <= n_columns:
            return int(max_features)
    elif isinstance(max_features, Real) and 0 < float(max_features) <= 1:
        return max(int(float(max_features) * n_columns), 1)
    elif max_features in ("sqrt", "log2"):
        return max(int(getattr(np, max_features)(n_columns)), 1)
    raise ValueError(
        f"max_features={max_features!r} is invalid. Give a number of columns from 1 to "
        f"{n_columns}, a share above 0 and up to 1.0, 'sqrt' or 'log2'."
    )


def _known(limit: Any) -> Any:
    """In NumPy, since inside a caller's `jit` JAX traces even work on concrete arrays."""
    return None if is_traced(limit) else np.asarray(limit)


def _most_nodes(n_rows: int, limits: Limits) -> int:
    most, min_leaf, max_depth = 2 * n_rows, _known(limits.min_leaf), _known(limits.max_depth)
    if min_leaf is not None:
        most = min(most, round_up(most // max(int(min_leaf), 1)))
    if max_depth is not None:
        most = min(most, 2 << int(np.clip(max_depth, 0, 30)))
    return min(2 * n_rows, max(most, _FIXED_NODES))


def _likely_depth(n_rows: int, limits: Limits) -> float:
    """Real trees grow about twice as deep as balanced ones with as many leaves."""
    cp, max_depth, n_leaves = _known(limits.cp), _known(limits.max_depth), float(n_rows)
    if cp is not None and cp > 0:
        n_leaves = min(n_leaves, 1 / float(cp))
    depth = 2 * np.log2(n_leaves + 1)
    return float(depth if max_depth is None else min(depth, max_depth + 1.0))
