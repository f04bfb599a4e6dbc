"""What all estimators share: checked input, and the memory of their columns."""

from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted

from jaxreg.estimators import _columns
from jaxreg.estimators._columns import Columns


class Training(NamedTuple):
    columns: Columns
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray


class Regressor(RegressorMixin, BaseEstimator):
    _takes_many_targets = False

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Every `clone` asks twice, and reading a signature outlasts a small fit."""
        return super()._get_param_names()

    def _check_training(
        self, X: Any, y: Any, sample_weight: Any, unseen: float = np.nan
    ) -> Training:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        columns, matrix = _columns.learn(X)
        y = _row_values(y, "y", len(matrix), "Drop those rows.", self._takes_many_targets)
        weights = checked_weights(sample_weight, len(matrix))
        if not weights.all():
            columns, matrix = _columns.without_unused_levels(columns, matrix, weights > 0, unseen)
        return Training(columns, matrix, y, weights)

    def _remember(self, columns: Columns) -> None:
        """Called last in `fit`, so that a failed fit leaves the model as it was."""
        self._columns = columns
        self.n_features_in_ = len(columns.items)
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


def _row_values(values: Any, name: str, n_rows: int, remedy: str, many: bool = False) -> np.ndarray:
    try:
        if not (_columns.is_float_array(values) and values.ndim):
            values = check_array(
                values,
                dtype=np.float64,
                ensure_2d=False,
                ensure_all_finite=False,
                ensure_min_samples=0,
            )
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} must hold one number per row: {error}") from None
    if values.shape not in ((n_rows,), (n_rows, values.shape[-1] if many else 1)):
        raise ValueError(
            f"{name} has shape {values.shape}, but X has {n_rows} rows. Pass one value per row."
        )
    values = values if many or values.ndim == 1 else column_or_1d(values, warn=True)
    if not np.isfinite(values).all():
        bad = np.nonzero(~np.isfinite(values))[0]
        what = "NaN" if np.isnan(values[bad[0]]).any() else "infinity"
        raise ValueError(
            f"{name} contains {what} at row {bad[0]}; {len(bad)} of its values are not finite. "
            f"{remedy}"
        )
    return values


def checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _row_values(sample_weight, "sample_weight", n_rows, "Give those rows weight 0.")
    if (weights < 0).any():
        raise ValueError(
            f"sample_weight is negative at row {np.argmax(weights < 0)}. Give weights of 0 or more."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights
