"""The two stages of a fit: growing a pruned tree, and then completing its rules."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import TREES, UNHOISTED, compiled
from jaxreg._numerics.indexing import take
from jaxreg._numerics.inputs import is_traced
from jaxreg._numerics.loops import discrete
from jaxreg._numerics.precision import binary_scale, binary_scales, sum_tolerance
from jaxreg._numerics.sharding import Peers, mesh_of
from jaxreg._numerics.status import Status, data_status, first_failure, flag
from jaxreg.tree import binning, level_order, rules, shards
from jaxreg.tree.binning import Binned
from jaxreg.tree.grow import depthwise
from jaxreg.tree.grow.plan import Limits, Plan
from jaxreg.tree.grow.problem import Moments, Problem, Skeleton
from jaxreg.tree.model import NO_LIMIT, Nodes, Tree
from jaxreg.tree.routing import LEFT, RIGHT, UNDECIDED, Router, pack_links

Result = TypeVar("Result")
Missing = Literal["surrogate", "majority", "stop"]
MISSING_RULES = get_args(Missing)
_MOST_CELLS_OF_SMALL_TREE = 2e6  # over all its nodes


class Grown(NamedTuple):
    """A tree without surrogates, and perhaps without its levels' sides, with what finds them."""

    tree: Tree
    rows: Array  # as growth left them
    weights: Array
    level_codes: Array | None  # if the levels were ordered once

    def pruned(self, cp: Any) -> "Grown":
        return self._replace(tree=self.tree.prune(cp))

    def predict(self, X: Any, where: Array | None = None) -> Array:
        return self.tree.predict(X, where)


def compiled_by_plan(function: Callable[..., Result], *static: str) -> Callable[..., Result]:
    """`compiled` for a function with a keyword `plan`, which says how to optimise it."""
    program = partial(compiled, function, ("plan", *static))
    brief, by_depth = program(UNHOISTED, NO_LIMIT), program(UNHOISTED, 0)
    queued = program(TREES, 0)

    def call(*arrays: Any, plan: Plan, **others: Any) -> Result:
        chosen = brief if plan.is_brief else by_depth if plan.is_depthwise else queued
        return chosen(*arrays, plan=plan, **others)

    return call


def grow(
    bins: Binned,
    y: Array,
    weights: Array,
    key: Array | None,
    limits: Limits,
    missing: Any,
    *,
    plan: Plan,
    shorten: Callable[[Tree], Tree] = lambda tree: tree,
) -> Grown:
    """A tree that is pruned at `limits.cp`.

    Args:
        missing: A place in `MISSING_RULES`.
        shorten: May drop the spare rows of the node table, so that pruning has less to do.
    """
    grown = _growth(as_read(bins, plan), y, weights, key, limits, missing, plan=plan)
    if limits.cp is None or not plan.is_depthwise:
        return grown
    # Where compiling matters most, pruning is a program of its own, which all tables share.
    return grown._replace(tree=shorten(grown.tree)).pruned(limits.cp)


def as_read(bins: Binned, plan: Plan) -> Binned:
    """Spare cells cost a depthwise growth nothing, and let similar tables share its program."""
    return binning.with_spare_cells(bins) if plan.is_depthwise else bins


@compiled_by_plan
def _growth(
    bins: Binned,
    y: Array,
    weights: Array,
    key: Array | None,
    limits: Limits,
    missing: Array,
    *,
    plan: Plan,
) -> Grown:
    grow = _grow if plan.is_depthwise else discrete(_grow)
    grown = grow(*lax.stop_gradient((bins, y, weights, key, limits, missing)), plan=plan)
    return grown if plan.is_depthwise or limits.cp is None else grown.pruned(limits.cp)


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
    unit = binary_scale(weights) * jnp.where(
        lightest > 0, 2 * lightest / binary_scales(lightest), 1
    )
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
    sides = None if skeleton.level_sides is None else skeleton.level_sides[:, None]
    return Router(
        links, threshold, moments.mean, None, sides, level_rank, first_level, layout.n_levels
    )


def complete(grown: Grown, bins: Binned, plan: Plan, with_surrogates: bool) -> Tree:
    """The tree with the side of each level, and if asked, with surrogates."""
    tree = grown.tree
    if not (with_surrogates or lacks_level_sides(tree, plan)):
        return tree
    n_nodes = len(tree.mean) if is_traced(tree.n_nodes) else int(tree.n_nodes)
    is_small = n_nodes * bins.layout.n_cells <= _MOST_CELLS_OF_SMALL_TREE
    # For a few small trees, a search for each size of node takes longer to compile than it saves.
    by_size = not (is_small and plan.is_depthwise)
    program = _complete_briefly if is_small and plan.is_brief else _complete_optimised
    return program(
        grown, bins, rules.Settings(plan.order_at_nodes, with_surrogates, by_size, plan.tiles)
    )


def lacks_level_sides(tree: Tree, plan: Plan) -> bool:
    return plan.order_at_nodes and tree.router.level_sides is None


def _completion(grown: Grown, bins: Binned, settings: rules.Settings) -> Tree:
    if grown.level_codes is not None:
        bins = level_order.recoded(bins, grown.level_codes)
    complete_rules = discrete(shards.complete_rules)
    return complete_rules(grown.tree, bins, grown.rows, grown.weights, settings=settings)


_complete_briefly = compiled(_completion, "settings", TREES, brief=NO_LIMIT)
_complete_optimised = compiled(_completion, "settings", TREES, brief=0)
