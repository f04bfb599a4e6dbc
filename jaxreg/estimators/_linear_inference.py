"""The linear estimators' summaries, intervals and diagnostics."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg._numerics.inputs import check_choice
from jaxreg._numerics.status import Status
from jaxreg.estimators._intervals import band_error, interval
from jaxreg.estimators._kept_rows import may_keep_rows
from jaxreg.estimators._linear_base import LinearRegressor, Table
from jaxreg.estimators._linear_statistics import Statistics
from jaxreg.estimators._runtime import in_float64
from jaxreg.estimators._summary import Summary, coefficient_table, with_likelihood
from jaxreg.linear import Inference
from jaxreg.linear.fitting import single_target
from jaxreg.linear.inference import COVARIANCES
from jaxreg.linear.model import LinearFit
from jaxreg.linear.scaling import Problem
from jaxreg.losses import Loss, Squared

if TYPE_CHECKING:
    import pandas as pd


class WithInference(LinearRegressor):
    _statistics: Statistics | None  # None where standard errors do not hold

    def summary(self, cov: str = "classical", level: float = 0.95) -> Summary:
        """R's table. `cov` is "classical", or "HC0" to "HC3" to allow unequal variances.

        The F statistic is the Wald test of all slopes by that covariance.
        """
        from scipy.special import fdtrc  # The upper tail of F. scipy.stats is slow to import.

        found, known = self._inference(cov), self._checked_statistics()
        skip = int(not known.intercept)
        estimate, se = np.append(known.fit.intercept, known.fit.coef)[skip:], found.se[skip:]
        names = ["(Intercept)", *self.coef_names_][skip:]
        table = coefficient_table(
            names, estimate, found.covariance[skip:, skip:], se, found, cov, level
        )
        if not isinstance(known.loss, Squared):
            return table
        df_model, f = int(found.rank) - 1 + skip, float(found.f_statistic)
        return replace(
            with_likelihood(table, found, df_model),
            is_centred=known.intercept,
            f_statistic=f,
            f_p_value=float(fdtrc(df_model, table.df_resid, f)),
        )

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = None
    ) -> np.ndarray:
        """(rows, 2) limits for a new y ("prediction"), or for its mean ("confidence").

        A new row is as noisy as a training row of mean weight, unless `sample_weight` gives its
        own weight in the unit of the training weights.
        """
        found, known = self._inference("classical"), self._checked_statistics()
        design, weights = self._encoded(X), self._relative_weights(sample_weight, X)
        sigma = found.sigma / (self._mean_weight**0.5 if isinstance(known.loss, Squared) else 1)
        error = band_error(kind, found.standard_error_at(design), sigma, weights)
        return interval(known.fit.at(design), error, found.df_resid, level)

    @in_float64
    def diagnostics(self) -> "pd.DataFrame":
        """Per training row: the fit, three kinds of residual, and influence."""
        import pandas as pd

        known = self._checked_statistics()
        rows = known.rows("diagnostics()")
        found, (residual, leverage, left_out) = known.inference("classical"), known.by_row(rows).T
        with np.errstate(divide="ignore", invalid="ignore"):
            precision = rows.weights if isinstance(known.loss, Squared) else rows.weights > 0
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

    def _keep(
        self,
        table: Table,
        fit: LinearFit,
        loss: Loss,
        *,
        is_plain: bool,
        problem: Problem | None = None,
    ) -> None:
        """`is_plain` says that the loss is smooth, and that there is no penalty or bound."""
        fit, statistics = self._checked_fit(table, fit), None
        if is_plain and len(fit.coef) == 1:
            statistics = Statistics(single_target(fit), loss, bool(self.fit_intercept))
            if may_keep_rows():
                rows = replace(table.rows, X=table.rows.X[:, : table.design.width])
                statistics.keep(rows, table.design.columns.named, problem)
        self._set_fit(table.design, single_target(fit) if table.is_single else fit)
        self._statistics = statistics

    def _checked_statistics(self) -> Statistics:
        self._check_fitted()
        if self._statistics is None:
            raise ValueError(
                "Standard errors hold only for one target, a smooth loss, and no penalty or "
                "bound. Refit without them, or bootstrap with Bagging."
            )
        if self._fit.status == Status.NOT_CONVERGED:
            # A collapsing scale may be the cause, and then this raises the error that says so.
            in_float64(self._statistics.inference)("classical")
            raise ValueError("The fit has not converged, so it has no standard errors. Refit it.")
        return self._statistics

    @in_float64
    def _inference(self, cov: str) -> Inference:
        check_choice("cov", cov, COVARIANCES)
        return self._checked_statistics().inference(cov)
