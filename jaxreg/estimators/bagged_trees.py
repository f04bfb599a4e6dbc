"""Bagged regression trees and random forests."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import TREES, compiled
from jaxreg._numerics.host_memory import aligned_copy
from jaxreg._numerics.indexing import ceil_divide, even_share
from jaxreg.ensemble import bagging, bootstrap
from jaxreg.ensemble.bootstrap import Population
from jaxreg.estimators import _forest_statistics, _placement
from jaxreg.estimators._base import check_integer
from jaxreg.estimators._forest_statistics import Forest, Rows, Shuffles, Targets
from jaxreg.estimators._intervals import tails
from jaxreg.estimators._kept_rows import PerRow, may_keep_rows
from jaxreg.estimators._limits import refuse_if_too_large
from jaxreg.estimators._out_of_bag import Tally, draw_seed, one_stream, population, seeded_keys
from jaxreg.estimators._runtime import in_float64, map_query_blocks, raise_on_failure, to_numpy
from jaxreg.estimators._threads import map_in_order, thread_count
from jaxreg.estimators._tree_base import TreeRegressor, checked_limits, shares, table_size
from jaxreg.tree import stages
from jaxreg.tree.binning import Binned, MaxBins
from jaxreg.tree.grow.plan import Limits, Plan, count_drawn, make_plan, without_idle_steps
from jaxreg.tree.routing import Queries, Router
from jaxreg.tree.stages import Grown, Missing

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
    grown: Grown | None  # if surrogates may follow


def _grown_group(
    bins: Binned,
    y: jax.Array,
    rows: Population,
    seed: Any,
    numbers: Any,
    limits: Limits,
    missing: Any,
    *,
    plan: Plan,
    keeps_grown: bool,
) -> _Group:
    def fit(_: Queries, y: jax.Array, *, weights: jax.Array, key: jax.Array) -> Grown:
        return stages.grow(bins, y, weights, key, limits, missing, plan=plan)

    queries = Queries(bins.X, bins.layout.has_gaps, meet_many_trees=not plan.is_depthwise)
    at_once = len(numbers) if plan.is_depthwise and plan.tiles.is_parallel else 1
    keys = seeded_keys(seed, numbers)
    grown, predictions, unseen = bagging.fit_members(keys, fit, queries, y, rows, at_once=at_once)
    trees, kept = grown.tree, grown if keeps_grown else None
    gains = jax.vmap(lambda tree: tree.gains)(trees)
    return _Group(trees.router, trees.n_nodes, gains, trees.status, predictions, unseen, kept)


_grow_group = stages.compiled_by_plan(_grown_group, "keeps_grown")


@stages.compiled_by_plan
def _with_surrogates(group: _Group, bins: Binned, *, plan: Plan) -> _Group:
    """A program of its own, so that `missing` does not recompile the growth."""

    def complete(member: tuple[Grown, jax.Array]) -> tuple[Router, jax.Array]:
        tree = stages.complete(member[0], bins, plan, with_surrogates=True)
        return tree.router, tree.predict(bins, member[1])

    routers, predictions = jax.lax.map(complete, (group.grown, group.unseen))
    return group._replace(routers=routers, predictions=predictions, grown=None)


def _grouping(bins: Binned, plan: Plan, n_trees: int, n_threads: int) -> tuple[int, int]:
    """The trees to grow per call, and to store together.

    The second sets the order in which predictions are summed, so it ignores the threads.
    """
    n_rows, n_columns = bins.shape
    if plan.is_depthwise and plan.tiles.is_parallel:
        per_device = ceil_divide(n_trees, max(len(_placement.in_use()), 1))
        size = even_share(n_trees, min(tiles.trees_at_once(n_rows, n_columns), per_device))
        return size, size
    if n_rows <= _SMALL_TABLE_ROWS:
        return _SMALL_TREES_PER_CALL, _SMALL_TREES_PER_CALL
    most = min(
        _MOST_TREES_PER_CALL,
        _MOST_WORK_PER_CALL // (n_rows + plan.max_nodes),
        n_trees // (2 * n_threads),
    )
    return next(size for size in range(max(most, 1), 0, -1) if n_trees % size == 0), 1


def _trimmed(routers: Router, trees: slice, n_nodes: int, missing: Missing) -> Router:
    chosen = jax.tree.map(lambda stacked: stacked[trees], routers)
    chosen = chosen.map_nodes(lambda table: table[:, :n_nodes])
    if missing == "majority":
        chosen = chosen.without_inner_values()
    return jax.tree.map(aligned_copy, chosen)


_sum_of_predictions = compiled(bagging.sum_of_predictions, options=TREES)


class BaggedTrees(TreeRegressor):
    """The average of trees grown on bootstrap samples. With `max_features`, a random forest.

    The tree settings are those of `RegressionTree`, and by default nothing is pruned. Rows are
    drawn in proportion to their weights, since a leaf of one row cannot weigh it.

    Args:
        max_features: The number or share of columns that each node searches, "sqrt" or "log2".
        n_jobs: The number of threads, or -1 for every core. It does not change the result.

    Attributes:
        oob_prediction_: Each row's mean over the trees that did not see it, or NaN if all did.
        oob_rmse_: The weighted RMSE of the rows that have such a prediction.
        oob_curve_: That error after 1, 2, ... trees.
        feature_importances_: Each column's share of the fall in SSE.
    """

    oob_prediction_ = PerRow()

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
        devices: Any = None,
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
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """With `groups`, one label per row, the bootstrap draws whole groups."""
        n_trees = check_integer("n_estimators", self.n_estimators, 1)
        limits = checked_limits(
            self.cp, self.max_depth, self.min_samples_split, self.min_samples_leaf
        )
        seed = draw_seed(self.random_state)
        training = self._check_training(X, y, sample_weight, groups)
        n_rows = len(training.y)
        n_nodes = min(n_rows / int(limits.min_leaf), 2.0 ** min(int(limits.max_depth) + 1, 40))
        refuse_if_too_large(
            16 * n_nodes * n_trees * (self.cp == 0),
            f"{n_trees:,} trees on {n_rows:,} rows",
            "Lower n_estimators or max_depth, or raise min_samples_leaf.",
        )
        sample = self._sample(training, self.max_bins)
        n_drawn = count_drawn(self.max_features, sample.bins.shape[1])
        limits = limits._replace(n_drawn=np.int32(n_drawn))
        rows = population(training.weights, training.groups, by_weight=True)
        is_plain = rows.groups is None and rows.rates is None
        most_rows = bootstrap.most_distinct_rows(len(sample.y)) if is_plain else None
        plan = make_plan(sample.bins, limits, None, "tree", n_trees, most_rows)
        needs_surrogates = self.missing == "surrogate"
        grow = partial(
            _grow_group,
            stages.as_read(sample.bins, plan),
            limits=without_idle_steps(limits, plan),
            missing=self._missing_rule,
            plan=plan,
            # Returning a large forest's tables in vain would cost more than compiling anew.
            keeps_grown=needs_surrogates or plan.masks_columns,
        )
        per_call, per_group = _grouping(sample.bins, plan, n_trees, thread_count(self.n_jobs))

        def grow_from(first: int) -> tuple[_Group, list[Router]]:
            numbers = np.arange(first, first + per_call, dtype=np.int32)
            with one_stream():
                group = grow(sample.y, rows, seed, numbers)
            if needs_surrogates:
                group = _with_surrogates(group, sample.bins, plan=plan)
            group = to_numpy(group._replace(grown=None))
            if first + per_call > n_trees:
                group = jax.tree.map(lambda stacked: stacked[: n_trees - first], group)
            raise_on_failure(group.status)
            size = table_size(group.n_nodes, plan.max_nodes, steps_per_doubling=4)
            starts = range(0, len(group.status), per_group)
            return group, [
                _trimmed(group.routers, slice(i, i + per_group), size, self.missing) for i in starts
            ]

        used = slice(n_rows) if training.weights.all() else np.flatnonzero(training.weights)
        routers, out_of_bag, gains = [], [], np.zeros(len(training.columns.items))
        tally = Tally(training.y, training.weights)
        for group, trimmed in map_in_order(grow_from, range(0, n_trees, per_call), self.n_jobs):
            tally.add(group.predictions, group.unseen)
            routers += trimmed
            out_of_bag.append(np.packbits(group.unseen[:, used], axis=1))
            gains = sum(group.gains, gains)

        self._forest = Forest(routers, None, None)
        if may_keep_rows():
            # The trees grew on a copy of X. Keeping it takes no time, and no edit can reach it.
            X, y = np.asarray(sample.bins.X)[used], training.y[used].copy()
            targets = Targets(y, training.weights[used].copy(), None)
            kept = Rows(X, np.concatenate(out_of_bag), Shuffles(int(seed), len(y)))
            self._forest = Forest(routers, targets, kept)
        tally.write_to(self)
        self.feature_importances_ = shares(gains)
        self._remember(training.columns)
        return self

    @in_float64
    def predict(self, X: Any) -> np.ndarray:
        X, has_gaps = self._check_queries(X)
        n_jobs = self.n_jobs if len(X) >= _FEWEST_QUERIES_FOR_THREADS else 1

        def total(block: jax.Array, is_real: np.ndarray) -> Any:
            queries = Queries(block, has_gaps)

            def of_group(routers: Router) -> np.ndarray:
                return np.asarray(_sum_of_predictions(routers, queries, where=is_real))

            return sum(map_in_order(of_group, self._forest.routers, n_jobs))

        return map_query_blocks(total, X) / len(self.oob_curve_)

    @in_float64
    def predict_quantiles(self, X: Any, q: Any) -> np.ndarray:
        """Quantiles of y given each row of X: one per row, or (rows, len(q)) for a sequence."""
        X, shares = self._check_queries(X)[0], np.asarray(q, float)
        if shares.ndim > 1 or not np.all((shares >= 0) & (shares <= 1)):
            raise ValueError(f"q={q!r} is invalid. Give shares from 0 to 1, such as [0.05, 0.95].")
        found = _forest_statistics.quantiles(self._forest, X, shares.ravel(), self.n_jobs)
        return found.reshape(len(X), *shares.shape)

    def predict_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """Limits for a new y, from `predict_quantiles`."""
        return self.predict_quantiles(X, tails(level))

    @in_float64
    def oob_permutation_importance(self) -> np.ndarray:
        """Per column, the mean rise in a tree's out-of-bag squared error when it is shuffled."""
        self._check_fitted()
        return _forest_statistics.permutation_importance(self._forest, self.n_jobs)

    @in_float64
    def _sorted_targets(self) -> tuple[np.ndarray, ...]:
        """All that quantiles need of the training rows, which a file keeps in place of X."""
        return _forest_statistics.sorted_targets(self._forest, self.n_jobs)
