"""Format 1's ensembles, its results of cross-validation, and its objects of scikit-learn."""

import numpy as np

from jaxreg.storage.documents import Document, Part
from jaxreg.storage.format_1.records import Migration, Old, as_estimator, as_part, renamed
from jaxreg.storage.schemas import scikit_learn


def _bagging(old: Old) -> Document:
    return {
        "members": old.estimators_,
        "out-of-bag curve": old.oob_curve_,
        "out-of-bag RMSE": old.oob_rmse_,
        "out-of-bag predictions": old.oob_prediction_,
        "quantiles of the out-of-bag errors": np.sort(old._residuals),
    }


def _stacking(old: Old) -> Document:
    fields = {"members": "named_estimators_", "shares": "weights_", "held-out RMSE": "cv_rmse_"}
    return renamed(old, fields)


def _of_scikit_learn(old: Old) -> Part:
    name = old.tag.removeprefix("sklearn.")
    settings = {setting: old.fields[setting] for setting in scikit_learn.SETTINGS[name]}
    fit = {key: old.fields.get(attribute) for key, attribute in scikit_learn.FITTED.items()}
    return Part(name, {"settings": settings, "fit": fit})


MIGRATIONS: dict[str, Migration] = {
    "estimators.Bagging": as_estimator(_bagging),
    "estimators.Stacking": as_estimator(_stacking),
    "ensemble.Bagged": as_part(
        "bagged fits",
        {
            "members": "models",
            "out-of-bag predictions": "oob_prediction",
            "out-of-bag curve": "oob_curve",
            "status": "status",
        },
    ),
    "ensemble.Stacked": as_part(
        "stacked fits",
        {
            "members": "models",
            "shares": "weights",
            "held-out predictions": "held_out",
            "status": "status",
        },
    ),
    "selection.CrossValidation": as_part(
        "cross-validation",
        {
            "held-out predictions": "predictions",
            "mean squared error": "mse",
            "standard error": "mse_se",
            "status": "status",
        },
    ),
    "selection.Influence": as_part(
        "influence", {"effects": "effect", "value": "value", "status": "status"}
    ),
    "selection.Tuned": as_part(
        "tuned settings",
        {
            "settings": "settings",
            "mean squared error": "mse",
            "history": "history",
            "status": "status",
        },
    ),
    **{f"sklearn.{name}": _of_scikit_learn for name in scikit_learn.SETTINGS},
}
