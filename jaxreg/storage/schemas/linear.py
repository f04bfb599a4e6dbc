"""Linear models: coefficients, their covariances, and the curve that chose a penalty."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from jaxreg import linear
from jaxreg.linear.fitting import single_target
from jaxreg.linear.inference import COVARIANCES
from jaxreg.linear.scaling import is_wide
from jaxreg.storage.documents import Document
from jaxreg.storage.schemas import estimator, inference
from jaxreg.storage.schemas.base import Schema, attributes, described, of_fields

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
_GAP = {"duality gap": "dual_gap_"}
_CURVE = {
    "alpha": "alpha_",
    "alphas": "alphas_",
    "alphas of the curve": "path_alphas_",
    "error": "cv_error_",
    "standard error": "cv_error_se_",
}
_PATH = {
    "l1 ratio": "l1_ratio_",
    "error by fold": "mse_path_",
    "coefficient path": "coef_path_",
    "column deviations": "column_sd_",
}
_RIDGE_CURVE = _CURVE | {"best score": "best_score_", "leave-one-out errors": "cv_results_"}


def _write(results: dict[str, str], model: Any, _: Any) -> Document:
    fit, assigned = model._fit, None
    is_as_fitted = np.array_equal(model.coef_, fit.coef) and np.all(
        model.intercept_ == fit.intercept
    )
    if not is_as_fitted:  # scikit-learn's users may assign to these.
        assigned = {"coefficients": model.coef_, "intercept": model.intercept_}
    found = {name: getattr(model, attribute, None) for name, attribute in results.items()}
    dummies = estimator.write_dummies(model)
    return described(fit, _FIT) | {"dummies": dummies, "assigned": assigned} | found


def _restore(results: dict[str, str], model: Any, document: Document) -> None:
    fit = linear.LinearFit(**attributes(document, _FIT))
    model._set_fit(estimator.read_dummies(model, document["dummies"]), fit)
    if assigned := document["assigned"]:
        model.coef_, model.intercept_ = assigned["coefficients"], assigned["intercept"]
    estimator.set_present(model, **attributes(document, results))


def _write_with_inference(model: Any, writer: Any) -> Document:
    document, known = _write({}, model, writer), model._statistics
    if known is None:
        return document | {"statistics": None}
    # A wide fit has no degrees of freedom left, so its covariances would be vast tables of NaN.
    if known.kept is not None and not is_wide(known.kept.shape):
        # What fails, as after an edit of X, gives its error again when the loaded model is asked.
        with suppress(ValueError):
            for cov in COVARIANCES:
                model._inference(cov)
        getattr(model, "singular_", None)
    rows = known.rows("Saving with rows=True") if writer.rows and known.kept else None
    statistics = {
        "loss": writer.write(known.loss, "loss"),
        "has intercept": known.intercept,
        "inference": inference.write(known.by_covariance),
        "singular values": known.known_singular_values,
        "rows": rows and {"X": rows.X, "y": rows.Y[:, 0], "weights": rows.weights},
    }
    return document | {"statistics": statistics}


def _restore_with_inference(model: Any, document: Document) -> None:
    from jaxreg.estimators._host_rows import HostRows
    from jaxreg.estimators._linear_statistics import Statistics

    _restore({}, model, document)
    model._statistics, fit = None, model._fit
    if (saved := document["statistics"]) is None:
        return
    known = Statistics(
        fit if fit.coef.ndim == 1 else single_target(fit),
        saved["loss"],
        saved["has intercept"],
        by_covariance=inference.read(saved["inference"]),
        known_singular_values=saved["singular values"],
    )
    if rows := saved["rows"]:
        known.kept = HostRows(rows["X"], rows["y"][:, None], rows["weights"])
    model._statistics = known


def _with_results(name: str, results: dict[str, str]) -> Schema:
    return estimator.schema(name, partial(_write, results), partial(_restore, results))


SCHEMAS = {
    "linear fit": of_fields(linear.LinearFit, _FIT),
    "linear path": of_fields(linear.Path, _FIT | {"alphas": "alphas"}),
    "linear inference": of_fields(
        linear.Inference, inference.BY_COVARIANCE | inference.OF_THE_FIT | inference.BY_ROW
    ),
    **{
        name: estimator.schema(name, _write_with_inference, _restore_with_inference)
        for name in ("LinearRegression", "RobustRegression")
    },
    **{
        name: _with_results(name, results)
        for name, results in {
            "Ridge": {},
            "QuantileRegression": {},
            "Lasso": _GAP,
            "ElasticNet": _GAP,
            "RidgeCV": _RIDGE_CURVE,
            "LassoCV": _GAP | _CURVE | _PATH,
            "ElasticNetCV": _GAP | _CURVE | _PATH,
        }.items()
    },
}
