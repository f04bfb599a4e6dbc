"""A nonlinear fit's predictions, and its statistics: those of the linear fit to its Jacobian."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxreg._numerics.indexing import round_up
from jaxreg._numerics.inputs import check_choice
from jaxreg._numerics.status import Status
from jaxreg.estimators._intervals import band_error, interval
from jaxreg.estimators._kept_rows import NeedsRowsError
from jaxreg.estimators._numeric_base import NumericRegressor
from jaxreg.estimators._runtime import (
    in_float64,
    map_query_blocks,
    padded,
    raise_on_failure,
    to_numpy,
    training_size,
)
from jaxreg.estimators._summary import Summary, coefficient_table, with_likelihood
from jaxreg.losses import Loss, Squared
from jaxreg.nonlinear import NonlinearFit
from jaxreg.nonlinear.model import predictions

if TYPE_CHECKING:  # A fit and its predictions need nothing of the linear family.
    from jaxreg.linear import Inference

_VALUES_PER_CALL = 1 << 20  # of the Jacobians of many curves


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # (rows,), or (rows, curves)
    weights: np.ndarray


class WithInference(NumericRegressor):
    """With many curves, the arrays of these attributes have a first axis of curves."""

    optimizer: Any
    _fit: NonlinearFit
    _loss: Loss | None  # None where standard errors do not hold
    _is_free: np.ndarray  # per parameter: whether it is neither fixed nor at a bound
    _rows: Rows | None
    _by_covariance: dict[str, "Inference"]  # those that a file gave

    def predict(self, X: Any) -> np.ndarray:
        return self._predicted(self._encoded(X))

    def summary(self, cov: str = "classical", level: float = 0.95) -> Summary:
        """R's table. `cov` is "classical", or "HC0" to "HC3" for sandwich errors."""
        found, (fit, is_free) = self._inference(cov), self._only((self._fit, self._is_free))
        is_known = is_free & ~fit.unidentified
        se = np.where(is_known, found.se[1:], np.nan)
        covariance = np.where(is_known & is_known[:, None], found.covariance[1:, 1:], np.nan)
        table = coefficient_table(fit.layout.names, fit.theta, covariance, se, found, cov, level)
        table = replace(table, held=tuple(compress(table.names, ~is_free)))
        if not isinstance(self._loss, Squared):
            return table
        return with_likelihood(table, found, int(found.rank) - 1)

    @in_float64
    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", sample_weight: Any = None
    ) -> np.ndarray:
        """By the delta method: (rows, 2) limits for a new y, or for its mean ("confidence").

        A new row is as noisy as a training row of mean weight, unless `sample_weight` gives its
        own weight in the unit of the training weights.
        """
        found, (fit, is_free) = self._inference("classical"), self._only((self._fit, self._is_free))
        design, weights = self._encoded(X), self._relative_weights(sample_weight, X)
        slopes = map_query_blocks(lambda block, _: fit.jacobian(block), design)
        sigma = found.sigma / (self._mean_weight**0.5 if isinstance(self._loss, Squared) else 1)
        se = found.standard_error_at(np.where(is_free, slopes, 0))
        error = band_error(kind, se, sigma, weights)
        return interval(self._predicted(design).ravel(), error, found.df_resid, level)

    @in_float64
    def _predicted(self, X: np.ndarray) -> np.ndarray:
        at = partial(predictions, self._fit.model, self._fit.theta)
        predicted = map_query_blocks(lambda block, _: np.asarray(at(block)).T, X)
        is_bad = ~np.isfinite(predicted) & np.isfinite(self._fit.theta).all(axis=-1)
        if is_bad.any():
            raise ValueError(
                f"The model is not finite at row {np.nonzero(is_bad)[0][0]} of X. Leave out rows "
                "beyond its domain."
            )
        return predicted

    def _only(self, parts: Any) -> Any:
        """`parts` for the model's only curve, also where y came as a single column."""
        if np.ndim(self._fit.status) == 0:
            return parts
        if len(self._fit.status) > 1:
            raise ValueError("Statistics belong to one curve. Choose it with model.curve(number).")
        return of_curves(parts, 0)

    @property
    def _has_inference(self) -> bool:
        """A robust fit may fail to converge because its scale collapses, which inference tells."""
        is_robust = not isinstance(self._loss, Squared) and self.optimizer is None
        has_result = is_robust or np.any(self._fit.converged)
        return bool(self._loss is not None and self._is_free.any() and has_result)

    def _inference(self, cov: str) -> "Inference":
        from jaxreg.linear.inference import COVARIANCES

        self._check_fitted()
        check_choice("cov", cov, COVARIANCES)
        converged = self._only(self._fit).converged
        if self._loss is None or not self._is_free.any():
            raise ValueError(
                "Standard errors need a smooth loss, no penalty, and a parameter off its bounds. "
                "Refit so, or bootstrap with Bagging."
            )
        found = self._only(self._of_every_curve(cov)) if self._has_inference else None
        if found is None or not (converged or found.status == Status.COLLAPSED_SCALE):
            raise ValueError("The fit has not converged, so it has no standard errors. Refit it.")
        raise_on_failure(found.status)
        return found

    @in_float64
    def _of_every_curve(self, cov: str) -> "Inference":
        from jaxreg.estimators._curve_linearisation import linearised

        if cov in self._by_covariance:
            return self._by_covariance[cov]
        if self._rows is None:
            raise NeedsRowsError("This statistic")
        (X, y, weights), fit = self._rows, self._fit
        size = training_size(len(y)) if y.ndim == 1 else round_up(len(y), 4)
        run = partial(linearised, fit, self._loss, cov, padded(X, size), padded(weights, size))
        if y.ndim == 1:
            return to_numpy(run(fit.theta, fit.scale, self._is_free, padded(y, size)))
        n_curves, parts = y.shape[1], []
        step = min(round_up(n_curves), max(_VALUES_PER_CALL // (size * fit.layout.size), 1))
        for first in range(0, n_curves, step):
            some = np.minimum(np.arange(first, first + step), n_curves - 1)
            curves = fit.theta[some], fit.scale[some], self._is_free[some]
            parts.append(to_numpy(jax.vmap(run)(*curves, padded(y[:, some], size).T)))
        return jax.tree.map(lambda *each: np.concatenate(each)[:n_curves], *parts)


def of_curves(parts: Any, index: Any) -> Any:
    """Index the axis of curves in every fit and array of `parts`."""
    return jax.tree.map(
        lambda part: part.select(index) if isinstance(part, NonlinearFit) else part[index],
        parts,
        is_leaf=lambda part: isinstance(part, NonlinearFit),
    )
