"""Nonlinear models: the parameters, their covariances, and the name of the user's function."""

from typing import Any

import numpy as np

from jaxreg.linear.inference import COVARIANCES
from jaxreg.nonlinear import NonlinearFit
from jaxreg.nonlinear.parameters import Layout, OfVector, layout_of
from jaxreg.storage.documents import Document
from jaxreg.storage.schemas import estimator, inference
from jaxreg.storage.schemas.base import of_class, of_fields

_FIT = {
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


def _write(model: Any, writer: Any) -> Document:
    found, rows = model._by_covariance, model._rows
    if model._has_inference and rows is not None:
        found = {cov: model._of_every_curve(cov) for cov in COVARIANCES}
    return {
        "curve": model._fit,
        "dummies": estimator.write_dummies(model),
        "free": model._is_free,
        "loss": writer.write(model._loss, "loss"),
        "inference": inference.write(found),
        "rows": rows._asdict() if writer.rows and rows else None,
    }


def _restore(model: Any, document: Document) -> None:
    from jaxreg.estimators._nonlinear_inference import Rows

    model._design = estimator.read_dummies(model, document["dummies"])
    model._loss, model._is_free = document["loss"], document["free"]
    model._by_covariance = inference.read(document["inference"])
    model._rows = document["rows"] and Rows(**document["rows"])
    model._show(document["curve"])


SCHEMAS = {
    "nonlinear fit": of_fields(NonlinearFit, _FIT),
    "form of the parameters": of_class(
        Layout,
        lambda form, writer: {"zeros": writer.write(form.unravel(np.zeros(form.size)), "init")},
        lambda document: layout_of(document["zeros"]),
    ),
    "model of a vector": of_class(
        OfVector,
        lambda one, writer: {"model": writer.write(one.model, "model"), "form": one.layout},
        lambda document: OfVector(document["model"], document["form"]),
    ),
    "NonlinearRegression": estimator.schema("NonlinearRegression", _write, _restore),
}
