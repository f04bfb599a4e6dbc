"""The local polynomial at each query.

A block of nearby queries shares one centre, so its moments are a matrix product. Where that leaves
too few digits, or the window is empty or singular, the query is fitted again alone, around its
nearest row.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxreg._numerics import tiles as tile_sizes
from jaxreg._numerics.algebra import fused_dot
from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.indexing import arange, ceil_divide, even_share, pad_rows, round_up, take
from jaxreg._numerics.loops import in_any_lane
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.records import Record, static
from jaxreg.kernel import polynomial
from jaxreg.kernel.distances import Norm, pairwise
from jaxreg.kernel.extrapolation import Restraint
from jaxreg.kernel.kernels import Kernel
from jaxreg.kernel.neighbours import Window, squared_radii
from jaxreg.kernel.sparse_sums import sum_over
from jaxreg.kernel.table import N_NODES, Table, Tile, can_condense, tile_scale, with_longer_tiles

_KEPT = "local moments"


class Smoother(Record):
    table: Table
    window: Window
    kernel: Kernel
    restraint: Restraint
    degree: int = static()


class Local(NamedTuple):
    """One entry per query. The last two are 0 unless the variance was asked for."""

    value: Any
    slope: Any  # (queries, columns): the gradient of the local polynomial
    degree: Any  # below the model's where the local fit was singular
    widened: Any  # whether the window was empty, and the nearest rows stood in
    variance: Any  # of `value`, over that of a row of the greatest weight
    leverage: Any  # of a row of that weight at the query


class Block(NamedTuple):
    points: Array  # (columns, queries)
    pulled_in: Array  # the points that distances are taken from
    squared_radius: Array
    own: Any  # the `Copies` that each query leaves out; None if there are none


class Frame(Record):
    """All that a tile's moments depend on. Terms are powers of (x - centre) / unit."""

    block: Block
    window: Window
    kernel: Kernel
    centre: Array
    unit: Array
    nearest: Any  # u^2 of the nearest row, for a query fitted alone
    degree: int = static()
    with_variance: bool = static()

    def offsets(self, points: Array) -> Array:
        return (points - self.centre[:, None]) * (1 / self.unit[:, None])

    @property
    def is_empty(self) -> Array:
        return self.kernel.relative(self.nearest, self.nearest) == 0

    def weigh(self, s: Array) -> Array:
        if self.nearest is None:
            return self.kernel.of_square(s)
        is_nearest = s <= self.nearest * (1 + sum_tolerance(s.dtype))
        return jnp.where(self.is_empty, is_nearest, self.kernel.relative(s, self.nearest))


@partial(compiled, static="with_variance", options=ONE_CORE)
def evaluate(smoother: Smoother, queries: Array, own: Any, with_variance: bool = False) -> Local:
    """Queries should be in spatial order. Those that are not finite are skipped, and give NaN.

    `own` is None, or the `Copies` that each query leaves out.
    """
    n, p = queries.shape
    n_lanes, size, n_tiles = _step_shape(smoother, n)
    smoother = replace(smoother, table=with_longer_tiles(smoother.table, n_tiles))
    is_real = jnp.isfinite(queries).all(axis=1)
    shape = (size,) if n_lanes == 1 else (n_lanes, size)
    steps = jax.tree.map(
        lambda a: pad_rows(a, n_lanes * size).reshape(-1, *shape, *a.shape[1:]),
        [jnp.where(is_real[:, None], queries, 0), own, is_real],
    )
    of_block = partial(_fit_block, smoother, with_variance=with_variance)

    @partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names(_KEPT))
    def of_step(step: list[Array]) -> Array:
        return lax.cond(
            in_any_lane(step[2]),
            lambda: (of_block if n_lanes == 1 else jax.vmap(of_block, out_axes=1))(*step),
            lambda: jnp.zeros((5 + p, *shape), queries.dtype),
        )

    found = lax.map(of_step, steps).swapaxes(0, 1).reshape(5 + p, -1)[:, :n]
    return as_local(smoother, found, is_real)


def _step_shape(smoother: Smoother, n_queries: int) -> tuple[int, int, int]:
    """How many blocks a step takes side by side, their size, and how many tiles each weighs."""
    sizes, (n_tiles, p, tile_rows) = tile_sizes.for_backend(), smoother.table.X.shape
    size = min(sizes.kernel_queries * tile_scale(n_tiles * tile_rows), round_up(n_queries))
    per_row = max(size, polynomial.n_terms(p, smoother.degree) ** 2)
    affordable = max(sizes.kernel_pairs // (tile_rows * per_row), 1)
    n_lanes = even_share(max(ceil_divide(n_queries, size), 1), affordable)
    return n_lanes, size, even_share(n_tiles, affordable // n_lanes)


def as_local(smoother: Smoother, found: Array, is_real: Array) -> Local:
    value, degree, widened, variance, leverage = found[:5]
    unknown = jnp.where(is_real, 0 * smoother.table.level, jnp.nan)
    return Local(
        value + smoother.table.level + unknown,
        (found[5:] + unknown).T,
        jnp.where(is_real, degree.astype(jnp.int32), smoother.degree),
        is_real & (widened > 0),
        variance + unknown,
        leverage + unknown,
    )


def _fit_block(
    smoother: Smoother, queries: Array, own: Any, is_real: Array, with_variance: bool
) -> Array:
    table, window = smoother.table, smoother.window
    points = jnp.where(is_real[:, None], queries, take(queries, jnp.argmax(is_real))).T
    pulled_in = pull_in(table, window, points)
    radii = squared_radii(table, window, pulled_in, is_real * (0 if own is None else own.n_copies))
    block = Block(points, pulled_in, checkpoint_name(radii, _KEPT), own)
    together, is_sound = fit_together(smoother, block, with_variance, partial(_sums, table))
    again = is_real & ~is_sound

    def with_the_rest() -> Array:
        each = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0)[..., None], block)
        items = each, jnp.eye(len(again), dtype=points.dtype)
        alone = sum_over(partial(_fit_alone, with_variance), items, smoother, again)
        return jnp.where(again, alone, together)

    return lax.cond(in_any_lane(again), with_the_rest, lambda: together)


def pull_in(table: Table, window: Window, points: Array) -> Array:
    """From too far away, rounding puts all rows at one distance. Nearer has the same limit."""
    if not isinstance(window.metric, Norm):
        return points
    low, high = (side[:, None] for side in table.box)
    limit = jnp.finfo(points.dtype).eps ** -0.45 * jnp.max(table.spread * window.stretch, initial=1)
    inside = jnp.clip(points, low, high)
    size = jnp.max(jnp.abs(points - inside) * (window.stretch[:, None] / limit), axis=0)
    return jnp.where(size > 1, inside + (points - inside) / jnp.maximum(size, 1), points)


def _frame(
    smoother: Smoother, block: Block, centre: Array, nearest: Any, with_variance: bool
) -> Frame:
    table, window = smoother.table, smoother.window
    unit = table.spread
    if isinstance(window.metric, Norm) and nearest is None:
        reach = jnp.sqrt(block.squared_radius.max()) / window.stretch
        unit = jnp.clip(reach, jnp.finfo(unit.dtype).eps * unit, unit)
    fixed = lax.stop_gradient((centre, unit, nearest))
    return Frame(block, window, smoother.kernel, *fixed, smoother.degree, with_variance)


def fit_together(
    smoother: Smoother, block: Block, with_variance: bool, sums: Callable[[Frame], Array]
) -> tuple[Array, Array]:
    """The results, and whether each can be trusted."""
    table, dtype = smoother.table, block.points.dtype
    points = jnp.clip(block.points.T, *table.box)
    frame = _frame(smoother, block, points.min(0) / 2 + points.max(0) / 2, None, with_variance)
    matrix, side, squared, _ = _moments(sums(frame), frame)
    allowed = ~table.idle[:, None]
    degree = jnp.max(polynomial.term_degrees(len(block.points), frame.degree) * ~table.idle)
    # Until it is known to be sound, a query's terms must not overflow, or gradients would be NaN.
    least = sum_tolerance(dtype) * table.peers.sum(table.tiles.weight.sum())
    has_weight = matrix[0, 0] > least
    points = jnp.where(has_weight, block.pulled_in, frame.centre[:, None])
    found, pivots, _, influence = _results(
        frame, points, matrix, side, squared, allowed & has_weight, degree
    )
    is_firm = (pivots > jnp.finfo(dtype).eps ** 0.4) & (pivots * jnp.diagonal(matrix).T > least)
    is_sound = jnp.all(is_firm | ~allowed, axis=0) & jnp.all(points == block.points, axis=0)
    leverage = jnp.sum(influence * polynomial.terms(frame.offsets(points), frame.degree), axis=0)
    peak = frame.weigh(jnp.zeros((), dtype))
    return found, is_sound & ~smoother.restraint.may_apply(leverage, matrix[0, 0], peak)


def _fit_alone(with_variance: bool, item: tuple[Block, Array], smoother: Smoother) -> Array:
    """Fit every degree, and take the highest whose value at the query the rows determine."""
    (block, one_hot), table = item, smoother.table
    rows, window, point = lax.stop_gradient((table.stacked, smoother.window, block.pulled_in))

    def squares_in(tile: Tile) -> Array:
        is_other = block.own is None or tile.label != block.own.label
        return jnp.where((tile.weight > 0) & is_other, window.squares(tile.X, point)[:, 0], jnp.inf)

    # Measuring one tile twice spares holding the distances to all rows.
    sizes = tile_sizes.for_backend()
    per_step = sizes.kernel_queries if sizes.is_parallel else len(rows.X)
    number = jnp.argmin(lax.map(lambda tile: squares_in(tile).min(), rows, batch_size=per_step))
    tile = jax.tree.map(lambda a: take(a, number), rows)
    squares = squares_in(tile)
    row = jnp.argmin(squares)
    least = table.peers.min(squares[row])
    centre = table.peers.first(tile.X[:, row], squares[row] == least)
    nearest = jnp.nan_to_num(least, posinf=0) * (1 / block.squared_radius)
    frame = _frame(smoother, block, centre, nearest, with_variance)

    degrees = arange(frame.degree + 1)
    term_degrees = polynomial.term_degrees(len(point), frame.degree)[:, None]
    allowed: Any = (term_degrees <= degrees * ~frame.is_empty) & ~table.idle[:, None]
    matrix, side, squared, noisy, points = jax.tree.map(
        lambda a: jnp.repeat(a, len(degrees), axis=-1),
        (*_moments(_sums(table, frame), frame), block.points),
    )
    limit = jnp.finfo(point.dtype).max ** 0.2 * frame.unit[:, None]
    points = jnp.clip(points, frame.centre[:, None] - limit, frame.centre[:, None] + limit)
    found, pivots, is_determined, influence = _results(
        frame, points, matrix, side, squared, allowed, degrees
    )
    # The variance stays that of the whole polynomial, since shrinking only trades it for bias.
    kept = smoother.restraint.shrinkage(influence, noisy)
    value = jnp.where(kept < 1, found[0, 0] + kept * (found[0] - found[0, 0]), found[0])
    found = jnp.vstack([value, found[1:5], kept * found[5:]])
    has_top_term = jnp.any((pivots > 0) & (term_degrees == degrees), axis=0)
    best = jnp.max(degrees * (has_top_term & jnp.all(is_determined | ~allowed, axis=0)))
    return found[:, best].at[2].set(frame.is_empty[0].astype(point.dtype))[:, None] * one_hot


def _sums(table: Table, frame: Frame) -> Array:
    """Weighted sums of the products of terms, of the terms times y, and those for the variance."""
    block, dtype = frame.block, frame.unit.dtype
    near, far = frame.window.bounds(table, block.pulled_in)
    needed = near <= jnp.max(frame.kernel.reach(dtype, frame.nearest) * block.squared_radius)
    has_unused_rows = table.counts < table.X.shape[2]
    total: Any = 0
    is_plain = frame.nearest is None and not frame.with_variance
    if table.condensed is not None and is_plain and isinstance(frame.window.metric, Norm):
        low, high, least = table.low[:, 0], table.high[:, 0], block.squared_radius.min()
        width = ((high - low) * frame.window.stretch) ** 2
        is_smooth = frame.kernel.is_polynomial(far / least, width / least) & can_condense(low, high)
        is_smooth &= needed & (near > 0) & ~has_unused_rows
        needed &= ~is_smooth
        n_groups, size = table.condensed.weight.shape
        chosen = jnp.pad(is_smooth, (0, -len(low) % (size // N_NODES))).reshape(n_groups, -1)
        total = sum_over(_of_nodes, (table.condensed, chosen), frame, chosen.any(axis=1))
    total += sum_over(of_tile, table.stacked, frame, needed, has_unused_rows)
    return checkpoint_name(table.peers.sum(total), _KEPT)


def _moments(total: Array, frame: Frame) -> tuple[Array, Array, Any, Any]:
    """The normal equations, and the moments for the variance and for the restraint, or None."""
    size = polynomial.n_terms(len(frame.centre), frame.degree)
    n_pairs = size * (size + 1) // 2
    squared = polynomial.as_symmetric(total[-n_pairs:], size) if frame.with_variance else None
    matrix, side = polynomial.as_symmetric(total[:n_pairs], size), total[n_pairs : n_pairs + size]
    rest = total[n_pairs + size :][:n_pairs]
    noisy = None if frame.nearest is None else polynomial.as_symmetric(rest, size)
    return matrix, side, squared, noisy


def of_tile(tile: Tile, frame: Frame) -> Array:
    block = frame.block
    s = frame.window.squares(tile.X, block.pulled_in) * (1 / block.squared_radius)
    weights = frame.weigh(s)
    if tile.label is not None and block.own is not None:
        is_own = pairwise(lambda a, b: a[:, None] == b, tile.label, block.own.label)
        weights = jnp.where(is_own, 0, weights)
    terms = polynomial.terms(frame.offsets(tile.X), frame.degree)
    pairs = polynomial.products(terms)
    sums = fused_dot(jnp.vstack([pairs * tile.weight, terms * tile.weighted_y]), weights)
    if frame.nearest is not None:
        squares = (tile.weight[:, None] * weights) ** 2 * tile.n_copies[:, None]
        sums = jnp.vstack([sums, fused_dot(pairs, squares)])
    if frame.with_variance:
        return jnp.vstack([sums, fused_dot(pairs * tile.variance, weights**2)])
    return sums


def _of_nodes(item: tuple[Tile, Array], frame: Frame) -> Array:
    tile, chosen = item[0], jnp.repeat(item[1], N_NODES)
    X = jnp.where(chosen, tile.X, frame.centre[:, None])
    weight, weighted_y = tile.weight * chosen, tile.weighted_y * chosen
    return of_tile(tile._replace(X=X, weight=weight, weighted_y=weighted_y), frame)


def _results(
    frame: Frame, points: Any, matrix: Any, side: Any, squared: Any, allowed: Array, degree: Array
) -> tuple[Array, Array, Array, Array]:
    """The rows of `Local`, the pivots, whether each term's equation for the value holds, and the
    solution of those equations."""
    offsets = frame.offsets(points)
    terms = polynomial.terms(offsets, frame.degree)
    unknowns, pivots = polynomial.solve(matrix, jnp.stack([side, terms], axis=1), allowed)
    coef, influence = unknowns[:, 0], unknowns[:, 1]
    value = jnp.sum(coef * terms, axis=0)
    variance = leverage = zero = jnp.zeros_like(value)
    if frame.with_variance:
        variance = polynomial.quadratic_form(squared, influence)
        leverage = jnp.sum(influence * terms, axis=0) * frame.weigh(zero)
    slope = polynomial.slopes(coef, offsets, frame.degree) / frame.unit[:, None]
    parts = matrix * influence
    sizes = jnp.abs(terms) + jnp.abs(parts).sum(axis=1)
    holds = jnp.abs(parts.sum(axis=1) - terms) <= jnp.finfo(value.dtype).eps ** 0.3 * sizes
    found = jnp.vstack([value, degree + zero, zero, variance, leverage, slope])
    return found, pivots, holds | (pivots > 0), influence
