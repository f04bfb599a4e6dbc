"""The local polynomial at each query: what it is fitted from, and what follows from its moments.

`together.py` and `alone.py` are the two ways to sum those moments.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.inputs import without_gradient
from jaxreg._numerics.records import Record, static
from jaxreg.kernel import polynomial
from jaxreg.kernel.bookkeeping import namespace
from jaxreg.kernel.distances import Norm
from jaxreg.kernel.extrapolation import Restraint
from jaxreg.kernel.kernels import Kernel
from jaxreg.kernel.neighbours import Window
from jaxreg.kernel.table import Table

KEPT = "local moments"  # names the values that a gradient keeps, where it recomputes all others
N_RESULTS = 5  # the fields of `Local` besides the slope


class Smoother(Record):
    table: Table
    window: Window
    kernel: Kernel
    restraint: Restraint
    degree: int = static()

    @property
    def n_terms(self) -> int:
        return polynomial.n_terms(self.table.X.shape[1], self.degree)


class Local(NamedTuple):
    """One entry per query. The last two are 0 unless the variance was asked for."""

    value: Any
    slope: Any  # (queries, columns): the gradient of the local polynomial
    degree: Any  # below the model's where the local fit was singular
    widened: Any  # whether the window was empty, and the nearest rows stood in
    variance: Any  # of `value`, over that of a row of the greatest weight
    leverage: Any  # of a row of that weight at the query


class Block(NamedTuple):
    """Queries, which lie along the last axis."""

    points: Any  # (columns, queries)
    pulled_in: Any  # the points that distances are taken from
    squared_radius: Any
    own: Any  # the `Copies` that each query leaves out; None if there are none


class Moments(NamedTuple):
    """Sums over rows with weights w, terms t and targets y. Queries lie along the last axis."""

    matrix: Array  # of w t t'
    side: Array  # of w t y
    squared: Any  # the variance of `side` over sigma^2; None unless it was asked for


class Solved(NamedTuple):
    """Per query. `influence` maps a row's weighted terms to its share in the value."""

    value: Array
    slope: Array  # per unit of the offsets
    variance: Array
    leverage: Array  # of a row at the query that the kernel gives weight 1
    terms: Array  # (terms, queries), at the query
    influence: Array
    pivots: Array


def solved(moments: Moments, offsets: Array, allowed: Array, degree: int) -> Solved:
    """The polynomial in the `allowed` terms, at the queries' (columns, queries) `offsets`."""
    terms = polynomial.terms(offsets, degree)
    sides = jnp.stack([moments.side, terms], axis=1)
    unknowns, pivots = polynomial.solve(moments.matrix, sides, allowed)
    coef, influence = unknowns[:, 0], unknowns[:, 1]
    value, leverage = jnp.sum(unknowns * terms[:, None], axis=0)
    variance = jnp.zeros_like(value)
    if moments.squared is not None:
        variance = polynomial.quadratic_form(moments.squared, influence)
    slope = polynomial.slopes(coef, offsets, degree)
    return Solved(value, slope, variance, leverage, terms, influence, pivots)


def packed(found: Local) -> Array:
    """One (N_RESULTS + columns, queries) array from a `Local` whose slope has columns first."""
    value, slope, *others = found
    rows = (jnp.broadcast_to(a, (1, *value.shape)).astype(value.dtype) for a in (value, *others))
    return jnp.concatenate([*rows, slope])


def as_local(smoother: Smoother, found: Any, is_real: Any) -> Local:
    """Undo `packed`, and add the level of y. Queries that are not real get NaN."""
    xp = namespace(found)
    level = xp.asarray(smoother.table.level)
    value, degree, widened, variance, leverage = found[:N_RESULTS]
    unknown = xp.where(is_real, 0 * level, xp.nan)
    return Local(
        value + level + unknown,
        (found[N_RESULTS:] + unknown).T,
        xp.where(is_real, degree.astype(np.int32), smoother.degree),
        is_real & (widened > 0),
        variance + unknown,
        leverage + unknown,
    )


def pull_in(table: Table, window: Window, points: Any) -> Any:
    """From too far away, rounding puts all rows at one distance. Nearer has the same limit."""
    if not isinstance(window.metric, Norm):
        return points
    xp = namespace(points)
    fixed, *sides = without_gradient((points, *table.box, table.spread, window.stretch))
    low, high, spread, stretch = (xp.asarray(side)[:, None] for side in sides)
    limit = np.finfo(points.dtype).eps ** -0.45 * xp.maximum(xp.max(spread * stretch), 1)
    inside = xp.minimum(xp.maximum(fixed, low), high)
    size = xp.max(abs(fixed - inside) * (stretch / limit), axis=0)
    return xp.where(size > 1, inside + (fixed - inside) / xp.maximum(size, 1), points)
