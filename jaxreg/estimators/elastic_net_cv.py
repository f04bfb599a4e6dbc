"""The lasso and the elastic net, with the penalty chosen by cross-validation."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np

from jaxreg._numerics.inputs import check_choice
from jaxreg._numerics.penalty import Penalty
from jaxreg.estimators import _penalty_search
from jaxreg.estimators._fold_problems import Folds
from jaxreg.estimators._folds import make_splits
from jaxreg.estimators._linear_base import Table
from jaxreg.estimators._penalty_search import Curve
from jaxreg.estimators._runtime import in_float64, to_numpy
from jaxreg.estimators.least_squares import SquaredLoss, arguments, check_ratio
from jaxreg.linear import penalized
from jaxreg.linear.model import LinearFit
from jaxreg.linear.penalized import MAX_ITER


class ElasticNetCV(SquaredLoss):
    """An `ElasticNet` whose `alpha`, and `l1_ratio` if a sequence, are chosen by cross-validation.

    Args:
        alphas: The penalties to try, or how many to put between the least that zeroes every
            coefficient and `eps` times that. Such a grid grows until the best is inside it.
        cv: A number of shuffled folds (None means 5), a splitter, or (train, test) pairs.
        select: "min" takes the least error; "1se" the strongest penalty within one standard error.

    Attributes:
        alphas_, mse_path_: The descending grid, and each fold's error along it.
        cv_error_, cv_error_se_, coef_path_, path_alphas_: For the chosen `l1_ratio`: the mean
            error, its standard error and the coefficients, at each of `path_alphas_`.
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        select: Literal["min", "1se"] = "min",
        random_state: Any = 0,
        fit_intercept: bool = True,
        positive: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        max_iter: int = MAX_ITER,
        n_jobs: int | None = None,
        copy_X: bool = True,
        tol: Any = None,
        precompute: Any = "auto",
        selection: str = "cyclic",
        verbose: Any = 0,
        devices: Any = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.alphas = alphas
        self.eps = eps
        self.cv = cv
        self.select = select
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.copy_X = copy_X
        self.tol = tol
        self.precompute = precompute
        self.selection = selection
        self.verbose = verbose
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        check_choice("select", self.select, ("min", "1se"))
        if not 0 < self.eps < 1:
            raise ValueError(f"eps={self.eps!r} is invalid. Give a number between 0 and 1.")
        ratios = [check_ratio(ratio) for ratio in np.ravel(self.l1_ratio).tolist()]
        table = self._table(X, y, sample_weight, groups, contrasts=False)
        rows = table.rows
        splits = make_splits(
            5 if self.cv is None else self.cv,
            self.random_state,
            rows.X,
            rows.Y[:, 0],
            rows.weights,
            table.groups,
        )
        folds = Folds(rows, splits, bool(self.fit_intercept))
        self._refuse_bad_values(table, folds.whole)
        units = [self._penalty(table, ratio, 1 - ratio) for ratio in ratios]
        curves, last_fits = zip(*(self._curve(table, folds, unit) for unit in units), strict=True)

        winner = int(np.argmin([curve.error.min() for curve in curves]))
        curve = curves[winner]
        row = curve.best(self.select)
        fit = replace(
            last_fits[winner], **{name: curve.detail[name][[row]] for name in ("coef", "level")}
        )
        penalty = units[winner].times(curve.alphas[row])
        self._store_with_gap(table, fit, self._gap(folds.whole, penalty, fit))
        self.alpha_, self.l1_ratio_ = float(curve.alphas[row]), ratios[winner]
        self.path_alphas_, self.coef_path_ = (
            curve.alphas,
            curve.detail["coef"][:, : table.design.width],
        )
        self.column_sd_ = np.array(folds.whole.scaling.deviation)[: table.design.width]
        self.cv_error_, self.cv_error_se_ = (
            curve.detail["by_fold"].mean(axis=1),
            curve.standard_error,
        )
        self.mse_path_ = _stacked([curve.detail["by_fold"] for curve in curves])
        self.alphas_ = (
            _stacked([curve.alphas for curve in curves]) if self._has_own_grid() else curve.alphas
        )
        return self

    def _has_own_grid(self) -> bool:
        return self.alphas is None or isinstance(self.alphas, Integral)

    def _curve(self, table: Table, folds: Folds, unit: Penalty) -> tuple[Curve, LinearFit]:
        shape, standardize = table.rows.shape, self._standardize()
        numbers = [*range(len(folds.splits)), None]
        latest: dict[int | None, LinearFit] = {}

        def evaluate(alphas: np.ndarray) -> Curve:
            starts = [latest[k].coef[-1] if latest else np.zeros(shape[1]) for k in numbers]
            paths = folds.paths(unit, standardize, alphas, starts, self._max_iter())
            latest.update(zip(numbers, paths, strict=True))
            errors = [folds.errors(number, latest[number]) for number in range(len(folds.splits))]
            self._report(table, _penalty_search.worst_status(list(latest.values())))
            whole = latest[None]
            return _penalty_search.fold_curve(
                alphas, np.column_stack(errors), coef=whole.coef, level=whole.level
            )

        if self._has_own_grid():
            room, has_free = penalized.default_working_set(shape), not np.all(unit.l1 + unit.l2)
            top = float(
                penalized.largest_alpha(
                    folds.whole, unit, standardize, max_active=room, has_free_columns=has_free
                )
            )
            is_ridge = bool(np.any(unit.l1 < 1e-3 * unit.l2))
            # A column in small units enters late, perhaps after the error has risen again.
            scaling = to_numpy(folds.whole.scaling)
            l1, l2, _, _ = scaling.scaled_penalty(unit, 0, standardize)
            heaviest = np.max((l1 + l2) * (scaling.stretch[:-1] > 0))
            reach = 10 * self.eps / heaviest if heaviest else np.inf
            count = 100 if self.alphas is None else self.alphas
            curve = _penalty_search.search(
                evaluate, top, self.eps, count, extend_up=is_ridge, reach=reach
            )
        else:
            curve = evaluate(_penalty_search.given_alphas(self.alphas))
        return curve, replace(latest[None], status=np.int32(0))


class LassoCV(ElasticNetCV):
    """An `ElasticNetCV` with `l1_ratio=1`."""

    def __init__(
        self,
        *,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        select: Literal["min", "1se"] = "min",
        random_state: Any = 0,
        fit_intercept: bool = True,
        positive: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        max_iter: int = MAX_ITER,
        n_jobs: int | None = None,
        copy_X: bool = True,
        tol: Any = None,
        precompute: Any = "auto",
        selection: str = "cyclic",
        verbose: Any = 0,
        devices: Any = None,
    ) -> None:
        super().__init__(l1_ratio=1.0, **arguments(locals()))


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    """One array per `l1_ratio`, with NaN where a grid is shorter than the longest."""
    stacked = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), np.nan)
    for row, values in zip(stacked, arrays, strict=True):
        row[: len(values)] = values
    return stacked[0] if len(arrays) == 1 else stacked
