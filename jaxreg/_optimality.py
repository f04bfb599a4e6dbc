"""Differentiate a fit under any loss through its optimality conditions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.implicit import as_root
from jaxreg._numerics.indexing import arange
from jaxreg._numerics.medians import NORMAL_MAD, median_magnitude, median_shares
from jaxreg._numerics.sharding import lowest_places
from jaxreg.losses import Loss, PiecewiseLinear, Squared


class Conditions(NamedTuple):
    """Of a step away from the fit, whose entries are scaled to about unit size."""

    residuals: Callable[[Array], Array]
    stationarity: Callable[[Array, Array, Array], Array]  # of the step, rows' slopes, their unit
    n_unknowns: int
    n_free: Array
    is_curved: Any  # whether more than a piecewise-linear loss's corners can fix the solution
    jacobian: Any = None  # of the stationarity under squared loss, if it is at hand


def step_and_scale(
    given: Conditions,
    loss: Loss,
    share: Array,
    y_unit: Array,
    found_scale: Array,
    given_scale: Any,
    exists: Array,
) -> tuple[Array, Array]:
    """A step of 0 and the scale found, with the derivatives that keep the fit optimal."""
    size, no_step = given.n_unknowns, jnp.zeros(given.n_unknowns, share.dtype)
    residual = lax.stop_gradient(given.residuals(no_step))
    if isinstance(loss, PiecewiseLinear):
        conditions, extra, is_regular = _corner_conditions(
            loss, residual, share, y_unit, size, given.n_free, given.is_curved
        )
    else:
        conditions, extra, is_regular = _smooth_conditions(
            loss, residual, share, y_unit, found_scale, given_scale
        )
    exists &= is_regular

    def equations(unknowns: Array) -> Array:
        slopes, slope_unit, others = conditions(given.residuals(unknowns[:size]), unknowns[size:])
        return jnp.concatenate([given.stationarity(unknowns[:size], slopes, slope_unit), others])

    if isinstance(loss, PiecewiseLinear):
        # The slopes at the corners are those that balance the other rows, and they enter linearly.
        def balance(slopes: Array) -> Array:
            return equations(jnp.concatenate([no_step, slopes]))[:size]

        linear_part, rest = lax.stop_gradient((jax.jacfwd(balance)(extra), balance(extra)))
        extra = jnp.linalg.lstsq(linear_part, -rest)[0]
    root = as_root(equations, jnp.concatenate([no_step, extra]), exists, given.jacobian)
    has_scale = not isinstance(loss, PiecewiseLinear | Squared)
    return root[:size], found_scale * root[-1] if has_scale else found_scale


def _smooth_conditions(
    loss: Loss, residual: Array, share: Array, y_unit: Array, found_scale: Array, given_scale: Any
) -> tuple[Any, Array, Any]:
    """One more unknown, the scale as a multiple of the one found."""
    if isinstance(loss, Squared):
        return lambda r, extra: (share * r, y_unit, extra), jnp.zeros(0, residual.dtype), True
    median_weights = jnp.sign(residual) * median_shares(jnp.abs(residual), share)

    def conditions(r: Array, extra: Array) -> tuple[Array, Array, Array]:
        s = found_scale * extra[0]
        wanted = dot(median_weights, r) / NORMAL_MAD if given_scale is None else given_scale
        return share * s * loss.slope(r / s), y_unit, (s - wanted)[None] / found_scale

    # If most rows fit exactly, the scale stops at a floor above their median. The fit then has a
    # slope in each direction, as a median has at a tie, but no gradient.
    has_collapsed = given_scale is None and (
        dot(median_weights, residual) < 0.95 * NORMAL_MAD * found_scale
    )
    return conditions, jnp.ones(1, residual.dtype), jnp.logical_not(has_collapsed)


def _corner_conditions(
    loss: PiecewiseLinear,
    residual: Array,
    share: Array,
    y_unit: Array,
    most: int,
    n_free: Array,
    is_curved: Array,
) -> tuple[Any, Array, Array]:
    """The rows at a corner of the loss stay there, and their slopes are the further unknowns."""
    corner, above, below = (
        jnp.stack([jnp.asarray(v, residual.dtype) for v in values])[:, None]
        for values in zip(*loss.hinges, strict=True)
    )
    counts = lax.stop_gradient(share)
    offsets = residual - lax.stop_gradient(corner)
    distance = jnp.where(counts > 0, jnp.abs(offsets), jnp.inf)
    near = 10 * jnp.finfo(residual.dtype).eps ** 0.5
    is_near = distance <= near * jnp.maximum(median_magnitude(residual, counts), 1e-4 * y_unit)
    n_near, most = is_near.sum(), min(most, distance.size)
    hinge, row = lowest_places(distance, most)
    live = arange(most) < n_near
    # More rows on the fit than it has freedom, or fewer without curvature, leave no derivative.
    is_regular = (n_near == n_free) | (is_curved & (n_near < n_free))
    sides = share * jnp.sum(jnp.where(offsets > 0, above, -below), axis=0)

    def conditions(r: Array, extra: Array) -> tuple[Array, Array, Array]:
        stays = (r[row] - corner[hinge, 0]) / y_unit
        return sides.at[row].add(extra * live), jnp.ones_like(y_unit), jnp.where(live, stays, extra)

    return conditions, jnp.zeros(most, residual.dtype), is_regular
