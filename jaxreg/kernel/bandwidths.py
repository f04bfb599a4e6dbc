"""Choose a bandwidth per column by leave-one-out error.

A grid of common multiples of the columns' deviations finds the right valley, and a pattern search
then moves one column at a time. A long table is thinned for this, and the result is scaled back at
the rate that theory gives.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import round_up
from jaxreg._numerics.inputs import without_gradient
from jaxreg._numerics.loops import repeat
from jaxreg._numerics.precision import sum_tolerance
from jaxreg.kernel import polynomial, shards
from jaxreg.kernel.bookkeeping import bookkeeping, is_eager, namespace
from jaxreg.kernel.distances import Metric, Norm
from jaxreg.kernel.extrapolation import Restraint
from jaxreg.kernel.local import Smoother
from jaxreg.kernel.neighbours import Window
from jaxreg.kernel.residuals import Evaluate, own_rows, residuals
from jaxreg.kernel.samples import middle_row, thinned
from jaxreg.kernel.summaries import deviation, median_magnitude, root_mean_square
from jaxreg.kernel.table import Table

# Bandwidths are counted in doublings of a column's deviation.
_WIDEST, _WIDEST_ON_GRID, _FINEST_STEP = 7.0, 4.0, 0.02
_MOST_ROUNDS, _MOST_TRIALS = 14, 240
_WORK = 2e11  # multiplications, roughly
_MOST_ROWS_IN_ONE_COLUMN, _MOST_ROWS, _FEWEST_ROWS = 16384, 4096, 256


@bookkeeping
def window_for(table: Table, metric: Metric, bandwidth: Array) -> Window:
    """A user's metric has units of its own, so a single bandwidth divides its result."""
    xp = namespace(bandwidth)
    one = xp.ones((), bandwidth.dtype)
    if bandwidth.ndim == 0 and not isinstance(metric, Norm):
        return Window(metric, xp.ones_like(table.spread), bandwidth, None)
    narrowest = table.spread / np.finfo(one.dtype).max ** 0.2
    return Window(metric, 1 / xp.maximum(bandwidth, narrowest), one, None)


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
    unit = (
        _deviations(smoother.table) if isinstance(metric, Norm) else _reach(smoother.table, metric)
    )
    fixed_unit, rows = without_gradient(unit), own_rows(sample, True)
    start, noise, lowest, n_grid = _start(sample, fixed_unit, smoother.kernel.fewest_gaps)
    limits = noise, lowest, n_grid, n_moves

    def error_at(doublings: Array) -> Array:
        window = _trial_window(sample, fixed.window.metric, fixed_unit, doublings)
        found = run(replace(fixed, table=sample, window=window), *rows, with_variance=False)
        return _error(sample, found.value)

    errors: dict[bytes, Array] = {}

    def attempt(search: _Search) -> _Search:
        if not is_eager(search):
            return _advanced(search, error_at(search.trial), *limits)
        # A step that meets a limit repeats an earlier trial.
        if (key := search.trial.tobytes()) not in errors:
            errors[key] = error_at(search.trial)
        return _advanced(search, errors[key], *limits)

    found = repeat(lambda search: search.goes_on, attempt, start, fixed)
    rate = 1 / (p + (8 if degree == 2 else 4))
    return _for_all_rows(unit, found, lowest, sample, fixed.table, rate)


def _sample_size(n_columns: int, degree: int, n_trials: int) -> int:
    if n_columns == 1:
        return _MOST_ROWS_IN_ONE_COLUMN
    per_pair = 30 + 3 * n_columns + polynomial.n_terms(n_columns, degree) ** 2 / 2
    affordable = round_up(int(math.sqrt(_WORK / (n_trials * per_pair)))) // 2
    return min(max(affordable, _FEWEST_ROWS), _MOST_ROWS)


@bookkeeping
def _deviations(table: Table) -> Array:
    """Each column's, or 1 if it is constant."""
    xp, (low, high) = namespace(table.y), table.box
    # A constant column has no deviation to differentiate.
    columns = xp.where(
        (high > low)[:, None], table.rows.T, xp.arange(len(table.y), dtype=low.dtype)
    )
    unit = deviation(columns, without_gradient(table.weights))
    return xp.where((high > low) & (unit > 0), unit, 1)


@compiled
def _reach(table: Table, metric: Metric) -> Array:
    """The typical distance between rows under a user's metric."""
    middle = middle_row(table)[:, None]
    squares = metric.squares(table.rows.T, middle, jnp.ones_like(table.spread))[:, 0]
    mean = jnp.average(squares, weights=lax.stop_gradient(table.weights))
    return jnp.sqrt(jnp.where(mean > 0, mean, 1))


@bookkeeping
def _start(table: Table, unit: Array, fewest_gaps: Any) -> tuple[_Search, Array, Array, Array]:
    """The search, the rounding in its errors, its least doublings, and the length of its grid.

    Tied values would draw the bandwidth to 0, so it stays above a share of the usual gap.
    """
    xp, limits = namespace(unit), np.finfo(unit.dtype)
    ascending = xp.sort(xp.where(table.weights > 0, table.rows.T, xp.inf), axis=1)
    gaps = xp.diff(ascending, axis=1, append=ascending[:, -1:])
    is_gap = xp.isfinite(gaps) & (gaps > sum_tolerance(unit.dtype) * table.spread[:, None])
    usual = median_magnitude(xp.where(is_gap, gaps, 0), is_gap)
    size = root_mean_square(table.y, table.weights * table.trust)
    noise = limits.eps**0.6 * size + limits.eps * abs(table.level)
    n_rows = xp.maximum(xp.round(table.n_observations), 1)
    lowest = -xp.log2(n_rows)
    if unit.ndim:
        lowest = xp.where(is_gap.any(axis=1), xp.log2(fewest_gaps * usual / unit), _WIDEST_ON_GRID)
        lowest = xp.minimum(lowest, _WIDEST_ON_GRID)
    # In one column the grid goes to the end; in more, until a window holds about one row.
    bottom = lowest.min() if len(table.spread) == 1 else -xp.log2(n_rows) / len(table.spread)
    n_grid = xp.ceil(_WIDEST_ON_GRID - bottom).astype(np.int32) + 1
    top = xp.full_like(unit, _WIDEST_ON_GRID)
    steps, never = xp.full_like(unit, 0.5 if unit.size == 1 else 1), xp.inf + 0 * n_rows
    return _Search(top, top, never, steps, xp.int32(0), xp.bool(True)), noise, lowest, n_grid


@bookkeeping
def _trial_window(table: Table, metric: Metric, unit: Array, doublings: Array) -> Window:
    return window_for(table, metric, unit * 2**doublings)


@bookkeeping
def _error(table: Table, fitted: Array) -> Array:
    return root_mean_square(residuals(table, fitted), table.weights * table.trust)


@bookkeeping
def _advanced(
    search: _Search, error: Array, noise: Array, lowest: Array, n_grid: Array, n_moves: Any
) -> _Search:
    xp, dtype = namespace(error), error.dtype
    # Rounding must not choose, and a tie keeps the smoother fit.
    is_better = error < search.least_error * (1 - np.finfo(dtype).eps ** 0.5) - noise
    best = xp.where(is_better, search.trial, search.best)

    def is_turn(n_trials: Array) -> Array:
        column = np.arange(best.size, dtype=np.int32).reshape(best.shape)
        return (n_trials >= n_grid) & (column == (n_trials - n_grid) % best.size)

    factor = xp.where(is_better, 1.7, -0.55).astype(dtype)
    steps = search.steps * xp.where(is_turn(search.n_trials), factor, 1)
    n_trials = search.n_trials + 1
    trial = xp.where(
        n_trials < n_grid,
        _WIDEST_ON_GRID - n_trials.astype(dtype),
        best + is_turn(n_trials) * steps,
    )
    return _Search(
        xp.clip(trial, lowest, _WIDEST),
        best,
        xp.where(is_better, error, search.least_error),
        xp.clip(steps, -3, 3),
        n_trials,
        (n_trials < n_grid + n_moves) & (xp.abs(steps).max() > _FINEST_STEP),
    )


@bookkeeping
def _for_all_rows(
    unit: Array, found: _Search, lowest: Array, sample: Table, table: Table, rate: Any
) -> tuple[Array, Restraint]:
    xp, share = namespace(unit), sample.n_observations / table.n_observations
    bandwidth = unit * 2 ** xp.maximum(found.best + rate * xp.log2(share), lowest)
    return bandwidth, Restraint.for_noise(found.least_error, sample, table.copies.n_copies.max())
