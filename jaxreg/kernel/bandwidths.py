"""Choose a bandwidth per column by leave-one-out error.

A grid of common multiples of the columns' deviations finds the right valley, and a pattern search
then moves one column at a time. A long table is thinned for this, and the result is scaled back at
the rate that theory gives.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange, round_up
from jaxreg._numerics.inputs import without_gradient
from jaxreg._numerics.loops import repeat
from jaxreg._numerics.medians import median_magnitude
from jaxreg._numerics.precision import root_mean_square, sum_tolerance, weighted_deviation
from jaxreg.kernel import polynomial, shards
from jaxreg.kernel.distances import Metric, Norm
from jaxreg.kernel.extrapolation import Restraint
from jaxreg.kernel.local import Smoother
from jaxreg.kernel.neighbours import Window
from jaxreg.kernel.residuals import Evaluate, at_rows, residuals
from jaxreg.kernel.samples import middle_row, thinned
from jaxreg.kernel.table import Table

# Bandwidths are counted in doublings of a column's deviation.
_WIDEST, _WIDEST_ON_GRID, _FINEST_STEP = 7.0, 4.0, 0.02
_MOST_ROUNDS, _MOST_TRIALS = 14, 240
_WORK = 2e11  # multiplications, roughly
_MOST_ROWS_IN_ONE_COLUMN, _MOST_ROWS, _FEWEST_ROWS = 16384, 4096, 256


@compiled
def window_for(table: Table, metric: Metric, bandwidth: Array) -> Window:
    """A user's metric has units of its own, so a single bandwidth divides its result."""
    one = jnp.ones((), bandwidth.dtype)
    if bandwidth.ndim == 0 and not isinstance(metric, Norm):
        return Window(metric, jnp.ones_like(table.spread), bandwidth, None)
    narrowest = table.spread / jnp.finfo(one.dtype).max ** 0.2
    return Window(metric, 1 / jnp.maximum(bandwidth, narrowest), one, None)


class _Search(NamedTuple):
    trial: Array
    best: Array
    least_error: Array
    steps: Array
    n_trials: Array
    goes_on: Array


def choose(smoother: Smoother, run: Evaluate) -> tuple[Array, Restraint]:
    """The bandwidth, and the restraint that suits its error.

    The search has no gradient, but the deviations that it multiplies have.
    """
    metric, degree, p = smoother.window.metric, smoother.degree, smoother.table.X.shape[1]
    n_free = p if isinstance(metric, Norm) else 1
    n_moves = n_free * max(min(_MOST_ROUNDS, _MOST_TRIALS // n_free), 2)
    fixed = without_gradient(replace(smoother, restraint=Restraint.none(smoother.table.y.dtype)))
    sample, size = fixed.table, _sample_size(p, degree, n_moves)
    if len(sample.y) > size or shards.is_split(sample):
        sample = thinned(sample, min(size, len(sample.y)), degree)
    unit = _units(smoother.table, metric)
    fixed_unit = lax.stop_gradient(unit)
    start, lowest, n_grid = _start(sample, fixed_unit, smoother.kernel.fewest_gaps)

    def attempt(search: _Search) -> _Search:
        window = _trial_window(sample, fixed.window.metric, fixed_unit, search.trial)
        fitted = at_rows(replace(fixed, table=sample, window=window), run, True).value
        return _advanced(search, sample, fitted, lowest, n_grid, n_moves)

    found = repeat(lambda search: search.goes_on, attempt, start, fixed)
    rate = 1 / (p + (8 if degree == 2 else 4))
    return _for_all_rows(unit, found, lowest, sample, fixed.table, rate)


def _sample_size(n_columns: int, degree: int, n_trials: int) -> int:
    if n_columns == 1:
        return _MOST_ROWS_IN_ONE_COLUMN
    per_pair = 30 + 3 * n_columns + polynomial.n_terms(n_columns, degree) ** 2 / 2
    affordable = round_up(int(math.sqrt(_WORK / (n_trials * per_pair)))) // 2
    return min(max(affordable, _FEWEST_ROWS), _MOST_ROWS)


@compiled
def _units(table: Table, metric: Metric) -> Array:
    """Each column's deviation, or the typical distance under a user's metric."""
    if isinstance(metric, Norm):
        low, high = table.box
        # A constant column has no deviation to differentiate.
        rows = jnp.where(high > low, table.rows, arange(len(table.y))[:, None])
        unit = jax.vmap(weighted_deviation, (1, None))(rows, lax.stop_gradient(table.weights))
        return jnp.where((high > low) & (unit > 0), unit, 1)
    middle = middle_row(table)[:, None]
    squares = metric.squares(table.rows.T, middle, jnp.ones_like(table.spread))[:, 0]
    mean = jnp.average(squares, weights=lax.stop_gradient(table.weights))
    return jnp.sqrt(jnp.where(mean > 0, mean, 1))


@compiled
def _start(table: Table, unit: Array, fewest_gaps: Any) -> tuple[_Search, Array, Array]:
    """Tied values would draw the bandwidth to 0, so it stays above a share of the usual gap."""
    counted = (table.weights > 0)[:, None]
    gaps = jnp.diff(
        jnp.sort(jnp.where(counted, table.rows, jnp.inf), axis=0), axis=0, append=jnp.inf
    )
    is_gap = jnp.isfinite(gaps) & (gaps > sum_tolerance(unit.dtype) * table.spread)
    usual = jax.vmap(median_magnitude, 1)(jnp.where(is_gap, gaps, 0), is_gap.astype(unit.dtype))
    n_rows = jnp.maximum(jnp.round(table.n_observations), 1)
    lowest = -jnp.log2(n_rows)
    if unit.ndim:
        lowest = jnp.where(
            is_gap.any(axis=0), jnp.log2(fewest_gaps * usual / unit), _WIDEST_ON_GRID
        )
        lowest = jnp.minimum(lowest, _WIDEST_ON_GRID)
    # In one column the grid goes to the end; in more, until a window holds about one row.
    bottom = lowest.min() if len(table.spread) == 1 else -jnp.log2(n_rows) / len(table.spread)
    n_grid = jnp.ceil(_WIDEST_ON_GRID - bottom).astype(jnp.int32) + 1
    top = jnp.full_like(unit, _WIDEST_ON_GRID)
    steps, never = jnp.full_like(unit, 0.5 if unit.size == 1 else 1), jnp.inf + 0 * n_rows
    return _Search(top, top, never, steps, jnp.int32(0), jnp.bool(True)), lowest, n_grid


@compiled
def _trial_window(table: Table, metric: Metric, unit: Array, doublings: Array) -> Window:
    return window_for(table, metric, unit * 2**doublings)


@compiled
def _advanced(
    search: _Search, table: Table, fitted: Array, lowest: Array, n_grid: Array, n_moves: Any
) -> _Search:
    weights, limits = table.weights * table.trust, jnp.finfo(fitted.dtype)
    error = root_mean_square(residuals(table, fitted), weights)
    # Rounding must not choose, and a tie keeps the smoother fit.
    noise = limits.eps**0.6 * root_mean_square(table.y, weights) + limits.eps * jnp.abs(table.level)
    is_better = error < search.least_error * (1 - limits.eps**0.5) - noise
    best = jnp.where(is_better, search.trial, search.best)

    def is_turn(n_trials: Array) -> Array:
        column = arange(best.size).reshape(best.shape)
        return (n_trials >= n_grid) & (column == (n_trials - n_grid) % best.size)

    steps = search.steps * jnp.where(is_turn(search.n_trials), jnp.where(is_better, 1.7, -0.55), 1)
    n_trials = search.n_trials + 1
    trial = jnp.where(
        n_trials < n_grid, _WIDEST_ON_GRID - n_trials, best + is_turn(n_trials) * steps
    )
    return _Search(
        jnp.clip(trial, lowest, _WIDEST),
        best,
        jnp.where(is_better, error, search.least_error),
        jnp.clip(steps, -3, 3),
        n_trials,
        (n_trials < n_grid + n_moves) & (jnp.abs(steps).max() > _FINEST_STEP),
    )


@compiled
def _for_all_rows(
    unit: Array, found: _Search, lowest: Array, sample: Table, table: Table, rate: Any
) -> tuple[Array, Restraint]:
    share = sample.n_observations / table.n_observations
    bandwidth = unit * 2 ** jnp.maximum(found.best + rate * jnp.log2(share), lowest)
    return bandwidth, Restraint.for_noise(found.least_error, sample, table.copies.n_copies.max())
