"""Differentiate a nonlinear fit through its stationarity condition, with the full Hessian."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.precision import binary_scale, binary_scales
from jaxreg._numerics.sharding import heaviest_row
from jaxreg._numerics.status import Status
from jaxreg._optimality import Conditions, step_and_scale
from jaxreg.nonlinear import jacobian, problem
from jaxreg.nonlinear.model import Solution
from jaxreg.nonlinear.problem import Case, Task


@compiled
def differentiable(found: Solution, task: Task, case: Case) -> Solution:
    """Parameters at zero or at a bound stay there. Unless the status is OK, gradients are NaN."""
    theta, penalty, held = found.theta, case.penalty, lax.stop_gradient(case.penalty)
    X, y, share, sizes = _smooth_rows(task, case, theta)
    y_unit = binary_scale(jnp.where(share > 0, y, 0))
    unit = jnp.where(sizes > 0, y_unit / sizes, binary_scales(theta))
    is_free, corner = held.is_free(theta), penalty.corner(theta, held)

    def fitted(step: Array) -> Array:
        return jacobian.values(task.model, theta + unit * step, X)

    def stationarity(step: Array, slopes: Array, slope_unit: Array) -> Array:
        moved = theta + unit * step
        gradient = unit * (penalty.l1 * jnp.sign(theta) + penalty.l2 * moved)
        gradient -= jax.vjp(fitted, step)[1](slopes)[0]
        return jnp.where(is_free, gradient / y_unit / slope_unit, (moved - corner) / unit)

    conditions = Conditions(
        lambda step: y - fitted(step), stationarity, len(theta), is_free.sum(), True
    )
    exists = found.status == Status.OK
    step, scale = step_and_scale(
        conditions, task.loss, share, y_unit, found.scale, task.scale, exists
    )
    theta += unit * step
    residual = y - jacobian.values(task.model, theta, X)
    objective = dot(share, problem.costs(task, residual, scale, False)) + penalty.value(theta)
    return replace(found, theta=theta, scale=scale, objective=objective)


def _smooth_rows(task: Task, case: Case, theta: Array) -> tuple[Array, Array, Array, Array]:
    """X, y and shares of weight at which autodiff is finite, and each parameter's effect."""
    model, X, y, weights = lax.stop_gradient((task.model, *case[:3]))
    fitted = jacobian.values(model, theta, X)
    # At x = 0, as in a dose of zero, a power has finite derivatives only in the limit.
    nudge = jnp.where(X == 0, jnp.finfo(X.dtype).tiny ** 0.25, 0 * X)
    nudged, slopes = jacobian.values_and_slopes(model, theta, X + nudge)
    is_same = jnp.abs(nudged - fitted) <= jnp.finfo(X.dtype).eps ** 0.5 * jnp.nanmax(
        jnp.abs(fitted)
    )
    is_idle = (weights == 0) & ~jnp.isfinite(y + nudged + slopes.sum(axis=0))
    rows = case.X + nudge * is_same[:, None]
    rows = jnp.where(is_idle[:, None], heaviest_row(lax.stop_gradient(rows), weights), rows)
    sizes = jnp.sqrt(dot(jnp.where(weights > 0, slopes, 0) ** 2, weights / weights.sum()))
    share = jnp.where(is_idle, 0, case.weights)
    return rows, jnp.where(is_idle, 0, case.y), share / share.sum(), sizes
