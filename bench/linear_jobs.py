"""Jobs for the linear family."""

from functools import partial
from typing import Any

import numpy as np

from bench.data import linear
from bench.definitions import Contender, Data, Job, Work, fitting, model, rmse
from bench.external import in_own_python, in_r, test_rmse

N_ALPHAS, PATH_RATIO, QUANTILE = 100, 0.01, 0.75


def one_gram_pass(data: Data) -> Work:
    return Work(lambda: data.X.T @ data.X, lambda _: np.nan)


def path_alphas(data: Data) -> np.ndarray:
    top = np.abs((data.y - data.y.mean()) @ data.X).max() / len(data.y)
    return top * np.geomspace(1, PATH_RATIO, N_ALPHAS)


def last_objective(data: Data, coef: np.ndarray) -> float:
    """The lasso's objective at the path's last alpha."""
    return float(np.var(data.y - data.X @ coef) / 2 + path_alphas(data)[-1] * np.abs(coef).sum())


def our_path(data: Data) -> Work:
    import jax

    from jaxreg import linear as core

    jax.config.update("jax_enable_x64", True)
    return Work(
        lambda: np.asarray(core.path(data.X, data.y).coef),
        lambda coef: last_objective(data, coef[-1]),
    )


def sklearn_path(data: Data) -> Work:
    from sklearn.linear_model import lasso_path

    alphas = path_alphas(data)

    def run() -> np.ndarray:
        return lasso_path(data.X - data.X.mean(axis=0), data.y - data.y.mean(), alphas=alphas)[1]

    return Work(run, lambda coef: last_objective(data, coef[:, -1]))


def in_statsmodels(name: str, **settings: Any) -> Contender:
    def prepare(data: Data) -> Work:
        import statsmodels.api as sm

        X, X_test = sm.add_constant(data.X), sm.add_constant(data.X_test)
        return Work(
            lambda: getattr(sm, name)(data.y, X).fit(**settings),
            lambda fit: rmse(fit.predict(X_test), data.y_test),
        )

    return prepare


def ours(name: str, **settings: Any) -> Contender:
    return fitting(model(f"jaxreg.estimators.{name}", **settings))


def in_sklearn(name: str, **settings: Any) -> Contender:
    return fitting(model(f"sklearn.linear_model.{name}", **settings))


HEAVY_TAILS = partial(linear, 200_000, 20, 20, tails=3)
PREDICT = "cbind(1, x_test) %*% coef(model)"

JOBS = {
    "ols": Job(
        "Least squares, 500,000 x 100",
        partial(linear, 500_000, 100, 100),
        ours("LinearRegression"),
        {
            "scikit-learn": in_sklearn("LinearRegression"),
            "intelex": fitting(model("sklearnex.linear_model.LinearRegression")),
            "one X'X pass": one_gram_pass,
        },
        target={"scikit-learn": 8, "one X'X pass": 0.5},
        memory_target=("X", 0.5),
    ),
    "lasso-cv": Job(
        "Lasso, 100 penalties, 10 folds, 50,000 x 200",
        partial(linear, 50_000, 200, 30),
        ours("LassoCV", cv=10),
        {
            "scikit-learn": in_sklearn("LassoCV", cv=10, n_jobs=-1),
            "glmnet": in_r(
                "glmnet",
                "cv.glmnet(x, y, standardize = FALSE, lambda.min.ratio = 1e-3)",
                'predict(model, x_test, s = "lambda.min")',
                test_rmse,
            ),
        },
        target=10,
        memory_target=("X", 0.5),
    ),
    "lasso-wide": Job(
        "Lasso path, 500 x 10,000; the error is the last objective",
        partial(linear, 500, 10_000, 50),
        our_path,
        {
            "adelie": in_own_python(
                "adelie",
                "adelie.grpnet(x, adelie.glm.gaussian(y), early_exit=False, progress_bar=False, "
                "n_threads=cores)",
                "model.betas[-1].toarray()",
                last_objective,
            ),
            "glmnet": in_r(
                "glmnet",
                "glmnet(x, y, standardize = FALSE)",
                "model$beta[, ncol(model$beta)]",
                last_objective,
            ),
            "scikit-learn": sklearn_path,
        },
        target=1,
        memory_target=("X", 0.5),
    ),
    "huber": Job(
        "Huber fit, 200,000 x 20",
        HEAVY_TAILS,
        ours("RobustRegression"),
        {"statsmodels": in_statsmodels("RLM"), "rlm": in_r("MASS", "rlm(cbind(1, x), y)", PREDICT)},
        target=3,
        memory_target=("X", 0.5),
    ),
    "quantile": Job(
        "Quantile fit, 200,000 x 20",
        HEAVY_TAILS,
        ours("QuantileRegression", quantile=QUANTILE),
        {
            "statsmodels": in_statsmodels("QuantReg", q=QUANTILE),
            **{
                f"rq {method}": in_r(
                    "quantreg", f'rq.fit(cbind(1, x), y, {QUANTILE}, method = "{method}")', PREDICT
                )
                for method in ("fn", "pfn")
            },
        },
        target=3,
        memory_target=("X", 0.5),
    ),
    **{
        f"{name}-large": Job(
            f"{name.title()} fit, 500,000 x 100",
            partial(linear, 500_000, 100, 100, tails=3),
            ours(estimator),
            memory_target=("X", 0.5),
        )
        for name, estimator in (("huber", "RobustRegression"), ("quantile", "QuantileRegression"))
    },
    "ridge-cv": Job(
        "RidgeCV, 100,000 x 50",
        partial(linear, 100_000, 50, 50),
        ours("RidgeCV"),
        {"scikit-learn": in_sklearn("RidgeCV")},
    ),
    **{
        f"{name.lower()}-small": Job(
            f"{name}, 500 x 10",
            partial(linear, 500, 10, 5),
            ours(name),
            {"scikit-learn": in_sklearn(name)},
        )
        for name in ("LinearRegression", "LassoCV")
    },
}
