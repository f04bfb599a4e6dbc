"""Weigh each row by its residual, and smooth again."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import is_traced, without_gradient
from jaxreg._numerics.loops import repeat
from jaxreg._numerics.medians import lowest_reaching, median_magnitude, median_shares
from jaxreg._numerics.precision import root_mean_square
from jaxreg._numerics.status import Status, first_failure, flag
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
        return _trust(smoother.table, fitted, how.rule)

    trust = jnp.ones_like(smoother.table.trust)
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
        lambda state: _advanced(state, next_trust(fixed, state.trust), how.rule),
        _start(trust),
        fixed,
    )
    trust = found.trust
    if is_traced(smoother) and how.rule == "bisquare":
        from jaxreg._numerics.implicit import as_fixed_point  # It is slow to import.

        trust = as_fixed_point(partial(next_trust, smoother), trust, found.damping, found.settled)
    status = first_failure(
        flag(found.cycling, Status.CYCLING), flag(~found.settled, Status.NOT_CONVERGED)
    )
    return with_trust(smoother, trust), found.n_passes, status


@partial(compiled, static="rule")
def _trust(table: Table, fitted: Array, rule: str) -> Array:
    size, counts = jnp.abs(residuals(table, fitted)), (table.weights > 0).astype(fitted.dtype)
    # If most rows fit exactly, rounding error must not pass for the scale.
    y, limits = lax.stop_gradient(table.y), jnp.finfo(fitted.dtype)
    rounding = limits.eps**0.6 * median_magnitude(y, counts) + limits.tiny**0.5
    rounding += 4 * limits.eps * (jnp.abs(table.level) + limits.eps * root_mean_square(y, counts))
    if rule == "trim":
        size = lax.stop_gradient(size)
        n_kept = jnp.floor(_KEPT_SHARE * (counts.sum() - 1) + 1e-6) + 1
        return (size <= lowest_reaching(size, counts, n_kept) + rounding).astype(size.dtype)
    scale = 6 * jnp.maximum(dot(median_shares(size, counts), size), 100 * rounding)
    return (1 - (jnp.minimum(size, scale) / scale) ** 2) ** 2


@compiled
def _start(trust: Array) -> _State:
    no = jnp.bool(False)
    return _State(trust, 0 * trust, trust[0], trust, jnp.int32(0), no, no)


@compiled
def _goes_on(state: _State) -> Array:
    return ~state.settled & ~state.cycling & (state.n_passes < _MOST_PASSES)


@partial(compiled, static="rule")
def _advanced(state: _State, wanted: Array, rule: str) -> _State:
    change, n_passes = wanted - state.trust, state.n_passes + 1
    settled = ~(jnp.abs(change).max() > jnp.finfo(change.dtype).eps ** 0.5)
    if rule == "trim":
        cycling = ~settled & jnp.all(wanted == state.landmark)
        landmark = jnp.where(n_passes & (n_passes - 1) == 0, wanted, state.landmark)
        return _State(wanted, change, state.damping, landmark, n_passes, settled, cycling)
    # Rows that push each other out in turn would never settle without shorter steps.
    swings = dot(change, state.change) < -0.6 * dot(state.change, state.change)
    damping = state.damping * jnp.where(swings & (state.damping > 0.1), 0.6, 1)
    trust = jnp.where(wanted == 0, 0, state.trust + damping * change)
    return _State(trust, change, damping, state.landmark, n_passes, settled, state.cycling)
