"""scikit-learn estimators over the JAX core."""

from jaxreg.estimators._progress import show_progress
from jaxreg.estimators._summary import Summary
from jaxreg.estimators._warnings import (
    RankWarning,
    SimilarLevelWarning,
    SparseWindowWarning,
    UnseenLevelWarning,
)
from jaxreg.estimators.bagged_trees import BaggedTrees
from jaxreg.estimators.bagging import Bagging
from jaxreg.estimators.elastic_net_cv import ElasticNetCV, LassoCV
from jaxreg.estimators.least_squares import ElasticNet, Lasso, LinearRegression, Ridge
from jaxreg.estimators.nonlinear import NonlinearRegression
from jaxreg.estimators.ridge_cv import RidgeCV
from jaxreg.estimators.robust import QuantileRegression, RobustRegression
from jaxreg.estimators.smoothers import KernelRegression, Loess
from jaxreg.estimators.stacking import Stacking
from jaxreg.estimators.tree import RegressionTree
from jaxreg.estimators.tree_cv import RegressionTreeCV

__all__ = [
    "BaggedTrees",
    "Bagging",
    "ElasticNet",
    "ElasticNetCV",
    "KernelRegression",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Loess",
    "NonlinearRegression",
    "QuantileRegression",
    "RankWarning",
    "RegressionTree",
    "RegressionTreeCV",
    "Ridge",
    "RidgeCV",
    "RobustRegression",
    "SimilarLevelWarning",
    "SparseWindowWarning",
    "Stacking",
    "Summary",
    "UnseenLevelWarning",
    "show_progress",
]
