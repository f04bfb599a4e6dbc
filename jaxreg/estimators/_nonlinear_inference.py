"""A nonlinear fit's predictions, and its statistics: those of the linear fit to its Jacobian."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from jaxreg import linear
from jaxreg._numerics.penalty import Penalty
from jaxreg.estimators._intervals import band_error, interval
from jaxreg.estimators._numeric_base import Encoded, NumericRegressor
from jaxreg.estimators._runtime import in_float64, map_query_blocks, padded, to_numpy, training_size
from jaxreg.estimators._summary import Summary, coefficient_table, with_likelihood
from jaxreg.linear import Inference, LinearFit
from jaxreg.losses import Loss, PiecewiseLinear, Squared
from jaxreg.nonlinear import NonlinearFit


class WithInference(NumericRegressor):
    _fit: NonlinearFit
    _data: Encoded
    _loss: Loss
    _penalty: Penalty

    def predict(self, X: Any) -> np.ndarray:
        predicted = self._values(self._encoded(X))
        is_bad = ~np.isfinite(predicted) & np.isfinite(self._fit.theta).all(axis=-1)
        if is_bad.any():
            raise ValueError(
                f"The model is not finite at row {np.nonzero(is_bad)[0][0]} of X. Leave out rows "
                "beyond its domain."
            )
        return predicted

    def summary(self, cov: str = "classical", level: float = 0.95) -> Summary:
        """R's table. `cov` is "classical", or "HC0" to "HC3" for sandwich errors."""
        (found, free), fit, (_, _, y, weights) = self._inference(cov), self._fit, self._data
        se, covariance = np.full(len(free), np.nan), np.full((len(free), len(free)), np.nan)
        se[free], covariance[np.ix_(free, free)] = found.se[1:], found.covariance[1:, 1:]
        se[fit.unidentified] = covariance[fit.unidentified] = covariance[:, fit.unidentified] = (
            np.nan
        )
        table = coefficient_table(fit.layout.names, fit.theta, covariance, se, found, cov, level)
        table = replace(table, held=tuple(compress(table.names, ~free)))
        if not isinstance(self._loss, Squared):
            return table
        tss = weights @ (y - np.average(y, weights=weights)) ** 2
        return with_likelihood(table, found, tss, int(found.rank) - 1)

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = None
    ) -> np.ndarray:
        """By the delta method: limits for the mean ("confidence"), or for a new y."""
        found, free = self._inference("classical")
        se = found.standard_error_at(self._jacobian(self._encoded(X))[:, free])
        error = band_error(
            kind, se, found.sigma / self._mean_weight**0.5, self._relative_weights(sample_weight, X)
        )
        return interval(self.predict(X), error, found.df_resid, level)

    @in_float64
    def _values(self, X: np.ndarray) -> np.ndarray:
        return map_query_blocks(lambda block, _: np.asarray(self._fit.predict(block)).T, X)

    @in_float64
    def _jacobian(self, X: np.ndarray) -> np.ndarray:
        return map_query_blocks(lambda block, _: self._fit.jacobian(block), X)

    @in_float64
    def _inference(self, cov: str) -> tuple[Inference, np.ndarray]:
        """For the parameters that are neither fixed nor at a bound, and which those are."""
        self._check_fitted()
        fit, (_, X, y, weights) = self._fit, self._data
        if y.ndim == 2:
            raise ValueError("Statistics belong to one curve. Choose it with model.curve(number).")
        if not fit.converged:
            raise ValueError("The fit has not converged, so it has no standard errors. Refit it.")
        penalty = Penalty(*(np.atleast_2d(values)[0] for values in self._penalty))
        free = np.asarray(penalty.is_free(fit.theta))
        if np.any(penalty[:2]) or isinstance(self._loss, PiecewiseLinear) or not free.any():
            raise ValueError(
                "Standard errors need a smooth loss, no penalty, and a parameter off its bounds. "
                "Refit so, or bootstrap with Bagging."
            )
        slopes, residual, counts = (
            padded(a, training_size(len(y)))
            for a in (self._jacobian(X)[:, free], y - self._values(X), weights)
        )
        zeros = np.zeros(free.sum())
        no_step = LinearFit(zeros, 0.0, zeros, fit.scale, None, None, None, None)
        found = linear.infer(
            no_step, slopes, residual, weights=counts, loss=self._loss, intercept=False, cov=cov
        )
        return to_numpy(found), free
