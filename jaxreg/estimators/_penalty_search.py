"""Choose a penalty by its held-out error, on a grid that grows until the best is inside it."""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from jaxreg._numerics.resampling import select_simplest
from jaxreg._numerics.status import Status
from jaxreg.estimators._base import check_integer
from jaxreg.estimators._folds import Split
from jaxreg.estimators._host_rows import HostRows
from jaxreg.estimators._runtime import map_in_order, to_numpy
from jaxreg.linear import held_out, penalized, squared
from jaxreg.linear import rows as sums
from jaxreg.linear.model import LinearFit, Penalty
from jaxreg.linear.scaling import Problem, is_wide, problem_of, tall_problem

_MOST_DECADES = 16
_SAME_ERROR = 1e-7  # a relative difference that counts as none


class Curve(NamedTuple):
    """Errors along descending alphas. `detail` has further arrays with one row per alpha."""

    alphas: np.ndarray
    error: np.ndarray
    standard_error: np.ndarray
    detail: dict[str, np.ndarray]

    def best(self, rule: str = "min") -> int:
        return int(select_simplest(self.error, self.standard_error, rule))

    def rows(self, index: Any) -> "Curve":
        detail = {name: values[index] for name, values in self.detail.items()}
        return Curve(self.alphas[index], self.error[index], self.standard_error[index], detail)


def _joined(a: Curve, b: Curve) -> Curve:
    detail = {name: np.concatenate([a.detail[name], b.detail[name]]) for name in a.detail}
    alphas, error, spread = (np.concatenate(pair) for pair in zip(a[:3], b[:3], strict=True))
    return Curve(alphas, error, spread, detail)


def given_alphas(alphas: Any) -> np.ndarray:
    values = np.atleast_1d(np.asarray(alphas, float))
    if values.ndim != 1 or not len(values) or not np.all((values >= 0) & np.isfinite(values)):
        raise ValueError(f"alphas={alphas!r} is invalid. Give a count, or penalties of 0 or more.")
    return np.sort(values)[::-1]


def search(
    evaluate: Callable[[np.ndarray], Curve],
    top: float,
    ratio: float,
    n_alphas: Any,
    *,
    extend_up: bool,
    reach: float = np.inf,
) -> Curve:
    """Start from `top` down to `ratio * top`, and add as many again wherever the best is at an end.

    It goes down to `reach` in any case. Where the error only levels off, the grid stops there,
    and ties go to the stronger penalty.
    """
    n_alphas = check_integer("alphas", n_alphas, 1)
    curve = evaluate(top * np.geomspace(1, ratio, n_alphas))
    steps = ratio ** (np.arange(1, n_alphas + 1) / max(n_alphas - 1, 1))
    negligible = np.finfo(float).eps * 100 * curve.error.max()

    def first_tied(curve: Curve) -> int:
        return int(np.argmax(curve.error <= curve.error.min() * (1 + _SAME_ERROR) + negligible))

    while (
        extend_up
        and curve.error[0] < curve.error[1:].min(initial=np.inf) * (1 - _SAME_ERROR)
        and curve.alphas[0] < top * 10**_MOST_DECADES
    ):
        curve = _joined(evaluate(curve.alphas[0] / steps[::-1]), curve)
    n_first = len(curve.alphas)
    margin = max(n_alphas // 10, 1)
    while (
        first_tied(curve) >= len(curve.alphas) - margin or curve.alphas[-1] > reach
    ) and curve.alphas[-1] > top / 10**_MOST_DECADES:
        curve = _joined(curve, evaluate(curve.alphas[-1] * steps))
    curve = curve.rows(slice(max(n_first, first_tied(curve) + 1 + 2 * margin)))
    return curve._replace(error=np.maximum(curve.error, curve.error[first_tied(curve)]))


class Folds:
    """Each split's training problem and test rows, in one pass if the tests partition the rows."""

    def __init__(self, rows: HostRows, splits: list[Split], intercept: bool) -> None:
        self.rows, self.splits, self.intercept, self.frame = rows, splits, intercept, rows.frame()
        if is_wide(rows.shape):
            self.whole = problem_of(rows, intercept, self.frame)
            return
        self.tests = self._moments([test for _, test in splits])
        if _is_partition(splits, rows.weights > 0):
            # Merging the other folds, unlike subtracting from the total, loses no digits.
            before = [None, *_running_merges(self.tests)]
            after = [*_running_merges(self.tests[::-1])[::-1], None]
            total = before[-1]
            self.trains = [
                reduce(sums.merged, filter(None, pair))
                for pair in zip(before[:-1], after[1:], strict=True)
            ]
        else:
            total, *self.trains = self._moments(
                [np.arange(rows.n_rows), *(train for train, _ in splits)]
            )
        self.whole = tall_problem(total, self.frame, intercept)

    def _moments(self, subsets: list[np.ndarray]) -> list[Any]:
        def of_subset(index: np.ndarray) -> Any:
            return self.rows.subset(index).serial().reduce(sums.moments, sums.merged, self.frame)

        return list(map_in_order(of_subset, subsets, self.rows.n_jobs))

    def problem(self, number: int) -> Problem:
        if is_wide(self.rows.shape):
            return problem_of(self.rows.subset(self.splits[number][0]), self.intercept, self.frame)
        return tall_problem(self.trains[number], self.frame, self.intercept)

    def errors(self, number: int, fits: LinearFit) -> np.ndarray:
        """The weighted mean squared error of each row of coefficients on a split's test rows."""
        if not is_wide(self.rows.shape):
            return np.asarray(held_out.from_moments(fits, self.tests[number], self.frame))
        X, Y, weights = (
            a[self.splits[number][1]] for a in (self.rows.X, self.rows.Y, self.rows.weights)
        )
        return np.average((Y - fits.at(X)) ** 2, axis=0, weights=weights)


def solve_path(
    problem: Problem,
    shape: tuple[int, ...],
    unit: Penalty,
    standardize: bool,
    alphas: np.ndarray,
    start: np.ndarray,
    max_iter: int,
) -> LinearFit:
    def run(size: int) -> LinearFit:
        return penalized.solve_path(
            problem, unit, standardize, alphas, start, max_iter, max_active=size
        )

    return to_numpy(squared.with_enough_room(run, penalized.default_working_set(shape)))


def fold_curve(alphas: np.ndarray, errors: np.ndarray, **detail: np.ndarray) -> Curve:
    """From (alphas, folds) errors."""
    n_folds = errors.shape[1]
    spread = errors.std(axis=1) / np.sqrt(max(n_folds - 1, 1))
    return Curve(alphas, errors.mean(axis=1), spread, detail | {"by_fold": errors})


def worst_status(fits: list[LinearFit]) -> Any:
    return next(
        (fit.status for fit in fits if fit.status not in (Status.OK, Status.RANK_DEFICIENT)),
        Status.OK,
    )


def _running_merges(parts: list[Any]) -> list[Any]:
    return list(itertools.accumulate(parts, sums.merged))


def _is_partition(splits: list[Split], used: np.ndarray) -> bool:
    def covers_once(*parts: np.ndarray) -> bool:
        return bool(np.all(np.bincount(np.concatenate(parts), minlength=len(used))[used] == 1))

    return covers_once(*(test for _, test in splits)) and all(
        covers_once(*split) for split in splits
    )
