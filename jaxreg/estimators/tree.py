"""A single regression tree."""

import copy
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxreg.estimators import _tree_text
from jaxreg.estimators._base import check_non_negative
from jaxreg.estimators._runtime import (
    compiled,
    in_float64,
    map_query_blocks,
    raise_on_failure,
    to_numpy,
)
from jaxreg.estimators._tree_base import Sample, TreeRegressor, checked_limits, shares, table_size
from jaxreg.tree import CpTable, Tree, cp_table, fitting
from jaxreg.tree.binning import MaxBins
from jaxreg.tree.fitting import Grown, Limits, Missing
from jaxreg.tree.growth import Plan
from jaxreg.tree.routing import Router

_grow = compiled(fitting.grow, "plan", "missing")
_complete = compiled(fitting.complete, "plan", "missing")
_apply = compiled(Router.apply)


class SingleTree(TreeRegressor):
    """The methods of a fitted tree."""

    tree_: Tree
    _unpruned: Tree  # the largest tree that `prune` can return

    def predict(self, X: Any) -> np.ndarray:
        reached = self.apply(X)
        return np.asarray(self.tree_.mean)[reached]

    @in_float64
    def apply(self, X: Any) -> np.ndarray:
        """The node in which each row ends, as a label of `nodes_`."""
        X = self._check_queries(X)
        return map_query_blocks(lambda block, real: _apply(self.tree_.router, block, real), X)

    @in_float64
    def prune(self, cp: float) -> Self:
        """A copy that holds the subtree for `cp`. This model is unchanged."""
        self._check_fitted()
        if check_non_negative("cp", cp) < self._unpruned.cp:
            warnings.warn(
                f"The tree was grown with cp={self._unpruned.cp:g}, so it has no more splits to "
                f"offer at cp={cp:g}. Fit again with the lower cp for a larger tree.",
                stacklevel=3,
            )
        pruned = copy.copy(self)
        pruned.tree_ = to_numpy(self._unpruned.prune(np.float64(cp)))
        return pruned

    def get_n_leaves(self) -> int:
        self._check_fitted()
        return int(self.tree_.n_leaves)

    def get_depth(self) -> int:
        self._check_fitted()
        return int(self.tree_.nodes.depth.max())

    def export_text(self) -> str:
        """The tree as indented text: each node's rule, rows and mean. A star marks a leaf."""
        return _tree_text.as_text(self.nodes_)

    @property
    def nodes_(self) -> pd.DataFrame:
        """One row per node, each before its children."""
        self._check_fitted()
        return _tree_text.node_table(self.tree_, self._columns)

    @property
    def cp_(self) -> float:
        self._check_fitted()
        return float(self.tree_.cp)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the fall in SSE."""
        self._check_fitted()
        tree = self.tree_
        return shares(np.bincount(tree.router.feature, tree.nodes.gain, self.n_features_in_))

    def _grow(self, sample: Sample, limits: Limits, plan: Plan) -> Grown:
        """A pruned tree in a table of its own size, which bounds the memory of its rules."""
        grown = _grow(*sample, None, limits, plan=plan, missing=self.missing)
        tree = to_numpy(grown.tree)
        raise_on_failure(tree.status)
        size = table_size(tree.n_nodes, plan.max_nodes)
        return grown._replace(tree=tree.map_nodes(lambda table: table[:size].copy()))

    def _complete(self, grown: Grown, sample: Sample, plan: Plan) -> Tree:
        return to_numpy(
            _complete(grown, sample.bins, sample.weights, plan=plan, missing=self.missing)
        )


class RegressionTree(SingleTree):
    """A CART regression tree with the settings and defaults of R's rpart.

    Args:
        cp: The tree is pruned to minimise SSE + cp * (root SSE) * leaves.
        min_samples_split: The fewest rows in a node that is split.
        min_samples_leaf: The fewest rows in a leaf. None means round(min_samples_split / 3).
        max_depth: The root has depth 0. None sets no limit.
        max_bins: None gives exact CART. "auto" does up to 4,096 rows, and uses 256 bins above.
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
        sample = self._sample(training)
        plan = fitting.make_plan(sample.bins, limits)
        self.tree_ = self._unpruned = self._complete(self._grow(sample, limits, plan), sample, plan)
        self._remember(training.columns)
        return self

    def prune(self, cp: float) -> Self:
        pruned = super().prune(cp)
        pruned.cp = pruned.cp_
        return pruned

    @property
    @in_float64
    def cp_table_(self) -> pd.DataFrame:
        """The sequence of subtrees: `cp`, `nsplit` and `rel_error`."""
        self._check_fitted()
        return table_frame(to_numpy(cp_table(self.tree_)))


def table_frame(table: CpTable) -> pd.DataFrame:
    columns = {
        name: getattr(table, name) for name in ("cp", "nsplit", "rel_error", "xerror", "xstd")
    }
    return pd.DataFrame({k: v[: table.n_rows] for k, v in columns.items() if v is not None})
