"""Smooth losses by iteratively reweighted least squares, with the scale found as in MASS::rlm."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.medians import NORMAL_MAD, median_magnitude
from jaxreg._numerics.precision import root_mean_square, sum_tolerance
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.linear import squared
from jaxreg.linear.model import LinearFit, Penalty
from jaxreg.linear.rows import Chunk, DeviceRows
from jaxreg.linear.scaling import problem_of
from jaxreg.linear.squared import Method
from jaxreg.losses import Loss, Reweighting

_MOST_HALVINGS = 40


class _State(NamedTuple):
    fit: LinearFit
    residual: Array
    settled: Array
    n_iter: Array


def solve(
    X: Array,
    y: Array,
    weights: Array,
    penalty: Penalty,
    loss: Loss,
    scale: Any,
    intercept: Any,
    max_iter: Any,
    method: Method,
) -> LinearFit:
    """Start from least squares. With `scale` None, it is median |r| / 0.6745 at every step."""
    eps = jnp.finfo(y.dtype).eps
    # When most rows fit exactly the scale tends to 0, and must stop above their rounding errors.
    least_scale = 16 * eps * median_magnitude(y, weights) + eps**2 * root_mean_square(y, weights)
    least_scale = jnp.maximum(least_scale, jnp.finfo(y.dtype).tiny ** 0.5)

    def scale_of(residual: Array) -> Array:
        if scale is not None:
            return jnp.asarray(scale, y.dtype)
        return jnp.maximum(median_magnitude(residual, weights) / NORMAL_MAD, least_scale)

    def residual_of(fit: LinearFit) -> Array:
        return jnp.where(weights > 0, (y - fit.level[0]) - replace(fit, level=0).at(X)[:, 0], 0)

    def iterate(state: _State) -> _State:
        is_first, s = state.n_iter == 0, scale_of(state.residual)
        factor, pull = _quadratic_model(loss, state.residual / s)
        factor = jnp.where(is_first, 1, factor)
        target = y if pull is None else jnp.where(is_first, y, y - state.residual + s * pull)
        rows = DeviceRows(Chunk(X, target[:, None], weights * factor))
        problem = problem_of(rows, intercept)
        share = weights.sum() / problem.scaling.weight
        fit = squared.solve(
            rows, problem, penalty.times(share), False, method, max_iter, state.fit.coef
        )
        residual = residual_of(fit)
        change = root_mean_square(residual - state.residual, weights * factor)
        rounding = jnp.sum(jnp.abs(fit.coef) * problem.scaling.spread[:-1])
        rounding += eps**0.2 * jnp.abs(problem.scaling.anchor[-1])
        settled = ~(change > sum_tolerance(y.dtype) * (8 * s + rounding)) & ~is_first
        if pull is not None:
            new = _State(fit, residual, settled, state.n_iter)
            fit, residual = lax.cond(
                is_first,
                lambda: (fit, residual),
                lambda: _backtrack(state, new, loss, penalty, weights, s),
            )
        return _State(replace(fit, scale=s), residual, settled, state.n_iter + 1)

    p, zero = X.shape[1], jnp.zeros((), y.dtype)
    counts = jnp.int32(0), jnp.int32(0), jnp.int32(Status.OK)
    blank = LinearFit(
        jnp.zeros((1, p), y.dtype),
        zero[None],
        jnp.zeros(p, y.dtype),
        zero,
        jnp.zeros(p, bool),
        *counts,
    )
    start = _State(blank, jnp.zeros_like(y), jnp.bool(False), jnp.int32(0))
    fit, _, settled, n_iter = lax.while_loop(
        lambda s: ~s.settled & (s.n_iter <= max_iter), iterate, start
    )
    failed = ~settled | ~jnp.isfinite(fit.level).all()
    has_bad_x = jnp.any(~jnp.isfinite(X) & (weights > 0)[:, None])
    status = first_failure(
        flag(has_bad_x, Status.INVALID_X), flag(failed, Status.NOT_CONVERGED), fit.status
    )
    return replace(fit, n_iter=n_iter - 1, status=status)


def _quadratic_model(loss: Loss, u: Array) -> tuple[Array, Array | None]:
    """Each row's weight, and the residual that gives it the loss's slope, if that is not u."""
    if isinstance(loss, Reweighting):
        return loss.weight(u), None
    slope = loss.slope(u)
    secant = jnp.where(u == 0, 0, jnp.abs(slope / u))
    factor = jnp.fmax(secant, jnp.nan_to_num(loss.curvature(u), posinf=0))
    factor = jnp.maximum(factor, jnp.finfo(u.dtype).eps * jnp.where(factor.any(), factor.max(), 1))
    return factor, slope / factor


def _backtrack(
    old: _State, new: _State, loss: Loss, penalty: Penalty, weights: Array, scale: Array
) -> tuple[LinearFit, Array]:
    """Halve a step that raises the objective: a user's loss may be steeper than its model."""
    old_level = old.fit.at(new.fit.origin[None])[0]
    ends = (old.fit.coef, old_level, old.residual), (new.fit.coef, new.fit.level, new.residual)

    def point(length: Array) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(length == 1, b, a + length * (b - a)), *ends)

    def terms(length: Array) -> Array:
        coef, _, residual = point(length)
        costs = weights / weights.sum() * scale**2 * loss(residual / scale)
        return jnp.append(costs, penalty.value(coef))

    before = terms(jnp.zeros_like(scale))
    allowed = before.sum() + 16 * jnp.finfo(scale.dtype).eps * jnp.abs(before).sum()

    def too_long(length: Array) -> Array:
        return ~(terms(length).sum() <= allowed) & (length > 2.0**-_MOST_HALVINGS)

    coef, level, residual = point(
        lax.while_loop(too_long, lambda length: length / 2, jnp.ones_like(scale))
    )
    return replace(new.fit, coef=coef, level=level), residual
