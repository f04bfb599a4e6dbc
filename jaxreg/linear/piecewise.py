"""Absolute, quantile and epsilon-insensitive fits, where reweighting never becomes exact."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics import interior_point
from jaxreg._numerics.algebra import branch, dot
from jaxreg._numerics.bookkeeping import bookkeeping, library_of
from jaxreg._numerics.chunks import added
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange, take, true_positions
from jaxreg._numerics.interior_point import Hinges, Program, Solution, loss_hinges, penalty_hinges
from jaxreg._numerics.medians import lowest_reaching, median_magnitude
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.sharding import mesh_of
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.linear import direct
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Chunk, Rows
from jaxreg.linear.scaling import Scaling, problem_of
from jaxreg.linear.squared import Method
from jaxreg.losses import PiecewiseLinear

_SAMPLE_STEPS, _BAND_STEPS = 8, 64  # at the median
_MOST_BANDS = 3
_FEWEST_REDUCED = 4096  # rows; with fewer, the reduction saves a millisecond and compiles a second


class _Setup(NamedTuple):
    """The fit in scaled units, but for its rows."""

    scaling: Scaling
    y_centre: Array
    y_unit: Array
    intercept: Array
    loss: Hinges  # (hinges, 1), for a row with target 0 and weight 1
    on_unknowns: Hinges
    l2: Array

    def design(self, chunk: Chunk) -> Array:
        scaled = self.scaling.scaled(chunk)
        return jnp.where(arange(scaled.shape[1]) == chunk.X.shape[1], self.intercept, scaled)

    def target(self, chunk: Chunk) -> Array:
        return jnp.where(chunk.weights > 0, chunk.Y[:, 0] - self.y_centre, 0) / self.y_unit

    def program(self, chunk: Chunk, pull: Array) -> Program:
        on_rows = self.loss.for_rows(self.target(chunk), chunk.weights / self.scaling.weight)
        return Program(self.design(chunk), on_rows, self.on_unknowns, self.l2, pull)


def solve(
    rows: Rows,
    penalty: Penalty,
    loss: PiecewiseLinear,
    intercept: Any,
    max_iter: Any,
    method: Method,
) -> LinearFit:
    y_centre, y_unit, tamed = _tamed_target(rows.Y, rows.weights, intercept)
    tamed_rows = rows.with_target(tamed, rows.weights)
    problem = problem_of(tamed_rows, intercept)
    ridge = Penalty(0 * penalty.l1, penalty.l1 + penalty.l2, -jnp.inf, jnp.inf)
    rough = direct.solve(tamed_rows, problem, ridge, False, method.has_qr, is_rough=True)
    del tamed, tamed_rows
    setup, start = _set_up(
        problem.scaling,
        rough,
        y_centre,
        y_unit,
        penalty,
        loss,
        intercept,
        has_corners=method.has_corners,
    )
    if not method.has_qr:
        max_iter = jnp.where(rough.status == direct.NEEDS_QR, 0, max_iter)
    return _unscaled(setup, _minimise_tall(rows, setup, start, max_iter), rough, penalty)


@compiled
def _tamed_target(Y: Array, weights: Array, intercept: Any) -> tuple[Array, Array, Array]:
    """A centre and a unit by medians, so that outliers cost no digits, and y with them clipped."""
    y = jnp.where(weights > 0, Y[:, 0], 0)
    centre = intercept * jnp.sign(jnp.sum(weights * jnp.sign(y))) * median_magnitude(y, weights)
    unit = median_magnitude(y - centre, weights * (y != centre))
    unit = jnp.where((unit > 0) & (unit < jnp.inf), unit, 1)
    return centre, unit, jnp.clip((y - centre) / unit, -10, 10)[:, None]


@partial(compiled, static="has_corners")
def _set_up(
    scaling: Scaling,
    rough: LinearFit,
    y_centre: Array,
    y_unit: Array,
    penalty: Penalty,
    loss: PiecewiseLinear,
    intercept: Any,
    *,
    has_corners: bool,
) -> tuple[_Setup, Array]:
    p, dtype = len(penalty.l1), y_unit.dtype
    ratio = jnp.append(scaling.spread[:p] / y_unit, 1)
    l1, l2 = (jnp.append(a, 0) / ratio / y_unit for a in penalty[:2])
    lower, upper = (
        jnp.append(penalty.lower, -jnp.inf) * ratio,
        jnp.append(penalty.upper, jnp.inf) * ratio,
    )
    scaled = Penalty(l1, jnp.where(l2 > 0, l2 / ratio, 0), lower, upper)
    hinges = loss_hinges(loss.hinges, y_unit)
    on_unknowns = penalty_hinges(scaled, hinges.weight.sum())
    if not has_corners:
        on_unknowns = Hinges(*(values[:0] for values in on_unknowns))
    level = rough.level[0] + dot(rough.coef[0], scaling.anchor_offset[:p])
    start = jnp.clip(jnp.append(rough.coef[0] * scaling.spread[:p], level), lower, upper)
    return _Setup(
        scaling, y_centre, y_unit, jnp.asarray(intercept, dtype), hinges, on_unknowns, scaled.l2
    ), start


@compiled
def _unscaled(setup: _Setup, found: Solution, rough: LinearFit, penalty: Penalty) -> LinearFit:
    scaling, p = setup.scaling, len(penalty.l1)
    coef = found.z[:p] * (setup.y_unit / scaling.spread[:p]) * (scaling.stretch[:p] > 0)
    is_bounded: Any = np.False_
    if len(found.at_corner):
        coef = interior_point.onto_corners(coef, found.at_corner[:, :p], penalty)
        is_bounded = jnp.any(jnp.isfinite(penalty.lower) | jnp.isfinite(penalty.upper))
    level = (
        setup.y_centre
        + setup.y_unit * found.z[p] * setup.intercept
        - dot(coef, scaling.anchor_offset[:p])
    )
    status = first_failure(
        scaling.status(p),
        flag(~found.converged, Status.NOT_CONVERGED),
        flag(rough.collinear.any() & ~is_bounded, Status.RANK_DEFICIENT),
    )
    status = jnp.where(rough.status == direct.NEEDS_QR, rough.status, status)
    return replace(rough, coef=coef[None], level=level[None], n_iter=found.n_iter, status=status)


@compiled
def _minimise(chunk: Chunk, setup: _Setup, pull: Array, start: Array, max_iter: Any) -> Solution:
    return interior_point.minimise(setup.program(chunk, pull), start, max_iter)


@compiled
def _step_limit(loss: Hinges, is_sample: Array, max_iter: Any) -> Array:
    """For a part of the rows. An extreme quantile lies further from the start."""
    extra = -8 * jnp.log10(loss.balance.min())
    return jnp.minimum(
        max_iter, jnp.where(is_sample, _SAMPLE_STEPS, _BAND_STEPS) + extra.astype(jnp.int32)
    )


def _minimise_tall(rows: Rows, setup: _Setup, start: Array, max_iter: Any) -> Solution:
    """Portnoy and Koenker's reduction (1997), with the whole program as a last resort.

    A fit to a sample shows which rows lie far from the solution. Their side is known, so they
    collapse into one linear term. If none of them changes side, the result is exact.
    """

    no_pull = np.zeros(start.shape, start.dtype)

    def whole() -> Solution:
        return _minimise(rows.whole(), setup, no_pull, start, max_iter)

    n = len(rows.weights)
    size = int(0.7 * (n * len(start)) ** (2 / 3))
    if n <= _FEWEST_REDUCED or 4 * size > n or mesh_of(rows.weights) is not None:
        return whole()
    # The band is copied twice, so this keeps the memory well under half of X.
    size = min(size, max(n // 8, size // 2))

    def attempt(state: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        last, number, _ = state
        is_sample = number == 0
        distance = branch(
            is_sample, lambda: _scrambled(n), lambda: rows.map(_distances, setup, last.z)
        )
        index, weights, far = _nearest(distance, rows.weights, is_sample, size)
        del distance
        others = rows.with_target(rows.Y, far)
        pull = branch(
            is_sample, lambda: no_pull, lambda: others.reduce(_pull, added, setup, last.z)
        )
        steps = _step_limit(setup.loss, is_sample, max_iter)
        found = _minimise(rows.take(index)._replace(weights=weights), setup, pull, last.z, steps)
        n_crossed = branch(
            is_sample,
            lambda: np.int32(1),
            lambda: others.reduce(_crossings, added, setup, last.z, found.z),
        )
        return _after_attempt(last, found, number, n_crossed)

    nothing: Any = np.zeros(setup.on_unknowns.corner.shape, bool), np.int32(0), np.False_
    state = Solution(start, *nothing), np.int32(0), np.False_
    found, _, is_exact = rows.repeat(lambda s: ~s[2] & (s[1] <= _MOST_BANDS), attempt, state)
    return branch(is_exact, lambda: found, whole)


@bookkeeping
def _after_attempt(
    last: Solution, found: Solution, number: Array, n_crossed: Array
) -> tuple[Solution, Array, Array]:
    """The solution, the next attempt's number, and whether the solution is exact."""
    number = library_of(number).where((number == 0) | found.converged, number + 1, _MOST_BANDS + 1)
    is_exact = found.converged & (n_crossed == 0)
    return found._replace(n_iter=last.n_iter + found.n_iter), number, is_exact


@partial(compiled, static="n_rows")
def _scrambled(n_rows: int) -> Array:
    return (arange(n_rows).astype(jnp.uint32) * jnp.uint32(0x9E3779B9)).astype(jnp.float32)


def _residuals(chunk: Chunk, setup: _Setup, z: Array) -> Array:
    return setup.target(chunk) - jnp.sum(setup.design(chunk) * z, axis=1) + setup.loss.corner


@compiled
def _distances(chunk: Chunk, setup: _Setup, z: Array) -> Array:
    """How far z must move for each row to reach a corner."""
    reach = jnp.sqrt(jnp.sum(setup.design(chunk) ** 2, axis=1)) + jnp.finfo(z.dtype).eps
    return (jnp.abs(_residuals(chunk, setup, z)).min(axis=0) / reach).astype(jnp.float32)


@partial(compiled, static="size")
def _nearest(
    distance: Array, weights: Array, is_sample: Array, size: int
) -> tuple[Array, Array, Array]:
    """The `size` nearest rows, their weights, and the weights of the rest."""
    live = weights > 0
    near = live & (
        distance <= lowest_reaching(distance, live.astype(jnp.float32), jnp.float32(size))
    )
    order, n_near = true_positions(near)
    index = order[:size]
    own = take(weights, index) * (arange(size) < n_near)
    return (
        index,
        own * jnp.where(is_sample, weights.sum() / own.sum(), 1),
        weights.at[index].add(-own),
    )


@compiled
def _pull(chunk: Chunk, setup: _Setup, z: Array) -> Array:
    slope = setup.loss.weight * (setup.loss.tilt - (_residuals(chunk, setup, z) < 0))
    return dot(slope.sum(axis=0) * chunk.weights / setup.scaling.weight, setup.design(chunk))


@compiled
def _crossings(chunk: Chunk, setup: _Setup, old: Array, new: Array) -> Array:
    before, after = (_residuals(chunk, setup, z) for z in (old, new))
    return jnp.sum(
        (chunk.weights > 0) & jnp.where(before < 0, after > 0, after < 0), dtype=jnp.int32
    )
