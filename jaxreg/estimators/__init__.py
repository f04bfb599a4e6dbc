"""scikit-learn estimators over the JAX core."""

from jaxreg.estimators._columns import UnseenLevelWarning
from jaxreg.estimators.bagged_trees import BaggedTrees
from jaxreg.estimators.tree import RegressionTree
from jaxreg.estimators.tree_cv import RegressionTreeCV

__all__ = ["BaggedTrees", "RegressionTree", "RegressionTreeCV", "UnseenLevelWarning"]
