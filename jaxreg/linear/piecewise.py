"""Absolute, quantile and epsilon-insensitive fits, where reweighting never becomes exact."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.indexing import arange, take, true_positions
from jaxreg._numerics.medians import lowest_reaching, median_magnitude
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.linear import direct, interior_point
from jaxreg.linear.interior_point import Hinges, Program, Solution
from jaxreg.linear.model import LinearFit, Penalty
from jaxreg.linear.rows import Chunk, DeviceRows
from jaxreg.linear.scaling import problem_of
from jaxreg.losses import PiecewiseLinear

_MOST_STEPS = 200
_MOST_BANDS = 3


def solve(
    X: Array,
    y: Array,
    weights: Array,
    penalty: Penalty,
    loss: PiecewiseLinear,
    intercept: Any,
    max_iter: Any,
) -> LinearFit:
    p, used = X.shape[1], weights > 0
    y, share = jnp.where(used, y, 0), weights / weights.sum()
    # Medians, since the result must not depend on how far the outliers lie.
    y_centre = intercept * jnp.sign(jnp.sum(share * jnp.sign(y))) * median_magnitude(y, weights)
    y_unit = median_magnitude(y - y_centre, weights * (y != y_centre))
    y_unit = jnp.where((y_unit > 0) & (y_unit < jnp.inf), y_unit, 1)
    target = (y - y_centre) / y_unit

    rows = DeviceRows(Chunk(X, jnp.clip(target, -10, 10)[:, None], weights))
    problem = problem_of(rows, intercept)
    scaling = problem.scaling
    rough = direct.solve(
        rows, problem, Penalty(0 * penalty.l1, penalty.l1 + penalty.l2, -jnp.inf, jnp.inf), False
    )
    design = scaling.scaled(rows.data).at[:, p].set(intercept)
    ratio = jnp.append(scaling.spread[:p] / y_unit, 1)
    l1, l2 = (jnp.append(a, 0) for a in penalty[:2])
    lower, upper = (
        jnp.append(penalty.lower, -jnp.inf) * ratio,
        jnp.append(penalty.upper, jnp.inf) * ratio,
    )
    scaled = Penalty(
        l1 / ratio / y_unit, jnp.where(l2 > 0, l2 / ratio / ratio / y_unit, 0), lower, upper
    )

    corner, above, below = (
        jnp.array(values, y.dtype)[:, None] for values in zip(*loss.hinges, strict=True)
    )
    on_rows = Hinges(
        *jnp.broadcast_arrays(
            target - corner / y_unit, share * (above + below), above / (above + below)
        )
    )
    program = Program(
        design,
        on_rows,
        _penalty_hinges(scaled, jnp.sum(above + below)),
        scaled.l2,
        jnp.zeros_like(l1),
    )
    level = rough.level[0] + dot(rough.coef[0], scaling.anchor_offset[:p])
    start = jnp.clip(jnp.append(rough.coef[0] * scaling.spread[:p], level), lower, upper)
    found = _minimise_tall(program, start, jnp.minimum(max_iter, _MOST_STEPS))

    coef = (found.z / ratio)[:p] * (scaling.stretch[:p] > 0)
    for at_corner, value in zip(
        found.at_corner[:, :p], (0, penalty.lower, penalty.upper), strict=True
    ):
        coef = jnp.where(at_corner, value, coef)
    coef = jnp.clip(coef, penalty.lower, penalty.upper)
    level = y_centre + y_unit * found.z[p] * intercept - dot(coef, scaling.anchor_offset[:p])
    bounded = jnp.isfinite(penalty.lower).any() | jnp.isfinite(penalty.upper).any()
    status = first_failure(
        scaling.status(p),
        flag(~found.converged, Status.NOT_CONVERGED),
        flag(rough.collinear.any() & ~bounded, Status.RANK_DEFICIENT),
    )
    return replace(rough, coef=coef[None], level=level[None], n_iter=found.n_iter, status=status)


def _penalty_hinges(penalty: Penalty, steepest_loss: Array) -> Hinges:
    """The L1 penalty, and the bounds as hinges steeper than anything that could cross them."""
    # Columns have unit size, so the loss's slope in any coefficient is at most its own steepest.
    l1 = jnp.minimum(penalty.l1, 4 * steepest_loss)
    corners = [jnp.zeros_like(l1), *(jnp.nan_to_num(b, posinf=0, neginf=0) for b in penalty[2:])]
    inward = jnp.abs(jnp.clip(corners[0], penalty.lower, penalty.upper))
    wall = 2 * (steepest_loss + l1 + penalty.l2 * inward)
    weights = [2 * l1, *(wall * jnp.isfinite(bound) for bound in penalty[2:])]
    return Hinges(
        jnp.stack(corners), jnp.stack(weights), jnp.array([[0.5], [1], [0]], l1.dtype) + corners[0]
    )


def _minimise_tall(program: Program, start: Array, max_iter: Any) -> Solution:
    """Portnoy and Koenker's reduction (1997), with the whole program as a last resort.

    A fit to a sample shows which rows lie far from the solution. Their side is known, so they
    collapse into one linear term. If none of them changes side, the result is exact.
    """
    (n, q), hinges = program.design.shape, program.on_rows
    size = int(0.7 * (n * q) ** (2 / 3))
    if 4 * size > n:
        return interior_point.minimise(program, start, max_iter)
    live = hinges.weight.any(axis=0)
    reach = jnp.sqrt(jnp.sum(program.design**2, axis=1)) + jnp.finfo(start.dtype).eps

    def attempt(
        state: tuple[Solution, Array, Array, Array],
    ) -> tuple[Solution, Array, Array, Array]:
        last, number, residual, _ = state
        is_sample = number == 0
        scrambled = (arange(n).astype(jnp.uint32) * jnp.uint32(0x9E3779B9)).astype(start.dtype)
        distance = jnp.where(is_sample, scrambled, jnp.abs(residual).min(axis=0) / reach).astype(
            jnp.float32
        )
        limit = lowest_reaching(distance, live.astype(jnp.float32), jnp.float32(size))
        near = live & (distance <= limit)
        order, n_near = true_positions(near)
        near &= jnp.cumsum(near) <= size
        some = Hinges(*(take(a, (..., order[:size])) for a in hinges))
        weight = some.weight * (arange(size) < n_near)
        weight *= jnp.where(is_sample, hinges.weight.sum() / weight.sum(), 1)
        slope = hinges.weight * (hinges.tilt - (residual < 0)) * (~near & ~is_sample)
        part = program._replace(
            design=take(program.design, order[:size]),
            on_rows=some._replace(weight=weight),
            pull=dot(slope.sum(axis=0), program.design),
        )
        found = interior_point.minimise(
            part, last.z, jnp.minimum(max_iter, jnp.where(is_sample, 8, 50))
        )
        moved = hinges.corner - dot(program.design, found.z)
        is_exact = ~is_sample & found.converged & ~jnp.any(live & ~near & (moved * residual < 0))
        found = found._replace(n_iter=last.n_iter + found.n_iter)
        return (
            found,
            jnp.where(is_sample | found.converged, number + 1, _MOST_BANDS + 1),
            moved,
            is_exact,
        )

    blank = Solution(
        start, jnp.zeros(program.on_unknowns.corner.shape, bool), jnp.int32(0), jnp.bool(False)
    )
    state = blank, jnp.int32(0), jnp.zeros_like(hinges.corner), jnp.bool(False)
    found, _, _, is_exact = lax.while_loop(lambda s: ~s[3] & (s[1] <= _MOST_BANDS), attempt, state)
    return lax.cond(
        is_exact, lambda: found, lambda: interior_point.minimise(program, start, max_iter)
    )
