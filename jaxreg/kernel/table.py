"""Training rows in tiles of near neighbours, so that a query can skip most of them."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles as tile_sizes
from jaxreg._numerics.algebra import dot
from jaxreg._numerics.chunks import added, reduce_chunks
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange, ceil_divide, pad_rows, round_up, take
from jaxreg._numerics.inputs import is_on_host
from jaxreg._numerics.medians import median_magnitude
from jaxreg._numerics.records import Record, static
from jaxreg._numerics.sharding import Peers
from jaxreg.kernel import polynomial

N_NODES = 16
_FEWEST_TILES_TO_CONDENSE = 16
_FEWEST_SLABS = 3
_MOST_PRODUCTS = 1 << 27  # of terms, in one tile


class Tile(NamedTuple):
    """Stacked along a first axis. `place` is a row's position in the table."""

    X: Array  # (columns, rows)
    weight: Array  # times the robustness weight
    weighted_y: Array
    variance: Any  # of `weighted_y`, over sigma^2
    label: Any  # of `Copies`
    n_copies: Any
    place: Any


class Copies(NamedTuple):
    """Per row. Until `copies.marked` has looked for them, each row stands alone."""

    label: Any  # a number that only the copies of one observation share, on any device
    n_copies: Any  # the rows with that label

    @staticmethod
    def none(n_queries: int) -> "Copies":
        """For queries that leave no row out."""
        return Copies(np.full(n_queries, -1, np.int32), np.zeros(n_queries, np.int32))


class Table(Record):
    """Row arrays are in tile order, with the rows of weight 0 last."""

    X: Array  # (tiles, columns, rows)
    y: Array  # less `level`
    weights: Array  # over `top_weight`
    level: Array
    top_weight: Array
    order: Array  # each row's position in the data
    n_rows: Array  # of positive weight
    low: Array  # (tiles, columns): the box around each tile's rows of positive weight
    high: Array
    idle: Array  # polynomial terms that earlier ones explain on every row
    copies: Copies
    given: tuple[Array, Array]  # y and the weights in the data's order, unrounded, for saving
    trust: Any  # robustness weights
    tiles: Any  # without X
    condensed: Any  # for one column: few nodes per tile, with the same polynomial moments
    peers: Peers = static()  # whether other devices hold more of the rows

    @property
    def stacked(self) -> Tile:
        return self.tiles._replace(X=self.X)

    @property
    def rows(self) -> Array:
        return self.X.transpose(0, 2, 1).reshape(-1, self.X.shape[1])

    @property
    def counts(self) -> Array:
        size = self.X.shape[2]
        return jnp.clip(self.n_rows - size * arange(len(self.X)), 0, size)

    @property
    def mean_weight(self) -> Array:
        """Of the rows of positive weight, over `top_weight`."""
        return self.weights.sum() / self.n_rows.sum()

    @property
    def n_observations(self) -> Array:
        """The rows of positive weight, with the copies of one observation counted once."""
        return jnp.sum((self.weights > 0).astype(self.y.dtype) / self.copies.n_copies)

    @property
    def box(self) -> tuple[Array, Array]:
        return self.peers.min(self.low.min(axis=0)), self.peers.max(self.high.max(axis=0))

    @property
    def spread(self) -> Array:
        low, high = self.box
        return jnp.where(high > low, high - low, 1)

    def gaps(self, queries: Array) -> tuple[Array, Array]:
        """Per tile and column, the least and the greatest difference from a block of queries."""
        low, high = queries.min(axis=1), queries.max(axis=1)
        least = jnp.maximum(jnp.maximum(self.low - high, low - self.high), 0)
        return least, jnp.maximum(self.high - low, high - self.low)


def spatial_order(X: Any, used: Any) -> Any:
    """Sort by one column, then within slabs by the next, so that each run of rows fills a small
    box. Unused rows come last. NumPy arrays stay in NumPy."""
    xp: Any = np if isinstance(X, np.ndarray) else jnp
    run = tile_sizes.for_backend().kernel_rows * tile_scale(len(X))
    n_runs = ceil_divide(len(X), run)
    n_sorted = max(min(X.shape[1], int(math.log(n_runs, _FEWEST_SLABS))), 1)
    keys = xp.where(used[:, None], X[:, :n_sorted], xp.inf)
    order, slab, within = xp.argsort(keys[:, 0]), 0, xp.arange(len(X), dtype=xp.int32)
    for column in range(1, n_sorted):
        n_slabs = round(n_runs ** (1 / (n_sorted - column + 1)))
        n_runs = ceil_divide(n_runs, n_slabs)
        slab, within = slab * n_slabs + within // (n_runs * run), within % (n_runs * run)
        order = order[_within_slabs(keys[order, column], slab)]
    return order


def in_data_order(order: Array, values: Array) -> Array:
    """Undo `values = data[order]`, and any padding."""
    values = values[: len(order)]
    return jnp.zeros_like(values).at[order].set(values, unique_indices=True)


def _within_slabs(keys: Any, slab: Any) -> Any:
    if not isinstance(keys, np.ndarray):
        return jnp.lexsort((keys, slab))
    # NumPy is several times faster with an unstable sort and then a radix sort.
    order = np.argsort(keys)
    return order[np.argsort(slab.astype(np.min_scalar_type(slab[-1]))[order], kind="stable")]


def tile_scale(n_rows: int) -> int:
    """Long tables take larger tiles and blocks, or listing the tiles would outweigh them."""
    if tile_sizes.for_backend().is_parallel:
        return 1
    return 1 if n_rows <= 1 << 15 else 2 if n_rows <= 1 << 19 else 4


def build(X: Array, y: Array, weights: Array, degree: int, is_shard: bool = False) -> Table:
    order = None
    if is_on_host(X, weights):  # NumPy sorts ten times faster than XLA's CPU backend.
        order = spatial_order(np.asarray(X), np.asarray(weights) > 0)
    return _build(X, y, weights, order, degree, is_shard)


@partial(compiled, static=("degree", "is_shard"))
def _build(X: Array, y: Array, weights: Array, order: Any, degree: int, is_shard: bool) -> Table:
    n, used, peers = len(y), weights > 0, Peers(is_shard)
    given = lax.stop_gradient((y, weights))
    most = max(_MOST_PRODUCTS // round_up(polynomial.n_terms(X.shape[1], degree) ** 2), 1)
    size = min(tile_sizes.for_backend().kernel_rows * tile_scale(n), round_up(n), most)
    order = (spatial_order(lax.stop_gradient(X), used) if order is None else order).astype(
        jnp.int32
    )
    is_finite = jnp.isfinite(X).all(axis=1) & jnp.isfinite(y)
    X = jnp.where(is_finite[:, None], X, lax.stop_gradient(jnp.nan_to_num(take(X, order[0]))))
    level = peers.first(_typical(lax.stop_gradient(y), used & is_finite), used.any())
    top_weight = peers.max(lax.stop_gradient(weights.max()))

    index, is_real = jnp.pad(order, (0, -n % size)), arange(n + -n % size) < n
    rows = take(X, index)
    X = rows.reshape(-1, size, X.shape[1]).transpose(0, 2, 1)
    y = take(jnp.where(is_finite, y - level, 0), index)
    weights = take(jnp.where(is_finite, weights / top_weight, 0), index) * is_real
    n_rows = used.sum(dtype=jnp.int32)
    fixed, counted = lax.stop_gradient(X), (arange(len(y)) < n_rows).reshape(-1, 1, size)
    low, high = (
        jnp.where(counted, fixed, jnp.inf).min(2),
        jnp.where(counted, fixed, -jnp.inf).max(2),
    )
    spread = peers.max(high.max(axis=0)) - peers.min(low.min(axis=0))
    idle = _idle_terms(lax.stop_gradient(rows), counted.ravel(), spread, degree, peers)
    alone = Copies(arange(len(y)) + len(y) * jnp.int32(peers.number), jnp.ones(len(y), jnp.int32))
    parts = X, y, weights, level, top_weight, order, n_rows, low, high, idle, alone, given
    table = Table(*parts, trust=None, tiles=None, condensed=None, peers=peers)
    return trusting(table, jnp.ones_like(y))


def _typical(y: Array, used: Array) -> Array:
    """A value that takes out any offset, whatever the outliers."""
    y = jnp.where(used, y, 0)
    return jnp.sign(jnp.sign(y).sum()) * median_magnitude(y, used.astype(y.dtype))


@compiled
def trusting(table: Table, trust: Array) -> Table:
    """The table with other robustness weights."""
    n_tiles, n_columns, size = table.X.shape
    weight = table.weights * trust
    # Copies share one error, so m of them have m times the variance of m independent rows.
    variance = weight * trust * table.copies.n_copies
    values = weight, weight * table.y, variance, *table.copies, arange(len(weight))
    tiles = Tile(None, *(a.reshape(n_tiles, size) for a in values))  # type: ignore[arg-type]
    table = replace(table, trust=trust, tiles=tiles)
    if n_columns > 1 or n_tiles < _FEWEST_TILES_TO_CONDENSE:
        return table
    items = table.stacked, table.low[:, 0], table.high[:, 0]
    is_parallel = tile_sizes.for_backend().is_parallel
    each = jax.vmap(_condensed)(items) if is_parallel else lax.map(_condensed, items)
    nodes, weight, weighted_y = (pad_rows(a, size // N_NODES).reshape(-1, size) for a in each)
    return replace(table, condensed=Tile(nodes[:, None], weight, weighted_y, *[None] * 4))


def with_longer_tiles(table: Table, count: int) -> Table:
    """For sums over it: the table with every `count` tiles as one."""
    if count == 1:
        return table

    def grouped(values: Array, **how: Any) -> Array:
        return pad_rows(values, count, **how).reshape(-1, count, *values.shape[1:])

    X = grouped(table.X, mode="edge").swapaxes(1, 2)
    tiles = jax.tree.map(lambda a: grouped(a).reshape(len(X), -1), table.tiles)
    return replace(
        table,
        X=X.reshape(*X.shape[:2], -1),
        low=grouped(table.low, mode="edge").min(axis=1),
        high=grouped(table.high, mode="edge").max(axis=1),
        tiles=tiles._replace(place=arange(tiles.place.size).reshape(len(X), -1)),
        condensed=None,
    )


def can_condense(low: Array, high: Array) -> Array:
    """Nodes must be distinct floats."""
    return high - low > 1e4 * jnp.finfo(low.dtype).eps * jnp.abs(low)


def _condensed(item: tuple[Tile, Array, Array]) -> tuple[Array, Array, Array]:
    """Share each row's weight among Chebyshev nodes by Lagrange's formula."""
    tile, low, high = item
    ideal = np.cos(np.pi * (np.arange(N_NODES) + 0.5) / N_NODES).astype(low.dtype)
    has_width = can_condense(low, high)
    middle = jnp.where(high >= low, low / 2 + high / 2, lax.stop_gradient(tile.X[0, 0]))
    half = jnp.where(has_width, high / 2 - low / 2, 1)
    nodes = middle + has_width * half * ideal
    at = jnp.where(has_width, (nodes - middle) / half, ideal)
    rows = (tile.X[0] - middle) / half
    rows = jnp.where(has_width & (jnp.abs(rows) < 2), rows, 0)
    is_own = np.eye(N_NODES, dtype=bool)
    shares = 1 / jnp.where(is_own, 1, at[:, None] - at).prod(axis=1, keepdims=True)
    for other in range(N_NODES):
        shares *= jnp.where(is_own[:, other, None], 1, rows - at[other])
    weight, weighted_y = dot(shares, jnp.stack([tile.weight, tile.weighted_y], axis=1)).T
    return nodes, weight, weighted_y


def _idle_terms(X: Array, counted: Array, spread: Array, degree: int, peers: Peers) -> Array:
    """Such as the last column of a one-hot block. Outliers and clusters would feign the same, so
    a term must also be idle when seen from close up, with every row at unit length."""
    n_terms = polynomial.n_terms(X.shape[1], degree)
    if degree == 0:
        return jnp.zeros(1, bool)
    offsets = (X - peers.first(X[0], counted.any())) / jnp.where(spread > 0, spread, 1)
    closest = jnp.where((offsets != 0) & counted[:, None], jnp.abs(offsets), 1).min(axis=0)
    closest = jnp.maximum(peers.min(closest), jnp.finfo(X.dtype).eps)[:, None]

    def products(offsets: Array, counted: Array) -> Array:
        offsets = jnp.where(counted, offsets.T, 0)
        plain, close = (polynomial.terms(offsets / unit, degree) for unit in (1, closest))
        views = plain * counted, close / jnp.abs(close).max(axis=0) * counted
        return jnp.stack([dot(view, view.T) for view in views], axis=-1)

    sums = peers.sum(reduce_chunks(products, added, (offsets, counted), 4 * n_terms))
    return ~polynomial.solve(sums, sums[:, :0], jnp.bool(True)).pivots.any(axis=1)
