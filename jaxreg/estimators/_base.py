"""What all estimators share: checked input, and the memory of their columns."""

from dataclasses import replace
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils.validation import check_is_fitted

from jaxreg._numerics.inputs import refuse_misaligned
from jaxreg.estimators import _columns
from jaxreg.estimators._columns import Coded, Columns
from jaxreg.estimators._row_values import (
    checked_groups,
    checked_target,
    checked_weights,
)
from jaxreg.estimators._warnings import warn


class Training(NamedTuple):
    columns: Columns
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None  # numbers from 0


class Regressor(RegressorMixin, BaseEstimator):
    _takes_many_targets = False

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Every `clone` asks twice, and reading a signature outlasts a small fit."""
        return super()._get_param_names()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2: one less the weighted squared error of `predict(X)` over that of the mean of y."""
        refuse_misaligned(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        y = checked_target(y, len(predicted), many=True)
        return _r_squared(y, predicted, checked_weights(sample_weight, len(predicted)))

    def _check_training(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None, unseen: float = np.nan
    ) -> Training:
        """A label that only rows of weight 0 carry gets the code `unseen`."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        refuse_misaligned(X=X, y=y, sample_weight=sample_weight, groups=groups)
        columns, matrix = _columns.learn(X)
        y = checked_target(y, len(matrix), many=self._takes_many_targets)
        weights = checked_weights(sample_weight, len(matrix))
        if sample_weight is not None:
            name, n_used = getattr(sample_weight, "name", None), np.count_nonzero(weights)
            columns = replace(
                columns,
                weight_name=name if isinstance(name, str) and name else None,
                mean_weight=float(weights.sum() / n_used),
            )
            if n_used < len(weights) and not (isinstance(X, Coded) and X.keeps_levels):
                columns, matrix = _columns.without_unused_levels(
                    columns, matrix, weights > 0, unseen
                )
        return Training(columns, matrix, y, weights, checked_groups(groups, len(matrix)))

    @property
    def _mean_weight(self) -> float:
        """The weight of a typical training row."""
        return self._columns.mean_weight

    def _relative_weights(self, sample_weight: Any, X: Any) -> np.ndarray | float:
        """New rows' weights over that of a typical training row, which they are like by default."""
        if sample_weight is None:
            return 1.0
        refuse_misaligned(X=X, sample_weight=sample_weight)
        return checked_weights(sample_weight, len(X)) / self._mean_weight

    def _remember(self, columns: Columns) -> None:
        """Called last in `fit`, so that a failed fit leaves the model as it was."""
        self._columns = columns
        self.n_features_in_, self.weight_name_ = len(columns.items), columns.weight_name
        self.__dict__.pop("feature_names_in_", None)
        if columns.named and all(isinstance(name, str) for name in columns.names):
            self.feature_names_in_ = np.array(columns.names, object)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # Gathering the tags would outlast a prediction.
            check_is_fitted(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_columns")


class ManyTargets:
    """Marks an estimator whose y may have several columns."""

    _takes_many_targets = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.target_tags.multi_output = True
        return tags


def _r_squared(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """scikit-learn's `r2_score`, whose module takes longer to import than a small fit does to run.

    It is the mean over the targets. A constant one scores 1 if it is matched exactly, and else 0.
    """
    y, predicted = y.reshape(len(y), -1), predicted.reshape(len(y), -1)
    if y.shape != predicted.shape:
        raise ValueError(
            f"y has {y.shape[1]} columns, but the model predicts {predicted.shape[1]}. "
            "Pass the targets that it was fitted to."
        )
    if not np.isfinite(predicted).all():
        raise ValueError("Some predictions are NaN or infinite. Score the other rows.")
    if len(y) < 2:
        warn("R^2 is not defined for fewer than two rows.", UndefinedMetricWarning)
        return np.nan
    rss = weights @ (y - predicted) ** 2
    tss = weights @ (y - np.average(y, 0, weights)) ** 2
    return float(1 - np.divide(rss, tss, out=np.sign(rss), where=tss > 0).mean())


def check_integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}={value!r} is invalid. Give an integer of {least} or more.")
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}={value!r} is invalid. Give True or False.")
    return bool(value)


def check_non_negative(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise ValueError(f"{name}={value!r} is invalid. Give a number of 0 or more.")
    return float(value)
