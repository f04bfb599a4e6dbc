"""R's regression table, and the estimator methods that rest on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from jaxreg import linear
from jaxreg.estimators._columns import listed
from jaxreg.estimators._host_rows import HostRows
from jaxreg.estimators._intervals import band_error, interval
from jaxreg.estimators._linear_base import LinearRegressor, Table
from jaxreg.estimators._runtime import in_float64, to_numpy
from jaxreg.linear import Inference
from jaxreg.linear.model import LinearFit
from jaxreg.losses import Loss, Squared

_COPIED_BYTES = 1 << 23
_FINGERPRINT_ROWS = 1024


@dataclass(frozen=True, repr=False)
class Summary:
    """Coefficient arrays start with the intercept, if there is one. Statistics of the whole fit
    other than `sigma` and `df_resid` are NaN for a robust one."""

    names: list[str]
    estimate: np.ndarray
    se: np.ndarray
    t: np.ndarray
    p_value: np.ndarray
    interval: np.ndarray
    covariance: np.ndarray
    sigma: float
    df_resid: float
    df_model: int
    r2: float
    r2_adj: float
    f_statistic: float
    f_p_value: float
    log_likelihood: float
    aic: float
    cov: str
    level: float

    def to_frame(self) -> pd.DataFrame:
        low, high = (f"{100 * (1 + sign * self.level) / 2:g} %" for sign in (-1, 1))
        columns = {
            "Estimate": self.estimate,
            "Std. Error": self.se,
            "t value": self.t,
            "Pr(>|t|)": self.p_value,
        }
        return pd.DataFrame(
            columns | {low: self.interval[:, 0], high: self.interval[:, 1]}, self.names
        )

    def __repr__(self) -> str:
        formats = [f"{{:{spec}}}".format for spec in (".6g", ".6g", ".3f", ".3g", ".6g", ".6g")]
        lines = [
            f"Coefficients, with {self.cov} standard errors:",
            self.to_frame().to_string(formatters=formats),
            "",
        ]
        lines.append(
            f"Residual standard error: {self.sigma:.4g} on {self.df_resid:g} degrees of freedom"
        )
        if not np.isnan(self.r2):
            lines += [
                f"R-squared: {self.r2:.4f}, adjusted: {self.r2_adj:.4f}, AIC: {self.aic:.2f}",
                f"F-statistic: {self.f_statistic:.4g} on {self.df_model} and {self.df_resid:g} "
                f"DF, p-value: {self.f_p_value:.3g}",
            ]
        if self.df_resid > 0 and (
            unknown := [n for n, se in zip(self.names, self.se, strict=True) if np.isnan(se)]
        ):
            lines.append(f"Not identified, because of collinearity: {listed(unknown, 20)}")
        return "\n".join(lines)


class WithInference(LinearRegressor):
    """Inference is computed on demand from the training rows, so that `fit` does not pay for it."""

    _loss: Loss = Squared()
    _rows: HostRows | None

    def summary(self, cov: str = "classical", level: float = 0.95) -> Summary:
        """R's table. `cov` is "classical", or "HC0" to "HC3" to allow unequal variances."""
        found, skip = self._inference(cov), int(not self.fit_intercept)
        estimate, se = np.append(self._fit.intercept, self._fit.coef)[skip:], found.se[skip:]
        df, df_model = float(found.df_resid), int(found.rank) - 1 + skip
        with np.errstate(divide="ignore", invalid="ignore"):
            t = estimate / se
            unexplained = found.rss / found.tss if isinstance(self._loss, Squared) else np.nan
            f = np.divide((1 - unexplained) * df, unexplained * df_model)
            adjusted = 1 - unexplained * np.divide(df + df_model, df)
        log_likelihood = float(found.log_likelihood) if isinstance(self._loss, Squared) else np.nan
        return Summary(
            names=["(Intercept)", *self.coef_names_][skip:],
            estimate=estimate,
            se=se,
            t=t,
            p_value=2 * stats.t.sf(np.abs(t), df),
            interval=interval(estimate, se, df, level),
            covariance=found.covariance[skip:, skip:],
            sigma=float(found.sigma),
            df_resid=df,
            df_model=df_model,
            r2=float(1 - unexplained),
            r2_adj=float(adjusted),
            f_statistic=float(f),
            f_p_value=float(stats.f.sf(f, df_model, df)),
            log_likelihood=log_likelihood,
            aic=2 * (int(found.rank) + 1 - log_likelihood),
            cov=cov,
            level=level,
        )

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = None
    ) -> np.ndarray:
        """Limits for the mean ("confidence"), or for a new y of variance sigma^2 / weight."""
        found, X = self._inference("classical"), self._encoded(X)
        error = band_error(kind, found.standard_error_at(X), found.sigma, sample_weight)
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
        X = rows.X.copy() if rows.X.nbytes <= _COPIED_BYTES else rows.X
        self._rows = (
            HostRows(X, rows.Y.copy(), rows.weights.copy())
            if is_plain and table.is_single
            else None
        )
        self._fingerprint = _fingerprint(X)

    @in_float64
    def _inference(self, cov: str) -> Inference:
        check_is_fitted(self)
        if self._rows is None:
            raise ValueError(
                "Standard errors hold only for one target, a smooth loss, and no penalty or "
                "bound. Refit without them, or bootstrap with ensemble.bag."
            )
        if not np.array_equal(self._fingerprint, _fingerprint(self._rows.X)):
            raise ValueError(
                "X was changed in place after the fit, and inference needs it. Fit again."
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


def _fingerprint(X: np.ndarray) -> np.ndarray:
    return (
        X[:: max(len(X) // _FINGERPRINT_ROWS, 1)][:, :_FINGERPRINT_ROWS].copy()
        if X.nbytes > _COPIED_BYTES
        else X[:0]
    )
