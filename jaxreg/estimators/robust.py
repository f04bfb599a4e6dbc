"""Linear fits under other losses than the square."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np

from jaxreg import losses
from jaxreg._numerics.inputs import check_choice
from jaxreg.estimators._base import check_integer
from jaxreg.estimators._linear_base import LinearRegressor, Table
from jaxreg.estimators._runtime import in_float64, to_numpy
from jaxreg.estimators._summary import WithInference
from jaxreg.estimators.least_squares import check_penalty
from jaxreg.linear import fitting, squared
from jaxreg.linear.model import LinearFit, Penalty
from jaxreg.linear.penalized import MAX_ITER
from jaxreg.losses import Loss, PiecewiseLinear, Squared

_COPIED_BYTES = 1 << 26
_LOSSES: dict[str, Any] = {
    "squared": losses.Squared,
    "absolute": losses.Absolute,
    "huber": losses.Huber,
    "bisquare": losses.Bisquare,
    "quantile": losses.Quantile,
    "epsilon_insensitive": losses.EpsilonInsensitive,
}


class _AnyLoss(LinearRegressor):
    l1: float
    l2: float
    max_iter: int

    def _solve(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, scale: Any
    ) -> tuple[Table, Penalty, LinearFit]:
        if not loss.is_valid():
            raise ValueError(
                f"The parameter of {type(loss).__name__} is out of range. "
                "A threshold is positive, epsilon is not negative, and a quantile lies between "
                "0 and 1."
            )
        l1, l2, max_iter = (
            check_penalty("l1", self.l1),
            check_penalty("l2", self.l2),
            check_integer("max_iter", self.max_iter, 1),
        )
        table = self._table(X, y, sample_weight, contrasts=not (l1 or l2))
        penalty, rows = self._penalty(table.design, l1, l2), table.rows
        settings = penalty, loss, scale, bool(self.fit_intercept), max_iter
        method = squared.method_for(rows.shape, penalty)

        def run(size: int) -> LinearFit:
            # One compiled program is quicker, but needs X on the device, which means a copy.
            if rows.X.nbytes <= _COPIED_BYTES:
                return fitting.solve(
                    *rows.whole(), *settings, method=replace(method, max_active=size)
                )
            return fitting.solve_rows(rows, *settings, method=replace(method, max_active=size))

        return table, penalty, squared.with_enough_room(run, method.max_active)


class RobustRegression(_AnyLoss, WithInference):
    """Minimise sum(w s^2 loss(r / s)) / sum(w) + l1 |b|_1 + l2 |b|^2 / 2, as `MASS::rlm` does.

    Args:
        loss: "huber", "bisquare", "absolute", "quantile", "epsilon_insensitive" or "squared"; an
            object of `jaxreg.losses`; or a differentiable function of one residual.
        threshold: The parameter of a loss given by name. None takes its default.
        scale: s, or "mad" for the median |r| / 0.6745, found with the coefficients.
        penalty_factor, bounds: As in `Ridge`.

    Attributes:
        scale_: s. It is 1 for a loss that has none.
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

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.scale != "mad" and not (
            isinstance(self.scale, Real) and 0 < float(self.scale) < np.inf
        ):
            raise ValueError(f"scale={self.scale!r} is invalid. Give 'mad' or a positive number.")
        loss = losses.as_loss(self._chosen_loss(), np.float64)
        table, penalty, fit = self._solve(
            X, y, sample_weight, loss, None if self.scale == "mad" else float(self.scale)
        )
        is_plain = not (
            np.any(penalty[:2])
            or np.isfinite(penalty[2:]).any()
            or isinstance(loss, PiecewiseLinear)
        )
        self._keep(table, replace(fit, scale=fit.scale.reshape(())), is_plain=is_plain)
        self._loss = to_numpy(loss)
        self.scale_ = float(self._fit.scale)
        return self

    def _chosen_loss(self) -> Any:
        if isinstance(self.loss, str):
            check_choice("loss", self.loss, tuple(_LOSSES))
        kind = _LOSSES[self.loss] if isinstance(self.loss, str) else None
        if self.threshold is None:
            return self.loss if kind is None else kind()
        if kind in (None, Squared, losses.Absolute):
            raise ValueError(
                f"threshold={self.threshold!r} does not apply to loss={self.loss!r}. Leave it out."
            )
        return kind(self.threshold)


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
    ) -> None:
        self.quantile = quantile
        self.l1 = l1
        self.l2 = l2
        self.fit_intercept = fit_intercept
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.max_iter = max_iter

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        loss = losses.as_loss(losses.Quantile(self.quantile), np.float64)
        table, _, fit = self._solve(X, y, sample_weight, loss, None)
        self._store(table, fit)
        return self
