"""Differentiate a fit through its optimality conditions, never through the solver's steps."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.implicit import as_root
from jaxreg._numerics.indexing import arange
from jaxreg._numerics.medians import NORMAL_MAD, median_magnitude, median_shares
from jaxreg._numerics.status import Status
from jaxreg.linear.model import LinearFit, Penalty
from jaxreg.linear.rows import Chunk, DeviceRows
from jaxreg.linear.scaling import scaling_of
from jaxreg.losses import Loss, PiecewiseLinear, Squared


def differentiable(
    fit: LinearFit,
    X: Array,
    y: Array,
    weights: Array,
    penalty: Penalty,
    loss: Loss,
    scale: Any,
    intercept: Any,
) -> LinearFit:
    """The same fit of one target, as a function of its data and settings.

    Coefficients at zero or at a bound stay there. A fit whose status is not OK has NaN gradients.
    """
    X = jnp.where(jnp.isfinite(X), X, 0)
    y = jnp.where(jnp.isfinite(y), y, 0)
    fixed = lax.stop_gradient(Chunk(X, y[:, None], weights))
    scaling = scaling_of(fixed, DeviceRows(*fixed).frame(), intercept)
    p, share = X.shape[1], weights / weights.sum()
    offset, spread, y_unit = scaling.anchor_offset[:p], scaling.spread[:p], scaling.spread[p]
    ratio = spread / y_unit
    held = lax.stop_gradient(penalty)
    is_free = held.is_free(fit.coef) & ((scaling.stretch[:p] > 0) | (held.l2 > 0))
    corner = jnp.where(
        fit.coef == held.lower, penalty.lower, jnp.where(fit.coef == held.upper, penalty.upper, 0)
    )

    def residuals(X: Array, y: Array, step: Array) -> Array:
        """The unknowns are scaled steps away from the fit: the coefficients, then the level."""
        coef = fit.coef + step[:p] / ratio
        level = intercept * (step[p] * y_unit - dot(offset, step[:p] / ratio))
        return (y - fit.level) - dot(X - fit.origin, coef) - level

    def stationarity(step: Array, slopes: Array, slope_unit: Array) -> Array:
        coef = fit.coef + step[:p] / ratio
        gradient = (
            penalty.l1 * jnp.sign(fit.coef)
            + penalty.l2 * coef
            - dot(slopes, X - fit.origin - offset)
        )
        on_coef = jnp.where(is_free, gradient / (spread * slope_unit), (coef - corner) * ratio)
        return jnp.append(on_coef, jnp.where(intercept, -slopes.sum() / slope_unit, step[p]))

    no_step = jnp.zeros(p + 1, y.dtype)
    residual = residuals(fixed.X, fixed.Y[:, 0], no_step)
    exists = fit.status == Status.OK
    if isinstance(loss, PiecewiseLinear):
        conditions, extra, is_regular = _corner_conditions(
            loss, residual, share, y_unit, p + 1, is_free.sum() + intercept, held.l2.any()
        )
        exists &= is_regular
    else:
        conditions, extra = _smooth_conditions(loss, residual, share, y_unit, fit.scale, scale)

    def equations(unknowns: Array) -> Array:
        step = unknowns[: p + 1]
        slopes, slope_unit, others = conditions(residuals(X, y, step), unknowns[p + 1 :])
        return jnp.concatenate([stationarity(step, slopes, slope_unit), others])

    if isinstance(loss, PiecewiseLinear):
        # The slopes at the corners are those that balance the other rows, and they enter linearly.
        def balance(slopes: Array) -> Array:
            return equations(jnp.concatenate([no_step, slopes]))[: p + 1]

        linear_part, rest = lax.stop_gradient((jax.jacfwd(balance)(extra), balance(extra)))
        extra = jnp.linalg.lstsq(linear_part, -rest)[0]
    root = as_root(equations, jnp.concatenate([no_step, extra]), exists)
    change = root[:p] / ratio
    level = fit.level + intercept * (root[p] * y_unit - dot(offset, change))
    fit = replace(fit, coef=fit.coef + change, level=level)
    return (
        fit
        if isinstance(loss, PiecewiseLinear | Squared)
        else replace(fit, scale=fit.scale * root[-1])
    )


def _smooth_conditions(
    loss: Loss, residual: Array, share: Array, y_unit: Array, found_scale: Array, given_scale: Any
) -> tuple[Any, Array]:
    """One more unknown, the scale as a multiple of the one found."""
    if isinstance(loss, Squared):
        return lambda r, extra: (share * r, y_unit, extra), jnp.zeros(0, residual.dtype)
    median_weights = jnp.sign(residual) * median_shares(jnp.abs(residual), share)

    def conditions(r: Array, extra: Array) -> tuple[Array, Array, Array]:
        s = found_scale * extra[0]
        wanted = dot(median_weights, r) / NORMAL_MAD if given_scale is None else given_scale
        return share * s * loss.slope(r / s), y_unit, (s - wanted)[None] / found_scale

    return conditions, jnp.ones(1, residual.dtype)


def _corner_conditions(
    loss: PiecewiseLinear,
    residual: Array,
    share: Array,
    y_unit: Array,
    most: int,
    n_free: Array,
    has_l2: Array,
) -> tuple[Any, Array, Array]:
    """The rows at a corner of the loss stay there, and their slopes are the further unknowns."""
    corner, above, below = (
        jnp.stack([jnp.asarray(v, residual.dtype) for v in values])[:, None]
        for values in zip(*loss.hinges, strict=True)
    )
    counts = lax.stop_gradient(share)
    offsets = residual - lax.stop_gradient(corner)
    distance = jnp.where(counts > 0, jnp.abs(offsets), jnp.inf).ravel()
    near = 10 * jnp.finfo(residual.dtype).eps ** 0.5
    is_near = distance <= near * jnp.maximum(median_magnitude(residual, counts), 1e-4 * y_unit)
    n_near, most = is_near.sum(), min(most, len(distance))
    hinge, row = jnp.divmod(lax.top_k(-distance, most)[1], len(residual))
    live = arange(most) < n_near
    # More rows on the fit than it has freedom, or fewer without a ridge, leave no derivative.
    is_regular = (n_near == n_free) | (has_l2 & (n_near < n_free))
    sides = share * jnp.sum(jnp.where(offsets > 0, above, -below), axis=0)

    def conditions(r: Array, extra: Array) -> tuple[Array, Array, Array]:
        stays = (r[row] - corner[hinge, 0]) / y_unit
        return sides.at[row].add(extra * live), jnp.ones_like(y_unit), jnp.where(live, stays, extra)

    return conditions, jnp.zeros(most, residual.dtype), is_regular
