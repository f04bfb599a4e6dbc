"""Bagged regression trees and random forests."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from sklearn.utils import check_random_state

from jaxreg.ensemble import bagging
from jaxreg.estimators._base import check_integer
from jaxreg.estimators._runtime import (
    aligned_copy,
    compiled,
    in_float64,
    map_in_order,
    map_query_blocks,
    raise_on_failure,
    thread_count,
    to_numpy,
)
from jaxreg.estimators._tree_base import Sample, TreeRegressor, checked_limits, shares, table_size
from jaxreg.tree import Tree, fitting
from jaxreg.tree.binning import Binned, MaxBins
from jaxreg.tree.fitting import Limits, Missing
from jaxreg.tree.growth import Plan
from jaxreg.tree.routing import Queries, Router

# Each call sets up its own working memory, so it grows several trees where that stays brief.
_MOST_TREES_PER_CALL, _MOST_WORK_PER_CALL = 10, 1_200_000  # in rows and nodes
_SMALL_TABLE_ROWS, _SMALL_TREES_PER_CALL = 16384, 5
_FEWEST_QUERIES_FOR_THREADS = 256


class _Group(NamedTuple):
    """What is needed of a few trees, stacked along the first axis."""

    routers: Router
    n_nodes: Any
    gains: Any
    status: Any
    predictions: Any
    unseen: Any


def _grow_group(
    sample: Sample, seed: Any, numbers: Any, limits: Limits, *, plan: Plan, missing: Missing
) -> _Group:
    def fit(bins: Binned, y: jax.Array, *, weights: jax.Array, key: jax.Array) -> Tree:
        grown = fitting.grow(bins, y, weights, key, limits, plan=plan, missing=missing)
        return fitting.complete(grown, bins, weights, plan=plan, missing=missing)

    keys = bagging.member_keys(jax.random.key(seed), numbers)
    trees, predictions, unseen = bagging.fit_members(keys, fit, *sample)
    routers = trees.router.without_inner_values() if missing == "majority" else trees.router
    gains = jax.vmap(lambda tree: tree.gains)(trees)
    return _Group(routers, trees.n_nodes, gains, trees.status, predictions, unseen)


def _grouping(n_rows: int, n_nodes: int, n_trees: int, n_threads: int) -> tuple[int, int]:
    """The trees to grow per call, and to store together.

    The second sets the order in which predictions are summed, so it ignores the threads.
    """
    if n_rows <= _SMALL_TABLE_ROWS:
        return _SMALL_TREES_PER_CALL, _SMALL_TREES_PER_CALL
    most = min(
        _MOST_TREES_PER_CALL, _MOST_WORK_PER_CALL // (n_rows + n_nodes), n_trees // (2 * n_threads)
    )
    return next(size for size in range(max(most, 1), 0, -1) if n_trees % size == 0), 1


def _trimmed(routers: Router, trees: slice, n_nodes: int) -> Router:
    chosen = jax.tree.map(lambda stacked: stacked[trees], routers)
    return jax.tree.map(aligned_copy, chosen.map_nodes(lambda table: table[:, :n_nodes]))


_compiled_grow_group = compiled(_grow_group, "plan", "missing")
_add_members = compiled(bagging.add_members)
_sum_of_predictions = compiled(bagging.sum_of_predictions)


class BaggedTrees(TreeRegressor):
    """The average of trees grown on bootstrap samples. With `max_features`, a random forest.

    The tree settings are those of `RegressionTree`, and by default nothing is pruned.

    Args:
        max_features: The number or share of columns that each node searches, "sqrt" or "log2".
        n_jobs: The number of threads, or -1 for every core. It does not change the result.

    Attributes:
        oob_prediction_: Each row's mean over the trees that did not see it, or NaN if all did.
        oob_rmse_: The weighted RMSE of the rows that have such a prediction.
        oob_curve_: That error after 1, 2, ... trees.
        feature_importances_: Each column's share of the fall in SSE.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        cp: float = 0.0,
        min_samples_split: int = 2,
        min_samples_leaf: int | None = 1,
        max_depth: int | None = None,
        max_features: float | str = 1.0,
        max_bins: MaxBins = "auto",
        missing: Missing = "majority",
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_estimators = n_estimators
        self.cp = cp
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.max_features = max_features
        self.max_bins = max_bins
        self.missing = missing
        self.random_state = random_state
        self.n_jobs = n_jobs

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        n_trees = check_integer("n_estimators", self.n_estimators, 1)
        limits = checked_limits(
            self.cp, self.max_depth, self.min_samples_split, self.min_samples_leaf
        )
        seed = np.int64(check_random_state(self.random_state).randint(2**31 - 1))
        training = self._check_training(X, y, sample_weight)
        sample = self._sample(training)
        plan = fitting.make_plan(
            sample.bins, limits, max_features=self.max_features, order_levels="tree"
        )
        most_nodes = 2 * bagging.most_distinct_rows(len(sample.y))
        plan = replace(plan, max_nodes=min(plan.max_nodes, most_nodes))
        grow = partial(
            _compiled_grow_group,
            limits=fitting.without_idle_steps(limits),
            plan=plan,
            missing=self.missing,
        )
        per_call, per_group = _grouping(
            len(sample.y), plan.max_nodes, n_trees, thread_count(self.n_jobs)
        )

        def grow_from(first: int) -> tuple[_Group, list[Router]]:
            group = to_numpy(grow(sample, seed, np.arange(first, first + per_call, dtype=np.int32)))
            if first + per_call > n_trees:
                group = jax.tree.map(lambda stacked: stacked[: n_trees - first], group)
            raise_on_failure(group.status)
            size = table_size(group.n_nodes, plan.max_nodes, steps_per_doubling=4)
            starts = range(0, len(group.status), per_group)
            return group, [_trimmed(group.routers, slice(i, i + per_group), size) for i in starts]

        routers, curve, gains = [], [], np.zeros(len(training.columns.items))
        out_of_bag = bagging.no_members(len(sample.y), np.float64)
        for group, trimmed in map_in_order(grow_from, range(0, n_trees, per_call), self.n_jobs):
            out_of_bag, errors = _add_members(
                out_of_bag, group.predictions, group.unseen, sample.y, sample.weights
            )
            routers += trimmed
            curve.append(errors)
            gains = sum(group.gains, gains)

        self._routers = routers
        self.oob_prediction_ = np.array(out_of_bag.prediction)[: len(training.y)]
        self.oob_curve_ = np.concatenate(curve)
        self.oob_rmse_ = float(self.oob_curve_[-1])
        self.feature_importances_ = shares(gains)
        self._remember(training.columns)
        return self

    @in_float64
    def predict(self, X: Any) -> np.ndarray:
        X = self._check_queries(X)
        has_gaps = bool(np.isnan(X.min()))
        n_jobs = self.n_jobs if len(X) >= _FEWEST_QUERIES_FOR_THREADS else 1

        def total(block: jax.Array, is_real: np.ndarray) -> Any:
            queries = Queries(block, has_gaps)

            def of_group(routers: Router) -> np.ndarray:
                return np.asarray(_sum_of_predictions(routers, queries, where=is_real))

            return sum(map_in_order(of_group, self._routers, n_jobs))

        return map_query_blocks(total, X) / len(self.oob_curve_)
