"""Weigh each row by its residual, and smooth again."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.inputs import is_traced, without_gradient
from jaxreg._numerics.loops import repeat
from jaxreg._numerics.status import Status
from jaxreg.kernel import summaries
from jaxreg.kernel.bookkeeping import bookkeeping, namespace
from jaxreg.kernel.local import Smoother
from jaxreg.kernel.residuals import Evaluate, at_rows, residuals
from jaxreg.kernel.shards import trusting
from jaxreg.kernel.table import Table

RULES = "bisquare", "trim"
_MOST_PASSES = 300
_KEPT_SHARE = 0.95


class Robustness(NamedTuple):
    rule: str
    n_passes: int | None  # None means until the weights settle
    leave_out: bool


class _State(NamedTuple):
    trust: Array
    change: Array  # that the last pass asked for
    damping: Array
    landmark: Array  # earlier weights, to see a cycle by Brent's method
    n_passes: Array
    settled: Array
    cycling: Array


def reweight(smoother: Smoother, how: Robustness, run: Evaluate) -> tuple[Smoother, Any, Any]:
    """The smoother with its robustness weights, the passes taken, and a status."""

    def with_trust(smoother: Smoother, trust: Array) -> Smoother:
        return replace(smoother, table=trusting(smoother.table, trust))

    def next_trust(smoother: Smoother, trust: Array) -> Array:
        fitted = at_rows(with_trust(smoother, trust), run, how.leave_out).value
        return _trust(smoother.table, fitted, rule=how.rule)

    start = _start(smoother.table.trust)
    trust = start.trust
    if how.n_passes is not None:
        if is_traced(smoother):
            trust = lax.fori_loop(0, how.n_passes, lambda _, t: next_trust(smoother, t), trust)
        else:
            for _ in range(how.n_passes):
                trust = next_trust(smoother, trust)
        return with_trust(smoother, trust), how.n_passes, Status.OK

    fixed = without_gradient(smoother)
    found = repeat(
        _goes_on,
        lambda state: _advanced(state, next_trust(fixed, state.trust), rule=how.rule),
        start,
        fixed,
    )
    trust = found.trust
    if is_traced(smoother) and how.rule == "bisquare":
        from jaxreg._numerics.implicit import as_fixed_point  # It is slow to import.

        trust = as_fixed_point(partial(next_trust, smoother), trust, found.damping, found.settled)
    return with_trust(smoother, trust), found.n_passes, _status(found)


@partial(bookkeeping, static="rule")
def _trust(table: Table, fitted: Array, rule: str) -> Array:
    xp, limits = namespace(fitted), np.finfo(fitted.dtype)
    size, used = abs(residuals(table, fitted)), table.weights > 0
    y, fixed = without_gradient((table.y, size))
    if xp is not np:  # Computed anew in each kernel, a size might round unlike its own median.
        fixed = materialize(fixed)
    # If most rows fit exactly, rounding error must not pass for the scale.
    rounding = limits.eps**0.6 * summaries.median_magnitude(y, used) + limits.tiny**0.5
    y_size = summaries.root_mean_square(y, used.astype(y.dtype))
    rounding += 4 * limits.eps * (abs(table.level) + limits.eps * y_size)
    if rule == "trim":
        n_kept = xp.floor(_KEPT_SHARE * (used.sum(dtype=y.dtype) - 1) + 1e-6).astype(np.int32) + 1
        return (fixed <= summaries.nth_least(fixed, used, n_kept) + rounding).astype(y.dtype)
    # The median as a mean of the rows at it, which gives it a gradient.
    middles = (used & (fixed == value) for value in summaries.middle_values(fixed, used))
    median = sum(xp.sum(size * at) / at.sum(dtype=y.dtype) / 2 for at in middles)
    scale = 6 * xp.maximum(median, 100 * rounding)
    return (1 - (xp.minimum(size, scale) / scale) ** 2) ** 2


@bookkeeping
def _start(like: Array) -> _State:
    xp = namespace(like)
    trust, no = xp.ones_like(like), xp.bool(False)
    return _State(trust, 0 * trust, xp.ones((), like.dtype), trust, xp.int32(0), no, no)


@bookkeeping
def _status(state: _State) -> Array:
    xp = namespace(state.settled)
    unsettled = xp.where(state.cycling, Status.CYCLING.value, Status.NOT_CONVERGED.value)
    return xp.where(state.settled, Status.OK.value, unsettled).astype(np.int32)


@bookkeeping
def _goes_on(state: _State) -> Array:
    return ~state.settled & ~state.cycling & (state.n_passes < _MOST_PASSES)


@partial(bookkeeping, static="rule")
def _advanced(state: _State, wanted: Array, rule: str) -> _State:
    xp, change, n_passes = namespace(wanted), wanted - state.trust, state.n_passes + 1
    settled = ~(xp.abs(change).max() > np.finfo(change.dtype).eps ** 0.5)
    if rule == "trim":
        cycling = ~settled & xp.all(wanted == state.landmark)
        landmark = xp.where(n_passes & (n_passes - 1) == 0, wanted, state.landmark)
        return _State(wanted, change, state.damping, landmark, n_passes, settled, cycling)
    # Rows that push each other out in turn would never settle without shorter steps.
    swings = xp.sum(change * state.change) < -0.6 * xp.sum(state.change**2)
    damping = xp.where(swings & (state.damping > 0.1), 0.6 * state.damping, state.damping)
    trust = xp.where(wanted == 0, 0, state.trust + damping * change)
    return _State(trust, change, damping, state.landmark, n_passes, settled, state.cycling)
