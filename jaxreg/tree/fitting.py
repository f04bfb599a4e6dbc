"""`tree.fit`: bin, grow, prune, and complete the rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.inputs import as_target, check_choice, is_traced, refuse_misaligned
from jaxreg._numerics.status import Status
from jaxreg.tree import binning, moments, stages
from jaxreg.tree.binning import Binned, MaxBins
from jaxreg.tree.grow.plan import Limits, count_drawn, make_plan, without_idle_steps
from jaxreg.tree.model import NO_LIMIT, Tree
from jaxreg.tree.slices import Slices
from jaxreg.tree.stages import MISSING_RULES, Missing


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
    n_fits: int = 1,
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
        n_fits: About how many trees of this size you will grow. For much work on a CPU, a faster
            program is compiled, which takes a few seconds longer. The tree is the same.
    """
    check_choice("missing", missing, MISSING_RULES)
    check_choice("order_levels", order_levels, ("node", "tree"))
    refuse_misaligned(X=X, y=y, weights=weights)
    bins = as_binned(X, weights, n_levels, max_bins)
    y, weights = as_target(y, weights, bins.shape[0])
    limits = make_limits(cp, max_depth, min_samples_split, min_samples_leaf)
    n_drawn = count_drawn(max_features, bins.shape[1])
    if key is not None:
        limits = limits._replace(n_drawn=n_drawn)
    elif n_drawn < bins.shape[1]:
        raise ValueError("max_features draws columns at random. Pass key=jax.random.key(0).")
    plan = make_plan(bins, limits, max_nodes, order_levels, n_fits)
    limits = without_idle_steps(limits, plan)
    grown = stages.grow(bins, y, weights, key, limits, MISSING_RULES.index(missing), plan=plan)
    tree = stages.complete(grown, bins, plan, with_surrogates=missing == "surrogate")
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
    return Limits(cp, NO_LIMIT if max_depth is None else max_depth, min_split, min_leaf, None)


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
