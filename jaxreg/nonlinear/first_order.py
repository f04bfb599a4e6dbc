"""Fit with an optax optimiser, in minibatches, for models with many parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import either, true_positions
from jaxreg._numerics.loops import repeat
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, heaviest_row, mesh_of, on_shards
from jaxreg._numerics.status import Status
from jaxreg.nonlinear import problem, steps
from jaxreg.nonlinear.marquardt import Outcome
from jaxreg.nonlinear.parameters import Layout
from jaxreg.nonlinear.problem import Case, Task, Units

_STEPS_PER_CHECK, _MOST_JUDGED_JOINTLY = 100, 256
_TOLERANCE, _EXACT_FIT = 1e-3, 1e-3


@dataclass(frozen=True)
class Method:
    optimizer: Any
    batch_size: int | None
    layout: Layout


class _State(NamedTuple):
    latest: Outcome
    best: Outcome
    memory: Any  # the optimiser's
    n_iter: Array
    goes_on: Array


def minimise(task: Task, case: Case, key: Array, method: Method) -> tuple[Units, Outcome, Array]:
    """The best of the points checked, every hundred steps, on all rows."""
    units, state = _start(task, case, method)
    state = repeat(
        lambda state: state.goes_on,
        lambda state: _advance(task, case, units, key, state, method),
        state,
        (task, case, key),
    )
    return units, state.best, state.n_iter


def _as_tree(layout: Layout, flat: Array) -> Any:
    """Optimisers see the user's own pytree, so that their masks and labels apply."""
    return eqx.filter(layout.unravel(flat), eqx.is_array)


def _checked(task: Task, case: Case, units: Units, z: Array) -> Outcome:
    scale = problem.scale_of(task, units, problem.residuals(task, case, units, z), case.weights)
    point = problem.point_at(task, case, units, z, scale, False, len(z) > _MOST_JUDGED_JOINTLY)
    # Against residuals that tend to 0, a step's share would never fall.
    allowance = _EXACT_FIT * steps.tolerance(z.dtype)
    verdict = steps.judge(task, case, units, point._replace(rounding=point.rounding + allowance))
    status = jnp.select(
        [~(verdict.stationarity <= _TOLERANCE), verdict.is_flat.any(), verdict.is_singular],
        [jnp.int32(s) for s in (Status.NOT_CONVERGED, Status.PLATEAU, Status.RANK_DEFICIENT)],
        jnp.int32(Status.OK),
    )
    return Outcome(point, verdict.stationarity, status)


@partial(compiled, static="method")
def _start(task: Task, case: Case, method: Method) -> tuple[Units, _State]:
    units, status = problem.units_of(task, case), problem.input_status(task, case)
    first = _checked(task, case, units, units.start)
    status = jnp.where((status == Status.OK) & ~first.point.is_finite, Status.INVALID_START, status)
    is_valid = status == Status.OK
    first = first._replace(status=jnp.where(is_valid, first.status, status).astype(jnp.int32))
    memory = method.optimizer.init(_as_tree(method.layout, units.start * units.parameter))
    memory = jax.tree.map(lambda a: lax.convert_element_type(a, a.dtype), memory)
    return units, _State(first, first, memory, jnp.int32(0), is_valid)


def _sampler(X: Array, y: Array, share: Array) -> Callable[[Array, int], tuple[Array, ...]]:
    """A function of a key and a size: so many random rows that count, with unbiased shares."""
    peers = Peers.over(mesh := mesh_of(X))

    def counted(share: Array) -> tuple[Array, Array]:
        places, count = true_positions(share > 0)
        return places, count[None]

    used, n_own = on_shards(counted, mesh, SPLIT, SPLIT)(share)

    def of_shard(draws: Array, used: Array, n_own: Array, rows: Any) -> Any:
        draws -= peers.sum_before(n_own)
        return peers.rows_at(rows, used[draws], (draws >= 0) & (draws < n_own))

    def draw(key: Array, size: int) -> tuple[Array, ...]:
        n_used = n_own.sum(dtype=jnp.int32)
        pick = on_shards(of_shard, mesh, (WHOLE, SPLIT, SPLIT, SPLIT), WHOLE)
        *rows, shares = pick(
            jax.random.randint(key, (size,), 0, n_used), used, n_own, (X, y, share)
        )
        return *rows, shares * (n_used.astype(shares.dtype) / size)

    return draw


@partial(compiled, static="method")
def _advance(
    task: Task, case: Case, units: Units, key: Array, state: _State, method: Method
) -> _State:
    import optax

    layout, scale, dtype = method.layout, state.latest.point.scale, units.y.dtype
    optimizer = optax.with_extra_args_support(method.optimizer)
    # A row of weight 0 may lie where the model is NaN, which would spoil the gradient.
    every_row = [
        jnp.where(case.weights > 0, a.T, heaviest_row(a, case.weights)[..., None]).T
        for a in (case.X, case.y)
    ]
    draw = _sampler(every_row[0], every_row[1], case.weights / units.weight)
    in_users_units = units.y if task.is_hinged else units.y**2

    def step(number: Array, current: tuple[Array, Any]) -> tuple[Array, Any]:
        theta, memory = current
        (X, y), share = every_row, case.weights / units.weight
        if method.batch_size is not None:
            X, y, share = draw(jax.random.fold_in(key, number), method.batch_size)
        batch = case._replace(X=X, y=y, weights=share)

        def cost(theta: Array) -> Array:
            residual = problem.residuals(task, batch, units, theta / units.parameter)
            return in_users_units * jnp.sum(share * problem.costs(task, residual, scale, False))

        def objective(params: Any) -> Array:
            flat = ravel_pytree(params)[0]
            return cost(flat) + case.penalty.value(flat)

        value, gradient = jax.value_and_grad(cost)(theta)
        slope, free, lower, upper = steps.slope_and_room(case.penalty, theta, gradient)
        params, slopes = (_as_tree(layout, flat) for flat in (theta, slope * free))
        value += case.penalty.value(theta)
        updates, memory = optimizer.update(
            slopes, memory, params, value=value, grad=slopes, value_fn=objective
        )
        moved = jnp.clip(theta + ravel_pytree(updates)[0] * free, lower, upper).astype(dtype)
        is_sound = jnp.isfinite(cost(moved) + slope.sum())
        return either(is_sound, (moved, memory), current)

    n_iter = jnp.minimum(state.n_iter + _STEPS_PER_CHECK, task.max_iter).astype(jnp.int32)
    theta = state.latest.point.z * units.parameter
    theta, memory = lax.fori_loop(state.n_iter, n_iter, step, (theta, state.memory))
    latest = _checked(task, case, units, theta / units.parameter)
    is_done = (latest.status == Status.OK) | (latest.status == Status.RANK_DEFICIENT)
    is_best = is_done | (latest.point.objective <= state.best.point.objective)
    best = either(is_best, latest, state.best)
    return _State(latest, best, memory, n_iter, ~is_done & (n_iter < task.max_iter))
