"""Bagging and stacking of any estimators."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter

from jaxreg._numerics.inputs import check_choice
from jaxreg.ensemble import stacking
from jaxreg.estimators import _columns
from jaxreg.estimators._base import Regressor, Training, check_integer
from jaxreg.estimators._columns import Coded
from jaxreg.estimators._design import UNSEEN
from jaxreg.estimators._folds import make_splits
from jaxreg.estimators._intervals import tails
from jaxreg.estimators._numeric_base import NumericRegressor
from jaxreg.estimators._out_of_bag import Tally, draw_seed, padded_groups, sample_counts
from jaxreg.estimators._runtime import in_float64, padded, raise_on_failure, training_size
from jaxreg.estimators._threads import map_in_order
from jaxreg.estimators._tree_base import TreeRegressor
from jaxreg.estimators._warnings import carried, on_resamples


class _Input(NamedTuple):
    """X as the user gave it, and read once for all members."""

    given: Any
    coded: Coded

    def for_model(self, model: Any, rows: Any = None) -> Any:
        columns, matrix = self.coded
        if columns.named and not isinstance(model, NumericRegressor | TreeRegressor):
            return self.given if rows is None else _safe_indexing(self.given, rows)
        matrix = matrix if rows is None else matrix[rows]
        return Coded(columns, matrix) if columns.named else matrix


def _training_input(X: Any, training: Training) -> _Input:
    """Each member forgets the labels of weight 0 in its own way, so they are kept here."""
    has_all_labels = training.weights.all()
    return _Input(X, Coded(*(training[:2] if has_all_labels else _columns.learn(X))))


def _fit(model: Any, X: _Input, training: Training, counts: np.ndarray) -> Any:
    """As if it saw each row `counts` times. Weights keep one shape of X."""
    if isinstance(model, Regressor) or has_fit_parameter(model, "sample_weight"):
        return model.fit(X.for_model(model), training.y, sample_weight=counts * training.weights)
    if np.ptp(training.weights[training.weights > 0]) > 0:
        raise ValueError(f"{type(model).__name__} takes no sample_weight. Leave it out.")
    rows = np.repeat(np.arange(len(counts)), counts * (training.weights > 0))
    return model.fit(X.for_model(model, rows), training.y[rows])


def _predicted(model: Any, X: _Input, rows: np.ndarray) -> np.ndarray:
    return np.ravel(model.predict(X.for_model(model, rows)))


def blend(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    size = training_size(len(y))
    shares, status = stacking.blend(*(padded(values, size) for values in (predictions, y, weights)))
    raise_on_failure(status)
    return np.array(shares)


class Bagging(Regressor):
    """The average of copies of `estimator` fitted to bootstrap samples.

    `fit(X, y, groups=...)` draws whole groups, for rows that are not independent.

    Attributes:
        estimators_: The members.
        oob_prediction_, oob_rmse_, oob_curve_: As in `BaggedTrees`.
    """

    def __init__(
        self,
        estimator: Any,
        n_estimators: int = 100,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        n_members, seed = (
            check_integer("n_estimators", self.n_estimators, 1),
            draw_seed(self.random_state),
        )
        training = self._check_training(X, y, sample_weight)
        n_rows, tally = len(training.y), Tally(training.y, training.weights)
        X, groups = _training_input(X, training), padded_groups(groups, n_rows)
        seeded = [
            name for name in self.estimator.get_params() if name.split("__")[-1] == "random_state"
        ]

        def fit_member(number: int) -> tuple[Any, np.ndarray, np.ndarray]:
            counts = np.asarray(sample_counts(seed, np.int32(number), tally.weights, groups))
            member = clone(self.estimator).set_params(**dict.fromkeys(seeded, int(seed + number)))
            member = _fit(member, X, training, counts[:n_rows])
            predictions, unseen = np.zeros(len(counts)), np.flatnonzero(counts[:n_rows] == 0)
            if len(unseen):
                predictions[unseen] = _predicted(member, X, unseen)
            return member, predictions[None], counts[None] == 0

        members = []
        with on_resamples():
            for member, *out_of_bag in map_in_order(
                carried(fit_member), range(n_members), self.n_jobs
            ):
                members.append(member)
                tally.add(*out_of_bag)
        self.estimators_ = members
        tally.write_to(self)
        residuals = training.y - self.oob_prediction_
        self._residuals = residuals[(training.weights > 0) & ~np.isnan(residuals)]
        self._remember(training.columns)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return reduce(np.add, self._each(X)) / len(self.estimators_)

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "prediction") -> np.ndarray:
        """The members' percentiles ("confidence"), or the mean plus the out-of-bag errors'."""
        check_choice("kind", kind, ("prediction", "confidence"))
        if kind == "confidence":
            return np.quantile(list(self._each(X)), tails(level), axis=0).T
        predicted = self.predict(X)
        if not len(self._residuals):
            raise ValueError("No row was ever out of bag. Fit more members, or to more rows.")
        return predicted[:, None] + np.quantile(self._residuals, tails(level))

    def _each(self, X: Any) -> Iterator[np.ndarray]:
        self._check_fitted()
        unseen = np.nan if get_tags(self).input_tags.allow_nan else UNSEEN
        # This warns of labels that no member saw. Each member then treats them in its own way.
        coded = Coded(self._columns, self._columns.encode(X, type(self).__name__, unseen))
        codes = coded.matrix[:, [bool(column.levels) for column in self._columns.items]]
        are_known = np.all(codes >= 0)

        def of_member(model: Any) -> np.ndarray:
            return np.ravel(model.predict(_Input(X, coded).for_model(model) if are_known else X))

        with on_resamples():
            yield from map_in_order(carried(of_member), self.estimators_, self.n_jobs)


class Stacking(Regressor):
    """A weighted mean of estimators, with the weights that fit their out-of-fold predictions best.

    Args:
        estimators: A list of estimators or of (name, estimator) pairs, or a dict.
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
        members = self._named().values()
        tags.input_tags.allow_nan = all(get_tags(one).input_tags.allow_nan for one in members)
        return tags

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
        named, training = self._named(), self._check_training(X, y, sample_weight)
        _, matrix, y, weights, _ = training
        splits = make_splits(self.cv, self.random_state, matrix, y, weights, groups)
        X = _training_input(X, training)
        members = {
            name: _fit(clone(one), X, training, np.ones(len(y), int)) for name, one in named.items()
        }

        def held_out(estimator: Any) -> np.ndarray:
            parts = []
            for train, test in splits:
                model = _fit(clone(estimator), X, training, np.bincount(train, minlength=len(y)))
                parts.append(_predicted(model, X, test))
            return np.concatenate(parts)

        with on_resamples():
            predictions = np.column_stack([held_out(estimator) for estimator in named.values()])
        rows = np.concatenate([test for _, test in splits])
        self.weights_ = blend(predictions, y[rows], weights[rows])
        self.cv_rmse_ = np.average((y[rows, None] - predictions) ** 2, 0, weights[rows]) ** 0.5
        self.named_estimators_, self.estimators_ = members, list(members.values())
        self._remember(training.columns)
        return self

    def predict(self, X: Any) -> np.ndarray:
        self._check_fitted()
        pairs = zip(self.weights_, self.estimators_, strict=True)
        return reduce(
            np.add, (share * np.ravel(one.predict(X)) for share, one in pairs if share > 0)
        )
