"""Classical regression on JAX.

The scikit-learn estimators, such as `jaxreg.RegressionTree`, are defined in `jaxreg.estimators`.
The pure JAX functions are in `linear`, `nonlinear`, `kernel`, `tree`, `ensemble` and `selection`.
Each name is imported when it is first used.
"""

from typing import TYPE_CHECKING

from jaxreg import _lazy
from jaxreg._runtime import source as _source  # noqa: F401  It must see the files before they load.

__version__ = "0.1.0"

if TYPE_CHECKING:
    from jaxreg import datasets as datasets
    from jaxreg import devices as devices
    from jaxreg import ensemble as ensemble
    from jaxreg import estimators as estimators
    from jaxreg import kernel as kernel
    from jaxreg import linear as linear
    from jaxreg import losses as losses
    from jaxreg import nonlinear as nonlinear
    from jaxreg import plot as plot
    from jaxreg import selection as selection
    from jaxreg import tree as tree
    from jaxreg._numerics.status import Status as Status
    from jaxreg.cache import enable_cache as enable_cache
    from jaxreg.estimators import BaggedTrees as BaggedTrees
    from jaxreg.estimators import Bagging as Bagging
    from jaxreg.estimators import ElasticNet as ElasticNet
    from jaxreg.estimators import ElasticNetCV as ElasticNetCV
    from jaxreg.estimators import KernelRegression as KernelRegression
    from jaxreg.estimators import Lasso as Lasso
    from jaxreg.estimators import LassoCV as LassoCV
    from jaxreg.estimators import LinearRegression as LinearRegression
    from jaxreg.estimators import Loess as Loess
    from jaxreg.estimators import NonlinearRegression as NonlinearRegression
    from jaxreg.estimators import QuantileRegression as QuantileRegression
    from jaxreg.estimators import RegressionTree as RegressionTree
    from jaxreg.estimators import RegressionTreeCV as RegressionTreeCV
    from jaxreg.estimators import Ridge as Ridge
    from jaxreg.estimators import RidgeCV as RidgeCV
    from jaxreg.estimators import RobustRegression as RobustRegression
    from jaxreg.estimators import Stacking as Stacking
    from jaxreg.storage import load as load
    from jaxreg.storage import save as save
else:
    __getattr__, __dir__, __all__ = _lazy.exports(
        __name__,
        {
            "_numerics.status": ["Status"],
            "cache": ["enable_cache"],
            "estimators": [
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
                "RegressionTree",
                "RegressionTreeCV",
                "Ridge",
                "RidgeCV",
                "RobustRegression",
                "Stacking",
            ],
            "storage": ["load", "save"],
        },
        ["devices", "ensemble", "kernel", "linear", "losses", "nonlinear", "selection", "tree"],
    )
