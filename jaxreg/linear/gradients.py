"""Differentiate a fit through its optimality conditions, never through the solver's steps."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.status import Status
from jaxreg._optimality import Conditions, step_and_scale
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Chunk
from jaxreg.linear.scaling import Problem
from jaxreg.losses import Loss, Squared


def differentiable(
    fit: LinearFit,
    data: Chunk,
    problem: Problem,
    target: Array,
    penalty: Penalty,
    loss: Loss,
    scale: Any,
    intercept: Any,
) -> LinearFit:
    """The same fit of one target, as a function of its data and settings.

    Coefficients at zero or at a bound stay there. A fit whose status is not OK has NaN gradients.
    """
    (X, Y, weights), (scaling, gram, _) = data, problem
    y = Y[:, 0] if Y.shape[1] == 1 else lax.dynamic_index_in_dim(Y, target, 1, False)
    X = jnp.where(jnp.isfinite(X), X - fit.origin, 0)
    y = jnp.where(jnp.isfinite(y), y, 0)
    p, share = X.shape[1], weights / weights.sum()
    offset, spread, y_unit = (
        scaling.anchor[:p] - fit.origin + scaling.anchor_offset[:p],
        scaling.spread[:p],
        scaling.spread[p + target],
    )
    ratio = spread / y_unit
    held = lax.stop_gradient(penalty)
    is_free = held.is_free(fit.coef) & ((scaling.stretch[:p] > 0) | (held.l2 > 0))
    corner = penalty.corner(fit.coef, held)

    def residuals(step: Array) -> Array:
        """The unknowns are scaled steps away from the fit: the coefficients, then the level."""
        coef = fit.coef + step[:p] / ratio
        level = intercept * (step[p] * y_unit - dot(offset, step[:p] / ratio))
        return (y - fit.level) - dot(X, coef) - level

    def stationarity(step: Array, slopes: Array, slope_unit: Array) -> Array:
        coef = fit.coef + step[:p] / ratio
        gradient = (
            penalty.l1 * jnp.sign(fit.coef)
            + penalty.l2 * coef
            - (dot(slopes, X) - slopes.sum() * offset)
        )
        on_coef = jnp.where(is_free, gradient / (spread * slope_unit), (coef - corner) * ratio)
        return jnp.append(on_coef, jnp.where(intercept, -slopes.sum() / slope_unit, step[p]))

    jacobian = None
    if isinstance(loss, Squared) and gram is not None:
        hessian = gram[:p, :p] + jnp.diag(held.l2 / spread / spread)
        jacobian = jnp.where(
            jnp.append(is_free, False)[:, None],
            jnp.pad(hessian, (0, 1)),
            jnp.eye(p + 1, dtype=y.dtype),
        )
    conditions = Conditions(
        residuals, stationarity, p + 1, is_free.sum() + intercept, held.l2.any(), jacobian
    )
    step, scale = step_and_scale(
        conditions, loss, share, y_unit, fit.scale, scale, fit.status == Status.OK
    )
    change = step[:p] / ratio
    level = fit.level + intercept * (step[p] * y_unit - dot(offset, change))
    return replace(fit, coef=fit.coef + change, level=level, scale=scale)
