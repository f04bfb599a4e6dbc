"""Each estimator beside its counterparts, and the tables that suit it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from sklearn import ensemble, linear_model, neighbors, tree
from sklearn.model_selection import GridSearchCV

import jaxreg
from bench.sweep import peers
from bench.sweep.tables import Table
from jaxreg import estimators as ours
from jaxreg import losses


class Feature(NamedTuple):
    model: Any
    peers: list[Any]
    core: Callable[[Any, Any], Any] | None = None
    n_columns: int | None = None  # it sees only the first few
    most_rows: float = np.inf  # beyond which a peer takes minutes


def _saturating(params: Any, x: Any, library: Any = jnp) -> Any:
    return params[0] + params[1] * library.tanh(params[2] * x[0])


def _linear(table: Table) -> dict[str, Feature]:
    alpha, n_rows = 0.02 * table.y.std(), len(table.y)
    fit = jaxreg.linear.fit
    penalised = {
        "Ridge": Feature(ours.Ridge(), [linear_model.Ridge()], partial(fit, l2=1 / n_rows)),
        "Lasso": Feature(ours.Lasso(alpha), [linear_model.Lasso(alpha)], partial(fit, l1=alpha)),
        "ElasticNet": Feature(ours.ElasticNet(alpha), [linear_model.ElasticNet(alpha)]),
        "RidgeCV": Feature(ours.RidgeCV((0.1, 1, 10)), [linear_model.RidgeCV()]),
        "RidgeCV, 61 alphas": Feature(
            ours.RidgeCV(), [linear_model.RidgeCV(np.geomspace(1e-2, 1e4, 61))]
        ),
        "LassoCV": Feature(ours.LassoCV(), _either_way(linear_model.LassoCV)),
        "ElasticNetCV": Feature(ours.ElasticNetCV(), _either_way(linear_model.ElasticNetCV)),
    }
    if table.X.shape[1] > n_rows:
        return penalised
    members = [("plain", linear_model.LinearRegression()), ("ridge", linear_model.Ridge())]
    return penalised | {
        "LinearRegression": Feature(
            ours.LinearRegression(), [linear_model.LinearRegression()], fit
        ),
        "summary": Feature(
            peers.Summarised(ours.LinearRegression()), [peers.Summarised(peers.OLS)]
        ),
        "Huber": Feature(
            ours.RobustRegression(),
            [linear_model.HuberRegressor(), peers.RLM],
            partial(fit, loss=losses.Huber()),
        ),
        "QuantileRegression": Feature(
            ours.QuantileRegression(),
            [peers.QUANTILE],
            partial(fit, loss=losses.Quantile()),
            most_rows=20_000,
        ),
        "Bagging": Feature(
            ours.Bagging(ours.Ridge(), 10),
            [ensemble.BaggingRegressor(linear_model.Ridge(), 10, oob_score=True)],
        ),
        "Stacking": Feature(
            ours.Stacking([ours.LinearRegression(), ours.Ridge()], cv=5),
            [ensemble.StackingRegressor(members, linear_model.LinearRegression(positive=True))],
        ),
    }


def _smooth() -> dict[str, Feature]:
    start, smooth = np.ones(3), jaxreg.kernel.fit
    nearest: dict[str, Any] = {"n_neighbors": 10, "degree": 0}
    return {
        "NonlinearRegression": Feature(
            ours.NonlinearRegression(_saturating, start),
            [peers.CurveFit(partial(_saturating, library=np), start)],
            partial(jaxreg.nonlinear.fit, _saturating, start),
            n_columns=1,
        ),
        "local linear": Feature(
            ours.KernelRegression(bandwidth=1.0),
            [peers.LocalLinear(1.0)],
            partial(smooth, bandwidth=1.0),
            n_columns=2,
            most_rows=20_000,
        ),
        "neighbours": Feature(
            ours.KernelRegression("uniform", **nearest),
            _either_way(partial(neighbors.KNeighborsRegressor, 10)),
            partial(smooth, kernel=jaxreg.kernel.uniform, **nearest),
            n_columns=4,
        ),
        "Loess": Feature(ours.Loess(0.3, 1, 3), [peers.Lowess(0.3)], n_columns=1, most_rows=20_000),
    }


def _trees(table: Table) -> dict[str, Feature]:
    sizes = {"min_samples_split": 20, "min_samples_leaf": 7}
    alphas, n_trees = table.y.var() * np.geomspace(1e-4, 0.1, 5), 100 if len(table.y) < 1e3 else 10
    pruned = tree.DecisionTreeRegressor(**sizes, ccp_alpha=0.01 * table.y.var())
    return {
        "RegressionTree": Feature(
            ours.RegressionTree(), [pruned], jaxreg.tree.fit, most_rows=100_000
        ),
        "full tree": Feature(ours.RegressionTree(0, 2, 1, None), [tree.DecisionTreeRegressor()]),
        "RegressionTreeCV": Feature(
            ours.RegressionTreeCV(cv=3),
            [GridSearchCV(pruned, {"ccp_alpha": alphas}, cv=3)],
            most_rows=1000,
        ),
        "BaggedTrees": Feature(
            ours.BaggedTrees(n_trees),
            [ensemble.RandomForestRegressor(n_trees, n_jobs=-1)],
            most_rows=100_000,
        ),
    }


def _either_way(make: Callable[..., Any]) -> list[Any]:
    """Threads slow these down on small tables."""
    return [make(n_jobs=1), make(n_jobs=-1)]


def features_for(table: Table) -> dict[str, Feature]:
    is_array, (n_rows, n_columns) = isinstance(table.X, np.ndarray), table.X.shape
    features = _trees(table)
    if not (is_array and np.isnan(table.X).any()):
        features |= _linear(table) | (_smooth() if is_array and n_columns <= 10 else {})
    return {name: one for name, one in features.items() if n_rows <= one.most_rows}
