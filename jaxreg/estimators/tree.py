"""A single regression tree."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxreg._numerics.host_memory import aligned_copy
from jaxreg.estimators import _tree_text
from jaxreg.estimators._base import check_non_negative
from jaxreg.estimators._late_frame import as_frame
from jaxreg.estimators._runtime import in_float64, map_query_blocks, raise_on_failure, to_numpy
from jaxreg.estimators._tree_base import Sample, TreeRegressor, checked_limits, shares, table_size
from jaxreg.estimators._warnings import warn
from jaxreg.tree import CpTable, Tree, cp_table, stages
from jaxreg.tree.binning import MaxBins, for_one_tree
from jaxreg.tree.grow.plan import Limits, Plan, make_plan
from jaxreg.tree.routing import Queries
from jaxreg.tree.stages import Grown, Missing

if TYPE_CHECKING:
    import pandas as pd

_MOST_KEPT_CODES = 1 << 19
_SMALL_TABLE = 512  # nodes


class SingleTree(TreeRegressor):
    """The methods of a fitted tree.

    Surrogates cost as much as growth, and only a gap or a level that a node never saw needs them.
    So a small table's codes are kept, and the surrogates are found when such a row first comes.
    """

    _tree: Tree
    _unpruned: Tree  # the largest tree that `prune` can return
    _deferred: tuple[Grown, Sample, Plan] | None

    @property
    def tree_(self) -> Tree:
        """The core's tree."""
        self._check_fitted()
        self._find_surrogates()
        return self._tree

    def __getstate__(self) -> Any:
        self._find_surrogates()
        return super().__getstate__()

    def predict(self, X: Any) -> np.ndarray:
        reached = self.apply(X)
        return self._tree.mean[reached]  # type: ignore[return-value]

    @in_float64
    def apply(self, X: Any) -> np.ndarray:
        """The node in which each row ends, as a label of `nodes_`."""
        X, has_gaps = self._check_queries(X)

        def nodes_in(tree: Tree) -> np.ndarray:
            return map_query_blocks(lambda rows, real: tree.apply(Queries(rows, has_gaps), real), X)

        if has_gaps and self._deferred:
            tree = self._tree
            reached = nodes_in(replace(tree, router=tree.router.without_last_resort()))
            if not tree.router.child[reached].any():
                return reached
        return nodes_in(self.tree_ if has_gaps else self._tree)

    @in_float64
    def prune(self, cp: float) -> Self:
        """A copy that holds the subtree for `cp`. This model is unchanged."""
        self._check_fitted()
        if check_non_negative("cp", cp) < self._unpruned.cp:
            warn(
                f"The tree was grown with cp={self._unpruned.cp:g}, so it has no more splits to "
                f"offer at cp={cp:g}. Fit again with the lower cp for a larger tree."
            )
        pruned = object.__new__(type(self))  # `copy` would find the surrogates.
        pruned.__dict__ = dict(vars(self))
        pruned._tree = _pruned(self._unpruned, cp)
        return pruned

    def get_n_leaves(self) -> int:
        self._check_fitted()
        return int(self._tree.n_leaves)

    def get_depth(self) -> int:
        self._check_fitted()
        return int(self._tree.nodes.depth.max())

    def export_text(self) -> str:
        """The tree as indented text: each node's rule, rows and mean. A star marks a leaf."""
        return _tree_text.as_text(self.nodes_)

    @property
    def nodes_(self) -> "pd.DataFrame":
        """One row per node, each before its children."""
        self._check_fitted()
        return _tree_text.node_table(self._tree, self._columns)

    @property
    def cp_(self) -> float:
        self._check_fitted()
        return float(self._tree.cp)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the fall in SSE."""
        self._check_fitted()
        tree = self._tree
        return shares(np.bincount(tree.router.feature, tree.nodes.gain, self.n_features_in_))

    def _grow(self, sample: Sample, limits: Limits, plan: Plan) -> Grown:
        """A pruned tree in a table of its own size, which bounds the memory of its rules."""
        bins, y, weights = sample
        grown = stages.grow(
            bins, y, weights, None, limits, self._missing_rule, plan=plan, shorten=_trimmed
        )
        tree = _trimmed(grown.tree)
        raise_on_failure(tree.status)
        return grown._replace(tree=tree)

    def _complete(self, grown: Grown, sample: Sample, plan: Plan) -> Tree:
        return _completed(self.missing, grown, sample, plan)

    def _keep(self, grown: Grown, sample: Sample, plan: Plan, cp: Any = None) -> None:
        tree, deferred = grown.tree, None
        if stages.lacks_level_sides(tree, plan) or sample.bins.codes.size > _MOST_KEPT_CODES:
            tree = self._complete(grown, sample, plan)
        elif self.missing == "surrogate":
            # The rules read only the codes, so X can go.
            shape_only: Any = np.empty(sample.bins.shape, bool)
            bins = replace(sample.bins, X=shape_only)
            deferred = grown, sample._replace(bins=bins), plan
        self._tree = tree if cp is None else _pruned(tree, cp)
        self._unpruned, self._deferred = tree, deferred

    def _find_surrogates(self) -> None:
        if deferred := vars(self).get("_deferred"):
            whole, is_pruned = _completed("surrogate", *deferred), self._tree is not self._unpruned
            self._tree = _pruned(whole, self._tree.cp) if is_pruned else whole
            self._unpruned, self._deferred = whole, None


def _trimmed(tree: Tree) -> Tree:
    """In NumPy, and in a shorter table of one of a few sizes."""
    tree = to_numpy(tree)
    size = _SMALL_TABLE if tree.n_nodes <= _SMALL_TABLE else table_size(tree.n_nodes)
    if size >= len(tree.mean):
        return tree
    return tree.map_nodes(lambda table: aligned_copy(table[:size]))


@in_float64
def _pruned(tree: Tree, cp: Any) -> Tree:
    return to_numpy(tree.prune(np.float64(cp)))


@in_float64
def _completed(missing: Missing, grown: Grown, sample: Sample, plan: Plan) -> Tree:
    return to_numpy(stages.complete(grown, sample.bins, plan, missing == "surrogate"))


class RegressionTree(SingleTree):
    """A CART regression tree with the settings and defaults of R's rpart.

    Args:
        cp: The tree is pruned to minimise SSE + cp * (root SSE) * leaves.
        min_samples_split: The fewest rows in a node that is split.
        min_samples_leaf: The fewest rows in a leaf. None means round(min_samples_split / 3).
        max_depth: The root has depth 0. None sets no limit.
        max_bins: None gives exact CART. "auto" does up to 4,096 rows. Above, it uses 2,048 bins
            while X has at most 262,144 values, and then 256.
        missing: Where a gap or a level goes at a node that never saw one: by "surrogate" splits,
            with the "majority", or nowhere ("stop").
    """

    def __init__(
        self,
        cp: float = 0.01,
        min_samples_split: int = 20,
        min_samples_leaf: int | None = None,
        max_depth: int | None = 30,
        max_bins: MaxBins = "auto",
        missing: Missing = "surrogate",
        devices: Any = None,
    ) -> None:
        self.cp = cp
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.max_bins = max_bins
        self.missing = missing
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        limits = checked_limits(
            self.cp, self.max_depth, self.min_samples_split, self.min_samples_leaf
        )
        training = self._check_training(X, y, sample_weight)
        sample = self._sample(training, for_one_tree(self.max_bins))
        plan = make_plan(sample.bins, limits)
        self._keep(self._grow(sample, limits, plan), sample, plan)
        self._remember(training.columns)
        return self

    def prune(self, cp: float) -> Self:
        pruned = super().prune(cp)
        pruned.cp = pruned.cp_
        return pruned

    @property
    @in_float64
    def cp_table_(self) -> "pd.DataFrame":
        """The sequence of subtrees: `cp`, `nsplit` and `rel_error`."""
        self._check_fitted()
        return as_frame(table_columns(to_numpy(cp_table(self._tree))))


def table_columns(table: CpTable) -> dict[str, Any]:
    columns = {
        name: getattr(table, name) for name in ("cp", "nsplit", "rel_error", "xerror", "xstd")
    }
    return {k: v[: table.n_rows] for k, v in columns.items() if v is not None}
