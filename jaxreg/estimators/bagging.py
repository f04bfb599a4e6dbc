"""Bagging of any estimator."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from jaxreg._numerics.inputs import check_choice
from jaxreg.estimators import _members, _out_of_bag
from jaxreg.estimators._base import Regressor, check_integer
from jaxreg.estimators._intervals import tails
from jaxreg.estimators._kept_rows import PerRow, keeping_no_rows
from jaxreg.estimators._runtime import in_float64
from jaxreg.estimators._threads import map_in_order
from jaxreg.estimators._warnings import SimilarLevelWarning, carried, gathered, on_resamples

_N_QUANTILES = 2001  # Steps of 0.05% hold the limits of every level from 0.1% to 99.9% in tenths.


class Bagging(Regressor):
    """The average of copies of `estimator` fitted to bootstrap samples.

    `fit(X, y, groups=...)` draws whole groups, for rows that are not independent, and passes the
    groups on to a member that takes them.

    Attributes:
        estimators_: The members. They keep training rows only if they predict from them.
        oob_prediction_, oob_rmse_, oob_curve_: As in `BaggedTrees`.
    """

    oob_prediction_ = PerRow()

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
        tags.input_tags.allow_nan = _members.takes_gaps(self.estimator)
        return tags

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        n_members = check_integer("n_estimators", self.n_estimators, 1)
        seed = _out_of_bag.draw_seed(self.random_state)
        training = self._check_training(X, y, sample_weight, groups)
        n_rows, X = len(training.y), _members.training_input(X, training)
        by_weight = _out_of_bag.needs_draws_by_weight(self.estimator)
        population = _out_of_bag.population(training.weights, training.groups, by_weight)
        seeded = [
            name for name in self.estimator.get_params() if name.split("__")[-1] == "random_state"
        ]

        def fit_member(number: int) -> tuple[Any, np.ndarray, np.ndarray]:
            counts, weights, unseen = _out_of_bag.member_sample(seed, number, population)
            member = clone(self.estimator).set_params(**dict.fromkeys(seeded, int(seed + number)))
            with keeping_no_rows():
                _members.fit(member, X, training, counts[:n_rows], weights[:n_rows])
            predictions, rows = np.zeros(len(counts)), np.flatnonzero(unseen[:n_rows])
            if len(rows):
                predictions[rows] = _members.predict(member, X, rows)
            return member, predictions[None], unseen[None]

        members, tally = [], _out_of_bag.Tally(training.y, training.weights)
        with gathered(SimilarLevelWarning), on_resamples():
            fitted = map_in_order(carried(fit_member), range(n_members), self.n_jobs)
            for member, *out_of_bag in fitted:
                members.append(member)
                tally.add(*out_of_bag)
        self.estimators_ = members
        tally.write_to(self)
        errors = training.y - self.oob_prediction_
        self._error_quantiles = _quantiles(errors[(training.weights > 0) & ~np.isnan(errors)])
        self._remember(training.columns)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._combined(X, lambda each: reduce(np.add, each)) / len(self.estimators_)

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "prediction") -> np.ndarray:
        """The members' percentiles ("confidence"), or the mean plus the out-of-bag errors'."""
        check_choice("kind", kind, ("prediction", "confidence"))
        if kind == "confidence":
            return self._combined(X, lambda each: np.quantile(list(each), tails(level), axis=0).T)
        predicted = self.predict(X)
        if not len(self._error_quantiles):
            raise ValueError("No row was ever out of bag. Fit more members, or to more rows.")
        return predicted[:, None] + np.quantile(self._error_quantiles, tails(level))

    def _combined(
        self, X: Any, combine: Callable[[Iterator[np.ndarray]], np.ndarray]
    ) -> np.ndarray:
        """`combine` takes the members' predictions as they arrive."""
        queries = _members.query_input(X, self)
        with on_resamples():
            of_member = carried(lambda model: _members.predict(model, queries))
            return combine(map_in_order(of_member, self.estimators_, self.n_jobs))


def _quantiles(errors: np.ndarray) -> np.ndarray:
    """At evenly spaced shares from 0 to 1, so that the model does not grow with the rows."""
    if len(errors) <= _N_QUANTILES:
        return np.sort(errors)
    return np.quantile(errors, np.linspace(0, 1, _N_QUANTILES))
