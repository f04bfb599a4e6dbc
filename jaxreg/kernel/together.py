"""Fit a block of nearby queries around one centre, so that its moments are a matrix product.

Where that leaves too few digits, or a window is empty or singular, the query is marked for
`alone.py`.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxreg._numerics.algebra import fused_dot
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.records import Record, static
from jaxreg.kernel import polynomial
from jaxreg.kernel.distances import Norm, pairwise
from jaxreg.kernel.kernels import Kernel
from jaxreg.kernel.local import KEPT, Block, Local, Moments, Smoother, packed, solved
from jaxreg.kernel.neighbours import Window
from jaxreg.kernel.sparse_sums import sum_over
from jaxreg.kernel.table import N_NODES, Table, Tile, can_condense


class _Frame(Record):
    """All that a tile's moments depend on. Terms are powers of (x - centre) / unit."""

    block: Block
    window: Window
    kernel: Kernel
    centre: Array  # (columns, 1)
    per_unit: Array
    degree: int = static()
    with_variance: bool = static()

    def offsets(self, points: Array) -> Array:
        return (points - self.centre) * self.per_unit


def fit(smoother: Smoother, block: Block, with_variance: bool) -> tuple[Array, Array]:
    """The `packed` results, and whether each can be trusted."""
    table, dtype, size = smoother.table, block.points.dtype, smoother.n_terms
    frame, form = _frame(smoother, block, with_variance), (len(block.points), smoother.degree)
    total, n_pairs = _sums(table, frame), polynomial.n_products(*form)
    squared = polynomial.as_symmetric(total[-n_pairs:], *form) if with_variance else None
    matrix, side = polynomial.as_symmetric(total[:n_pairs], *form), total[n_pairs : n_pairs + size]

    # Until it is known to be sound, a query's terms must not overflow, or gradients would be NaN.
    least = sum_tolerance(dtype) * table.peers.sum(table.tiles.weight.sum())
    has_weight, allowed = total[0] > least, ~table.idle[:, None]
    offsets = frame.offsets(jnp.where(has_weight, block.pulled_in, frame.centre))
    found = solved(Moments(matrix, side, squared), offsets, allowed & has_weight, frame.degree)

    pivots, peak = found.pivots, frame.kernel.of_square(jnp.zeros((), dtype))
    is_firm = (pivots > np.finfo(dtype).eps ** 0.4) & (pivots * polynomial.diagonal(matrix) > least)
    is_sound = jnp.all(is_firm | ~allowed, axis=0) & jnp.all(block.pulled_in == block.points, 0)
    is_sound &= has_weight & ~smoother.restraint.may_apply(found.leverage, total[0], peak)
    degree = jnp.max(polynomial.term_degrees(len(offsets), frame.degree) * ~table.idle)
    slope, leverage = found.slope * frame.per_unit, found.leverage * peak if with_variance else 0
    return packed(Local(found.value, slope, degree, 0, found.variance, leverage)), is_sound


def _frame(smoother: Smoother, block: Block, with_variance: bool) -> _Frame:
    table, window = smoother.table, smoother.window
    points, stretch, radii = lax.stop_gradient(
        (block.pulled_in, window.stretch, block.squared_radius)
    )
    low, high = (jnp.clip(end, *table.box) for end in (points.min(axis=1), points.max(axis=1)))
    unit = table.spread
    if isinstance(window.metric, Norm):
        unit = jnp.clip(jnp.sqrt(radii.max()) / stretch, np.finfo(unit.dtype).eps * unit, unit)
    centre, per_unit = (low / 2 + high / 2)[:, None], 1 / unit[:, None]
    return _Frame(block, window, smoother.kernel, centre, per_unit, smoother.degree, with_variance)


def _sums(table: Table, frame: _Frame) -> Array:
    """Weighted sums of the products of terms, of the terms times y, and those for the variance."""
    block, dtype = frame.block, frame.centre.dtype
    near, far = frame.window.bounds(table, block.pulled_in)
    needed = near <= frame.kernel.reach(dtype, None) * block.squared_radius.max()
    has_unused_rows = table.counts < table.X.shape[2]
    is_plain = not frame.with_variance and isinstance(frame.window.metric, Norm)
    if table.condensed is None or not is_plain:
        total = sum_over(_of_tile, table.stacked, frame, needed, has_unused_rows)
        return checkpoint_name(table.peers.sum(total), KEPT)

    low, high, least = table.low[:, 0], table.high[:, 0], block.squared_radius.min()
    width = ((high - low) * frame.window.stretch) ** 2
    is_smooth = frame.kernel.is_polynomial(far / least, width / least) & can_condense(low, high)
    is_smooth &= needed & (near > 0) & ~has_unused_rows
    n_groups, size = table.condensed.weight.shape
    chosen = jnp.pad(is_smooth, (0, -len(low) % (size // N_NODES))).reshape(n_groups, -1)
    total = sum_over(_of_nodes, (table.condensed, chosen), frame, chosen.any(axis=1))
    total += sum_over(_of_tile, table.stacked, frame, needed & ~is_smooth, has_unused_rows)
    return checkpoint_name(table.peers.sum(total), KEPT)


def _of_tile(tile: Tile, frame: _Frame) -> Array:
    block = frame.block
    s = frame.window.squares(tile.X, block.pulled_in) * (1 / block.squared_radius)
    weights = frame.kernel.of_square(s)
    if tile.label is not None and block.own is not None:
        is_own = pairwise(lambda a, b: a[:, None] == b, tile.label, block.own.label)
        weights = jnp.where(is_own, 0, weights)
    terms = polynomial.terms(frame.offsets(tile.X), frame.degree)
    pairs = polynomial.products(terms, len(tile.X), frame.degree)
    sums = fused_dot(jnp.concatenate([pairs * tile.weight, terms * tile.weighted_y]), weights)
    if frame.with_variance:
        return jnp.concatenate([sums, fused_dot(pairs * tile.variance, weights**2)])
    return sums


def _of_nodes(item: tuple[Tile, Array], frame: _Frame) -> Array:
    tile, chosen = item[0], jnp.repeat(item[1], N_NODES)
    X = jnp.where(chosen, tile.X, frame.centre)
    weight, weighted_y = tile.weight * chosen, tile.weighted_y * chosen
    return _of_tile(tile._replace(X=X, weight=weight, weighted_y=weighted_y), frame)
