"""Fit each query around its own nearest row, with weights relative to that row's.

This loses no digits however narrow the window or far the query, and it settles what to do where a
window is empty or singular. It costs several times as much per row as `together.py` does.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxreg._numerics import tiles as tile_sizes
from jaxreg._numerics.indexing import arange, take
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.records import Record, static
from jaxreg.kernel import polynomial
from jaxreg.kernel.kernels import Kernel, OwnKernel
from jaxreg.kernel.local import KEPT, Block, Local, Moments, Smoother, packed, solved
from jaxreg.kernel.neighbours import Window
from jaxreg.kernel.sparse_sums import sum_over
from jaxreg.kernel.table import Tile

_MOST_VALUES = 1 << 22  # rows times queries times terms, up to which all queries are fitted alone


class _Frame(Record):
    """All that the moments depend on. Terms are powers of (x - centre) / unit."""

    block: Block
    window: Window
    kernel: Kernel
    centre: Array  # (columns, queries): each query's nearest row
    unit: Array  # (columns, 1)
    nearest: Array  # u^2 of that row
    degree: int = static()
    with_variance: bool = static()

    @property
    def is_empty(self) -> Array:
        if not self.kernel.can_be_empty:
            return jnp.zeros(self.nearest.shape, bool)
        return self.kernel.relative(self.nearest, self.nearest) == 0

    @property
    def may_be_restrained(self) -> bool:
        """Only a chosen bandwidth comes with a `Restraint`."""
        return self.window.n_neighbors is None

    def weigh(self, squares: Array) -> Array:
        """The kernel's (queries, rows) weights. In an empty window the nearest rows stand in."""
        s, nearest = squares * (1 / self.block.squared_radius[:, None]), self.nearest[:, None]
        if not self.kernel.can_be_empty:
            return self.kernel.relative(s, nearest)
        is_nearest = s <= nearest * (1 + sum_tolerance(s.dtype))
        return jnp.where(self.is_empty[:, None], is_nearest, self.kernel.relative(s, nearest))


def suits_every_query(smoother: Smoother, n_queries: int) -> bool:
    """Whether the problem is so small that a program need not hold `together.py` too."""
    # A user's kernel may be 0 at the nearest row and not beyond, which would pass for empty here.
    if not smoother.table.is_short or isinstance(smoother.kernel, OwnKernel):
        return False
    return smoother.table.length * n_queries * smoother.n_terms <= _MOST_VALUES


def fit(smoother: Smoother, block: Block, with_variance: bool) -> Array:
    """The `packed` results. Unless the table is short, the block holds one query."""
    if not smoother.table.is_short:
        return _fit_to_tiles(smoother, block, with_variance)
    rows = smoother.table.whole
    squares = smoother.window.squares_by_query(rows.X, block.pulled_in)
    return fit_to_rows(smoother, block, _for_all_queries(rows), squares, with_variance)[0]


def fit_to_rows(
    smoother: Smoother, block: Block, rows: Tile, squares: Array, with_variance: bool
) -> tuple[Array, Array]:
    """The `packed` results, and the kernel's weights, from (queries, rows) squared distances.

    The `rows` have an axis for the queries before their last, of length 1 if all share them.
    """
    least, centre = _nearest(rows, _candidates(rows, block, squares))
    frame = _frame(smoother, block, least, centre, with_variance)
    return _results(smoother, frame, _sums(rows, squares, frame)), frame.weigh(squares)


def _fit_to_tiles(smoother: Smoother, block: Block, with_variance: bool) -> Array:
    table, sizes = smoother.table, tile_sizes.for_backend()
    tiles, window, point = lax.stop_gradient((table.stacked, smoother.window, block.pulled_in))

    def squares_in(tile: Tile) -> Array:
        return _candidates(_for_all_queries(tile), block, window.squares_by_query(tile.X, point))

    # Measuring one tile twice spares holding the distances to all rows.
    per_step = sizes.kernel_queries if sizes.is_parallel else len(tiles.X)
    number = jnp.argmin(lax.map(lambda tile: squares_in(tile).min(), tiles, batch_size=per_step))
    tile = jax.tree.map(lambda a: take(a, number), tiles)
    own_least, centre = _nearest(_for_all_queries(tile), squares_in(tile))
    least = table.peers.min(own_least)
    centre = table.peers.first(centre, (own_least == least)[0])
    frame = _frame(smoother, block, least, centre, with_variance)

    reach = frame.kernel.reach(point.dtype, frame.nearest) * block.squared_radius
    needed = window.bounds(table, point)[0] <= reach
    total = sum_over(_of_tile, table.stacked, frame, needed, table.counts < table.X.shape[2])
    return _results(smoother, frame, checkpoint_name(table.peers.sum(total), KEPT))


def _of_tile(tile: Tile, frame: _Frame) -> Array:
    squares = frame.window.squares_by_query(tile.X, frame.block.pulled_in)
    return _sums(_for_all_queries(tile), squares, frame)


def _for_all_queries(rows: Tile) -> Tile:
    return jax.tree.map(partial(jnp.expand_dims, axis=-2), rows)


def _unless_own(rows: Tile, block: Block, values: Array, otherwise: float) -> Array:
    """(queries, rows) `values`, but for the rows that a query leaves out."""
    if block.own is None:
        return values
    return jnp.where(rows.label == block.own.label[:, None], otherwise, values)


def _candidates(rows: Tile, block: Block, squares: Array) -> Array:
    """The squared distances of the rows that count, and infinity for the others."""
    squares = jnp.where(rows.weight > 0, lax.stop_gradient(squares), jnp.inf)
    return _unless_own(rows, block, squares, jnp.inf)


def _nearest(rows: Tile, squares: Array) -> tuple[Array, Array]:
    """Each query's least squared distance, and the (columns, queries) first row that has it."""
    least, n = squares.min(axis=1), squares.shape[1]
    # Two plain reductions are several times quicker than `argmin`.
    place = jnp.where(squares > least[:, None], n - 1, arange(n)).min(axis=1)
    X = lax.stop_gradient(rows.X)
    query = arange(len(place)) if X.shape[1] > 1 else 0
    return least, take(X, (slice(None), query, place))


def _frame(
    smoother: Smoother, block: Block, least: Array, centre: Array, with_variance: bool
) -> _Frame:
    radii = lax.stop_gradient(block.squared_radius)
    nearest, unit = jnp.where(least < jnp.inf, least, 0) * (1 / radii), smoother.table.spread
    parts = block, smoother.window, smoother.kernel, centre, unit[:, None], nearest
    return _Frame(*parts, smoother.degree, with_variance)


def _sums(rows: Tile, squares: Array, frame: _Frame) -> Array:
    """(1 + kinds x terms, terms, queries) sums: of w y t', and then of t t' under each kind of
    weight. These are w, the one for the variance if it is wanted, and any for the restraint."""
    kernel = _unless_own(rows, frame.block, frame.weigh(squares), 0)
    weights = [kernel * rows.weight]
    if frame.with_variance:
        weights.append(kernel**2 * rows.variance)
    if frame.degree == 0:
        return jnp.stack([a.sum(axis=1) for a in (kernel * rows.weighted_y, *weights)])[:, None]
    if frame.may_be_restrained:
        weights.append(weights[0] ** 2 * rows.n_copies)
    offsets = (rows.X - frame.centre[..., None]) * (1 / frame.unit[..., None])
    terms = polynomial.terms(offsets, frame.degree).swapaxes(0, 1)
    weighted = [(kernel * rows.weighted_y)[:, None], *(w[:, None] * terms for w in weights)]
    return jnp.einsum("qan,qbn->abq", jnp.concatenate(weighted, 1), terms, precision="highest")


def _results(smoother: Smoother, frame: _Frame, sums: Array) -> Array:
    """Fit every degree, and take the highest whose value at the query the rows determine."""
    (p, n), size, is_empty = frame.centre.shape, smoother.n_terms, frame.is_empty
    degrees = np.arange(frame.degree + 1, dtype=np.int32)[:, None]

    def per_degree(values: Any) -> Array:
        """(..., queries) values as (..., degrees x queries), since each degree is a problem."""
        shape = *values.shape[:-2], len(degrees), n
        return jnp.broadcast_to(values, shape).reshape(*shape[:-2], -1)

    sums = per_degree(sums[:, :, None])
    matrices = sums[1:].reshape(-1, size, *sums.shape[1:])
    moments = Moments(matrices[0], sums[0], matrices[1] if frame.with_variance else None)
    term_degrees = polynomial.term_degrees(p, frame.degree)[:, None, None]
    is_in_use = ~smoother.table.idle[:, None, None]
    allowed = per_degree((term_degrees <= degrees * ~is_empty) & is_in_use)
    limit = np.finfo(sums.dtype).max ** 0.2 * frame.unit
    offsets = jnp.clip(frame.block.points - frame.centre, -limit, limit) * (1 / frame.unit)
    found = solved(moments, per_degree(offsets[:, None]), allowed, frame.degree)

    def by_degree(values: Array) -> Array:
        return values.reshape(*values.shape[:-1], -1, n)

    value, slope, variance, leverage = map(by_degree, found[:4])
    leverage *= frame.weigh(jnp.zeros((n, 1), sums.dtype))[:, 0] if frame.with_variance else 0
    if frame.degree == 0:
        return packed(Local(value[0], slope[:, 0], 0, is_empty, variance[0], leverage[0]))

    if frame.may_be_restrained:
        # The variance stays that of the whole polynomial, since shrinking only trades it for bias.
        kept = by_degree(smoother.restraint.shrinkage(found.influence, matrices[-1]))
        value, slope = (
            jnp.where(kept < 1, value[0] + kept * (value - value[0]), value),
            kept * slope,
        )
    each = packed(
        Local(value, slope / frame.unit[..., None], degrees, is_empty, variance, leverage)
    )

    # A term that was left out does no harm if its equation for the value holds all the same.
    parts = moments.matrix * found.influence
    tolerance = np.finfo(sums.dtype).eps ** 0.3 * (abs(found.terms) + abs(parts).sum(axis=1))
    holds = (abs(parts.sum(axis=1) - found.terms) <= tolerance) | (found.pivots > 0) | ~allowed
    has_top_term = jnp.any(by_degree(found.pivots > 0) & (term_degrees == degrees), axis=0)
    is_usable = has_top_term & by_degree(holds.all(axis=0))
    best = each[:, 0]
    for degree in range(1, len(degrees)):
        best = jnp.where(is_usable[degree], each[:, degree], best)
    return best
