"""The linear estimators' statistics."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from jaxreg import linear
from jaxreg.estimators._host_rows import HostRows
from jaxreg.estimators._intervals import band_error, interval
from jaxreg.estimators._kept_rows import KeptMatrix
from jaxreg.estimators._linear_base import LinearRegressor, Table
from jaxreg.estimators._runtime import in_float64, to_numpy
from jaxreg.estimators._summary import Summary, coefficient_table, with_likelihood
from jaxreg.linear import Inference
from jaxreg.linear.model import LinearFit
from jaxreg.losses import Loss, Squared


class WithInference(LinearRegressor):
    """Inference is computed on demand from the training rows, so that `fit` does not pay for it."""

    _loss: Loss = Squared()

    def summary(self, cov: str = "classical", level: float = 0.95) -> Summary:
        """R's table. `cov` is "classical", or "HC0" to "HC3" to allow unequal variances."""
        found, skip = self._inference(cov), int(not self.fit_intercept)
        estimate, se = np.append(self._fit.intercept, self._fit.coef)[skip:], found.se[skip:]
        names = ["(Intercept)", *self.coef_names_][skip:]
        table = coefficient_table(
            names, estimate, found.covariance[skip:, skip:], se, found, cov, level
        )
        if not isinstance(self._loss, Squared):
            return table
        df, df_model = table.df_resid, int(found.rank) - 1 + skip
        with np.errstate(divide="ignore", invalid="ignore"):
            unexplained = found.rss / found.tss
            f = float(np.divide((1 - unexplained) * df, unexplained * df_model))
        table = with_likelihood(table, found, found.tss, df_model)
        return replace(table, f_statistic=f, f_p_value=float(stats.f.sf(f, df_model, df)))

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = None
    ) -> np.ndarray:
        """Limits for the mean ("confidence"), or for a new y of variance sigma^2 / weight."""
        found, weights = self._inference("classical"), self._relative_weights(sample_weight, X)
        X, sigma = self._encoded(X), found.sigma / self._mean_weight**0.5
        error = band_error(kind, found.standard_error_at(X), sigma, weights)
        return interval(self._fit.at(X), error, found.df_resid, level)

    def diagnostics(self) -> pd.DataFrame:
        """Per training row: the fit, three kinds of residual, and influence."""
        found, rows = self._inference("classical"), self._rows
        assert rows is not None
        residual, leverage, left_out = (
            a[: rows.n_rows] for a in (found.residuals, found.leverage, found.loo_residuals)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            precision = rows.weights if isinstance(self._loss, Squared) else rows.weights > 0
            standardized = left_out * np.sqrt(precision * np.abs(1 - leverage)) / found.sigma
            cooks_distance = standardized**2 * leverage / (found.rank * (1 - leverage))
        return pd.DataFrame(
            {
                "fitted": rows.Y[:, 0] - residual,
                "residual": residual,
                "weight": rows.weights,
                "leverage": leverage,
                "loo_residual": left_out,
                "standardized": standardized,
                "cooks_distance": cooks_distance,
            }
        )

    def _keep(self, table: Table, fit: LinearFit, *, is_plain: bool) -> None:
        self._store(table, fit)
        rows = table.rows
        has_inference = is_plain and table.is_single
        self._kept = (
            (KeptMatrix(rows.X[:, : table.design.width]), rows.Y.copy(), rows.weights.copy())
            if has_inference
            else None
        )

    @property
    def _rows(self) -> HostRows | None:
        return self._kept and HostRows(self._kept[0].values, *self._kept[1:])

    @in_float64
    def _inference(self, cov: str) -> Inference:
        self._check_fitted()
        if self._rows is None:
            raise ValueError(
                "Standard errors hold only for one target, a smooth loss, and no penalty or "
                "bound. Refit without them, or bootstrap with Bagging."
            )
        X, Y, weights = self._rows.whole()
        found = linear.infer(
            self._fit,
            X,
            Y[:, 0],
            weights=weights,
            loss=self._loss,
            intercept=bool(self.fit_intercept),
            cov=cov,
        )
        return to_numpy(found)
