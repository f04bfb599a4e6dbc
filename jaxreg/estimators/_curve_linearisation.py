"""A curve's statistics, which are those of the linear fit to its Jacobian."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from jaxreg._numerics import medians
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.linear import Inference, LinearFit, inference
from jaxreg.losses import Loss, Squared
from jaxreg.nonlinear import NonlinearFit


def linearised(
    fit: NonlinearFit, loss: Any, cov: str, X: Any, weights: Any, *curve: Any
) -> Inference:
    """Regress one curve's residuals on its Jacobian, in which a held parameter has zeros."""
    theta, scale, is_free, y = curve
    one = replace(fit, theta=theta)
    slopes, no_step, residuals, tss, is_collapsed = _regression(
        one.jacobian(X), one.predict(X), scale, is_free, y, weights, loss
    )
    found = inference.from_rows(no_step, slopes, residuals, weights, loss, False, cov)
    status = _status(is_collapsed, found.status)
    return replace(found.without_rows(), tss=tss, status=status)


@compiled
def _regression(
    slopes: Any, fitted: Any, scale: Any, is_free: Any, y: Any, weights: Any, loss: Loss
) -> tuple[Any, ...]:
    """Its X, fit and y; the curve's total sum of squares; and whether the scale has collapsed."""

    def spread(values: Any) -> Any:
        centred = values - jnp.average(values, weights=weights)
        return jnp.sqrt(jnp.average(centred**2, weights=weights))

    fitted, zeros = jnp.where(weights > 0, fitted, 0), jnp.zeros(len(is_free), y.dtype)
    sizes = spread(fitted), jnp.average(jnp.abs(fitted), weights=weights), spread(y - fitted)
    return (
        jnp.where(is_free, slopes, 0),
        LinearFit(zeros, zeros[0], zeros, scale, None, None, None, None),
        y - fitted,
        weights.sum() * spread(y) ** 2,
        not isinstance(loss, Squared)
        and medians.is_collapsed(scale, *sizes, medians.is_mostly_one_value(y, weights)),
    )


@compiled
def _status(is_collapsed: Any, of_regression: Any) -> Any:
    return first_failure(flag(is_collapsed, Status.COLLAPSED_SCALE), of_regression)
