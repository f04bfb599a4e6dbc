"""Fit and ask the members of an ensemble, which may be jaxreg's or another library's."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from jaxreg._lazy import is_instance
from jaxreg.estimators import _columns
from jaxreg.estimators._base import Regressor, Training
from jaxreg.estimators._columns import Coded
from jaxreg.estimators._design import UNSEEN
from jaxreg.estimators._numeric_base import NumericRegressor
from jaxreg.estimators._warnings import SimilarLevelWarning, gathered


class Input(NamedTuple):
    """X as the user gave it, and read once for all members."""

    given: Any
    coded: Coded | None  # None if each member must read it for itself

    def for_model(self, model: Any, rows: np.ndarray | None = None) -> Any:
        """X or some `rows` of it, in the form that `model` takes."""
        takes_codes = isinstance(model, NumericRegressor) or is_instance(
            model, "jaxreg.estimators._tree_base", "TreeRegressor"
        )
        if self.coded is None or (self.coded.columns.named and not takes_codes):
            return self.given if rows is None else _safe_indexing(self.given, rows)
        matrix = self.coded.matrix if rows is None else self.coded.matrix[rows]
        return Coded(self.coded.columns, matrix) if takes_codes else matrix


def training_input(X: Any, training: Training) -> Input:
    if training.weights.all() or not training.columns.named:
        return Input(X, Coded(training.columns, training.X))
    # Each member forgets the labels of weight 0 in its own way, so they are kept here.
    with gathered(SimilarLevelWarning):
        return Input(X, Coded(*_columns.learn(X)))


def query_input(X: Any, ensemble: Regressor) -> Input:
    """This warns of labels that no member saw. Each member then treats them in its own way."""
    ensemble._check_fitted()
    columns, unseen = ensemble._columns, np.nan if takes_gaps(ensemble) else UNSEEN
    matrix = columns.encode(X, type(ensemble).__name__, unseen)
    are_known = np.all(matrix[:, [bool(column.levels) for column in columns.items]] >= 0)
    return Input(X, Coded(columns, matrix) if are_known else None)


def takes_gaps(model: Any) -> bool:
    return get_tags(model).input_tags.allow_nan


def fit(model: Any, X: Input, training: Training, counts: np.ndarray, weights: np.ndarray) -> Any:
    """Fit to a resample that holds each row `counts` times, with these `weights` in all.

    jaxreg's models get every row, so that all resamples share a program. Weight 0 does not hide a
    row from other libraries' models, so they get only their own rows.
    """
    rows, weight_name = None, _fit_argument(model, "sample_weight")
    # Under metadata routing a wrapper refuses what its parts have not asked for, and the user had
    # no reason to let them ask for weights that are only a resample's counts.
    is_wrapper = not _has_own_argument(model, "sample_weight")
    if is_wrapper and _is_routing_on() and np.isin(training.weights, (0, 1)).all():
        weight_name = None
    if not isinstance(model, Regressor):
        rows = np.flatnonzero(weights > 0)
        if weight_name is None:
            if np.ptp(training.weights[training.weights > 0]) > 0:
                raise ValueError(f"{type(model).__name__} takes no sample_weight. Leave it out.")
            rows = np.repeat(rows, counts[rows])
    chosen, arguments = slice(None) if rows is None else rows, {}
    if weight_name and (weights[chosen] != 1).any():
        arguments[weight_name] = weights[chosen]
    # A resample of a single group has none to hold out.
    has_groups = training.groups is not None and np.ptp(training.groups[weights > 0]) > 0
    if has_groups and (groups_name := _fit_argument(model, "groups")):
        arguments[groups_name] = np.asarray(training.groups)[chosen]
    model.fit(X.for_model(model, rows), training.y[chosen], **arguments)
    return model


def predict(model: Any, X: Input, rows: np.ndarray | None = None) -> np.ndarray:
    return np.ravel(model.predict(X.for_model(model, rows)))


def _is_routing_on() -> bool:
    return bool(sklearn.get_config()["enable_metadata_routing"])


def _has_own_argument(model: Any, name: str) -> bool:
    if isinstance(model, Regressor):
        return _class_has_argument(type(model), name)
    return has_fit_parameter(model, name)


# Reading a signature is a tenth of a small fit.
_class_has_argument: Callable[[type, str], bool] = cache(has_fit_parameter)


def _fit_argument(model: Any, name: str) -> str | None:
    """The keyword by which `model.fit` takes "sample_weight" or "groups", if it does."""
    if _has_own_argument(model, name):
        return name
    if _is_routing_on() and name == "groups":
        return name if get_routing_for_object(model).consumes("fit", [name]) else None
    if is_instance(model, "sklearn.pipeline", "Pipeline"):
        step, last = model.steps[-1]
        inner = _fit_argument(last, name)
        # With metadata routing, each step asks for what it wants by its plain name.
        return inner if inner is None or _is_routing_on() else f"{step}__{inner}"
    transforms_y = is_instance(model, "sklearn.compose", "TransformedTargetRegressor")
    if transforms_y and model.regressor is not None:
        return _fit_argument(model.regressor, name)
    if hasattr(model, "refit") and hasattr(model, "estimator"):  # a search, such as GridSearchCV
        from sklearn.model_selection import check_cv

        if name == "groups" and check_cv(model.cv).get_metadata_routing().consumes("split", [name]):
            return name
        inner = _fit_argument(model.estimator, name)
        return None if inner == "groups" else inner
    return None
