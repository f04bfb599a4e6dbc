"""Run the solver for one fit or for many, in bounded pieces."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import ONE_CORE, UNHOISTED, compiled
from jaxreg._numerics.indexing import put_where, take, true_positions
from jaxreg._numerics.inputs import is_traced
from jaxreg._numerics.loops import for_each_tile
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.status import Status
from jaxreg.nonlinear import marquardt
from jaxreg.nonlinear.marquardt import Outcome, State
from jaxreg.nonlinear.model import Solution, solution_of
from jaxreg.nonlinear.problem import Case, Task, Units

_WORK_PER_PIECE, _STEPS_PER_ROUND, _STEPS_PER_LAST_ROUND = 1 << 27, 4, 64
_NARROWING, _FEWEST_LANES = 64, 512


def axes_of(case: Case) -> Any:
    """Many fits always have their own starts, but may share their data."""
    if case.start.ndim == 1:
        return None
    X, y, weights = (
        0 if a.ndim > ndim else None for a, ndim in ((case.X, 2), (case.y, 1), (case.weights, 1))
    )
    return Case(X, y, weights, 0, Penalty(0, 0, 0, 0))


def some_of(case: Case, pick: Callable[[Any], Any]) -> Case:
    """`pick` from each array that has one entry per fit."""
    pairs = zip(case, axes_of(case), strict=True)
    return Case(*(part if axis is None else jax.tree.map(pick, part) for part, axis in pairs))


def lane_count(case: Case) -> int:
    """How many fits advance side by side."""
    n_fits, p = case.start.shape
    return min(max(tiles.for_backend().curve_values // (case.y.shape[-1] * p), 1), n_fits)


@partial(compiled, options=ONE_CORE)
def start(task: Task, case: Case) -> State:
    axes = axes_of(case)
    return (marquardt.start if axes is None else jax.vmap(marquardt.start, (None, axes)))(
        task, case
    )


def advance(task: Task, case: Case, state: State) -> State:
    return (_advance_one if case.start.ndim == 1 else _advance_many)(task, case, state)


@partial(compiled, options=UNHOISTED)  # Only fits that share X gain by hoisting.
def _advance_one(task: Task, case: Case, state: State) -> State:
    n_rows, p = len(case.y), len(case.start)
    affordable = _WORK_PER_PIECE // (n_rows * (p + 8) ** 2 // 16 + p**3)
    n_steps = max(affordable // 64 if task.is_hinged else affordable, 1)
    return marquardt.advance(task, case, state, n_steps)


@partial(compiled, options=ONE_CORE)
def _advance_many(task: Task, case: Case, state: State) -> State:
    """The fits take a few steps in lanes, and then only the unfinished ones are regrouped."""
    axes = axes_of(case)
    unfinished, count = true_positions(~state.is_done)
    wide = lane_count(case)
    # The last few fits must not drag a GPU's many lanes along.
    narrow = max(wide // _NARROWING, min(wide, _FEWEST_LANES))
    n_steps = jnp.where(count <= narrow, _STEPS_PER_LAST_ROUND, _STEPS_PER_ROUND)

    def in_lanes(place: Array, live: Array, state: State) -> State:
        index = take(unfinished, place)
        some = some_of(case, lambda a: take(a, index))
        before = jax.tree.map(lambda a: take(a, index), state)
        after = jax.vmap(marquardt.advance, (None, axes, 0, None))(task, some, before, n_steps)
        return jax.tree.map(lambda old, new: put_where(old, index, new, live), state, after)

    if wide > narrow:
        is_crowded = count > 4 * narrow
        state = for_each_tile(count * is_crowded, wide, in_lanes, state)
        count *= ~is_crowded
    return for_each_tile(count, narrow, in_lanes, state)


def goes_on(state: State) -> Any:
    is_done = state.is_done if is_traced(state.is_done) else np.asarray(state.is_done)
    return ~is_done.all()


def finish(task: Task, state: State) -> Solution:
    is_sound = not is_traced(state.best) and np.all(np.asarray(state.best.status) == Status.OK)
    return _finish(task, state.units, state.best, state.n_iter, not is_sound)


@partial(compiled, static="diagnoses")
def _finish(task: Task, units: Units, best: Outcome, n_iter: Array, diagnoses: bool) -> Solution:
    of_one = partial(solution_of, task, diagnoses=diagnoses)
    return (of_one if n_iter.ndim == 0 else jax.vmap(of_one))(units, best, n_iter)
