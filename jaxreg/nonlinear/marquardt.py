"""Levenberg-Marquardt, as a state that advances one evaluation at a time.

optimistix's has no bounds, L1 penalty or other loss, damps all parameters alike whatever their
units, and cannot hand a finished fit's lane to another. Hence this one.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.indexing import arange, either
from jaxreg._numerics.status import Status, flag
from jaxreg.nonlinear import problem, routes, steps
from jaxreg.nonlinear.problem import Case, Point, Task, Units
from jaxreg.nonlinear.steps import Step, Verdict

# An attempt that fails is followed by another from the same start: one that damps relative
# changes, so that a faint parameter cannot run away, and then one on a tight rein.
_BOLD, _RELATIVE, _REINED = 0, 1, 2
_FIRST_DAMPING = (1e-3, 1.0, 1e-3)
_MEMORY = 0.5
_MOST_SUSPECTS, _SUSPICION = 6, 1e3
_MOST_REJECTIONS, _MOST_PLAIN_STEPS, _PLAIN_TOLERANCE = 12, 50, 1e-2
_STALL_ALLOWANCE = 1e3


class Outcome(NamedTuple):
    point: Point
    stationarity: Array
    status: Array


class State(NamedTuple):
    units: Units
    point: Point
    verdict: Verdict
    trial: Step
    is_fresh: Array  # the trial is a new beginning, to be taken as it is
    is_plain: Array  # a robust fit begins with least squares
    damping: Array
    widths: Array  # how the damping is shared among the parameters
    n_rejections: Array
    attempt: Array
    n_steps: Array  # of this attempt
    n_iter: Array
    best: Outcome
    is_done: Array
    needs_mending: Array  # the task does not mend slopes, and stopped at one that is NaN
    route: routes.Route | None  # for a loss that redescends


def start(task: Task, case: Case) -> State:
    units, status = problem.units_of(task, case), problem.input_status(task, case)
    z, none, no = units.start, jnp.int32(0), jnp.bool(False)
    one, unknown = jnp.ones((), z.dtype), jnp.full((), jnp.nan, z.dtype)
    zeros = jnp.zeros_like(z)
    point = Point(
        zeros * unknown, jnp.inf * one, one, zeros, jnp.zeros(2 * z.shape, z.dtype), one, one
    )
    point = point._replace(triangle=point.gram if task.uses_qr else None)
    is_invalid = status != Status.OK
    best = Outcome(point, unknown, jnp.where(is_invalid, status, jnp.int32(Status.INVALID_START)))
    return State(
        units=units,
        point=point,
        verdict=Verdict(unknown, zeros > 0, no),
        trial=Step(z, one),
        is_fresh=~no,
        is_plain=jnp.bool(task.is_reweighted),
        damping=one,
        widths=zeros,
        n_rejections=none,
        attempt=none,
        n_steps=none,
        n_iter=none,
        best=best,
        is_done=is_invalid,
        needs_mending=no,
        route=routes.first(case) if task.redescends else None,
    )


def advance(task: Task, case: Case, state: State, n_steps: Any) -> State:
    last = state.n_iter + n_steps
    return lax.while_loop(
        lambda state: ~state.is_done & (state.n_iter < last),
        lambda state: _conclude(task, case, _try(task, case, state)),
        state,
    )


def _try(task: Task, case: Case, state: State) -> State:
    """Evaluate the trial, take it if it is better, and adapt the damping as Nielsen does."""
    units, old, (z, promised) = state.units, state.point, state.trial
    if state.route is not None:
        case = case._replace(weights=state.route.weights(case.weights, state.is_plain))
    residual = problem.residuals(task, case, units, z)
    scale = problem.scale_of(task, units, residual, case.weights)
    new = problem.point_at(task, case, units, z, scale, state.is_plain, diagonal=False)
    verdict = steps.judge(task, case, units, new)
    reached = new.objective
    if task.is_reweighted:  # Objectives compare only at one scale.
        costs = problem.costs(task, residual, old.scale, state.is_plain)
        reached = dot(case.weights, costs) / units.weight + units.penalty.value(z)

    eps, fall = jnp.finfo(z.dtype).eps, old.objective - reached
    noise = 4 * old.rounding * (old.spread + old.rounding) + 16 * eps * old.objective
    # Near the optimum the objective cannot tell steps apart, but the gradient still can.
    is_blurred = (jnp.abs(promised) < noise) & (fall > -noise)
    gain = jnp.where(is_blurred, verdict.stationarity < state.verdict.stationarity, fall / promised)
    is_taken = new.is_finite & (state.is_fresh | ((gain > 1e-4) & (is_blurred | (promised > 0))))

    n_rejections = jnp.where(is_taken, 0, state.n_rejections + 1)
    change = jnp.where(is_taken, jnp.maximum(1 - (2 * gain - 1) ** 3, 0.02), 2.0**n_rejections)
    first = jnp.array(_FIRST_DAMPING, z.dtype)[state.attempt]
    damping = jnp.where(state.is_fresh, first, jnp.maximum(state.damping * change, eps**2))
    curvature = new.curvature + units.penalty.l2
    remembered = jnp.maximum(curvature, _MEMORY * state.widths * ~state.is_fresh)
    relative = jnp.max(curvature * z**2) / (z**2 + eps) * (units.start != 0)
    widths = jnp.where(state.attempt == _RELATIVE, jnp.maximum(curvature, relative), remembered)
    point, verdict, widths = either(
        is_taken, (new, verdict, widths), (old, state.verdict, state.widths)
    )
    # Shorter steps alone would end at the edge of the model's domain. So the last attempt damps
    # one parameter at a time, until the others can move along that edge.
    is_outside = (state.attempt == _REINED) & ~new.is_finite & (n_rejections <= _MOST_SUSPECTS)
    suspect = arange(len(z)) == state.n_iter % len(z)
    widths *= jnp.where(is_outside & suspect, _SUSPICION, 1)
    damping = jnp.where(is_outside & ~state.is_fresh, state.damping, damping)
    return state._replace(
        point=point,
        verdict=verdict,
        widths=widths,
        damping=damping.astype(z.dtype),
        n_rejections=n_rejections,
        n_steps=state.n_steps + 1,
        n_iter=state.n_iter + 1,
        needs_mending=problem.needs_mending(new.gradient, new.objective) & (not task.mends),
    )


def _conclude(task: Task, case: Case, state: State) -> State:
    """Plan the next trial: a step, the robust stage, a new attempt, or none."""
    point, verdict, best = state.point, state.verdict, state.best
    tolerance = steps.tolerance(point.z.dtype)
    is_stalled = state.n_rejections >= _MOST_REJECTIONS
    is_stationary = verdict.stationarity <= tolerance * jnp.where(
        state.n_rejections >= _MOST_REJECTIONS // 3, min(_STALL_ALLOWANCE, 0.1 * tolerance**-0.5), 1
    )
    is_lost = state.is_fresh & (state.n_rejections > 0)
    turns_robust = state.is_plain & (
        (verdict.stationarity < _PLAIN_TOLERANCE)
        | is_stalled
        | (state.n_steps >= jnp.minimum(_MOST_PLAIN_STEPS, task.max_iter // 2))
    )
    ends = ~state.is_plain & (is_stationary | is_stalled | (state.n_steps >= task.max_iter))

    is_faint = steps.is_faint(state.units, point) & (point.z != 0)
    status = flag(verdict.is_singular, Status.RANK_DEFICIENT)
    status = jnp.where(is_stationary, status, jnp.int32(Status.NOT_CONVERGED))
    is_plateau = jnp.any(verdict.is_flat | (~is_stationary & is_faint))
    status = jnp.where(is_plateau, jnp.int32(Status.PLATEAU), status)
    is_best = (status == Status.OK) | (point.objective < best.point.objective * (1 - 1e-6))
    if state.route is not None:
        is_rival = (status == Status.OK) & routes.is_clearly_better(task, case, point, best.point)
        is_best = jnp.where(best.status == Status.OK, is_rival, is_best)
    best = either(ends & is_best & ~is_lost, Outcome(point, verdict.stationarity, status), best)
    is_last = (best.status == Status.OK) | (state.attempt == len(_FIRST_DAMPING) - 1)
    is_plain, route, retries = state.is_plain & ~turns_robust, state.route, ends & ~is_last
    if route is not None:
        reroutes = ends & route.has_next
        route = route._replace(number=route.number + reroutes)
        is_plain |= reroutes & route.begins_plain
        is_last, retries = is_last & ~reroutes, retries & ~reroutes

    # The rein keeps a parameter from jumping by much more than its size.
    slope = steps.slope_and_room(state.units.penalty, point.z, point.gradient)[0]
    rein = jnp.abs(slope) / jnp.maximum(jnp.abs(point.z), 0.25)
    rein = jnp.where(state.attempt == _BOLD, jnp.maximum(rein - point.curvature, 0), rein)
    is_reined = (state.attempt != _RELATIVE) & (state.units.start != 0) & (not task.is_hinged)
    damping = state.damping * state.widths + jnp.where(is_reined, rein, 0)
    step = steps.propose(task, case, state.units, point, damping)
    z = jnp.where(ends, state.units.start, jnp.where(turns_robust, point.z, step.z))
    return state._replace(
        trial=step._replace(z=z),
        is_fresh=ends | turns_robust,
        is_plain=is_plain,
        attempt=state.attempt + retries,
        route=route,
        n_steps=state.n_steps * ~ends,
        best=best,
        is_done=is_lost | (ends & is_last) | state.needs_mending,
    )
