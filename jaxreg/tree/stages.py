"""The two compiled stages of a fit: growing a tree, and completing its rules.

Pruning comes between them, so that no rule is completed in vain.
"""

from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import TREES, compiled
from jaxreg._numerics.indexing import take
from jaxreg._numerics.loops import discrete
from jaxreg._numerics.precision import binary_scale, sum_tolerance
from jaxreg._numerics.sharding import Peers, mesh_of
from jaxreg._numerics.status import Status, data_status, first_failure, flag
from jaxreg._numerics.tiles import Tiles
from jaxreg.tree import binning, level_order, shards
from jaxreg.tree.binning import Binned
from jaxreg.tree.grow import depthwise
from jaxreg.tree.grow.plan import Limits, Plan
from jaxreg.tree.grow.problem import Moments, Problem, Skeleton
from jaxreg.tree.model import Nodes, Tree
from jaxreg.tree.routing import LEFT, RIGHT, UNDECIDED, Router, pack_links

Missing = Literal["surrogate", "majority", "stop"]
MISSING_RULES = get_args(Missing)


class Grown(NamedTuple):
    """A tree that still lacks its level sets and surrogates, with what is needed to find them."""

    tree: Tree
    rows: Array  # as growth left them
    weights: Array
    level_codes: Array | None  # if the levels were ordered once

    def predict(self, X: Any, where: Array | None = None) -> Array:
        return self.tree.predict(X, where)


@partial(compiled, static="plan", options=TREES)
def grow(
    bins: Binned,
    y: Array,
    weights: Array,
    key: Array | None,
    limits: Limits,
    missing: Array,
    *,
    plan: Plan,
) -> Grown:
    """An unpruned tree, without the splits that `limits.cp` is certain to remove.

    `missing` is a place in `MISSING_RULES`.
    """
    arrays = lax.stop_gradient((bins, y, weights, key, limits, missing))
    return (_grow if plan.is_depthwise else discrete(_grow))(*arrays, plan=plan)


def _grow(
    bins: Binned,
    y: Array,
    weights: Array,
    key: Array | None,
    limits: Limits,
    missing: Array,
    *,
    plan: Plan,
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
    schedule = depthwise.grow if plan.is_depthwise else shards.grow
    skeleton, moments = schedule(_problem(bins, y, weights, key, limits), used, plan)

    weight, mean, sse, gain = moments
    nodes = Nodes(
        skeleton.parent,
        skeleton.depth,
        skeleton.start,
        skeleton.count,
        weight * weight_unit,
        sse * weight_unit * y_unit * y_unit,
        jnp.where(gain > 0, gain / sse[0], 0),
    )
    status = first_failure(status, flag(skeleton.overflowed, Status.TOO_MANY_NODES))
    moments = moments._replace(mean=jnp.where(status == Status.OK, mean * y_unit, jnp.nan))
    router = _router(bins, skeleton, moments, level_rank, missing)
    tree = Tree(router, nodes, skeleton.n_nodes, jnp.zeros((), y.dtype), status)
    return Grown(tree, skeleton.rows, weights, level_codes)


def _problem(bins: Binned, y: Array, weights: Array, key: Array | None, limits: Limits) -> Problem:
    """From y and weights of at most about 1, whose squares cannot overflow."""
    min_sse = jnp.zeros((), y.dtype)
    if limits.cp is not None:
        deviation = y - jnp.sum(weights * y) / weights.sum()
        # The second term mends the rounding of the mean, which matters when y has a large offset.
        sse = jnp.sum(weights * deviation**2) - jnp.sum(weights * deviation) ** 2 / weights.sum()
        min_sse = jnp.asarray(limits.cp, y.dtype) * sse
    min_leaf = None
    if limits.min_leaf is not None:
        min_leaf = jnp.maximum(limits.min_leaf, 1).astype(jnp.int32)
    return Problem(
        bins,
        target=lax.complex(weights, y),
        min_split=jnp.maximum(limits.min_split, 2 if min_leaf is None else 2 * min_leaf),
        max_depth=limits.max_depth,
        min_leaf=min_leaf,
        min_sse=min_sse,
        seed=None if key is None else jax.random.bits(key, dtype=jnp.uint32),
        n_drawn=limits.n_drawn,
        peers=Peers.over(mesh_of(bins.codes)),
    )


def _in_own_unit(weights: Array) -> tuple[Array, Array]:
    """The weights over a unit that brings them near 1 or below, and that unit.

    Simple multiples of the lightest weight become short binary fractions. Their sums are exact,
    so that levels and sides that tie in one unit tie in every other.
    """
    number = jnp.finfo(weights.dtype)
    lightest = jnp.min(jnp.where(weights > 0, weights, weights.max()))
    unit = binary_scale(weights) * jnp.where(lightest > 0, 2 * jnp.frexp(lightest)[0], 1)
    weights = weights / unit
    short = lax.reduce_precision(weights, number.nexp, number.nmant // 3)
    return jnp.where(jnp.abs(weights - short) <= 4 * number.eps * short, short, weights), unit


def _router(
    bins: Binned, skeleton: Skeleton, moments: Moments, level_rank: Array | None, missing: Array
) -> Router:
    rule, child, layout = skeleton.rule, skeleton.child, bins.layout
    has_threshold = child > 0
    if level_rank is None and layout.categorical.any():
        has_threshold &= ~take(jnp.asarray(layout.categorical), rule.feature)
    below, above = has_threshold * jnp.maximum(rule.below, 0), has_threshold * rule.above
    threshold = jnp.where(has_threshold, binning.midpoint(bins, below, above), 0)
    threshold = jnp.where((child > 0) & (rule.below < 0), -jnp.inf, threshold)
    gap_side = (child > 0) * rule.saw_gaps * (LEFT + rule.gaps_right)

    def excess_on_right(size: Array) -> Array:
        return take(size, jnp.minimum(child + 1, len(child) - 1)) - take(size, child)

    # rpart's last resort counts rows, and stays at the node when they tie.
    by_surrogate, by_majority, stops = (missing == k for k in range(len(MISSING_RULES)))
    lean = excess_on_right(moments.weight)
    lean = jnp.where(jnp.abs(lean) > sum_tolerance(lean.dtype) * moments.weight, lean, 0)
    lean = jnp.where(by_surrogate, excess_on_right(skeleton.count).astype(lean.dtype), lean)
    is_undecided = (child == 0) | stops | ((lean == 0) & ~by_majority)
    last_resort = jnp.where(is_undecided, UNDECIDED, jnp.where(lean > 0, RIGHT, LEFT))
    links = pack_links(child, (child > 0) * rule.feature, gap_side, last_resort)
    first_level = layout.first_cell + 1
    return Router(
        links, threshold, moments.mean, None, None, level_rank, first_level, layout.n_levels
    )


def complete(grown: Grown, bins: Binned, plan: Plan, with_surrogates: bool) -> Tree:
    """The tree with the side of each level, and if asked, with surrogates."""
    if not (with_surrogates or plan.order_at_nodes):
        return grown.tree
    return _complete(grown, bins, plan.order_at_nodes, with_surrogates, plan.tiles)


@partial(compiled, static=("with_levels", "with_surrogates", "tiles"), options=TREES)
def _complete(
    grown: Grown, bins: Binned, with_levels: bool, with_surrogates: bool, tiles: Tiles
) -> Tree:
    if grown.level_codes is not None:
        bins = level_order.recoded(bins, grown.level_codes)
    settings = {"with_levels": with_levels, "with_surrogates": with_surrogates, "tiles": tiles}
    return discrete(shards.complete_rules)(grown.tree, bins, grown.rows, grown.weights, **settings)
