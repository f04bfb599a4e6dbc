"""`tree.fit`: bin, grow, prune, and complete the rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import TREES, compiled
from jaxreg._numerics.indexing import round_up, take
from jaxreg._numerics.inputs import as_target, check_choice, is_traced, refuse_misaligned
from jaxreg._numerics.loops import discrete
from jaxreg._numerics.precision import binary_scale, sum_tolerance, weighted_deviation
from jaxreg._numerics.sharding import Peers, mesh_of
from jaxreg._numerics.status import Status, data_status, first_failure, flag
from jaxreg.tree import binning, level_order, moments, shards
from jaxreg.tree.binning import Binned, MaxBins
from jaxreg.tree.growth import Plan, Skeleton
from jaxreg.tree.model import NO_LIMIT, Nodes, Tree
from jaxreg.tree.routing import LEFT, RIGHT, UNDECIDED, Router, pack_links
from jaxreg.tree.slices import Slices
from jaxreg.tree.splits import Problem
from jaxreg.tree.sweeps import Shape

Missing = Literal["surrogate", "majority", "stop"]
MISSING_RULES = get_args(Missing)
# Tables up to this size ignore the size limits, so that changing a limit does not recompile.
_FIXED_NODES = 8192


class Limits(NamedTuple):
    """The numeric settings, which may be traced."""

    cp: Any  # None for no pruning
    max_depth: Any
    min_split: Any
    min_leaf: Any  # None for 1, which needs no counting


class Grown(NamedTuple):
    """A pruned tree that still lacks its level sets and surrogates."""

    tree: Tree
    rows: Array
    level_codes: Array | None


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    key: Array | None = None,
    cp: Any = 0.01,
    max_depth: Any = 30,
    min_samples_split: Any = 20,
    min_samples_leaf: Any = None,
    max_nodes: int | None = None,
    max_features: float | str = 1.0,
    missing: Missing = "surrogate",
    order_levels: Literal["node", "tree"] = "node",
    n_levels: Sequence[int | None] | None = None,
    max_bins: MaxBins = "auto",
) -> Tree:
    """Grow a regression tree and prune it to minimise SSE + cp * (root SSE) * leaves.

    Each split maximises the fall in weighted SSE. `cp` and the three size limits may be traced.
    The node means are differentiable in `y` and `weights`, with the splits held fixed.

    Args:
        X: (rows, columns) values with NaN for gaps, or the result of `tree.bin`.
        key: Breaks ties between columns at random, and draws `max_features`.
        max_depth: The root has depth 0. None sets no limit.
        min_samples_split: The fewest rows of positive weight in a node that is split.
        min_samples_leaf: The fewest in a child. None means round(min_samples_split / 3).
        max_nodes: The size of the node table. By default no tree can outgrow it.
        max_features: The number, or the share, of columns that each node searches.
        missing: Where a gap or a level goes at a node that never saw one.
        order_levels: Order a column's levels by mean at every node, or once for the tree.
        n_levels, max_bins: As in `tree.bin`.
    """
    check_choice("missing", missing, MISSING_RULES)
    check_choice("order_levels", order_levels, ("node", "tree"))
    refuse_misaligned(X=X, y=y, weights=weights)
    bins = as_binned(X, weights, n_levels, max_bins)
    y, weights = as_target(y, weights, bins.shape[0])
    limits = make_limits(cp, max_depth, min_samples_split, min_samples_leaf)
    plan = make_plan(bins, limits, max_nodes, max_features, order_levels)
    if key is None and plan.n_drawn < bins.shape[1]:
        raise ValueError("max_features draws columns at random. Pass key=jax.random.key(0).")
    grown = grow(bins, y, weights, key, without_idle_steps(limits), plan=plan, missing=missing)
    tree = complete(grown, bins, weights, plan=plan, missing=missing)
    if not is_traced(y, weights):
        return tree
    mean = _differentiable_means(y, weights, tree, lax.stop_gradient(bins.X))
    return replace(tree, router=replace(tree.router, value=mean))


fit_unpruned = partial(
    fit,
    cp=0.0,
    max_depth=None,
    min_samples_split=2,
    min_samples_leaf=1,
    missing="majority",
    order_levels="tree",
)
fit_unpruned.__doc__ = "`tree.fit` with the defaults that suit `ensemble.bag`."


def as_binned(
    X: Any, weights: Any, n_levels: Sequence[int | None] | None, max_bins: MaxBins
) -> Binned:
    if not isinstance(X, Binned):
        max_bins = binning.for_one_tree(max_bins)
        return binning.bin(X, weights=weights, n_levels=n_levels, max_bins=max_bins)
    if n_levels is not None or max_bins != "auto":
        raise ValueError("X is already binned. Pass n_levels and max_bins to tree.bin.")
    return X


def make_limits(cp: Any, max_depth: Any, min_split: Any, min_leaf: Any) -> Limits:
    if min_leaf is None:
        min_leaf = (min_split + 1) // 3
    return Limits(cp, NO_LIMIT if max_depth is None else max_depth, min_split, min_leaf)


def without_idle_steps(limits: Limits) -> Limits:
    """Leave pruning and row counting out of the program where they are known to do nothing."""
    # In NumPy, since inside a caller's `jit` or `scan` JAX traces even work on concrete arrays.
    cp, min_leaf = (None if is_traced(v) else np.asarray(v) for v in (limits.cp, limits.min_leaf))
    return limits._replace(
        cp=None if cp == 0 else limits.cp, min_leaf=None if min_leaf in (0, 1) else limits.min_leaf
    )


def make_plan(
    bins: Binned,
    limits: Limits,
    max_nodes: int | None = None,
    max_features: float | str = 1.0,
    order_levels: str = "node",
) -> Plan:
    n_rows, n_columns = bins.shape
    if max_nodes is None:
        most = 2 * n_rows
        if not is_traced(limits.min_leaf):
            most = min(most, round_up(most // max(int(limits.min_leaf), 1)))
        if not is_traced(limits.max_depth):
            most = min(most, 2 << int(np.clip(np.asarray(limits.max_depth), 0, 30)))
        max_nodes = min(2 * n_rows, max(most, _FIXED_NODES))
    elif not isinstance(max_nodes, Integral) or max_nodes < 1:
        raise ValueError(f"max_nodes={max_nodes!r} is invalid. Give a positive integer.")
    order_at_nodes = order_levels == "node" and bool(bins.layout.categorical.any())
    return Plan(
        int(max_nodes), _n_drawn(max_features, n_columns), order_at_nodes, tiles.for_backend()
    )


def _n_drawn(max_features: Any, n_columns: int) -> int:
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


@partial(compiled, static=("plan", "missing"), options=TREES)
@discrete
def grow(
    bins: Binned,
    y: Array,
    weights: Array,
    key: Array | None,
    limits: Limits,
    *,
    plan: Plan,
    missing: Missing,
) -> Grown:
    settings = jnp.array(jax.tree.leaves(limits), y.dtype)
    status = first_failure(
        data_status(y, weights), bins.status, flag(~jnp.all(settings >= 0), Status.INVALID_SETTING)
    )
    used = (weights > 0) & (status == Status.OK)
    y, weights = jnp.where(used, y, 0), jnp.where(used, weights, 0)
    y_unit, (weights, weight_unit) = binary_scale(y), _in_own_unit(weights)
    y = y / y_unit

    level_codes = level_rank = None
    if bins.layout.categorical.any() and not plan.order_at_nodes:
        level_codes, level_rank = level_order.order_once(bins, weights, y)
        bins = level_order.recoded(bins, level_codes)
    cp = jnp.asarray(0 if limits.cp is None else limits.cp, y.dtype)
    min_sse = cp if limits.cp is None else cp * weights.sum() * weighted_deviation(y, weights) ** 2
    seed = None if key is None else jax.random.bits(key, dtype=jnp.uint32)
    min_leaf = (
        None if limits.min_leaf is None else jnp.maximum(limits.min_leaf, 1).astype(jnp.int32)
    )
    min_split = jnp.maximum(limits.min_split, 2 if min_leaf is None else 2 * min_leaf)
    peers = Peers.over(mesh_of(bins.codes))
    problem = Problem(bins, lax.complex(weights, y), min_leaf, min_sse, seed, peers)
    skeleton, (weight, mean, sse, gain) = shards.grow(
        problem, used, min_split, limits.max_depth, plan
    )

    shape = Shape(skeleton.child, skeleton.parent, skeleton.depth, skeleton.n_nodes)
    slices = Slices(skeleton.start, skeleton.count)
    nodes = Nodes(
        shape.parent,
        shape.depth,
        *slices,
        weight * weight_unit,
        sse * weight_unit * y_unit * y_unit,
        jnp.where(gain > 0, gain / sse[0], 0),
    )
    status = first_failure(status, flag(skeleton.overflowed, Status.TOO_MANY_NODES))
    mean = jnp.where(status == Status.OK, mean * y_unit, jnp.nan)
    router = _router(bins, skeleton, mean, weight, level_rank, missing)
    tree = Tree(router, nodes, shape.n_nodes, cp, status)
    return Grown(tree if limits.cp is None else tree.prune(cp), skeleton.rows, level_codes)


def _in_own_unit(weights: Array) -> tuple[Array, Array]:
    """The weights over a unit that brings them near 1 or below, and that unit.

    Simple multiples of the lightest weight become short binary fractions. Their sums are exact,
    so that levels and sides that tie in one unit tie in every other.
    """
    weights, number = lax.stop_gradient(weights), jnp.finfo(weights.dtype)
    lightest = jnp.min(jnp.where(weights > 0, weights, weights.max()))
    unit = binary_scale(weights) * jnp.where(lightest > 0, 2 * jnp.frexp(lightest)[0], 1)
    weights = weights / unit
    short = lax.reduce_precision(weights, number.nexp, number.nmant // 3)
    return jnp.where(jnp.abs(weights - short) <= 4 * number.eps * short, short, weights), unit


def _router(
    bins: Binned,
    skeleton: Skeleton,
    mean: Array,
    weight: Array,
    level_rank: Array | None,
    missing: Missing,
) -> Router:
    split, child = skeleton.split, skeleton.child
    is_split = child > 0
    below, above = is_split * jnp.maximum(split.below, 0), is_split * split.above
    threshold = jnp.where(split.below < 0, -jnp.inf, binning.midpoint(bins, below, above))
    gap_side = split.saw_gaps * (LEFT + split.gaps_right)

    # rpart's last resort counts rows, and stays at the node when they tie.
    size = skeleton.count if missing == "surrogate" else weight
    lean = take(size, jnp.minimum(child + 1, len(child) - 1)) - take(size, child)
    if missing != "surrogate":
        lean = jnp.where(jnp.abs(lean) > sum_tolerance(weight.dtype) * weight, lean, 0)
    last_resort = jnp.where(lean > 0, RIGHT, LEFT)
    if missing != "majority":
        last_resort = jnp.where((lean == 0) | (missing == "stop"), UNDECIDED, last_resort)
    links = pack_links(child, split.feature, gap_side, last_resort)
    layout = bins.layout
    return Router(
        links, threshold, mean, None, None, level_rank, layout.first_cell + 1, layout.n_levels
    )


@partial(compiled, static=("plan", "missing"), options=TREES)
def complete(grown: Grown, bins: Binned, weights: Array, *, plan: Plan, missing: Missing) -> Tree:
    if missing != "surrogate" and not plan.order_at_nodes:
        return grown.tree
    if grown.level_codes is not None:
        bins = level_order.recoded(bins, grown.level_codes)
    return discrete(shards.complete_rules)(
        grown.tree,
        bins,
        grown.rows,
        _in_own_unit(weights)[0],
        with_levels=plan.order_at_nodes,
        with_surrogates=missing == "surrogate",
        tiles=plan.tiles,
    )


@jax.custom_jvp
def _differentiable_means(y: Array, weights: Array, tree: Tree, X: Array) -> Array:
    """The means that growth found, so that only a derivative pays for routing the rows."""
    return tree.mean


@_differentiable_means.defjvp
def _means_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    y, weights, tree, X = primals
    tree = lax.stop_gradient(tree)
    slices = Slices(tree.nodes.start, tree.nodes.count)
    means = partial(moments.means_of_routed_rows, tree.router.child, slices, tree.apply(X))
    again, tangent = jax.jvp(means, (jnp.where(jnp.isfinite(y), y, 0), weights), tangents[:2])
    exists = jnp.where(tree.status == Status.OK, 1, jnp.nan)
    # Plain arithmetic, since a scan would drop this rule from second derivatives.
    return tree.mean + (again - lax.stop_gradient(again)) * exists, tangent * exists
