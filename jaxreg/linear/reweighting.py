"""Smooth losses by iteratively reweighted least squares, with the scale found as in MASS::rlm."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.algebra import branch, dot
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.medians import NORMAL_MAD, least_scale, median_magnitude
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.precision import root_mean_square, sum_tolerance
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.linear import resistant, squared
from jaxreg.linear.direct import NEEDS_QR, redundant_columns
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Chunk, Rows
from jaxreg.linear.scaling import Problem, Scaling, problem_of
from jaxreg.linear.squared import Method
from jaxreg.losses import Loss, Reweighting

_MOST_HALVINGS = 40
_FEWEST_GUIDED, _MOST_GUIDED, _SCALE_DAMPING = 3, 30, 0.2
_NEAR, _LONGEST_STRETCH, _MOST_STRETCHED = 0.01, 8, 100


class _Guide(NamedTuple):
    """A redescending fit opens with bisquare steps, which make Yohai's MM-estimate of a start."""

    is_on: Any
    most_steps: Any
    scale: Array  # the start's, below which those steps do not go


class _State(NamedTuple):
    fit: LinearFit
    residual: Array
    settled: Array
    n_iter: Array
    pinned: Array  # a ridge penalty that holds redundant columns at 0
    move: Array  # in the residuals over the scale, that the last fit asked for
    stretch: Array  # how far that move was taken
    guide: _Guide | None = None

    @property
    def is_opening(self) -> Array:
        """Whether the next step is a weighted least-squares fit to y, whatever the loss."""
        return self.n_iter == 0 if self.guide is None else self.guide.is_on


def solve(
    rows: Rows,
    penalty: Penalty,
    loss: Loss,
    scale: Any,
    intercept: Any,
    max_iter: Any,
    method: Method,
) -> LinearFit:
    """Start from least squares, and if the loss redescends, from an S-estimate too.

    With `scale` None, it is median |r| / 0.6745 at every step.
    """
    y, weights = rows.Y[:, 0], rows.weights
    if isinstance(y, np.ndarray):  # Every step reads them.
        y, weights = jax.device_put((y, weights))
    start, least = _start(y, weights, penalty)

    def iterate(state: _State) -> _State:
        s, target, working, shared = _reweighted(state, y, weights, penalty, loss, scale, least)
        reweighted = rows.with_target(rows.Y if target is None else target, working)
        problem = problem_of(reweighted, intercept)
        fit = squared.solve(reweighted, problem, shared, False, method, max_iter, state.fit.coef)
        residual = rows.map(_residuals, fit)
        new = _advanced(state, fit, residual, problem.scaling, weights, working, penalty, loss, s)
        if not method.has_qr:
            return new._replace(settled=new.settled | (fit.status == NEEDS_QR))
        if method.has_corners or problem.gram is None:
            return new
        pinned, settled = _pinning(new, problem)
        return new._replace(pinned=pinned, settled=settled)

    if method.redescends:
        return _finished(_from_both_starts(rows, weights, intercept, max_iter, iterate, start))
    return _finished(rows.repeat(lambda state: _goes_on(state, max_iter), iterate, start))


@compiled
def _goes_on(state: _State, max_iter: Any) -> Array:
    return ~state.settled & (state.n_iter <= max_iter)


@compiled
def _finished(state: _State) -> LinearFit:
    fit = state.fit
    status = first_failure(
        flag(fit.status == Status.INVALID_X, Status.INVALID_X),
        flag(~state.settled | ~jnp.isfinite(fit.level).all(), Status.NOT_CONVERGED),
        fit.status,
    )
    status = jnp.where(fit.status == NEEDS_QR, NEEDS_QR, status)
    return replace(fit, n_iter=state.n_iter - 1, status=status)


class _Contest(NamedTuple):
    """Between the runs from two starts."""

    best: _State
    is_first: Any  # whether no run has ended yet
    is_open: Any  # whether one is still to come


def _from_both_starts(
    rows: Rows,
    weights: Array,
    intercept: Any,
    max_iter: Any,
    iterate: Callable[[_State], _State],
    blank: _State,
) -> _State:
    """The fit from least squares, which is R's, unless the other suits most rows better.

    Both runs go through one loop, so that the step is compiled once.
    """
    other = resistant.start(rows, intercept)
    first = blank._replace(guide=_Guide(np.True_, np.int32(1), other.scale))
    guide = _Guide(np.True_, np.int32(_MOST_GUIDED), other.scale)
    second = blank._replace(guide=guide, residual=other.residual)

    def run(contest: _Contest) -> _Contest:
        last = rows.repeat(
            lambda state: _is_promising(state, contest, weights, max_iter),
            iterate,
            branch(contest.is_first, lambda: first, lambda: second),
        )
        wins, is_open = _verdict(last, contest, weights)
        return _Contest(branch(wins, lambda: last, lambda: contest.best), np.False_, is_open)

    contest = rows.repeat(lambda contest: contest.is_open, run, _Contest(first, np.True_, np.True_))
    return contest.best  # type: ignore[no-any-return]


@compiled
def _is_promising(state: _State, contest: _Contest, weights: Array, max_iter: Any) -> Array:
    return _goes_on(state, max_iter) & (state.is_opening | _is_ahead(state, contest, weights))


@compiled
def _verdict(last: _State, contest: _Contest, weights: Array) -> tuple[Array, Array]:
    """Whether a run that has ended is the best, and whether another follows."""
    needs_qr = last.fit.status == NEEDS_QR  # Then the whole fit is made again.
    return needs_qr | _is_ahead(last, contest, weights), contest.is_first & ~needs_qr


@compiled
def _is_ahead(state: _State, contest: _Contest, weights: Array) -> Array:
    def compare() -> Array:
        assert state.guide is not None
        # A penalty may hold both fits' residuals far above those of the start.
        scale = jnp.fmax(state.guide.scale, jnp.fmin(state.fit.scale, contest.best.fit.scale))
        return resistant.fits_better(state.residual, contest.best.residual, weights, scale)

    return lax.cond(contest.is_first, lambda: contest.is_first, compare)


@compiled
def _start(y: Array, weights: Array, penalty: Penalty) -> tuple[_State, Array]:
    zeros, none = jnp.zeros_like(penalty.l1), jnp.int32(0)
    blank = LinearFit(zeros[None], zeros[:1], zeros, zeros[0], zeros > 0, none, none, none)
    start = _State(
        blank, jnp.zeros_like(y), jnp.bool(False), none, zeros, 0 * weights, 1 + zeros[0]
    )
    return start, least_scale(y, weights)


@compiled
def _pinning(state: _State, problem: Problem) -> tuple[Array, Array]:
    """Collinear columns would need an SVD at every step. Pinned, only the first and last do."""
    p = len(state.pinned)

    def pins() -> Array:
        assert problem.gram is not None
        redundant = redundant_columns(problem.gram[:p, :p])
        return jnp.nan_to_num(redundant * problem.scaling.spread[:p] ** 2, posinf=0)

    is_deficient = (state.n_iter == 1) & (state.fit.status == Status.RANK_DEFICIENT)
    pinned = lax.cond(is_deficient, pins, lambda: state.pinned * ~state.settled)
    return pinned, state.settled & ~state.pinned.any()


@compiled
def _reweighted(
    state: _State,
    y: Array,
    weights: Array,
    penalty: Penalty,
    loss: Loss,
    scale: Any,
    least: Array,
) -> tuple[Array, Array | None, Array, Penalty]:
    """The scale, and the next least-squares fit's target (None for y), weights and penalty."""
    if scale is None:
        scale = jnp.maximum(median_magnitude(state.residual, weights) / NORMAL_MAD, least)
        if state.guide is not None:
            # The median may jump between two rows for ever, unless it is followed slowly.
            damped = state.fit.scale + _SCALE_DAMPING * (scale - state.fit.scale)
            scale = jnp.where(state.n_iter > _MOST_STRETCHED, damped, scale)
    if state.guide is not None:
        scale = jnp.where(state.guide.is_on, jnp.maximum(scale, state.guide.scale), scale)
    is_opening, scale = state.is_opening, jnp.asarray(scale, y.dtype)
    u = state.residual / scale
    factor = loss.weight(u)
    working = weights * jnp.where(
        is_opening, 1 if state.guide is None else resistant.trust(u), factor
    )
    target = None
    if not isinstance(loss, Reweighting):
        target = jnp.where(is_opening, y, y - state.residual + scale * loss.slope(u) / factor)[
            :, None
        ]
    shared = penalty.times(weights.sum() / working.sum())
    return scale, target, working, shared._replace(l2=shared.l2 + state.pinned)


@compiled
def _residuals(chunk: Chunk, fit: LinearFit) -> Array:
    fitted = dot(chunk.X - fit.origin, fit.coef[0])
    return jnp.where(chunk.weights > 0, (chunk.Y[:, 0] - fit.level[0]) - fitted, 0)


@compiled
def _advanced(
    state: _State,
    fit: LinearFit,
    residual: Array,
    scaling: Scaling,
    weights: Array,
    working: Array,
    penalty: Penalty,
    loss: Loss,
    scale: Array,
) -> _State:
    is_opening, eps = state.is_opening, jnp.finfo(scale.dtype).eps
    change = root_mean_square(residual - state.residual, working)
    rounding = jnp.sum(jnp.abs(fit.coef) * scaling.spread[:-1]) + eps**0.2 * jnp.abs(
        scaling.anchor[-1]
    )
    is_small = change <= sum_tolerance(scale.dtype) * (8 * scale + rounding)
    settled = jnp.isnan(change) | (is_small & ~is_opening)
    new = state._replace(fit=fit, residual=residual, settled=settled, n_iter=state.n_iter + 1)
    if (guide := state.guide) is not None:
        is_moving = (change > _NEAR * scale) | (new.n_iter < _FEWEST_GUIDED)
        is_on = guide.is_on & is_moving & (new.n_iter < guide.most_steps)
        new = new._replace(guide=guide._replace(is_on=is_on))
    if isinstance(loss, Reweighting):
        move = (residual - state.residual) / scale
        stretch = jnp.where(change < _NEAR * scale, _stretch(state, move, working), 1)
        new = new._replace(move=move, stretch=stretch)
        residual += jnp.where(stretch > 1, (stretch - 1) * scale * move, 0)
    else:
        fit, residual = lax.cond(
            is_opening,
            lambda: new[:2],
            lambda: _backtrack(state, new, loss, penalty, weights, scale),
        )
    return new._replace(fit=replace(fit, scale=scale), residual=residual)


def _stretch(state: _State, move: Array, weights: Array) -> Array:
    """Near the end each move is a steady share of the last, so a longer one saves many (Aitken)."""
    before, both, now = (
        dot(weights * a, b) for a, b in ((state.move, state.move), (state.move, move), (move, move))
    )
    wanted = state.stretch * (before - both) / (before - 2 * both + now)
    is_steady = (now < before) & (state.n_iter < _MOST_STRETCHED) & jnp.isfinite(wanted)
    return jnp.where(is_steady, jnp.clip(wanted, 1, _LONGEST_STRETCH), 1)


def _backtrack(
    old: _State, new: _State, loss: Loss, penalty: Penalty, weights: Array, scale: Array
) -> tuple[LinearFit, Array]:
    """Halve a step that raises the objective: a user's loss may be steeper than its model."""
    old_level = old.fit.at(new.fit.origin[None])[0]
    ends = (old.fit.coef, old_level, old.residual), (new.fit.coef, new.fit.level, new.residual)

    def point(length: Array) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(length == 1, b, a + length * (b - a)), *ends)

    def terms(length: Array) -> tuple[Array, Array]:
        coef, _, residual = point(length)
        costs = weights / weights.sum() * scale**2 * loss(residual / scale)
        return costs, penalty.value(coef[0])

    costs, fine = terms(jnp.zeros_like(scale))
    allowed = costs.sum() + fine + 16 * jnp.finfo(scale.dtype).eps * (jnp.abs(costs).sum() + fine)

    def too_long(length: Array) -> Array:
        costs, fine = terms(length)
        return ~(costs.sum() + fine <= allowed) & (length > 2.0**-_MOST_HALVINGS)

    coef, level, residual = point(
        lax.while_loop(too_long, lambda length: length / 2, jnp.ones_like(scale))
    )
    return replace(new.fit, coef=coef, level=level), residual
