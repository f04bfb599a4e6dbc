"""Small models of every kind, and all that a user can ask of them.

`python -m tests.saved_models` writes the files of the current format with their answers. Run under
a released commit, it adds what that commit's format still lacks. It overwrites nothing.
"""

import json
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import KFold

import jaxreg
from jaxreg import ensemble, linear, losses, selection
from jaxreg import estimators as est
from jaxreg.storage.files import VERSION

FOLDER = Path(__file__).parent / "saved"
k = np.arange(40)
FRAME = pd.DataFrame({"size": k % 13 * 0.5, "wood": np.array(["oak", "pine", "yew"])[k % 3]})
X = np.column_stack([k % 13 * 0.5, k % 7])
Y = np.exp(X[:, 0] / 4) + k % 3 + np.cos(k) / 3
KEY = jax.random.key(0)


def growth(params, x):
    return params["level"] + jnp.exp(params["rate"] * x[0])


def log_cosh(r):
    return jnp.logaddexp(r, -r)


START = {"level": 0, "rate": 0.1}
ESTIMATORS = {
    "least-squares": est.LinearRegression(),
    "lasso": est.LassoCV(alphas=5),
    "robust": est.RobustRegression(),
    "nonlinear": est.NonlinearRegression(growth, START),
    "kernel": est.KernelRegression(bandwidth=2.0, robust="bisquare", robust_iterations=1),
    "tree": est.RegressionTreeCV(min_samples_split=8, cv=3),
    "bagged-trees": est.BaggedTrees(3, random_state=0),
    "ensembles": est.Stacking([est.Bagging(est.Ridge(), 2, 0), est.Lasso(0.1)], cv=2),
    "ridge": est.RidgeCV([0.1, 1, 10], cv=KFold(3), bounds={"size": (0, np.inf)}),
    "elastic-net": est.ElasticNet(0.1),
    "elastic-net-cv": est.ElasticNetCV(alphas=5, random_state=np.random.RandomState(0)),
    "quantile": est.QuantileRegression(0.47),
    "own-loss": est.RobustRegression(log_cosh),
    "through-the-origin": est.LinearRegression(fit_intercept=False),
    "nonlinear-curves": est.NonlinearRegression(growth, START, fixed=["level"]),
    "loess": est.Loess(1, degree=1),
    "single-tree": est.RegressionTree(min_samples_split=8),
    "bagging": est.Bagging(est.LinearRegression(), 3, 0),
    "baseline": est.Stacking({"mean": DummyRegressor(), "line": est.LinearRegression()}, cv=2),
}
CORE = {
    "core-linear": lambda: ensemble.bag(KEY, linear.fit, X, Y, n_models=2),
    "core-nonlinear": lambda: jaxreg.nonlinear.fit(growth, START, X, Y),
    "core-kernel": lambda: jaxreg.kernel.loess(X, Y),
    "core-tree": lambda: jaxreg.tree.fit(X, Y, min_samples_split=8),
    "core-path": lambda: linear.path(X, Y, alphas=[1, 0.1]),
    "core-inference": lambda: linear.infer(linear.fit(X, Y), X, Y, cov="HC2"),
    "core-stack": lambda: ensemble.stack([linear.fit], X, Y, k % 2),
    "core-validation": lambda: selection.cross_validate(linear.fit, X, Y, k % 2),
    "core-influence": lambda: selection.influence(linear.fit, X, Y, X[:3]),
    "core-loss": lambda: losses.Huber(2.0),
}


def fitted(name):
    if name in CORE:
        return CORE[name]()
    y = np.column_stack([Y, 2 * Y]) if name == "nonlinear-curves" else Y
    return clone(ESTIMATORS[name]).fit(FRAME, y)


def functions_for(name):
    return {"nonlinear": {"model": growth}, "own": {"loss": log_cosh}}.get(
        name.removeprefix("core-").split("-")[0], {}
    )


def predictions(name, model):
    """What the `.txt` beside a file holds."""
    if name in CORE:
        return np.asarray(model.predict(X[:5]))
    parts = [model.predict(FRAME[:5])]
    if hasattr(model, "predict_interval"):
        parts.append(model.predict_interval(FRAME[:5]).ravel())
    return np.concatenate(parts)


_OF_CORE_FITS = """coef intercept scale collinear alphas status params objective converged
stationarity unidentified bandwidth robust_weights n_leaves gains oob_prediction oob_rmse oob_curve
weights held_out covariance se sigma leverage loo_residuals predictions mse mse_se effect value
threshold"""


def questions(model):
    """Each public method with its arguments, and each attribute, as a function by name."""
    is_estimator = hasattr(model, "get_params")
    rows = FRAME[:5] if is_estimator else X[:5]
    calls = {
        "predict": [(rows,)],
        "score": [(FRAME, Y)] * (not hasattr(model, "curve")),
        "predict_interval": [(rows, 0.8)],
        "summary": [(cov,) for cov in ("classical", "HC0", "HC1", "HC2", "HC3")],
        "predict_quantiles": [(rows, [0.1, 0.5])],
        "curve": [(1,)],
        "prune": [(0.1,)],
        **{name: [(rows,)] for name in ("predict_slope", "apply", "interval", "jacobian", "local")},
        **{name: [()] for name in ("diagnostics", "loo_error", "loo_predictions", "noise")},
        **{name: [()] for name in ("export_text", "get_depth", "get_n_leaves")},
        "oob_permutation_importance": [()],
        "standard_error_at": [(rows,)],
    }
    found = {
        f"{name} {number}": lambda name=name, given=given: getattr(model, name)(*given)
        for name, each in calls.items()
        if hasattr(model, name)
        for number, given in enumerate(each)
    }
    names = [name for name in dir(model) if name[-1] == "_" != name[0]] if is_estimator else []
    names += [name for name in _OF_CORE_FITS.split() if not is_estimator and hasattr(model, name)]
    return found | {name: lambda name=name: getattr(model, name) for name in names}


def answers(model):
    """All of them as JSON, with None where the model refuses."""

    def answer(question):
        try:
            return plain(question())
        except (AttributeError, ValueError):
            return None

    with warnings.catch_warnings(action="ignore"):
        return {name: answer(question) for name, question in questions(model).items()}


def plain(value):
    if hasattr(value, "predict"):  # a member, a pruned tree or one of many curves
        rows = FRAME[:5] if hasattr(value, "get_params") else np.array([[1.0, 0.0], [5.0, 2.0]])
        extra = [value.summary()] if hasattr(value, "curve") else []
        with jax.enable_x64(True):  # `tree_` is the core's, and follows JAX's mode.
            return plain([value.predict(rows), *extra])
    if isinstance(value, est.Summary):
        fields = ["estimate", "se", "p_value", "covariance", "sigma", "df_resid", "r2", "aic"]
        fields += ["f_statistic"] * (value.cov == "classical")
        return {name: plain(getattr(value, name)) for name in fields}
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("list"))
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "toarray"):
        return value.toarray().tolist()
    if hasattr(value, "sigma"):
        return plain([value.sigma, value.df])
    return np.asarray(value).tolist()


def file_of(name, version):
    """The first files of format 1 have a folder to themselves."""
    first = FOLDER / f"format-{version}" / f"{name}.npz"
    return first if first.exists() else FOLDER / "every-answer" / first.parent.name / first.name


def answers_of(name, version):
    return FOLDER / "every-answer" / f"format-{version}" / f"{name}.json"


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for name in ESTIMATORS | CORE:
        file, known = file_of(name, VERSION), answers_of(name, VERSION)
        known.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            jaxreg.save(fitted(name), file)
        if not known.exists():
            known.write_text(json.dumps(answers(jaxreg.load(file, **functions_for(name)))) + "\n")
