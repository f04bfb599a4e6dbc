"""Minimise z' G z / 2 - c' z + penalty(z), where G has a unit diagonal.

Coordinate descent finds which coefficients are zero or at a bound. Alone it would crawl on
correlated columns, so Newton steps on the other coefficients finish the job exactly.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.algebra import cholesky, cholesky_solve, dot
from jaxreg._numerics.indexing import arange, take, true_positions
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.precision import sum_tolerance

_SMALLEST_NEWTON, _MOST_NEWTON_SIZES = 48, 5


class Quadratic(NamedTuple):
    gram: Array
    target: Array  # c


class Solved(NamedTuple):
    z: Array
    n_iter: Array
    converged: Array


def proximal(z: Array, gradient: Array, penalty: Penalty) -> Array:
    """The best value of each coefficient with the others held. `gradient` is G z - c."""
    pull = z - gradient
    shrunk = pull - jnp.clip(pull, -penalty.l1, penalty.l1)
    return jnp.clip(shrunk / (1 + penalty.l2), penalty.lower, penalty.upper)


def is_violated(z: Array, gradient: Array, penalty: Penalty) -> Array:
    """Where the optimality conditions fail by more than rounding. The target has unit size."""
    tolerance = sum_tolerance(z.dtype) * jnp.maximum(1, jnp.abs(z).sum(axis=-1, keepdims=True) / 64)
    return jnp.abs(proximal(z, gradient, penalty) - z) * (1 + penalty.l2) > tolerance


def minimise(problem: Quadratic, penalty: Penalty, start: Array, max_iter: Any) -> Solved:
    def gradient_at(z: Array) -> Array:
        return dot(problem.gram, z) - problem.target

    def unsettled(state: tuple[Array, Array, Array]) -> Array:
        return is_violated(*state[:2], penalty).any() & (state[2] < max_iter)

    def iterate(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        descend = _descend_together if tiles.for_backend().is_parallel else _descend
        z, gradient = descend(problem.gram, penalty, *state[:2])
        z = _newton(problem.gram, penalty, z, gradient)
        return z, gradient_at(z), state[2] + 1

    start = jnp.clip(start, penalty.lower, penalty.upper)
    z, gradient, n_iter = lax.while_loop(
        unsettled, iterate, (start, gradient_at(start), jnp.int32(0))
    )
    best = proximal(z, gradient, penalty)
    converged = ~is_violated(z, gradient, penalty).any()
    return Solved(jnp.where(converged & ~penalty.is_free(best), best, z), n_iter, converged)


def along_path(
    problem: Quadratic, unit: Penalty, alphas: Array, start: Array, max_iter: Any
) -> Solved:
    """Minimise at each `unit.times(alpha)`. Each start extends the last linear piece.

    A GPU solves them side by side instead, all from `start`.
    """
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
        solved = minimise(problem, unit.times(alpha), guess, max_iter)
        slope = jnp.where(jnp.abs(alpha - last) > 0, (solved.z - z) / (alpha - last), 0)
        return (solved.z, slope, alpha), solved

    return lax.scan(
        step, (start, jnp.zeros_like(start), jnp.full((), jnp.nan, start.dtype)), alphas
    )[1]


def _descend(gram: Array, penalty: Penalty, z: Array, gradient: Array) -> tuple[Array, Array]:
    """Sweep the coordinates that are not optimal, for about as long as a Newton step would take."""
    p = len(z)
    settings = jnp.stack(penalty, axis=1)

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        order, n_violated = true_positions(is_violated(state[0], state[1], penalty))

        def update(number: Array, point: tuple[Array, Array]) -> tuple[Array, Array]:
            z, gradient = point
            j = take(order, number)
            new = proximal(take(z, j), take(gradient, j), Penalty(*take(settings, j)))
            return lax.dynamic_update_index_in_dim(z, new, j, 0), gradient + (
                new - take(z, j)
            ) * take(gram, j)

        z, gradient = lax.fori_loop(jnp.int32(0), n_violated, update, state[:2])
        return z, gradient, jnp.where(n_violated > 0, state[2] + n_violated, jnp.inf)

    def has_time(state: tuple[Array, Array, Array]) -> Array:
        n_free = jnp.sum(penalty.is_free(state[0]), dtype=z.dtype)
        return state[2] <= n_free**3 / (60 * (p + 1500))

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


def _newton(gram: Array, penalty: Penalty, z: Array, gradient: Array) -> Array:
    """Minimise over the free coefficients, fixing each one that reaches zero or a bound."""
    p = len(z)
    n_sizes = 1 if tiles.for_backend().is_parallel else _MOST_NEWTON_SIZES
    sizes = sorted({max(round(p * 0.65**k), min(p, _SMALLEST_NEWTON)) for k in range(n_sizes)})

    def direction(size: int, order: Array, n_free: Array, slope: Array) -> Array:
        index, live = order[:size], arange(size) < n_free
        # The jitter turns a singular system into a long step that ends at a corner.
        diagonal = (1 + take(penalty.l2, index)) * (1 + 4 * size * jnp.finfo(z.dtype).eps)
        block = take(gram, (index[:, None], index)) * (live & live[:, None])
        hessian = jnp.where(jnp.eye(size, dtype=bool), diagonal, block)
        step = cholesky_solve(cholesky(hessian), -take(slope, index) * live)
        return jnp.zeros_like(z).at[index].set(jnp.nan_to_num(step), unique_indices=True)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, gradient, _ = state
        order, n_free = true_positions(penalty.is_free(z))
        slope = gradient + penalty.l1 * jnp.sign(z) + penalty.l2 * z
        size = jnp.sum(n_free > jnp.array(sizes[:-1], jnp.int32), dtype=jnp.int32)
        towards = lax.switch(
            size, [partial(direction, size) for size in sizes], order, n_free, slope
        )

        lower, upper = penalty.box(z)
        room = jnp.where(
            towards == 0, jnp.inf, (jnp.where(towards > 0, upper, lower) - z) / towards
        )
        first_corner = room.min() * (1 + 8 * jnp.finfo(z.dtype).eps)
        lengths = jnp.clip(jnp.stack([first_corner, jnp.sqrt(first_corner), 1]), 0, 1)
        points = jnp.clip(z + lengths[:, None] * towards, lower, upper)
        moves = points - z
        changes = dot(moves, gram)
        best = jnp.argmin(jnp.sum(moves * (slope + (changes + penalty.l2 * moves) / 2), axis=1))
        fewer = jnp.sum(penalty.is_free(points[best])) < n_free
        return points[best], gradient + changes[best], fewer

    start = z, gradient, is_violated(z, gradient, penalty).any()
    return lax.while_loop(lambda state: state[2], step, start)[0]
