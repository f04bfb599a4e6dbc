"""A nonlinear objective in scaled units, and its local model at a point."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import diagonal_of, dot
from jaxreg._numerics.chunks import added, reduce_chunks
from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.loops import in_any_lane
from jaxreg._numerics.medians import NORMAL_MAD, least_scale, median_magnitude
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.precision import binary_scales
from jaxreg._numerics.records import Record, static
from jaxreg._numerics.status import Status, data_status, first_failure, flag
from jaxreg._numerics.tracing import Traced
from jaxreg.losses import Loss, PiecewiseLinear, Squared
from jaxreg.nonlinear import jacobian

_MOST_BY_SUMS, _MOST_SHORT_ROWS = 8, 128


class Case(NamedTuple):
    """What differs from fit to fit, in the user's units."""

    X: Any
    y: Any
    weights: Any
    start: Any
    penalty: Penalty


class Task(Record):
    """What many fits share."""

    model: Traced
    loss: Loss
    scale: Any  # None for the median residual
    max_iter: Any
    has_corners: bool = static()  # an L1 penalty or a bound
    redescends: bool = static()  # whether the loss does
    uses_qr: bool = static()  # for slopes so alike that their products would lose the difference
    mends: bool = static()  # whether differences replace the slopes that come out as NaN

    @property
    def is_hinged(self) -> bool:
        return isinstance(self.loss, PiecewiseLinear)

    @property
    def is_reweighted(self) -> bool:
        return not isinstance(self.loss, Squared | PiecewiseLinear)


class Units(NamedTuple):
    """Powers of two: the unknowns are z = theta / parameter, and residuals are over `y`."""

    parameter: Array
    y: Array
    weight: Array  # their sum
    least_scale: Any
    penalty: Penalty  # on z
    start: Array


def units_of(task: Task, case: Case) -> Units:
    start = jnp.clip(case.start, case.penalty.lower, case.penalty.upper)
    largest = reduce_chunks(
        lambda y, weights: jnp.where(weights > 0, jnp.abs(y), 0).max(), jnp.maximum, case[1:3], 16
    )
    unit, y_unit = binary_scales(start), binary_scales(largest)
    ratio = unit / y_unit
    l1, l2 = case.penalty.l1 * ratio, case.penalty.l2 * ratio
    l1, l2 = (l1, l2 * unit) if task.is_hinged else (l1 / y_unit, l2 * ratio)
    penalty = Penalty(l1, l2, case.penalty.lower / unit, case.penalty.upper / unit)
    least = None if isinstance(task.loss, Squared) else least_scale(case.y / y_unit, case.weights)
    return Units(unit, y_unit, case.weights.sum(), least, penalty, start / unit)


def input_status(task: Task, case: Case) -> Array:
    is_valid = (
        case.penalty.is_valid() & task.loss.is_valid() & (task.scale is None or task.scale > 0)
    )
    return first_failure(
        data_status(case.y, case.weights, case.X), flag(~is_valid, Status.INVALID_SETTING)
    )


class Point(NamedTuple):
    """The gradient and the Gauss-Newton matrix are of the loss alone."""

    z: Array
    objective: Array
    scale: Array
    gradient: Array
    gram: Array  # or only its diagonal
    spread: Array  # the size of the residuals that count
    rounding: Array  # in a residual
    triangle: Array | None = None  # R, with gram = R'R, if the task uses QR

    @property
    def curvature(self) -> Array:
        return self.gram if self.gram.ndim == 1 else diagonal_of(self.gram)

    @property
    def is_finite(self) -> Array:
        return jnp.isfinite(self.objective + self.curvature.sum() + self.gradient.sum())


def residuals(task: Task, case: Case, units: Units, z: Array) -> Array:
    fitted = jacobian.values(task.model, z * units.parameter, case.X)
    return jnp.where(case.weights > 0, (case.y - fitted) / units.y, 0)


def scale_of(task: Task, units: Units, residual: Array, weights: Array) -> Array:
    if task.is_hinged:
        return 1 / units.y
    if task.scale is not None or not task.is_reweighted:
        return jnp.asarray(task.scale / units.y if task.is_reweighted else 1, residual.dtype)
    return jnp.maximum(median_magnitude(residual, weights) / NORMAL_MAD, units.least_scale)


def costs(task: Task, residual: Array, scale: Array, is_plain: Any) -> Array:
    """Each row's term of the objective. While `is_plain`, a smooth loss is the square."""
    if task.is_hinged:
        return scale * task.loss(residual / scale)
    if not task.is_reweighted:
        return residual**2 / 2
    return jnp.where(is_plain, residual**2 / 2, scale**2 * task.loss(residual / scale))


def linearised(
    task: Task, units: Units, z: Array, X: Array, y: Array, weights: Array, mend: bool
) -> tuple[Array, Array, Array]:
    """The residuals, the fitted values and their slopes in z; 0 at rows of weight 0."""
    theta = z * units.parameter
    fitted, slopes = jacobian.values_and_slopes(task.model, theta, X)
    if mend:
        slopes = jacobian.mended(task.model, theta, X, slopes)
    parts = y - fitted, fitted, slopes * units.parameter[:, None]
    residual, fitted, slopes = (jnp.where(weights > 0, a * (1 / units.y), 0) for a in parts)
    return residual, fitted, slopes


def needs_mending(gradient: Array, objective: Array) -> Array:
    return jnp.isnan(gradient).any() & jnp.isfinite(objective)


def point_at(
    task: Task, case: Case, units: Units, z: Array, scale: Array, is_plain: Any, diagonal: bool
) -> Point:
    p, uses_qr = len(z), task.uses_qr and not diagonal

    def sums(mend: bool) -> tuple[Any, ...]:
        def of_chunk(X: Array, y: Array, weights: Array) -> tuple[Any, ...]:
            r, fitted, slopes = linearised(task, units, z, X, y, weights, mend)
            r, fitted, slopes = materialize((r, fitted, slopes))
            share, pull, factor = weights * (1 / units.weight), r, jnp.ones_like(r)
            if task.is_hinged:
                pull = task.loss.slope(r / scale)
            elif task.is_reweighted:
                factor = jnp.where(is_plain, 1, task.loss.weight(r / scale))
                pull = jnp.where(is_plain, r, scale * task.loss.slope(r / scale))
            working = share * factor
            pairs = [(working * fitted, fitted), (share * pull, pull)]
            if not isinstance(task.loss, Squared):
                pairs += [(share, factor), (share, costs(task, r, scale, is_plain))]
            scalars = [dot(a[None], b)[0] for a, b in pairs]
            if uses_qr:
                second = triangle_of((slopes * jnp.sqrt(working)).T)
            else:
                second = _products(slopes, working, diagonal)
            return second, dot(slopes, share * pull), scalars

        merge = _merged_by_qr if uses_qr else added
        return reduce_chunks(of_chunk, merge, case[:3], min(p, 64) if diagonal else 2 * p + 8)

    found = sums(False)
    if task.mends:
        is_needed = in_any_lane(needs_mending(found[1], found[2][-1]))
        found = lax.cond(is_needed, lambda: sums(True), lambda plain=found: plain)
    gram, downhill, scalars = found
    triangle, gram = (gram, dot(gram.T, gram)) if uses_qr else (None, gram)
    fitted, pull, factor, cost = scalars if len(scalars) == 4 else (*scalars, 1, scalars[1] / 2)
    reach = jnp.sum(jnp.abs(z) * jnp.sqrt(gram if diagonal else diagonal_of(gram)))
    rounding = 2 * jnp.finfo(z.dtype).eps * (jnp.sqrt(fitted) + reach)
    spread = jnp.sqrt(pull / factor)
    objective = cost + units.penalty.value(z)
    return Point(z, objective, scale, -downhill, gram, spread, rounding, triangle)


def triangle_of(*blocks: Array) -> Array:
    """The square R of the QR factorisation of `blocks`, one above the other."""
    matrix = jnp.vstack(blocks)
    n_missing = max(matrix.shape[1] - len(matrix), 0)
    return jnp.linalg.qr(jnp.pad(matrix, ((0, n_missing), (0, 0))), mode="r")


def _merged_by_qr(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return triangle_of(a[0], b[0]), *added(a[1:], b[1:])


def _products(slopes: Array, weights: Array, diagonal: bool) -> Array:
    if diagonal:
        return dot(slopes**2, weights)
    if len(slopes) <= _MOST_BY_SUMS:  # XLA's matrix product is slower on so few rows.
        if slopes.shape[-1] <= _MOST_SHORT_ROWS:  # For many short curves side by side.
            return jnp.stack([dot(slopes, row * weights) for row in slopes])
        return jnp.sum((slopes * weights)[:, None] * slopes, axis=-1)
    return dot(slopes * weights, slopes.T)
