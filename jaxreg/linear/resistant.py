"""A start that rows of bad leverage cannot move: an S-estimate, found on a sample.

A loss that redescends has many local optima, and from least squares it reaches the one that the
outliers chose. The S-estimate (Rousseeuw and Yohai, 1984) minimises a scale of the residuals that
ignores up to half of the weight. It is sought from several subsets of the rows, each improved by
a few reweighting steps, as in Salibian-Barrera and Yohai's fast-S (2006).
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.algebra import (
    cholesky_solve,
    cholesky_with_diagonal,
    cross_products,
    diagonal_of,
    dot,
)
from jaxreg._numerics.compiling import compiled, materialize
from jaxreg._numerics.indexing import arange, either, take
from jaxreg._numerics.medians import NORMAL_MAD, centres_and_spreads, median_magnitude
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, mesh_of, on_shards
from jaxreg.linear.rows import Chunk, Rows
from jaxreg.losses import Bisquare

_HALF_BREAKDOWN = Bisquare(1.548)  # Its mean is half of its ceiling under the standard normal.
_FEWEST_SAMPLED, _SAMPLED_PER_COLUMN = 1000, 10
_MOST_COLUMNS = 256  # Beyond this a search would cost more than the fit.
_N_STEPS, _N_POLISHES, _N_SCALE_STEPS = 3, 3, 6
_N_ELEMENTAL, _MOST_ELEMENTAL_COLUMNS, _MOST_CUTS = 40, 12, 8
_LEAST_GAIN = 1e-4  # as a share of the rows
_MOST_COMPARISONS = 1 << 21  # So few take one kernel, where a binary search compiles seven.
_FARTHEST = 1e6  # in robust units; it keeps squares from overflowing


class Start(NamedTuple):
    residual: Array  # (rows,); without room for a search, how far each row lies out in X
    scale: Array  # the S-estimate's, or 0 without one


class _Units(NamedTuple):
    """Over the columns of [X y], by medians."""

    centre: Array
    unit: Array

    def standardized(self, chunk: Chunk, is_centred: Any = True) -> Array:
        values = (jnp.hstack([chunk.X, chunk.Y]) - is_centred * self.centre) / self.unit
        return jnp.where(chunk.weights[:, None] > 0, values, 0)


def start(rows: Rows, intercept: Any) -> Start:
    """It ignores penalties and bounds, since it only tells the fit which rows to trust at first."""
    n, p = len(rows.weights), rows.shape[1]
    size = max(_FEWEST_SAMPLED, _SAMPLED_PER_COLUMN * p * (p <= _MOST_COLUMNS))
    if n <= size and mesh_of(rows.weights) is None:
        sample = rows.whole()
    else:
        index, weights = _sample(rows.weights, min(n, size))
        sample = rows.take(index)._replace(weights=weights)
    units, z, scale = _search(sample, intercept)
    return Start(rows.map(_residuals, units, z, scale, intercept), scale)


def trust(u: Array) -> Array:
    """Weights for the steps that follow the start, from residuals over their scale.

    None is 0. So a rare level, whose rows the start all missed, is still fitted to those rows.
    """
    return Bisquare().weight(u) + 1e-4 / (1 + jnp.minimum(u**2, jnp.finfo(u.dtype).max ** 0.8))


def fits_better(new: Array, old: Array, weights: Array, scale: Array) -> Array:
    """Whether the `new` residuals beat the `old` by the S-estimate's measure. A tie does not."""
    gain = jnp.sum(weights * (_misfit(old / scale) - _misfit(new / scale))) / weights.sum()
    return gain > _LEAST_GAIN


def _misfit(u: Array) -> Array:
    """From 0 for a row on the fit to 1 for an outlier."""
    return jnp.fmin(_HALF_BREAKDOWN(u) * (6 / _HALF_BREAKDOWN.threshold**2), 1)


@partial(compiled, static="size")
def _sample(weights: Array, size: int) -> tuple[Array, Array]:
    """All rows that count, if they are few. Otherwise one from each equal share of the weight."""
    peers, n_live = Peers.over(mesh := mesh_of(weights)), jnp.sum(weights > 0)
    are_few = n_live <= size
    mass = jnp.where(are_few, weights > 0, weights / weights.sum() * size)
    marks = arange(size) + jnp.where(are_few, 0.5, _uniform(size, weights.dtype))

    def of_shard(mass: Array, weights: Array, marks: Array) -> tuple[Array, Array]:
        totals = jnp.cumsum(mass)
        marks -= peers.sum_before(totals[-1])
        method = "compare_all" if len(totals) * size <= _MOST_COMPARISONS else "scan"
        place = jnp.minimum(jnp.searchsorted(totals, marks, "right", method=method), len(mass) - 1)
        is_here = (marks >= 0) & (marks < totals[-1])
        index = jnp.where(is_here, place + peers.number * len(mass), 0)
        return peers.max(index), peers.max(take(weights, place) * is_here)

    index, own = on_shards(of_shard, mesh, (SPLIT, SPLIT, WHOLE), WHOLE)(mass, weights, marks)
    return materialize((index, jnp.where(are_few, own, own > 0)))


def _uniform(shape: Any, dtype: Any) -> np.ndarray:
    """The same numbers at every fit. NumPy promises this generator's stream."""
    return np.random.RandomState(0).uniform(size=shape).astype(dtype)


@compiled
def _search(sample: Chunk, intercept: Any) -> tuple[_Units, Array, Array]:
    """The units; the coefficients in them, with the intercept last; and the residuals' scale."""
    weights, (n, p) = sample.weights / sample.weights.max(), sample.X.shape
    units = _Units(*centres_and_spreads(jnp.hstack([sample.X, sample.Y]), weights))
    if p > _MOST_COLUMNS or n <= 2 * (p + 1):
        return units, jnp.zeros(p + 1, weights.dtype), jnp.zeros_like(weights[0])
    values = units.standardized(sample, intercept)
    farthest = _FARTHEST + jnp.where(intercept, 0, jnp.abs(units.centre) / units.unit)
    values = jnp.clip(values, -farthest, farthest)
    design, y = jnp.where(arange(p + 1) == p, intercept, values), values[:, p]
    n_live, least = jnp.sum(weights > 0, dtype=y.dtype), 64 * jnp.finfo(y.dtype).eps
    # The fit itself makes p + 1 residuals small.
    wanted = (1 - (p + 1) / n_live) / 2 * weights.sum()

    def reweigh(_: Any, state: tuple[Array, ...]) -> tuple[Array, ...]:
        working = weights * state[0]
        z = _solve(design, working, dot(working * y, design))
        residual = y - dot(design, z)
        scale = jnp.maximum(median_magnitude(residual, weights) / NORMAL_MAD, least)
        u = residual / scale
        return _HALF_BREAKDOWN.weight(u) + 1e-2 * trust(u), z, residual, scale

    def attempt(best: tuple[Array, ...], subset: Array) -> tuple[tuple[Array, ...], None]:
        factor = jnp.where(subset.any(), subset, best[0])
        factor, z, residual, scale = lax.fori_loop(0, _N_STEPS, reweigh, (factor, best[1], y, y[0]))
        scale = lax.fori_loop(
            0,
            _N_SCALE_STEPS,
            lambda _, s: jnp.maximum(s * dot(weights, _misfit(residual / s)) / wanted, least),
            scale,
        )
        return either(scale < best[2], (factor, z, scale), best), None

    centred = materialize(jnp.clip(units.standardized(sample), -_FARTHEST, _FARTHEST))
    subsets = _subsets(centred, weights)
    # An empty subset stands for the best fit so far.
    subsets = jnp.pad(subsets, ((0, _N_POLISHES), (0, 0)))
    nothing: tuple[Array, ...] = weights, 0 * y[: p + 1], jnp.inf + weights[0]
    _, z, scale = lax.scan(attempt, nothing, subsets)[0]
    return units, z, jnp.where((n_live > 2 * (p + 1)) & (scale < jnp.inf), scale * units.unit[p], 0)


def _solve(design: Array, weights: Array, sides: Array) -> Array:
    """With the weighted cross products, and a ridge just large enough for a subset's lost rank."""
    gram = cross_products(design * jnp.sqrt(weights)[:, None])
    diagonal = diagonal_of(gram)
    diagonal = diagonal * (1 + jnp.finfo(gram.dtype).eps ** 0.7) + (diagonal == 0)
    return cholesky_solve(cholesky_with_diagonal(gram, diagonal), sides)


def _subsets(values: Array, weights: Array) -> Array:
    """(subsets, rows) flags, of which some should be free of outliers. `values` is [X y]."""
    p = values.shape[1] - 1
    squares = values**2
    # Outliers that are near in each column may still be far from the columns' correlation.
    central = weights / (1 + squares.mean(axis=1)) ** 2
    centred = values - dot(central, values) / central.sum()
    distance = jnp.sum(centred.T * _solve(centred, central, centred.T), axis=0)
    # A cluster of outliers drags a column's mean to its side of the median.
    skew = dot(weights, values)
    skewed = lax.top_k(jnp.abs(skew), min(p + 1, _MOST_CUTS, _MOST_COLUMNS * 2 // p))[1]
    scores = jnp.vstack(
        [
            jnp.zeros_like(weights),
            squares[:, :p].max(axis=1),
            squares.sum(axis=1),
            distance,
            jnp.maximum(values * jnp.sign(skew), 0).T[skewed],
        ]
    )
    halves = scores <= lax.map(lambda score: median_magnitude(score, weights), scores)[:, None]
    if p > _MOST_ELEMENTAL_COLUMNS:  # Hardly any draw of p + 1 rows would be clean.
        return halves
    totals = jnp.cumsum(weights)
    marks = _uniform((_N_ELEMENTAL, p + 1, 1), weights.dtype) * totals[-1]
    return jnp.vstack([halves, jnp.any((totals - weights <= marks) & (marks < totals), axis=1)])


@compiled
def _residuals(chunk: Chunk, units: _Units, z: Array, scale: Array, intercept: Any) -> Array:
    p, values = len(z) - 1, units.standardized(chunk, intercept)
    residual = dot(values, jnp.append(-z[:p], 1)) - z[p] * (chunk.weights > 0)
    outlyingness = jnp.max(jnp.where(arange(p + 1) < p, units.standardized(chunk), 0) ** 2, axis=1)
    return units.unit[p] * jnp.where(scale > 0, residual, outlyingness)
