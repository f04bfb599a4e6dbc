"""Each estimator and command, beside the script that a user would write without jaxreg."""

import re
from pathlib import Path
from typing import NamedTuple

from bench.sweep.commands import AMES, SCRIPT

Words = tuple[str, ...]  # what follows `python`; ROWS stands for the table's number of rows
ROWS = "<rows>"


class Case(NamedTuple):
    ours: Words
    peer: Words
    peer_name: str
    limits: tuple[float, float] = 2, 1.2  # our time over the peer's, on first and on later runs
    preparations: tuple[Words, ...] = ()  # run once, and not timed
    is_long: bool = False  # whether one turn must do


_SCIKIT_LEARN = {
    "ensemble": "BaggingRegressor RandomForestRegressor StackingRegressor",
    "linear_model": "ElasticNet ElasticNetCV HuberRegressor Lasso LassoCV LinearRegression "
    "QuantileRegressor Ridge RidgeCV",
    "model_selection": "GridSearchCV",
    "neighbors": "KNeighborsRegressor",
    "tree": "DecisionTreeRegressor",
}
_MODULE_OF = {name: module for module, names in _SCIKIT_LEARN.items() for name in names.split()}
_READ = f"data = np.load('{ROWS}.npy'); X, y = data[:, :-1], data[:, -1]"


def _script(imports: str, work: str, n_columns: int | None = None) -> Words:
    """With `n_columns`, the work sees only the first few, standardised."""
    few = f"X = X[:, :{n_columns}]; X = (X - X.mean(0)) / X.std(0)" if n_columns else ""
    return "-c", "\n".join(["import numpy as np", imports, _READ, few, work])


def _classes(model: str) -> list[str]:
    return re.findall(r"\b([A-Z]\w+)\(", model)


def _ours(model: str, n_columns: int | None = None, imports: str = "") -> Words:
    imports += f"\nfrom jaxreg import {', '.join(_classes(model))}"
    return _script(imports, f"{model}.fit(X, y).predict(X)", n_columns)


def _beside(model: str, peer: str | None = None) -> Case:
    """One of ours and one of scikit-learn's, which by default is written in the same way."""
    peer = peer or model
    imports = "\n".join(f"from sklearn.{_MODULE_OF[name]} import {name}" for name in _classes(peer))
    script = _script(imports, f"{peer}.fit(X, y).predict(X)")
    return Case(_ours(model), script, " of ".join(_classes(peer)[:2]))


def _commands(model: str) -> dict[str, Case]:
    table, jaxreg = f"{ROWS}.csv", ("-m", "jaxreg")
    fit = *jaxreg, "fit", table, "--target", "target", "--model", model, "--out", "model.npz"
    predict = *jaxreg, "predict", "model.npz", table, "--out", "predicted.csv"
    peer_fit, peer_predict = ((SCRIPT, verb, table, model) for verb in ("fit", "predict"))
    return {
        f"fit-{model}": Case(fit, peer_fit, _SCRIPT_NAME),
        f"predict-{model}": Case(predict, peer_predict, _SCRIPT_NAME, preparations=(fit, peer_fit)),
    }


_SCRIPT_NAME = Path(SCRIPT).name
_TREE = "DecisionTreeRegressor(min_samples_split=20, min_samples_leaf=7, ccp_alpha=0.01)"
_MEMBERS = "[('plain', LinearRegression()), ('lasso', Lasso(0.02))]"
_CURVE = "b[0] * {}.exp(b[1] * x[0]) + b[2] * x[1]"

CASES: dict[str, Case] = {
    "LinearRegression": _beside("LinearRegression()"),
    "Ridge": _beside("Ridge()"),
    "Lasso": _beside("Lasso(0.02)"),
    "ElasticNet": _beside("ElasticNet(0.02)"),
    "RidgeCV": _beside("RidgeCV()", "RidgeCV(np.geomspace(1e-2, 1e4, 61))"),
    "LassoCV": _beside("LassoCV()"),
    "ElasticNetCV": _beside("ElasticNetCV()"),
    "RobustRegression": _beside("RobustRegression()", "HuberRegressor()"),
    "QuantileRegression": _beside("QuantileRegression()", "QuantileRegressor(alpha=0)"),
    "NonlinearRegression": Case(
        _ours(
            f"NonlinearRegression(lambda b, x: {_CURVE.format('jnp')}, np.ones(3) / 2)",
            n_columns=2,
            imports="import jax.numpy as jnp",
        ),
        _script(
            "from scipy.optimize import curve_fit",
            f"curve = lambda x, *b: {_CURVE.format('np')}\n"
            "curve(X.T, *curve_fit(curve, X.T, y, np.ones(3) / 2)[0])",
            n_columns=2,
        ),
        "SciPy's curve_fit",
    ),
    "neighbours": _beside(
        "KernelRegression('uniform', n_neighbors=30, degree=0)", "KNeighborsRegressor(30)"
    ),
    # statsmodels takes minutes to choose bandwidths, so the peer is a smoother that is tuned too.
    "KernelRegression": _beside(
        "KernelRegression()",
        "GridSearchCV(KNeighborsRegressor(), {'n_neighbors': [5, 10, 20, 40, 80]})",
    ),
    "Loess": Case(
        _ours("Loess(0.3, 1, 3)", n_columns=1),
        _script(
            "from statsmodels.nonparametric.smoothers_lowess import lowess",
            "lowess(y, X[:, 0], 0.3, return_sorted=False)",
            n_columns=1,
        ),
        "statsmodels' lowess",
    ),
    "RegressionTree": _beside("RegressionTree()", _TREE),
    "RegressionTreeCV": _beside(
        "RegressionTreeCV()",
        f"GridSearchCV({_TREE}, {{'ccp_alpha': np.geomspace(1e-4, 0.1, 10)}}, cv=10)",
    ),
    "BaggedTrees": _beside("BaggedTrees()", "RandomForestRegressor(n_jobs=-1)"),
    "Bagging": _beside("Bagging(Ridge())", "BaggingRegressor(Ridge(), 100, oob_score=True)"),
    "Stacking": _beside(
        f"Stacking({_MEMBERS})",
        f"StackingRegressor({_MEMBERS}, LinearRegression(positive=True), cv=10)",
    ),
    **_commands("linear"),
    **_commands("tree"),
    "compare": Case(
        ("-m", "jaxreg", "compare", "--example", "ames"),
        (SCRIPT, "compare", AMES),
        _SCRIPT_NAME,
        limits=(1 / 2, 1 / 4),
        is_long=True,
    ),
}
