"""R's regression table."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from jaxreg.estimators._columns import listed
from jaxreg.estimators._intervals import interval

if TYPE_CHECKING:
    import pandas as pd

    from jaxreg.linear import Inference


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
    cov: str
    level: float
    df_model: int
    r2: float = np.nan
    r2_adj: float = np.nan
    f_statistic: float = np.nan
    f_p_value: float = np.nan
    log_likelihood: float = np.nan
    aic: float = np.nan
    is_centred: bool = True  # False if R^2 is about 0, as R gives it without an intercept
    held: tuple[str, ...] = ()  # fixed, or at a bound

    @property
    def correlation(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.covariance / self.se / self.se[:, None]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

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
            lines.append(
                f"R-squared{' (uncentred, with no intercept)' * (not self.is_centred)}: "
                f"{self.r2:.4f}, adjusted: {self.r2_adj:.4f}, AIC: {self.aic:.2f}"
            )
        if not np.isnan(self.f_statistic):
            lines.append(
                f"{'' if self.cov == 'classical' else f'Wald ({self.cov}) '}F-statistic: "
                f"{self.f_statistic:.4g} on {self.df_model} and {self.df_resid:g} DF, "
                f"p-value: {self.f_p_value:.3g}"
            )
        if self.held:
            lines.append(f"Fixed or at a bound: {listed(self.held, 20)}")
        pairs = zip(self.names, self.se, strict=True)
        unknown = [name for name, se in pairs if np.isnan(se) and name not in self.held]
        if self.df_resid > 0 and unknown:
            lines.append(f"Not identified, because of collinearity: {listed(unknown, 20)}")
        return "\n".join(lines)


def coefficient_table(
    names: list[str],
    estimate: np.ndarray,
    covariance: np.ndarray,
    se: np.ndarray,
    found: "Inference",
    cov: str,
    level: float,
) -> Summary:
    from scipy.special import stdtr

    df = float(found.df_resid)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimate / se
    return Summary(
        names=names,
        estimate=estimate,
        se=se.copy(),
        t=t,
        p_value=2 * stdtr(df, -np.abs(t)),
        interval=interval(estimate, se, df, level),
        covariance=covariance.copy(),
        sigma=float(found.sigma),
        df_resid=df,
        cov=cov,
        level=level,
        df_model=int(found.rank) - (names[0] == "(Intercept)"),
    )


def with_likelihood(table: Summary, found: "Inference", df_model: int) -> Summary:
    """Add what only least squares has."""
    with np.errstate(divide="ignore", invalid="ignore"):
        unexplained = found.rss / found.tss
        adjusted = 1 - unexplained * np.divide(table.df_resid + df_model, table.df_resid)
    log_likelihood = float(found.log_likelihood)
    aic = 2 * (int(found.rank) + 1 - log_likelihood)
    return replace(
        table,
        r2=float(1 - unexplained),
        r2_adj=float(adjusted),
        log_likelihood=log_likelihood,
        aic=aic,
    )
