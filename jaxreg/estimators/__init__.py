"""scikit-learn estimators over the JAX core. Each is imported when it is first used."""

from typing import TYPE_CHECKING

from jaxreg import _lazy

if TYPE_CHECKING:
    from jaxreg.estimators._progress import show_progress as show_progress
    from jaxreg.estimators._summary import Summary as Summary
    from jaxreg.estimators._warnings import RankWarning as RankWarning
    from jaxreg.estimators._warnings import SimilarLevelWarning as SimilarLevelWarning
    from jaxreg.estimators._warnings import SparseWindowWarning as SparseWindowWarning
    from jaxreg.estimators._warnings import UnseenLevelWarning as UnseenLevelWarning
    from jaxreg.estimators.bagged_trees import BaggedTrees as BaggedTrees
    from jaxreg.estimators.bagging import Bagging as Bagging
    from jaxreg.estimators.elastic_net_cv import ElasticNetCV as ElasticNetCV
    from jaxreg.estimators.elastic_net_cv import LassoCV as LassoCV
    from jaxreg.estimators.least_squares import ElasticNet as ElasticNet
    from jaxreg.estimators.least_squares import Lasso as Lasso
    from jaxreg.estimators.least_squares import LinearRegression as LinearRegression
    from jaxreg.estimators.least_squares import Ridge as Ridge
    from jaxreg.estimators.nonlinear import NonlinearRegression as NonlinearRegression
    from jaxreg.estimators.ridge_cv import RidgeCV as RidgeCV
    from jaxreg.estimators.robust import QuantileRegression as QuantileRegression
    from jaxreg.estimators.robust import RobustRegression as RobustRegression
    from jaxreg.estimators.smoothers import KernelRegression as KernelRegression
    from jaxreg.estimators.smoothers import Loess as Loess
    from jaxreg.estimators.stacking import Stacking as Stacking
    from jaxreg.estimators.tree import RegressionTree as RegressionTree
    from jaxreg.estimators.tree_cv import RegressionTreeCV as RegressionTreeCV
else:
    __getattr__, __dir__, __all__ = _lazy.exports(
        __name__,
        {
            "_progress": ["show_progress"],
            "_summary": ["Summary"],
            "_warnings": [
                "RankWarning",
                "SimilarLevelWarning",
                "SparseWindowWarning",
                "UnseenLevelWarning",
            ],
            "bagged_trees": ["BaggedTrees"],
            "bagging": ["Bagging"],
            "elastic_net_cv": ["ElasticNetCV", "LassoCV"],
            "least_squares": ["ElasticNet", "Lasso", "LinearRegression", "Ridge"],
            "nonlinear": ["NonlinearRegression"],
            "ridge_cv": ["RidgeCV"],
            "robust": ["QuantileRegression", "RobustRegression"],
            "smoothers": ["KernelRegression", "Loess"],
            "stacking": ["Stacking"],
            "tree": ["RegressionTree"],
            "tree_cv": ["RegressionTreeCV"],
        },
    )
