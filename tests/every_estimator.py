"""One of each estimator, with settings that do not depend on units."""

from jaxreg import estimators as est


def tilted(params, x):
    """Linear in the fifth column, or the last: scikit-learn's checks make the fifth matter."""
    return params[0] + params[1] * x[min(4, len(x) - 1)]


LINEAR = [
    est.LinearRegression(),
    est.Ridge(standardize=True),
    est.Lasso(0.01, standardize=True),
    est.ElasticNet(0.01, standardize=True),
    est.RidgeCV(standardize=True),
    est.LassoCV(standardize=True),
    est.ElasticNetCV(standardize=True),
    est.RobustRegression(),
    est.QuantileRegression(0.47),
]
# These count rows, in size limits, neighbourhoods or resamples, so a weight is not a repeat.
COUNTING = [
    est.Loess(degree=1),
    est.RegressionTree(),
    est.RegressionTreeCV(cv=3),
    est.BaggedTrees(5, random_state=0),
    est.Bagging(est.LinearRegression(), 5, random_state=0),
]
NONLINEAR = est.NonlinearRegression(tilted, (0, 1))
GENERAL = [
    *LINEAR,
    *COUNTING,
    est.KernelRegression(),
    est.Stacking([est.LinearRegression(), est.Ridge(standardize=True)], cv=3),
]
ALL = [*GENERAL, NONLINEAR]


def name_of(model):
    return type(model).__name__
