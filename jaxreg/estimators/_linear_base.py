"""What the linear estimators share."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxreg._numerics.penalty import Penalty, sides
from jaxreg._numerics.status import Status
from jaxreg.estimators import _collinearity, _design
from jaxreg.estimators._base import check_flag
from jaxreg.estimators._design import Design
from jaxreg.estimators._host_rows import HostRows
from jaxreg.estimators._limits import refuse_if_too_large
from jaxreg.estimators._numeric_base import NumericRegressor
from jaxreg.estimators._runtime import raise_on_failure, to_numpy
from jaxreg.estimators._warnings import RankWarning, is_ignored, warn
from jaxreg.linear.fitting import single_target
from jaxreg.linear.model import LinearFit

_PREDICTED_VALUES = 1 << 16  # of X at a time
_HARMLESS_OFFSET = 64


class Table(NamedTuple):
    design: Design
    rows: HostRows  # with columns of 0 after the design's own
    is_single: bool  # whether y is one-dimensional
    groups: np.ndarray | None


class LinearRegressor(NumericRegressor):
    fit_intercept: bool
    _fit: LinearFit

    def predict(self, X: Any) -> np.ndarray:
        X = self._encoded(X, check_gaps=False)
        fit, coef = self._fit, np.asarray(self.coef_)  # scikit-learn's users may assign to it.
        is_offset = np.abs(coef) @ np.abs(fit.origin) > _HARMLESS_OFFSET * np.abs(fit.level)
        with np.errstate(invalid="ignore"):
            if is_offset.any() or X.dtype != coef.dtype:
                predicted = self._from_the_origin(X, coef)
            else:
                predicted = X @ coef.T + self.intercept_
        if not np.isfinite(predicted).all():
            _design.refuse_gaps(self._columns, X)
        return predicted

    def _from_the_origin(self, X: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Subtracting a row first is slower, but large offsets then cost no digits."""
        fit, step = self._fit, max(_PREDICTED_VALUES // X.shape[1], 16)
        level = fit.level + (self.intercept_ - fit.intercept) + (coef - fit.coef) @ fit.origin
        parts = [
            (X[start : start + step] - fit.origin) @ coef.T for start in range(0, len(X), step)
        ]
        return np.concatenate(parts) + level

    def _table(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None, *, contrasts: bool
    ) -> Table:
        """With `contrasts` every first level is a reference; without, that of two levels is."""
        intercept = check_flag("fit_intercept", self.fit_intercept)
        design, matrix, y, weights, groups = self._encode_training(
            X,
            y,
            sample_weight,
            groups,
            contrasts="always" if contrasts else "two levels",
            intercept=intercept,
            check_gaps=False,
            pad=True,
        )
        if matrix.shape[1] == 0:
            raise ValueError(
                "Every column of X has a single level, so there is nothing to fit. "
                "Add a column that varies."
            )
        (n, p), remedy = matrix.shape, "Use fewer columns or levels, or a tree."
        refuse_if_too_large(
            48 * min(n, p) ** 2 + 24 * n * p * (p > n),
            f"A linear fit of {n:,} x {p:,} values",
            remedy,
        )
        n_jobs = getattr(self, "n_jobs", None) or -1
        rows = HostRows(matrix, y.reshape(len(y), -1), weights, n_jobs)
        return Table(design, rows, y.ndim == 1, groups)

    def _penalty(self, table: Table, l1: float, l2: float) -> Penalty:
        """Per encoded column, with whichever of `penalty_factor`, `bounds` and `positive` exist."""
        design = table.design
        factor = design.per_column(getattr(self, "penalty_factor", None), "penalty_factor", 1)
        if not np.all((factor >= 0) & np.isfinite(factor)):
            raise ValueError(
                "penalty_factor must be finite and not negative. Give 0 for no penalty."
            )
        lower, upper = (
            design.per_column(side, "bounds", default)
            for side, default in zip(
                sides(getattr(self, "bounds", None)), (-np.inf, np.inf), strict=True
            )
        )
        if check_flag("positive", getattr(self, "positive", False)):
            lower = np.maximum(lower, 0)
        crossed = ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)
        if crossed.any():
            j = np.argmax(crossed)
            raise ValueError(
                f"The bounds of {design.names[j]!r} are crossed: ({lower[j]}, {upper[j]}). "
                "Give lower <= upper."
            )
        if n_spare := table.rows.shape[1] - design.width:
            factor, lower, upper = (
                np.append(values, [filler] * n_spare)
                for values, filler in ((factor, 1), (lower, -np.inf), (upper, np.inf))
            )
        return Penalty(l1 * factor, l2 * factor, lower, upper)

    def _store(self, table: Table, fit: LinearFit) -> None:
        """Keep a fit with one row of coefficients per target, or raise on its status."""
        fit = self._checked_fit(table, fit)
        self._set_fit(table.design, single_target(fit) if table.is_single else fit)

    def _checked_fit(self, table: Table, fit: LinearFit) -> LinearFit:
        """The fit in NumPy and without padding, once its status is reported."""
        fit, design = to_numpy(fit), table.design
        if design.width < table.rows.shape[1]:
            fit = _without_padding(fit, design.width)
        if fit.status != Status.RANK_DEFICIENT:
            self._report(table, fit.status)
        elif not is_ignored(RankWarning):
            intercept = bool(self.fit_intercept)
            warn(_collinearity.message(design, table.rows, fit.collinear, intercept), RankWarning)
        return fit

    def _set_fit(self, design: Design, fit: LinearFit) -> None:
        self._fit, self._design = fit, design
        self.coef_ = fit.coef.copy()
        self.intercept_ = fit.intercept if self.fit_intercept else 0.0
        self.coef_names_ = np.array(design.names, object)
        self.n_iter_ = max(int(fit.n_iter), 1)
        self._remember(design.columns)

    def _report(self, table: Table, status: Any) -> None:
        status = int(status)
        if status == Status.INVALID_X:
            _design.refuse_gaps(table.design.columns, table.rows.X)
            raise ValueError(
                "A column's values differ so much in size that their squares overflow. "
                "Rescale or correct them."
            )
        if status == Status.NOT_CONVERGED:
            warn(f"{type(self).__name__}: {Status.NOT_CONVERGED.message}", ConvergenceWarning)
        else:
            raise_on_failure(status)


def _without_padding(fit: LinearFit, width: int) -> LinearFit:
    collinear = fit.collinear[:width]
    is_padding_to_blame = fit.status == Status.RANK_DEFICIENT and not collinear.any()
    return replace(
        fit,
        coef=fit.coef[:, :width],
        origin=fit.origin[:width],
        collinear=collinear,
        rank=np.minimum(fit.rank, width),
        status=np.int32(Status.OK) if is_padding_to_blame else fit.status,
    )
