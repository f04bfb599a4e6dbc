"""Format 1's losses, and its linear and nonlinear models."""

from functools import partial

import numpy as np

from jaxreg.storage.documents import Document, Part
from jaxreg.storage.format_1 import records
from jaxreg.storage.format_1.records import Migration, Old, as_estimator, as_part, renamed

_FIT = {
    "coefficients": "coef",
    "centre": "origin",
    "prediction at the centre": "level",
    "scale": "scale",
    "collinear": "collinear",
    "rank": "rank",
    "iterations": "n_iter",
    "status": "status",
}
_RESULTS = {
    "duality gap": "dual_gap_",
    "alpha": "alpha_",
    "alphas": "alphas_",
    "alphas of the curve": "path_alphas_",
    "error": "cv_error_",
    "standard error": "cv_error_se_",
    "l1 ratio": "l1_ratio_",
    "error by fold": "mse_path_",
    "coefficient path": "coef_path_",
    "column deviations": "column_sd_",
    "best score": "best_score_",
    "leave-one-out errors": "cv_results_",
}
_INFERENCE = {
    "covariance": "covariance",
    "standard errors": "se",
    "residual standard error": "sigma",
    "residual degrees of freedom": "df_resid",
    "rank": "rank",
    "residual sum of squares": "rss",
    "total sum of squares": "tss",
    "log likelihood": "log_likelihood",
    "centre": "origin",
    "root of the covariance about the centre": "variance_root",
    "residuals": "residuals",
    "leverage": "leverage",
    "leave-one-out residuals": "loo_residuals",
}
_CURVE = {
    "parameters": "theta",
    "form": "layout",
    "model": "model",
    "number of columns": "n_columns",
    "scale": "scale",
    "objective": "objective",
    "stationarity": "stationarity",
    "unidentified": "unidentified",
    "iterations": "n_iter",
    "status": "status",
}
_HINGED = "losses.Absolute", "losses.Quantile", "losses.EpsilonInsensitive"


def _linear(old: Old) -> Document:
    return (
        renamed(old._fit, _FIT)
        | {name: old.fields.get(attribute) for name, attribute in _RESULTS.items()}
        | {
            "dummies": records.dummies(old),
            "assigned": {"coefficients": old.coef_, "intercept": old.intercept_},
            "statistics": _statistics(old) if old.fields.get("_kept") else None,
        }
    )


def _statistics(old: Old) -> Document:
    """Format 1 kept the rows, from which the loaded model finds its statistics on demand."""
    X, Y, weights = old._kept
    X = records.kept_matrix(X)
    return {
        "loss": old.fields.get("_loss", Part("squared loss", {})),
        "has intercept": bool(old.fit_intercept),
        "inference": None,
        "singular values": None,
        "rows": None if X is None else {"X": X, "y": Y[:, 0], "weights": weights},
    }


def _kept_weights(old: Old) -> np.ndarray | None:
    return old._kept[2] if old.fields.get("_kept") else None


def _inference(old: Old) -> Part:
    """It had no F statistic, and did not say which covariance it held."""
    added = {"F": np.nan * old.rss, "status": np.zeros(np.shape(old.rss), np.int32)}
    return Part("linear inference", renamed(old, _INFERENCE) | added)


def _nonlinear(old: Old) -> Document:
    theta, data = old._fit.theta, old._data
    l1, l2, lower, upper = (
        values if theta.ndim == 2 else np.atleast_2d(values)[0]
        for values in map(partial(getattr, old._penalty), ("l1", "l2", "lower", "upper"))
    )
    is_hinged = isinstance(old._loss, Old) and old._loss.tag in _HINGED
    return {
        "curve": old._fit,
        "dummies": records.dummies(old),
        "free": ((theta != 0) | (l1 == 0)) & (theta > lower) & (theta < upper),
        "loss": None if is_hinged or l1.any() or l2.any() else old._loss,
        "inference": None,
        "rows": {"X": data.X, "y": data.y, "weights": data.weights},
    }


MIGRATIONS: dict[str, Migration] = {
    "losses.Squared": as_part("squared loss", {}),
    "losses.Absolute": as_part("absolute loss", {}),
    "losses.Huber": as_part("Huber loss", {"threshold": "threshold"}),
    "losses.Bisquare": as_part("bisquare loss", {"threshold": "threshold"}),
    "losses.Quantile": as_part("quantile loss", {"quantile": "quantile"}),
    "losses.EpsilonInsensitive": as_part("epsilon-insensitive loss", {"epsilon": "epsilon"}),
    "losses.OwnLoss": as_part("own loss", {"function": "function"}),
    "linear.LinearFit": as_part("linear fit", _FIT),
    "linear.Path": as_part("linear path", _FIT | {"alphas": "alphas"}),
    "linear.Inference": _inference,
    "nonlinear.NonlinearFit": as_part("nonlinear fit", _CURVE),
    "estimators.NonlinearRegression": as_estimator(_nonlinear, lambda old: old._data.weights),
    **{
        f"estimators.{name}": as_estimator(_linear, _kept_weights)
        for name in (
            *("LinearRegression", "RobustRegression", "QuantileRegression"),
            *("Ridge", "Lasso", "ElasticNet", "RidgeCV", "LassoCV", "ElasticNetCV"),
        )
    },
}
