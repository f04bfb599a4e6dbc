"""Least squares, plain or penalised. Objectives and arguments are scikit-learn's.

Its arguments that only pick or tune a solver are accepted and have no effect, because every fit
here runs to the optimum.
"""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
from scipy import sparse

from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.penalty import Penalty
from jaxreg.estimators._base import ManyTargets, check_flag, check_integer, check_non_negative
from jaxreg.estimators._linear_base import LinearRegressor, Table
from jaxreg.estimators._linear_inference import WithInference
from jaxreg.estimators._runtime import in_float64, to_numpy
from jaxreg.linear import penalized, squared
from jaxreg.linear.model import LinearFit
from jaxreg.linear.penalized import MAX_ITER
from jaxreg.linear.rows import Chunk, DeviceRows
from jaxreg.linear.scaling import Problem, problem_of
from jaxreg.losses import Squared

_SMALL_TABLE = 1 << 14  # values


class SquaredLoss(LinearRegressor):
    def _solve(self, table: Table, penalty: Penalty, problem: Problem) -> LinearFit:
        rows = table.rows
        method = squared.method_for(rows.shape, penalty)
        return squared.solve(rows, problem, penalty, self._standardize(), method, self._max_iter())

    def _refuse_bad_values(self, table: Table, problem: Problem) -> None:
        """Raise before a search, for what the first fit would report."""
        if not np.isfinite(np.asarray(problem.scaling.deviation)).all():
            self._report(table, to_numpy(problem.scaling).status(table.rows.shape[1]))

    def _standardize(self) -> bool:
        return check_flag("standardize", getattr(self, "standardize", False))

    def _max_iter(self) -> int:
        given = getattr(self, "max_iter", None)
        return MAX_ITER if given is None else check_integer("max_iter", given, 1)

    def _gap(self, problem: Problem, penalty: Penalty, fit: LinearFit) -> Any:
        return penalized.duality_gap(problem, penalty, self._standardize(), fit.coef)

    def _store_with_gap(self, table: Table, fit: LinearFit, gap: Any) -> None:
        self._store(table, fit)
        self.dual_gap_ = np.array(gap)[0 if table.is_single else ...]


class LinearRegression(ManyTargets, SquaredLoss, WithInference):
    """Minimise sum(w r^2), with R's statistics in `summary()`. `positive` bounds b at 0."""

    def __init__(
        self,
        fit_intercept: bool = True,
        positive: bool = False,
        *,
        copy_X: bool = True,
        tol: Any = None,
        n_jobs: int | None = None,
        devices: Any = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table = self._table(X, y, sample_weight, contrasts=True)
        problem = table.rows.problem(bool(self.fit_intercept))
        fit = self._solve(table, self._penalty(table, 0, 0), problem)
        self._keep(table, fit, Squared(), is_plain=not self.positive, problem=problem)
        return self

    @property
    def rank_(self) -> int:
        """The rank of the centred columns."""
        self._check_fitted()
        return int(self._fit.rank)

    @property
    @in_float64
    def singular_(self) -> np.ndarray:
        """The singular values of the centred, weighted columns."""
        try:
            return self._checked_statistics().singular_values()
        except ValueError as error:
            raise AttributeError(f"There is no singular_. {error}") from None


class Ridge(ManyTargets, SquaredLoss):
    """Minimise sum(w r^2) + alpha * sum(f b^2), with one alpha or one per target.

    Args:
        standardize: Penalise the coefficients of columns scaled to unit deviation. `coef_` stays
            in the columns' own units.
        penalty_factor: f: one value per encoded column, or a dict by name, with 1 for the rest.
        bounds: (lower, upper), each a number, None or one value per column; or a dict of pairs.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        max_iter: int | None = None,
        copy_X: bool = True,
        tol: Any = None,
        solver: str = "auto",
        random_state: Any = None,
        devices: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.solver = solver
        self.random_state = random_state
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        alphas = [check_penalty("alpha", alpha) for alpha in np.ravel(self.alpha).tolist()]
        table = self._table(X, y, sample_weight, contrasts=False)
        problem, unit = table.rows.problem(bool(self.fit_intercept)), self._penalty(table, 0, 1)
        self._store(table, solve_ridge(self, table, problem, unit, alphas))
        return self


def solve_ridge(
    model: SquaredLoss, table: Table, problem: Problem, unit: Penalty, alphas: list[float]
) -> LinearFit:
    """The fit with one alpha, or each target's with its own."""
    if len(alphas) not in (1, table.rows.Y.shape[1]):
        raise ValueError(f"alpha has {len(alphas)} values. Give one, or one for each target.")
    total = table.rows.weights.sum()
    fits = [model._solve(table, unit.times(alpha / total), problem) for alpha in alphas]
    if len(fits) == 1:
        return fits[0]
    fits = to_numpy(fits)
    own_rows = [
        jax.tree.map(lambda a, k=k: a[k], (fit.coef, fit.level)) for k, fit in enumerate(fits)
    ]
    coef, level = map(np.stack, zip(*own_rows, strict=True))
    return replace(max(fits, key=lambda fit: fit.status), coef=coef, level=level)


@partial(compiled, options=ONE_CORE)
def _solve_at_once(
    chunk: Chunk, penalty: Penalty, intercept: Any, standardize: Any, max_iter: Any
) -> tuple[LinearFit, Any]:
    """A fit with corners and its duality gap. On a small table, each call outlasts its work."""
    rows = DeviceRows(*chunk)
    problem, method = problem_of(rows, intercept), squared.Method(True, rows.shape[1], False)
    fit = squared.solve(rows, problem, penalty, standardize, method, max_iter)
    return fit, penalized.duality_gap(problem, penalty, standardize, fit.coef)


class ElasticNet(ManyTargets, SquaredLoss):
    """Minimise sum(w r^2) / (2 sum(w)) + alpha * sum(f (l1_ratio |b| + (1 - l1_ratio) b^2 / 2)).

    `standardize`, `penalty_factor` (f) and `bounds` are as in `Ridge`.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        positive: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        max_iter: int = MAX_ITER,
        copy_X: bool = True,
        tol: Any = None,
        precompute: Any = False,
        warm_start: bool = False,
        selection: str = "cyclic",
        random_state: Any = None,
        devices: Any = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.precompute = precompute
        self.warm_start = warm_start
        self.selection = selection
        self.random_state = random_state
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        alpha, ratio = check_penalty("alpha", self.alpha), check_ratio(self.l1_ratio)
        table = self._table(X, y, sample_weight, contrasts=False)
        penalty = self._penalty(table, alpha * ratio, alpha * (1 - ratio))
        intercept = bool(self.fit_intercept)
        if table.rows.are_few(_SMALL_TABLE) and penalty.has_corners():
            settings = intercept, self._standardize(), self._max_iter()
            self._store_with_gap(table, *_solve_at_once(table.rows.padded(), penalty, *settings))
        else:
            problem = table.rows.problem(intercept)
            fit = self._solve(table, penalty, problem)
            self._store_with_gap(table, fit, self._gap(problem, penalty, fit))
        return self

    @property
    def sparse_coef_(self) -> Any:
        return sparse.csr_matrix(self.coef_)


class Lasso(ElasticNet):
    """An `ElasticNet` with `l1_ratio=1`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        max_iter: int = MAX_ITER,
        copy_X: bool = True,
        tol: Any = None,
        precompute: Any = False,
        warm_start: bool = False,
        selection: str = "cyclic",
        random_state: Any = None,
        devices: Any = None,
    ) -> None:
        super().__init__(l1_ratio=1.0, **arguments(locals()))


def arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """An `__init__`'s own arguments, from its `locals()`."""
    return {name: value for name, value in scope.items() if name not in ("self", "__class__")}


def check_penalty(name: str, value: Any) -> float:
    if check_non_negative(name, value) == np.inf:
        raise ValueError(f"{name} is infinite. Give a finite penalty.")
    return float(value)


def check_ratio(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"l1_ratio={value!r} is invalid. Give a number from 0 to 1.")
    return float(value)
