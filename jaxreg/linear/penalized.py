"""Least squares with an L1 penalty or bounds: on the Gram matrix, or on a working set if wide."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.bookkeeping import bookkeeping, library_of
from jaxreg._numerics.compiling import ONE_CORE, compiled, materialize
from jaxreg._numerics.indexing import arange, put_where, round_up, take
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.linear import quadratic
from jaxreg.linear.model import LinearFit
from jaxreg.linear.quadratic import Quadratic, with_unit_diagonal
from jaxreg.linear.scaling import Problem, Scaling

MAX_ITER = 1000
_ALPHAS_PER_CHECK, _STEPS_DOWN = 12, 8
_LEAST_L1_RATIO = 1e-3
_BRIEF = 100  # values; with ten columns or more, the loops here repay being optimised


class _Sequence(NamedTuple):
    z: Array  # (alphas, columns)
    n_iter: Array
    status: Array


def default_working_set(shape: tuple[int, ...]) -> int:
    """A lasso has at most as many non-zero coefficients as rows."""
    return min(shape[1], round_up(9 * shape[0] // 8 + 64, 8))


@partial(compiled, static="max_active", options=ONE_CORE, brief=_BRIEF)
def solve(
    problem: Problem,
    penalty: Penalty,
    standardize: Any,
    start: Array,
    max_iter: Any,
    *,
    max_active: int,
) -> LinearFit:
    """One fit per target, from the (targets, columns) coefficients `start`."""
    scaling, p = problem.scaling, len(penalty.l1)

    def of_target(target: Any) -> _Sequence:
        unit = scaling.scaled_penalty(penalty, target, standardize)
        z = start[target] * scaling.spread[:p] / scaling.spread[p + target]
        alphas = jnp.ones(1, z.dtype)
        if problem.design is not None:
            # Coming down from a large penalty keeps the working set small.
            pull = jnp.abs(dot(problem.design[:, p + target], problem.design)[:p])
            top = jnp.max(jnp.where(unit.l1 > 0, pull / unit.l1, 0), initial=1)
            alphas = jnp.where(z.any(), 1, top) ** jnp.linspace(0.9, 0, _STEPS_DOWN, dtype=z.dtype)
        found = _sequence(problem, target, unit, alphas, z, max_iter, max_active)
        return _Sequence(found.z[-1], found.n_iter.sum(dtype=jnp.int32), found.status[-1])

    if len(start) == 1:
        found = jax.tree.map(lambda values: values[None], of_target(0))
    else:
        found = lax.map(of_target, arange(len(start)))
    return scaling.unscaled(
        found.z, penalty, n_iter=found.n_iter.max(), status=first_failure(found.status)
    )


@partial(compiled, static="max_active", options=ONE_CORE, brief=_BRIEF)
def solve_path(
    problem: Problem,
    unit: Penalty,
    standardize: Any,
    alphas: Array,
    start: Array,
    max_iter: Any,
    *,
    max_active: int,
) -> LinearFit:
    """The fits of one target at `unit.times(alpha)`, each started from the one before."""
    scaling, p = problem.scaling, len(unit.l1)
    scaled = scaling.scaled_penalty(unit, 0, standardize)
    z = start * scaling.spread[:p] / scaling.spread[p]
    found = _sequence(problem, 0, scaled, alphas, z, max_iter, max_active)
    invalid = flag(~jnp.all(jnp.isfinite(alphas) & (alphas >= 0)), Status.INVALID_SETTING)
    return scaling.unscaled(
        found.z, unit, n_iter=found.n_iter.max(), status=first_failure(invalid, found.status)
    )


@compiled
def solve_paths(
    problems: Problem, unit: Penalty, standardize: Any, alphas: Array, starts: Array, max_iter: Any
) -> LinearFit:
    """`solve_path` for a stack of tall problems, side by side."""

    def of_problem(problem: Problem, start: Array) -> LinearFit:
        return solve_path(
            problem, unit, standardize, alphas, start, max_iter, max_active=len(start)
        )

    return jax.vmap(of_problem)(problems, starts)


def largest_alpha(
    problem: Problem, unit: Penalty, standardize: Any, *, max_active: int, has_free_columns: bool
) -> Array:
    """The least alpha that zeroes every penalised coefficient. Near ridge, one that nearly does."""
    z = None
    if has_free_columns:
        z = _fit_of_free_columns(problem, unit, standardize, max_active=max_active)
    return _alpha_that_holds(problem, unit, standardize, z)


def _at_largest_alpha(scaling: Scaling, unit: Penalty, standardize: Any) -> tuple[Penalty, Array]:
    """The scaled penalty with a least share of L1, and the coefficients that it favours."""
    xp = library_of(scaling.centre)
    floor = unit._replace(l1=xp.maximum(unit.l1, _LEAST_L1_RATIO * unit.l2))
    scaled = scaling.scaled_penalty(floor, 0, standardize)
    return scaled, xp.clip(0, scaled.lower, scaled.upper)


@partial(compiled, static="max_active", options=ONE_CORE, brief=_BRIEF)
def _fit_of_free_columns(
    problem: Problem, unit: Penalty, standardize: Any, *, max_active: int
) -> Array:
    scaled, z = _at_largest_alpha(problem.scaling, unit, standardize)
    held = Penalty(0 * z, 0 * z, *(jnp.where(scaled.l1 > 0, z, bound) for bound in scaled[2:]))
    return _sequence(problem, 0, held, jnp.ones(1, z.dtype), z, MAX_ITER, max_active).z[0]


@bookkeeping
def _alpha_that_holds(problem: Problem, unit: Penalty, standardize: Any, z: Array | None) -> Array:
    """The least at which no penalised coefficient leaves z."""
    scaled, favoured = _at_largest_alpha(problem.scaling, unit, standardize)
    xp, z = library_of(favoured), favoured if z is None else z
    gradient = problem.products(xp.append(z, -xp.ones_like(z[0])))[: len(z)]
    top = xp.max(xp.where(scaled.l1 > 0, quadratic.pull(z, gradient, scaled) / scaled.l1, 0))
    return xp.where(top > 0, top, 1)


def _sequence(
    problem: Problem,
    target: Any,
    unit: Penalty,
    alphas: Array,
    start: Array,
    max_iter: Any,
    max_active: int,
) -> _Sequence:
    p = len(start)
    if problem.gram is None:
        assert problem.design is not None
        design, y = problem.design, problem.design[:, p + target]
        return _by_working_set(design, y, unit, alphas, start, max_iter, max_active)
    whole = Quadratic(with_unit_diagonal(problem.gram[:p, :p]), problem.gram[p + target, :p])
    z, n_iter, converged = quadratic.along_path(whole, unit, alphas, start, max_iter)
    return _Sequence(z, n_iter, flag(~converged, Status.NOT_CONVERGED))


class _Search(NamedTuple):
    done: Array
    z: Array
    gradient: Array
    chosen: Array
    columns: Array  # the chosen ones, as rows
    part: Quadratic
    is_stale: Array
    n_tries: Array
    found: _Sequence


def _by_working_set(
    design: Array, y: Array, unit: Penalty, alphas: Array, start: Array, max_iter: Any, size: int
) -> _Sequence:
    """Solve on the likeliest columns, and check the rest for several alphas in one pass over X."""
    p, n_alphas = len(start), len(alphas)
    block = min(_ALPHAS_PER_CHECK, n_alphas)

    def choose(state: _Search) -> _Search:
        pull = quadratic.pull(state.z, state.gradient, unit) / jnp.maximum(
            unit.l1, jnp.finfo(y.dtype).eps
        )
        chosen = lax.top_k(jnp.where(state.z != 0, jnp.inf, pull).astype(jnp.float32), size)[1]
        part = materialize(take(design, (slice(None), chosen)).T)
        return state._replace(
            chosen=chosen,
            columns=part,
            part=Quadratic(with_unit_diagonal(dot(part, part.T)), dot(part, y)),
        )

    def advance(state: _Search) -> _Search:
        state = lax.cond(state.is_stale, choose, lambda state: state, state)
        index, chosen = state.done + arange(block), state.chosen
        some_alphas = take(alphas, jnp.minimum(index, n_alphas - 1))
        some_units = jax.tree.map(lambda values: take(values, chosen), unit)
        solved = quadratic.along_path(
            state.part, some_units, some_alphas, take(state.z, chosen), max_iter, is_wide=True
        )
        z = jnp.zeros((block, p), y.dtype).at[:, chosen].set(solved.z)
        gradient = dot(dot(solved.z, state.columns) - y, design)[:, :p]
        left_out = jnp.ones(p, bool).at[chosen].set(False)
        missed = jnp.any(
            left_out & quadratic.is_violated(z, gradient, unit.times(some_alphas[:, None])), axis=1
        )
        n_right = jnp.argmax(jnp.append(missed, True)).astype(jnp.int32)
        last = jnp.minimum(n_right, block - 1)
        new = _Sequence(z, solved.n_iter, flag(~solved.converged, Status.NOT_CONVERGED))
        right = (arange(block) < n_right) & (index < n_alphas)
        found = jax.tree.map(lambda old, new: put_where(old, index, new, right), state.found, new)
        n_tries = jnp.where(n_right > 0, 0, state.n_tries + 1)
        return state._replace(
            done=state.done + n_right,
            z=z[last],
            gradient=gradient[last],
            is_stale=missed.any(),
            n_tries=n_tries,
            found=found,
        )

    def can_advance(state: _Search) -> Array:
        has_room = (size == p) | ~state.is_stale | (jnp.sum(state.z != 0) < size - size // 16)
        return (state.done < n_alphas) & has_room & (state.n_tries < 100)

    z = jnp.clip(start, unit.lower, unit.upper)
    gradient = dot(dot(design, jnp.pad(z, (0, design.shape[1] - p))) - y, design)[:p]
    unsolved = jnp.full(n_alphas, Status.TOO_MANY_ACTIVE, jnp.int32)
    found = _Sequence(
        jnp.full((n_alphas, p), jnp.nan, y.dtype), jnp.zeros(n_alphas, jnp.int32), unsolved
    )
    part = Quadratic(jnp.zeros((size, size), y.dtype), jnp.zeros(size, y.dtype))
    state = _Search(
        jnp.int32(0),
        z,
        gradient,
        arange(size),
        jnp.zeros((size, len(y)), y.dtype),
        part,
        jnp.bool(True),
        jnp.int32(0),
        found,
    )
    return lax.while_loop(can_advance, advance, state).found


@bookkeeping
def duality_gap(problem: Problem, penalty: Penalty, standardize: Any, coef: Array) -> Array:
    """Per target, a bound on how far the objective lies above its minimum."""
    xp, spread, (n_targets, p) = library_of(coef), problem.scaling.spread, coef.shape
    scaled = problem.scaling.scaled_penalty(penalty, np.arange(n_targets)[:, None], standardize)
    z = coef * spread[:p] / spread[p:, None]
    contrast = xp.hstack([-z, xp.eye(n_targets, dtype=z.dtype)])
    products = problem.products(contrast)
    pull, mean_square = products[:, :p], xp.sum(contrast * products, axis=1)
    # Shrink the dual point until no coefficient could run to infinity.
    is_open = (scaled.l2 == 0) & xp.isinf(xp.where(pull > 0, scaled.upper, scaled.lower))
    shrink = xp.where(is_open & (scaled.l1 > 0), scaled.l1 / abs(pull), 1).min(axis=1, initial=1)
    pull = shrink[:, None] * pull
    excess = pull - xp.clip(pull, -scaled.l1, scaled.l1)
    best = xp.where((excess == 0) | is_open, 0, excess / scaled.l2)
    best = xp.where(is_open & (scaled.l1 == 0), z, xp.clip(best, scaled.lower, scaled.upper))
    gap = scaled.value(z) - scaled.value(best) + xp.sum(pull * (best - z), axis=1)
    return xp.maximum(gap + (1 - shrink) ** 2 * mean_square / 2, 0) * spread[p:] ** 2
