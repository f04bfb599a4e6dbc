"""Ridge regression with the penalty chosen by leave-one-out or k-fold error."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import jax
import numpy as np

from jaxreg._numerics.blas import blas_between_products
from jaxreg._numerics.chunks import added
from jaxreg._numerics.inputs import check_choice
from jaxreg._numerics.penalty import Penalty
from jaxreg.estimators import _penalty_search
from jaxreg.estimators._base import ManyTargets
from jaxreg.estimators._fold_problems import Folds
from jaxreg.estimators._folds import make_splits
from jaxreg.estimators._linear_base import Table
from jaxreg.estimators._penalty_search import Curve
from jaxreg.estimators._runtime import in_float64, padded, to_numpy
from jaxreg.estimators._threads import map_in_order
from jaxreg.estimators.least_squares import SquaredLoss, solve_ridge
from jaxreg.linear import leave_one_out, squared
from jaxreg.linear.model import LinearFit
from jaxreg.linear.scaling import Problem

_N_ALPHAS, _DECADES = 61, 6
_FOLDS_WITH_BOUNDS, _MOST_FOLDS_OF_GROUPS = 10, 20


class RidgeCV(ManyTargets, SquaredLoss):
    """A `Ridge` whose `alpha` is chosen by leave-one-out error, which has a closed form.

    Args:
        alphas: The penalties to try. None makes a grid that follows the data's scale and grows
            until the best is inside it.
        cv: None for leave-one-out; or a number of shuffled folds, a splitter, or (train, test)
            pairs. With `bounds` there is no closed form, and None means 10 folds. With `groups`
            in `fit`, None leaves out one group at a time, or deals more than 20 into 20 folds.
        scoring: With folds, None or "r2" averages their R^2, as scikit-learn does.
            "neg_mean_squared_error" averages their errors.
        select: "min" takes the least error; "1se" the strongest penalty within one standard error.

    Attributes:
        alphas_, cv_error_, cv_error_se_: The descending grid, and the error along it. With
            `alpha_per_target` the last two have a row for each target.
    """

    def __init__(
        self,
        alphas: Any = None,
        *,
        cv: Any = None,
        select: Literal["min", "1se"] = "min",
        scoring: str | None = None,
        random_state: Any = 0,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        alpha_per_target: bool = False,
        store_cv_results: bool = False,
        gcv_mode: Any = None,
        devices: Any = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.select = select
        self.scoring = scoring
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.alpha_per_target = alpha_per_target
        self.store_cv_results = store_cv_results
        self.gcv_mode = gcv_mode
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        check_choice("select", self.select, ("min", "1se"))
        check_choice("scoring", self.scoring or "r2", ("r2", "neg_mean_squared_error"))
        table = self._table(X, y, sample_weight, groups, contrasts=False)
        rows, intercept = table.rows, bool(self.fit_intercept)
        unit = self._penalty(table, 0, 1)
        is_plain = self.cv is None and self.bounds is None and groups is None
        has_closed_form = is_plain and np.count_nonzero(rows.weights) > 1
        if self.store_cv_results and not has_closed_form:
            raise ValueError(
                "store_cv_results=True keeps leave-one-out errors, so it needs cv=None, and no "
                "bounds or groups."
            )
        evaluate: Callable[[np.ndarray], Curve]
        if has_closed_form:
            problem = rows.problem(intercept)
            evaluate = partial(self._leave_one_out, table, problem, unit)
        else:
            default = _FOLDS_WITH_BOUNDS if groups is None else _MOST_FOLDS_OF_GROUPS
            cv = default if self.cv is None else self.cv
            folds = Folds(
                rows,
                make_splits(cv, self.random_state, rows.X, rows.Y, rows.weights, table.groups),
                intercept,
            )
            problem, evaluate = folds.whole, partial(self._by_folds, table, folds, unit)
        self._refuse_bad_values(table, problem)

        targets = (
            range(rows.Y.shape[1])
            if self.alpha_per_target and not table.is_single
            else [slice(None)]
        )
        curves = [self._curve(partial(evaluate, target), problem, unit) for target in targets]
        if len(curves) > 1 and self.alphas is None:
            # Each target's grid grew as far as it needed, and all are reported on the longest.
            alphas = np.unique(np.concatenate([curve.alphas for curve in curves]))[::-1]
            curves = [evaluate(target, alphas).levelled() for target in targets]
        chosen = [curve.rows(curve.best(self.select)) for curve in curves]
        self._store(
            table, solve_ridge(self, table, problem, unit, [float(best.alphas) for best in chosen])
        )
        self.alpha_, self.best_score_ = (
            np.squeeze(a)[()]
            for a in zip(*((b.alphas, b.detail["score"]) for b in chosen), strict=True)
        )
        self.alphas_ = self.path_alphas_ = curves[0].alphas
        errors = np.array([(curve.error, curve.standard_error) for curve in curves]).swapaxes(0, 1)
        self.cv_error_, self.cv_error_se_ = errors if len(curves) > 1 else errors[:, 0]
        self.__dict__.pop("cv_results_", None)
        if self.store_cv_results:
            alphas = self.alphas_ if self.alphas is None else np.ravel(self.alphas).astype(float)
            residuals = self._residuals(table, problem, unit, alphas).swapaxes(1, 2)
            errors = rows.weights[:, None, None] * residuals**2
            self.cv_results_ = errors[:, 0] if table.is_single else errors
        return self

    def _curve(
        self, evaluate: Callable[[np.ndarray], Curve], problem: Problem, unit: Penalty
    ) -> Curve:
        if self.alphas is not None:
            return evaluate(_penalty_search.given_alphas(self.alphas))
        # A column is halved by an alpha of its own sum of squares, so the grid spans all of those.
        scaling = jax.tree.map(np.asarray, problem.scaling)
        l2 = scaling.scaled_penalty(unit, 0, self._standardize()).l2
        halving = scaling.weight / l2[(l2 > 0) & (scaling.stretch[: len(l2)] > 0)]
        top, bottom = (
            (100 * halving.max(), halving.min() / 10 ** (_DECADES - 2))
            if len(halving)
            else (1.0, 1e-6)
        )
        return _penalty_search.search(evaluate, top, bottom / top, _N_ALPHAS, extend_up=True)

    def _residuals(
        self, table: Table, problem: Problem, unit: Penalty, alphas: np.ndarray
    ) -> np.ndarray:
        rows, settings = table.rows, (bool(self.fit_intercept), alphas / table.rows.weights.sum())
        if problem.design is not None:
            weights = padded(rows.weights, len(problem.design))
            with blas_between_products(rows.n_rows):
                found = leave_one_out.wide_residuals(
                    problem, weights, unit, self._standardize(), *settings
                )
                return np.asarray(to_numpy(found))[: rows.n_rows]
        return rows.map(
            leave_one_out.residuals, self._smoother(problem, unit, settings[1]), *settings
        )

    def _smoother(self, problem: Problem, unit: Penalty, l2: np.ndarray) -> Any:
        if not l2.all():
            raise ValueError("Leave-one-out needs alphas above 0. Drop the 0, or pass cv=10.")
        return leave_one_out.smoother(problem, unit, self._standardize(), np.exp(np.log(l2).mean()))

    def _leave_one_out(
        self, table: Table, problem: Problem, unit: Penalty, target: Any, alphas: np.ndarray
    ) -> Curve:
        rows, total = table.rows, table.rows.weights.sum()
        mix = np.zeros(rows.Y.shape[1])
        mix[target] = 1
        mix /= mix.sum()
        if problem.gram is None:
            found = leave_one_out.error_sums(
                self._residuals(table, problem, unit, alphas), rows.weights, mix
            )
        else:
            smoother = self._smoother(problem, unit, alphas / total)
            found = rows.reduce(
                leave_one_out.chunk_error_sums,
                added,
                smoother,
                bool(self.fit_intercept),
                alphas / total,
                mix,
            )
        mean, mean_square = np.nan_to_num(np.asarray(found) / total, nan=np.inf)
        if np.isinf(mean).all():
            raise ValueError(
                "A row has leverage 1 in the unpenalised columns, so it cannot be left out. "
                "Pass cv=10."
            )
        spread = np.sqrt(
            np.fmax(mean_square - mean**2, 0) / max(np.count_nonzero(rows.weights) - 1, 1)
        )
        return Curve(alphas, mean, spread, {"score": -mean * total / rows.n_rows})

    def _by_folds(
        self, table: Table, folds: Folds, unit: Penalty, target: Any, alphas: np.ndarray
    ) -> Curve:
        rows, method = table.rows, squared.method_for(table.rows.shape, unit)
        by_r2 = self.scoring != "neg_mean_squared_error" and self.cv is not None
        variances = [_variance(rows.Y[test], rows.weights[test]) for _, test in folds.splits]
        by_r2 = by_r2 and bool(np.all(variances))

        def of_fold(number: int) -> np.ndarray:
            training, problem = rows.subset(folds.splits[number][0]).serial(), folds.problem(number)
            per_alpha = unit.times(1 / float(problem.scaling.weight))
            fits: list[LinearFit] = []
            for alpha in alphas:
                start = fits[-1].coef if fits else None
                found = squared.solve(
                    training,
                    problem,
                    per_alpha.times(alpha),
                    self._standardize(),
                    method,
                    self._max_iter(),
                    start,
                )
                fits.append(to_numpy(found))
            self._report(table, _penalty_search.worst_status(fits))
            errors = np.array([folds.errors(number, fit) for fit in fits]) / (
                variances[number] if by_r2 else 1
            )
            return errors[:, target].reshape(len(alphas), -1).mean(axis=1)

        errors = np.column_stack(
            list(map_in_order(of_fold, range(len(folds.splits)), folds.n_jobs))
        )
        return _penalty_search.fold_curve(alphas, errors, score=by_r2 - errors.mean(axis=1))


def _variance(Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shifted = Y - Y[np.argmax(weights)]
    return np.average(
        (shifted - np.average(shifted, axis=0, weights=weights)) ** 2, axis=0, weights=weights
    )
