"""Ensembles, and the results of cross-validation and tuning."""

from typing import Any

from jaxreg import ensemble, selection
from jaxreg.storage.documents import Document
from jaxreg.storage.schemas import estimator
from jaxreg.storage.schemas.base import attributes, described, of_fields

_BAGGING = {
    "members": "estimators_",
    "out-of-bag curve": "oob_curve_",
    "out-of-bag RMSE": "oob_rmse_",
    "quantiles of the out-of-bag errors": "_error_quantiles",
}
_STACKING = {"members": "named_estimators_", "shares": "weights_", "held-out RMSE": "cv_rmse_"}


def _write_bagging(model: Any, writer: Any) -> Document:
    by_row = {"out-of-bag predictions": writer.per_row(model, "oob_prediction_")}
    return described(model, _BAGGING) | by_row


def _restore_bagging(model: Any, document: Document) -> None:
    by_row = document["out-of-bag predictions"]
    estimator.set_present(model, **attributes(document, _BAGGING), oob_prediction_=by_row)


def _restore_stacking(model: Any, document: Document) -> None:
    members = list(document["members"].values())
    estimator.set_present(model, **attributes(document, _STACKING), estimators_=members)


SCHEMAS = {
    "bagged fits": of_fields(
        ensemble.Bagged,
        {
            "members": "models",
            "out-of-bag predictions": "oob_prediction",
            "out-of-bag curve": "oob_curve",
            "status": "status",
        },
    ),
    "stacked fits": of_fields(
        ensemble.Stacked,
        {
            "members": "models",
            "shares": "weights",
            "held-out predictions": "held_out",
            "status": "status",
        },
    ),
    "cross-validation": of_fields(
        selection.CrossValidation,
        {
            "held-out predictions": "predictions",
            "mean squared error": "mse",
            "standard error": "mse_se",
            "status": "status",
        },
    ),
    "influence": of_fields(
        selection.Influence, {"effects": "effect", "value": "value", "status": "status"}
    ),
    "tuned settings": of_fields(
        selection.Tuned,
        {
            "settings": "settings",
            "mean squared error": "mse",
            "history": "history",
            "status": "status",
        },
    ),
    "Bagging": estimator.schema("Bagging", _write_bagging, _restore_bagging),
    "Stacking": estimator.schema(
        "Stacking", lambda model, _: described(model, _STACKING), _restore_stacking
    ),
}
