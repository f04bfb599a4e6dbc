"""Minimise z' G z / 2 - c' z + penalty(z), where G has a unit diagonal.

Coordinate descent finds which coefficients are zero or at a bound. Alone it would crawl on
correlated columns, so Newton steps on the other coefficients finish the job exactly.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.algebra import (
    branch,
    cholesky_solve,
    cholesky_with_diagonal,
    dot,
    with_diagonal,
)
from jaxreg._numerics.bookkeeping import library_of
from jaxreg._numerics.indexing import arange, either, running_count, take, true_positions
from jaxreg._numerics.loops import in_any_lane
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.precision import sum_tolerance

_SMALLEST_NEWTON, _MOST_NEWTON_SIZES = 48, 5
_FEWEST_TO_LEAP, _MOST_LEAPS, _N_DOUBTFUL, _ITERATIONS_IN_A_LEAP = 100, 3, 32, 8
_SLACK_PER_STEP = 0.2  # the change in a gradient that is as likely as a unit change in z


class Quadratic(NamedTuple):
    gram: Array
    target: Array  # c

    def gradient_at(self, z: Array) -> Array:
        return dot(self.gram, z) - self.target


class Solved(NamedTuple):
    z: Array
    n_iter: Array
    converged: Array


def with_unit_diagonal(gram: Array) -> Array:
    """A constant column then has its optimum at 0."""
    return with_diagonal(gram, 1)


def proximal(z: Array, gradient: Array, penalty: Penalty) -> Array:
    """The best value of each coefficient with the others held. `gradient` is G z - c."""
    wanted = z - gradient
    shrunk = wanted - jnp.clip(wanted, -penalty.l1, penalty.l1)
    return jnp.clip(shrunk / (1 + penalty.l2), penalty.lower, penalty.upper)


def is_violated(z: Array, gradient: Array, penalty: Penalty) -> Array:
    """Where the optimality conditions fail by more than rounding. The target has unit size."""
    tolerance = sum_tolerance(z.dtype) * jnp.maximum(1, jnp.abs(z).sum(axis=-1, keepdims=True) / 64)
    return jnp.abs(proximal(z, gradient, penalty) - z) * (1 + penalty.l2) > tolerance


def pull(z: Array, gradient: Array, penalty: Penalty) -> Array:
    """How hard the loss pulls each coefficient in a direction that its bounds allow."""
    return library_of(z).maximum(-gradient * (z < penalty.upper), gradient * (z > penalty.lower))


def minimise(
    problem: Quadratic, penalty: Penalty, start: Array, max_iter: Any, is_wide: bool = False
) -> Solved:
    """For a wide table descent is a poor guide to the corners, so the first steps are leaps."""
    may_leap = is_wide and len(start) >= 2 * _FEWEST_TO_LEAP

    def unsettled(state: tuple[Array, Array, Array]) -> Array:
        return is_violated(*state[:2], penalty).any() & (state[2] < max_iter)

    def iterate(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, gradient, n_iter = state
        if tiles.for_backend().is_parallel:
            point = _descend_together(problem.gram, penalty, z, gradient)
            return *_newton(problem, penalty, *point), n_iter + 1
        leaps = may_leap and ~in_any_lane(
            (n_iter >= _MOST_LEAPS) | (penalty.is_free(z).sum() < _FEWEST_TO_LEAP)
        )
        point = _descend(problem.gram, penalty, z, gradient, is_brief=leaps)
        steps = (partial(step, problem, penalty, *point) for step in (_leap, _newton))
        return *branch(leaps, *steps), n_iter + 1

    start = jnp.clip(start, penalty.lower, penalty.upper)
    z, gradient, n_iter = lax.while_loop(
        unsettled, iterate, (start, problem.gradient_at(start), jnp.int32(0))
    )
    best = proximal(z, gradient, penalty)
    converged = ~is_violated(z, gradient, penalty).any()
    return Solved(jnp.where(converged & ~penalty.is_free(best), best, z), n_iter, converged)


def along_path(
    problem: Quadratic,
    unit: Penalty,
    alphas: Array,
    start: Array,
    max_iter: Any,
    is_wide: bool = False,
) -> Solved:
    """Minimise at each `unit.times(alpha)`. Each start extends the last linear piece.

    A GPU solves them side by side instead, all from `start`.
    """
    if len(alphas) == 1:
        solved = minimise(problem, unit.times(alphas[0]), start, max_iter, is_wide)
        return Solved(*(values[None] for values in solved))
    sizes = tiles.for_backend()
    if sizes.is_parallel:
        return lax.map(
            lambda alpha: minimise(problem, unit.times(alpha), start, max_iter),
            alphas,
            batch_size=min(max(sizes.matrix_values // problem.gram.size, 1), len(alphas)),
        )

    def step(
        state: tuple[Array, Array, Array], alpha: Array
    ) -> tuple[tuple[Array, Array, Array], Solved]:
        z, slope, last = state
        guess = jnp.where(jnp.isnan(last), z, z + slope * (alpha - last))
        guess = jnp.where(
            (guess * z > 0) & unit.is_free(z), guess, jnp.where(unit.is_free(z), 0, z)
        )
        solved = minimise(problem, unit.times(alpha), guess, max_iter, is_wide)
        slope = jnp.where(jnp.abs(alpha - last) > 0, (solved.z - z) / (alpha - last), 0)
        return (solved.z, slope, alpha), solved

    return lax.scan(
        step, (start, jnp.zeros_like(start), jnp.full((), jnp.nan, start.dtype)), alphas
    )[1]


def _descend(
    gram: Array, penalty: Penalty, z: Array, gradient: Array, is_brief: Any
) -> tuple[Array, Array]:
    """Sweep the coordinates that are not optimal, once or for as long as a Newton step takes."""
    p = len(z)
    settings = jnp.stack(penalty, axis=1)

    def update(j: Array, point: tuple[Array, Array], may_move: Any = True) -> tuple[Array, Array]:
        z, gradient = point
        old = take(z, j)
        new = jnp.where(
            may_move, proximal(old, take(gradient, j), Penalty(*take(settings, j))), old
        )
        z = lax.dynamic_update_index_in_dim(z, new, j, 0, allow_negative_indices=False)
        return z, gradient + (new - old) * take(gram, j)

    if p <= _SMALLEST_NEWTON:  # A Newton step takes no longer than one sweep over all of them.
        moves = is_violated(z, gradient, penalty)
        return lax.fori_loop(0, p, lambda j, point: update(j, point, take(moves, j)), (z, gradient))

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        order, n_violated = true_positions(is_violated(state[0], state[1], penalty))
        z, gradient = lax.fori_loop(
            jnp.int32(0), n_violated, lambda k, point: update(take(order, k), point), state[:2]
        )
        return z, gradient, jnp.where(n_violated > 0, state[2] + n_violated, jnp.inf)

    def has_time(state: tuple[Array, Array, Array]) -> Array:
        n_free = jnp.sum(penalty.is_free(state[0]), dtype=z.dtype)
        return state[2] <= jnp.where(is_brief, 0, n_free**3 / (60 * (p + 1500)))

    return lax.while_loop(has_time, sweep, (z, gradient, jnp.zeros((), z.dtype)))[:2]


def _descend_together(
    gram: Array, penalty: Penalty, z: Array, gradient: Array
) -> tuple[Array, Array]:
    """Move all coordinates towards their own best values, as far as helps."""
    best = proximal(z, gradient, penalty)
    step = best - z
    turn = dot(gram, step)
    slope = jnp.sum(step * (gradient + penalty.l2 * z) + penalty.l1 * (jnp.abs(best) - jnp.abs(z)))
    curvature = jnp.sum(step * (turn + penalty.l2 * step))
    length = jnp.where(curvature > -slope, jnp.maximum(-slope, dot(step, step)) / curvature, 1)
    return jnp.where(length >= 1, best, z + length * step), gradient + jnp.minimum(length, 1) * turn


def _solve_for(gram: Array, l2: Array, chosen: Array, sides: Array, shrink: float = 0.65) -> Array:
    """Solve with the `chosen` part of the Hessian for each row of `sides`. The rest is 0.

    The factorisation has one of a few sizes, each `shrink` times the last.
    """
    p, n_sizes = len(gram), 1 if tiles.for_backend().is_parallel else _MOST_NEWTON_SIZES
    sizes = sorted({max(round(p * shrink**k), min(p, _SMALLEST_NEWTON)) for k in range(n_sizes)})

    def of_block(block: Array, l2: Array, sides: Array, live: Array) -> Array:
        # The jitter turns a singular system into a long step that ends at a corner.
        diagonal = (1 + l2) * (1 + 4 * len(block) * jnp.finfo(l2.dtype).eps)
        lower = cholesky_with_diagonal(block * (live & live[:, None]), diagonal)
        return cholesky_solve(lower, (sides * live).T).T

    if len(sizes) == 1:
        return jnp.where(chosen, jnp.nan_to_num(of_block(gram, l2, sides, chosen)), 0)
    order, n_chosen = true_positions(chosen)

    def of_size(size: int) -> Array:
        index, live = order[:size], arange(size) < n_chosen
        block = take(gram, (index[:, None], index))
        found = of_block(block, take(l2, index), take(sides, (..., index)), live)
        return jnp.pad(found, ((0, 0), (0, p - size)))

    size = jnp.sum(n_chosen > jnp.array(sizes[:-1], jnp.int32), dtype=jnp.int32)
    found = lax.switch(size, [partial(of_size, size) for size in sizes])
    return jnp.where(chosen, jnp.nan_to_num(take(found, (..., running_count(chosen)))), 0)


def _slope(penalty: Penalty, z: Array, gradient: Array) -> Array:
    """Of the whole objective, in the free coefficients."""
    return gradient + penalty.l1 * jnp.sign(z) + penalty.l2 * z


def _leap(problem: Quadratic, penalty: Penalty, z: Array, gradient: Array) -> tuple[Array, Array]:
    """A Newton step in which the coefficients nearest to a corner may enter or leave it.

    Eliminating the other free ones leaves a small problem of the same kind, so that one
    factorisation does for several.
    """
    free, (lower, upper) = penalty.is_free(z), penalty.box(z)
    room, slack = jnp.minimum(z - lower, upper - z), penalty.l1 - pull(z, gradient, penalty)
    margin = jnp.where(free, _SLACK_PER_STEP * room, slack)
    doubtful = lax.top_k(-margin.astype(jnp.float32), _N_DOUBTFUL)[1]
    firm, links = free.at[doubtful].set(False), take(problem.gram, doubtful)
    sides = jnp.vstack([links, _slope(penalty, z, gradient)])
    response = _solve_for(problem.gram, penalty.l2, firm, sides, shrink=0.76)

    explained = dot(links, response.T)
    gram = take(links, (..., doubtful)) - explained[:, :-1]
    unit = jnp.sqrt(jnp.maximum(jnp.diagonal(gram), jnp.finfo(z.dtype).eps ** 0.5))
    gram = with_unit_diagonal(gram / unit / unit[:, None])
    old, old_gradient, l1, l2, *bounds = (take(a, doubtful) for a in (z, gradient, *penalty))
    small = Quadratic(gram, dot(gram, old * unit) - (old_gradient - explained[:, -1]) / unit)
    scaled = Penalty(l1 / unit, l2 / unit**2, bounds[0] * unit, bounds[1] * unit)
    new = jnp.clip(minimise(small, scaled, old * unit, _ITERATIONS_IN_A_LEAP).z / unit, *bounds)

    followed = jnp.clip(z - dot(jnp.append(new - old, 1), response), lower, upper)
    moved = followed.at[doubtful].set(new)
    new_gradient = problem.gradient_at(moved)
    smooth = (moved - z) * (gradient + new_gradient + penalty.l2 * (moved + z)) / 2
    change = jnp.sum(smooth + penalty.l1 * (jnp.abs(moved) - jnp.abs(z)))
    return either(change < 0, (moved, new_gradient), (z, gradient))


def _newton(problem: Quadratic, penalty: Penalty, z: Array, gradient: Array) -> tuple[Array, Array]:
    """Minimise over the free coefficients, fixing each one that reaches zero or a bound."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, gradient, _ = state
        free, slope = penalty.is_free(z), _slope(penalty, z, gradient)
        towards = _solve_for(problem.gram, penalty.l2, free, -slope[None])[0]

        lower, upper = penalty.box(z)
        room = jnp.where(
            towards == 0, jnp.inf, (jnp.where(towards > 0, upper, lower) - z) / towards
        )
        first_corner = room.min() * (1 + 8 * jnp.finfo(z.dtype).eps)
        lengths = jnp.clip(jnp.stack([first_corner, jnp.sqrt(first_corner), 1]), 0, 1)
        points = jnp.clip(z + lengths[:, None] * towards, lower, upper)
        moves = points - z
        changes = dot(moves, problem.gram)
        best = jnp.argmin(jnp.sum(moves * (slope + (changes + penalty.l2 * moves) / 2), axis=1))
        new = take(points, best)
        return new, gradient + take(changes, best), jnp.any(free & ~penalty.is_free(new))

    start = z, gradient, is_violated(z, gradient, penalty).any()
    z = lax.while_loop(lambda state: state[2], step, start)[0]
    return z, problem.gradient_at(z)
