"""The least-squares problems of a cross-validation, from one pass over X."""

import itertools
from functools import reduce
from typing import Any

import jax
import numpy as np

from jaxreg._numerics import tiles
from jaxreg._numerics.penalty import Penalty
from jaxreg.estimators._folds import Split
from jaxreg.estimators._host_rows import HostRows
from jaxreg.estimators._runtime import to_numpy
from jaxreg.estimators._threads import map_in_order
from jaxreg.linear import held_out, penalized, squared
from jaxreg.linear import rows as sums
from jaxreg.linear.model import LinearFit
from jaxreg.linear.scaling import Problem, is_wide, problem_of, tall_problem

_FEW_COLUMNS = 32  # A path over so few takes less time than handing it to a thread.


class Folds:
    """Each split's training problem and test rows, in one pass if the tests partition the rows."""

    def __init__(self, rows: HostRows, splits: list[Split], intercept: bool) -> None:
        self.rows, self.splits, self.intercept = rows, splits, intercept
        self.frame = to_numpy(rows.frame())
        self.n_jobs = 1 if rows.is_small and rows.shape[1] <= _FEW_COLUMNS else rows.n_jobs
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

        return to_numpy(list(map_in_order(of_subset, subsets, self.n_jobs)))

    def problem(self, number: int) -> Problem:
        if is_wide(self.rows.shape):
            return problem_of(self.rows.subset(self.splits[number][0]), self.intercept, self.frame)
        return tall_problem(self.trains[number], self.frame, self.intercept)

    def paths(
        self, unit: Penalty, standardize: bool, alphas: np.ndarray, starts: Any, max_iter: int
    ) -> list[LinearFit]:
        """Each split's path and then that of all rows: on threads, or on a GPU in one batch."""
        numbers, room = range(len(self.splits) + 1), penalized.default_working_set(self.rows.shape)

        def problem(number: int) -> Problem:
            return self.problem(number) if number < len(self.splits) else self.whole

        def of_number(number: int) -> LinearFit:
            arguments = problem(number), unit, standardize, alphas, starts[number], max_iter
            fits = squared.as_needed(
                lambda method: penalized.solve_path(*arguments, max_active=method.max_active),
                squared.Method(True, room, False),
                self.rows.shape[1],
            )
            return to_numpy(fits)

        sizes, p = tiles.for_backend(), self.rows.shape[1]
        fits_one_batch = len(numbers) * len(alphas) * p**2 <= 4 * sizes.matrix_values
        if not (sizes.is_parallel and fits_one_batch) or is_wide(self.rows.shape):
            return list(map_in_order(of_number, numbers, self.n_jobs))
        stacked = jax.tree.map(lambda *parts: np.stack(parts), *to_numpy([*map(problem, numbers)]))
        fits = to_numpy(
            penalized.solve_paths(stacked, unit, standardize, alphas, np.array(starts), max_iter)
        )
        return [jax.tree.map(lambda a, k=k: a[k], fits) for k in numbers]

    def errors(self, number: int, fits: LinearFit) -> np.ndarray:
        """The weighted mean squared error of each row of coefficients on a split's test rows."""
        if not is_wide(self.rows.shape):
            return np.asarray(held_out.from_moments(fits, self.tests[number], self.frame))
        X, Y, weights = (
            a[self.splits[number][1]] for a in (self.rows.X, self.rows.Y, self.rows.weights)
        )
        return np.average((Y - fits.at(X)) ** 2, axis=0, weights=weights)


def _running_merges(parts: list[Any]) -> list[Any]:
    return list(itertools.accumulate(parts, sums.merged))


def _is_partition(splits: list[Split], used: np.ndarray) -> bool:
    def covers_once(*parts: np.ndarray) -> bool:
        return bool(np.all(np.bincount(np.concatenate(parts), minlength=len(used))[used] == 1))

    return covers_once(*(test for _, test in splits)) and all(
        covers_once(*split) for split in splits
    )
