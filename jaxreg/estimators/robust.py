"""Linear fits under other losses than the square."""

from dataclasses import replace
from typing import Any, Self

from jaxreg import losses
from jaxreg._numerics.blas import blas_between_products
from jaxreg._numerics.penalty import Penalty
from jaxreg.estimators import _collinearity
from jaxreg.estimators._base import check_integer
from jaxreg.estimators._linear_base import LinearRegressor, Table
from jaxreg.estimators._linear_inference import WithInference
from jaxreg.estimators._loss_settings import checked_loss, checked_scale
from jaxreg.estimators._runtime import in_float64, to_numpy
from jaxreg.estimators.least_squares import check_penalty
from jaxreg.linear import fitting, squared
from jaxreg.linear.model import LinearFit
from jaxreg.linear.penalized import MAX_ITER
from jaxreg.losses import Loss, PiecewiseLinear

_COPIED_BYTES = 1 << 23
# Products in one step. With more, calling each part of it costs nothing in comparison, and those
# parts are compiled only as they are met, and shared with least squares.
_LONG_STEP = 1 << 26


class _AnyLoss(LinearRegressor):
    l1: float
    l2: float
    max_iter: int

    def _solve(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, scale: Any
    ) -> tuple[Table, Penalty, LinearFit]:
        l1, l2, max_iter = (
            check_penalty("l1", self.l1),
            check_penalty("l2", self.l2),
            check_integer("max_iter", self.max_iter, 1),
        )
        table = self._table(X, y, sample_weight, contrasts=not (l1 or l2))
        penalty, rows = self._penalty(table, l1, l2), table.rows
        settings = penalty, loss, scale, bool(self.fit_intercept), max_iter
        method = squared.method_for(rows.shape, penalty, redescends=loss.redescends(float))

        with blas_between_products(method.max_active):
            # One compiled program is quicker, but needs X on the device, which means a copy.
            if rows.X.nbytes <= _COPIED_BYTES and rows.X.size * rows.shape[1] <= _LONG_STEP:
                # QR and the SVD double that program's size, and few tables need them.
                has_qr = not (l1 or l2) and _collinearity.is_likely(rows.X)
                fit = fitting.solve(*rows.whole(), *settings, method=replace(method, has_qr=has_qr))
            else:
                rows = rows.with_spare_rows()
                fit = squared.as_needed(
                    lambda method: fitting.solve_rows(rows, *settings, method=method),
                    method,
                    rows.shape[1],
                )
            return table, penalty, to_numpy(fit)


class RobustRegression(_AnyLoss, WithInference):
    """Minimise sum(w s^2 loss(r / s)) / sum(w) + l1 |b|_1 + l2 |b|^2 / 2, as `MASS::rlm` does.

    Args:
        loss: "huber", "bisquare", "absolute", "quantile", "epsilon_insensitive" or "squared"; an
            object of `jaxreg.losses`; or a differentiable function of one residual.
        threshold: The parameter of a loss given by name. None takes its default.
        scale: s, or "mad" for the median |r| / 0.6745, found with the coefficients.
        penalty_factor, bounds: As in `Ridge`.
    """

    def __init__(
        self,
        loss: Any = "huber",
        threshold: float | None = None,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        scale: Any = "mad",
        fit_intercept: bool = True,
        penalty_factor: Any = None,
        bounds: Any = None,
        max_iter: int = MAX_ITER,
        devices: Any = None,
    ) -> None:
        self.loss = loss
        self.threshold = threshold
        self.l1 = l1
        self.l2 = l2
        self.scale = scale
        self.fit_intercept = fit_intercept
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.max_iter = max_iter
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        loss = checked_loss(self.loss, self.threshold)
        table, penalty, fit = self._solve(X, y, sample_weight, loss, checked_scale(self.scale))
        is_plain = not (
            penalty.has_corners() or penalty.l2.any() or isinstance(loss, PiecewiseLinear)
        )
        self._keep(table, fit, to_numpy(loss), is_plain=is_plain)
        return self

    @property
    def scale_(self) -> float:
        """The residuals' scale s. It is 1 for a loss that has none."""
        self._check_fitted()
        return float(self._fit.scale)


class QuantileRegression(_AnyLoss):
    """Minimise sum(w r (quantile - [r < 0])) / sum(w) + l1 |b|_1 + l2 |b|^2 / 2, exactly.

    `penalty_factor` and `bounds` are as in `Ridge`.
    """

    def __init__(
        self,
        quantile: float = 0.5,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
        penalty_factor: Any = None,
        bounds: Any = None,
        max_iter: int = MAX_ITER,
        devices: Any = None,
    ) -> None:
        self.quantile = quantile
        self.l1 = l1
        self.l2 = l2
        self.fit_intercept = fit_intercept
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.max_iter = max_iter
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        loss = checked_loss(losses.Quantile(self.quantile), None)
        table, _, fit = self._solve(X, y, sample_weight, loss, None)
        self._store(table, fit)
        return self
