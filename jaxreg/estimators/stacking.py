"""Stacking of any estimators."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from jaxreg.estimators import _members
from jaxreg.estimators._base import Regressor
from jaxreg.estimators._blending import blend
from jaxreg.estimators._folds import make_splits
from jaxreg.estimators._kept_rows import keeping_no_rows
from jaxreg.estimators._runtime import in_float64
from jaxreg.estimators._warnings import (
    SimilarLevelWarning,
    UnseenLevelWarning,
    gathered,
    on_resamples,
)


class Stacking(Regressor):
    """A weighted mean of estimators, with the weights that fit their out-of-fold predictions best.

    `fit(X, y, groups=...)` holds out whole groups, and passes them on to members that take them.

    Args:
        estimators: A list of estimators or of (name, estimator) pairs, or a dict. A member without
            a name goes by that of its class. `set_params` takes `name` and `name__setting`.
        cv: A number of shuffled folds, a splitter, or (train, test) pairs.

    Attributes:
        weights_: Not negative, with a sum of 1. A weight of 0 shows that a model adds nothing.
        estimators_, named_estimators_: The members, fitted to all rows.
        cv_rmse_: Each member's out-of-fold error.
    """

    def __init__(self, estimators: Any, cv: Any = 10, random_state: Any = 0) -> None:
        self.estimators = estimators
        self.cv = cv
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = all(map(_members.takes_gaps, self._named().values()))
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings and, if `deep`, each member by name and its own as `name__setting`."""
        settings = super().get_params(deep=False)
        for name, member in self._settable().items() if deep else ():
            settings[name] = member
            settings |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return settings

    def set_params(self, **params: Any) -> Self:
        self.estimators = params.pop("estimators", self.estimators)
        if replaced := {name: params.pop(name) for name in self._settable() if name in params}:
            self.estimators = list((self._named() | replaced).items())
        return super().set_params(**params)

    def _settable(self) -> dict[str, Any]:
        """scikit-learn leaves it to `fit` to refuse invalid settings."""
        with suppress(TypeError, ValueError):
            own = self._get_param_names()
            return {str(name): one for name, one in self._named().items() if name not in own}
        return {}

    def _named(self) -> dict[str, Any]:
        given = self.estimators
        items = list(given.items() if isinstance(given, Mapping) else given)
        pairs = [one if isinstance(one, tuple) else (type(one).__name__, one) for one in items]
        if not pairs or not all(hasattr(pair[-1], "fit") for pair in pairs):
            raise ValueError("estimators must hold estimators, or (name, estimator) pairs.")
        counts = Counter(name for name, _ in pairs)
        return {
            name if counts[name] == 1 else f"{name}-{k}": one for k, (name, one) in enumerate(pairs)
        }

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        named, training = self._named(), self._check_training(X, y, sample_weight, groups)
        _, matrix, y, weights, groups = training
        splits = make_splits(self.cv, self.random_state, matrix, y, weights, groups)
        X = _members.training_input(X, training)

        def fitted(estimator: Any, rows: np.ndarray) -> Any:
            counts = np.bincount(rows, minlength=len(y))
            return _members.fit(clone(estimator), X, training, counts, counts * weights)

        def held_out(estimator: Any) -> np.ndarray:
            parts = [_members.predict(fitted(estimator, train), X, test) for train, test in splits]
            return np.concatenate(parts)

        with gathered(SimilarLevelWarning):
            members = {name: fitted(one, np.arange(len(y))) for name, one in named.items()}
            with on_resamples(), keeping_no_rows():
                predictions = np.column_stack([held_out(one) for one in named.values()])
        rows = np.concatenate([test for _, test in splits])
        self.weights_ = blend(predictions, y[rows], weights[rows])
        self.cv_rmse_ = np.average((y[rows, None] - predictions) ** 2, 0, weights[rows]) ** 0.5
        self.named_estimators_, self.estimators_ = members, list(members.values())
        self._remember(training.columns)
        return self

    def predict(self, X: Any) -> np.ndarray:
        queries = _members.query_input(X, self)
        pairs = zip(self.weights_, self.estimators_, strict=True)
        with gathered(UnseenLevelWarning):
            parts = (share * _members.predict(one, queries) for share, one in pairs if share > 0)
            return reduce(np.add, parts)
