"""Damped steps of the linearised model, and how far a point is from stationary."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics import interior_point
from jaxreg._numerics.algebra import cholesky_solve, dot, solve_positive
from jaxreg._numerics.interior_point import Program, loss_hinges, penalty_hinges
from jaxreg._numerics.medians import median_magnitude
from jaxreg._numerics.penalty import Penalty
from jaxreg.nonlinear import problem
from jaxreg.nonlinear.problem import Case, Point, Task, Units

_HINGED_STEPS, _PROBING_DAMPING = 80, 1e-3


class Step(NamedTuple):
    z: Array
    fall: Array  # in the objective, by the linearised model


class Verdict(NamedTuple):
    """`stationarity` is the share of the residuals that a step could still explain."""

    stationarity: Array
    is_flat: Array  # per parameter: whether the predictions ignore it
    is_singular: Array


def tolerance(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps) ** 0.6


def slope_and_room(
    penalty: Penalty, z: Array, gradient: Array
) -> tuple[Array, Array, Array, Array]:
    """The objective's downhill-side slope, which entries can move, and the corners they meet."""
    smooth = gradient + penalty.l2 * z
    side = jnp.where(z == 0, -jnp.sign(smooth), jnp.sign(z))
    slope = smooth + penalty.l1 * side
    lower, upper = penalty.box(side)
    can_leave = jnp.where(slope > 0, z > lower, z < upper) & (slope != 0)
    return slope, penalty.is_free(z) | can_leave, lower, upper


def _product_rounding(point: Point) -> float:
    return float(jnp.finfo(point.z.dtype).eps) ** 0.87 * max(len(point.z) / 16, 1)


def _jitter(point: Point) -> float:
    """What rounding may add to a unit diagonal. QR keeps twice as many digits."""
    return _product_rounding(point) ** (1 if point.triangle is None else 2)


def _is_singular(point: Point, pivots: Array) -> Array:
    return ~(pivots.min() > 50 * _jitter(point))


def _scaled_triangle(point: Point, ridge: Array, scale: Array) -> Array:
    assert point.triangle is not None
    added = jnp.where(scale > 0, ridge * scale**2 + _jitter(point), 1)
    return problem.triangle_of(point.triangle * scale, jnp.diag(jnp.sqrt(added)))


def _solve_scaled(point: Point, ridge: Array, scale: Array, values: Array) -> tuple[Array, Array]:
    """With gram + diag(ridge), which `scale` brings to a unit diagonal. The pivots come too."""
    if point.triangle is None:
        matrix = point.gram * scale * scale[:, None]
        is_diagonal = jnp.eye(len(scale), dtype=bool)
        return solve_positive(jnp.where(is_diagonal, 1 + _jitter(point), matrix), values)
    upper = _scaled_triangle(point, ridge, scale)
    return cholesky_solve(upper.T, values), jnp.diagonal(upper) ** 2


def _solve(point: Point, ridge: Array, free: Array, values: Array) -> tuple[Array, Array]:
    """With gram + diag(ridge), on the `free` entries."""
    diagonal = point.curvature + ridge
    scale = jnp.where(free & (diagonal > jnp.finfo(diagonal.dtype).tiny), lax.rsqrt(diagonal), 0)
    solution, pivots = _solve_scaled(point, ridge, scale, values * scale)
    return solution * scale, pivots


def judge(task: Task, case: Case, units: Units, point: Point) -> Verdict:
    """Bates and Watts's relative offset, with the residuals' own rounding error allowed for."""
    penalty, dtype = units.penalty, point.z.dtype
    slope, free, _, _ = slope_and_room(penalty, point.z, point.gradient)
    curvature = point.curvature + penalty.l2
    is_flat = penalty.is_free(point.z) & (curvature <= jnp.finfo(dtype).tiny)
    if point.gram.ndim == 1:
        step, pivots = jnp.where(free & ~is_flat, slope / curvature, 0), jnp.ones(1, dtype)
    else:
        step, pivots = _solve(point, penalty.l2, free, slope)
    is_singular = _is_singular(point, pivots)
    if point.triangle is not None:
        # Along a direction that has no effect, so small a jitter would magnify rounding.
        ridge = penalty.l2 + is_singular * _product_rounding(point) * curvature
        step = _solve(point, ridge, free, slope)[0]
    if task.is_hinged and point.gram.ndim == 2:
        fall = _hinged(task, case, units, point, _PROBING_DAMPING * point.curvature).fall
        # A fall is of second order in the distance to a smooth minimum, so ask for more of it.
        size = 100 * jnp.abs(fall)
        if point.triangle is not None:  # A step that cannot be resolved proves nothing.
            is_blind = ~is_singular & (pivots.min() < 50 * _product_rounding(point))
            size = jnp.where(is_blind & (task.has_corners | penalty.l2.any()), jnp.inf, size)
        spread = _typical(problem.residuals(task, case, units, point.z), case.weights, units)
    else:
        size, spread = jnp.sqrt(jnp.abs(jnp.sum(slope * step))), point.spread
    stationarity = jnp.where(size == 0, 0, size / (spread + point.rounding / tolerance(dtype)))
    is_singular |= is_flat.any()
    # An exact fit is a minimum, whichever parameters it leaves open.
    return Verdict(stationarity, is_flat & (point.objective > point.rounding**2), is_singular)


def is_faint(units: Units, point: Point) -> Array:
    """The free parameters that could double without moving the predictions."""
    effect = point.curvature * point.z**2
    return units.penalty.is_free(point.z) & (effect < (tolerance(effect.dtype) * point.spread) ** 2)


def unidentified(units: Units, point: Point) -> Array:
    """The free parameters whose effect others can undo."""
    free, curvature = units.penalty.is_free(point.z), point.curvature + units.penalty.l2
    is_idle = free & (curvature <= jnp.finfo(curvature.dtype).tiny)
    if point.gram.ndim == 1:
        return is_idle
    scale = jnp.where(free & ~is_idle, lax.rsqrt(curvature), 0)
    jitter, identity = _jitter(point), jnp.eye(len(free), dtype=scale.dtype)
    inflation = jnp.diagonal(_solve_scaled(point, units.penalty.l2, scale, identity)[0])
    return is_idle | (free & ~(inflation < jnp.fmin(1e-2 / jitter, 1e-4 * inflation.max() + 10)))


def propose(task: Task, case: Case, units: Units, point: Point, damping: Array) -> Step:
    """Minimise the linearised objective plus sum(damping * step^2) / 2."""
    if task.is_hinged:
        return _hinged(task, case, units, point, damping)
    z, penalty = point.z, units.penalty
    slope, free, lower, upper = slope_and_room(penalty, z, point.gradient)
    ridge = penalty.l2 + damping

    def hold_at_corners(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Each entry that would pass a corner stays there, and the others are solved again."""
        moved, free, _ = state
        held = jnp.where(free, 0, moved - z)
        wanted = z - _solve(point, ridge, free, slope + dot(point.gram, held) + ridge * held)[0]
        # An entry that has just left a corner in the wrong direction is the likelier culprit.
        passes = free & ((wanted < lower) | (wanted > upper))
        turned_back = passes & ~penalty.is_free(z)
        passes = jnp.where(turned_back.any(), turned_back, passes)
        return jnp.where(free, jnp.clip(wanted, lower, upper), moved), free & ~passes, passes.any()

    if task.has_corners:
        moved = lax.while_loop(lambda state: state[2], hold_at_corners, (z, free, jnp.bool(True)))[
            0
        ]
    else:
        moved = z - _solve(point, ridge, free, slope)[0]
    step = moved - z
    if point.triangle is not None:
        curve = jnp.sum(dot(point.triangle, step) ** 2 + penalty.l2 * step**2)
        return Step(moved, -jnp.sum(step * slope) - curve / 2)
    hessian = point.gram + jnp.diag(penalty.l2)
    return Step(moved, -jnp.sum(step * (slope + jnp.sum(hessian * step, axis=1) / 2)))


def _typical(residual: Array, weights: Array, units: Units) -> Array:
    is_off = jnp.abs(residual) > units.least_scale
    middle = median_magnitude(residual, weights * is_off)
    return jnp.where(jnp.any(is_off & (weights > 0)), middle, units.least_scale)


def _separating_basis(point: Point, penalty: Penalty, scale: Array) -> Array:
    """Steps with orthogonal effects, if the slopes are nearly alike. Otherwise the identity."""
    upper = _scaled_triangle(point, penalty.l2, scale)
    pivots, identity = jnp.diagonal(upper) ** 2, jnp.eye(len(scale), dtype=scale.dtype)
    is_needed = (pivots.min() < jnp.finfo(scale.dtype).eps ** 0.4) & ~penalty.l2.any()
    inverse = lax.linalg.triangular_solve(upper, identity, left_side=True)
    return jnp.where(is_needed & ~_is_singular(point, pivots), inverse, identity)


def _hinged(task: Task, case: Case, units: Units, point: Point, damping: Array) -> Step:
    """Reweighting never gets a piecewise-linear loss exact, so its step is a linear program."""
    z, penalty, share = point.z, units.penalty, case.weights / units.weight
    residual, _, slopes = problem.linearised(task, units, z, *case[:3], mend=task.mends)
    unit = _typical(residual, case.weights, units)
    # The unknowns are steps that each change the fitted values by about one typical residual.
    length = unit * jnp.where(point.curvature > 0, lax.rsqrt(point.curvature), 1)
    ratio = length / unit
    hinges = loss_hinges(task.loss.hinges, unit * units.y)  # type: ignore[attr-defined]
    l2 = (penalty.l2 + damping / unit) * length * ratio
    pull = -penalty.l2 * z * ratio
    bounds = (penalty.lower - z) / length, (penalty.upper - z) / length
    corners = penalty_hinges(
        Penalty(penalty.l1 * ratio, l2, *bounds), hinges.weight.sum() + jnp.abs(pull)
    )
    corners = corners._replace(corner=corners.corner.at[0].set(-z / length))
    design, basis = slopes.T * ratio, None
    if point.triangle is not None and not task.has_corners:
        basis = _separating_basis(point, penalty, ratio)
        design = dot(design, basis)
    program = Program(design, hinges.for_rows(residual / unit, share), corners, l2, pull)
    found = interior_point.minimise(program, 0 * z, _HINGED_STEPS)
    step = found.z if basis is None else dot(basis, found.z)
    moved = interior_point.onto_corners(z + step * length, found.at_corner, penalty)
    before, after = (
        problem.costs(task, r, point.scale, False)
        for r in (residual, residual - dot(moved - z, slopes))
    )
    fall = dot(share, before - after) + (penalty.value(z) - penalty.value(moved))
    return Step(moved, fall)
