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
from jaxreg._numerics.chunks import added, chunk_rows, reduce_chunks
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange, ceil_divide, pad_rows, round_up
from jaxreg._numerics.inputs import without_gradient
from jaxreg._numerics.records import Record, static
from jaxreg._numerics.sharding import Peers
from jaxreg.kernel import polynomial, summaries
from jaxreg.kernel.bookkeeping import bookkeeping, namespace, take

N_NODES = 16
_FEWEST_TILES_TO_CONDENSE = 17
_MOST_SHORT_ROWS = 2048
_WORTH_PLACING = 1 << 14  # values, which every call of a program would otherwise copy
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
    box: tuple[Array, Array]  # the same around all tiles, on all devices
    spread: Array  # (columns,): its sides, or 1 where they are 0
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
    def length(self) -> int:
        """The rows that it has room for."""
        return len(self.X) * self.X.shape[2]

    @property
    def is_short(self) -> bool:
        """Whether a block of queries can hold its distances to all rows, and so needs no tiles."""
        return self.length <= _MOST_SHORT_ROWS and not self.peers.exist

    @property
    def whole(self) -> Tile:
        """All rows as one tile."""
        X = self.X.swapaxes(0, 1).reshape(self.X.shape[1], -1)
        return jax.tree.map(jnp.ravel, self.tiles)._replace(X=X)  # type: ignore[no-any-return]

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
        return self.weights.sum() / self.n_rows.sum().astype(self.weights.dtype)

    @property
    def n_observations(self) -> Array:
        """The rows of positive weight, with the copies of one observation counted once."""
        return ((self.weights > 0) / self.copies.n_copies.astype(self.y.dtype)).sum()

    def gaps(self, queries: Array) -> tuple[Array, Array]:
        """Per tile and column, the least and the greatest difference from a block of queries."""
        low, high = queries.min(axis=1), queries.max(axis=1)
        least = jnp.maximum(jnp.maximum(self.low - high, low - self.high), 0)
        return least, jnp.maximum(self.high - low, high - self.low)


def spatial_order(X: Any, used: Any) -> Any:
    """Sort by one column, then within slabs by the next, so that each run of rows fills a small
    box. Unused rows come last. NumPy arrays stay in NumPy."""
    xp = namespace(X)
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


def in_data_order(order: Any, values: Any) -> Any:
    """Undo `values = data[order]`, and any padding."""
    values = values[: len(order)]
    if namespace(values) is np:
        result = np.empty_like(values)
        result[order] = values
        return result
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


def build(X: Any, y: Any, weights: Any, degree: int, is_shard: bool = False) -> Table:
    """From (rows, columns) values, and (rows,) targets and weights."""
    return _ready(_in_tiles(X, y, weights, degree=degree, is_shard=is_shard))


@partial(bookkeeping, static=("degree", "is_shard"))
def _in_tiles(X: Any, y: Any, weights: Any, degree: int, is_shard: bool) -> Table:
    xp, (n, p), used, peers = namespace(X), X.shape, weights > 0, Peers(is_shard)
    fixed_X, fixed_y, fixed_weights = without_gradient((X, y, weights))
    most = max(_MOST_PRODUCTS // round_up(polynomial.n_terms(p, degree) ** 2), 1)
    size = min(tile_sizes.for_backend().kernel_rows * tile_scale(n), round_up(n), most)
    order = spatial_order(fixed_X, used).astype(np.int32)
    is_finite = xp.isfinite(X).all(axis=1) & xp.isfinite(y)
    level = peers.first(_typical(fixed_y, used & is_finite), used.any())
    top_weight = peers.max(fixed_weights.max())

    n_tiles = ceil_divide(n, size)
    if xp is np:  # Empty tiles are skipped, and let tables of about one length share programs.
        n_tiles = round_up(n_tiles, 1 if n <= _MOST_SHORT_ROWS else 4 if n <= 1 << 16 else 16)
    index = xp.concatenate([order, xp.zeros(n_tiles * size - n, np.int32)])
    place, n_rows = xp.arange(len(index), dtype=np.int32), used.sum(dtype=np.int32)
    stand_in = fixed_X[order[0]]
    X = xp.where(is_finite[:, None], X, xp.where(xp.isfinite(stand_in), stand_in, 0))
    rows = take(X, index)
    X = rows.reshape(-1, size, p).transpose(0, 2, 1).copy()
    y = take(xp.where(is_finite, y - level, 0), index)
    weights = take(xp.where(is_finite, weights / top_weight, 0), index) * (place < n)

    fixed, counted = without_gradient(X), (place < n_rows).reshape(-1, 1, size)
    low, high = xp.where(counted, fixed, xp.inf).min(2), xp.where(counted, fixed, -xp.inf).max(2)
    box = peers.min(low.min(axis=0)), peers.max(high.max(axis=0))
    spread = xp.where(box[1] > box[0], box[1] - box[0], 1)
    idle = _idle_terms(without_gradient(rows), counted.ravel(), spread, degree, peers)
    alone = Copies(place + len(place) * xp.int32(peers.number), xp.ones_like(place))
    parts = X, y, weights, level, top_weight, order, n_rows, low, high, box, spread, idle, alone
    given = fixed_y, fixed_weights
    table = Table(*parts, given, trust=None, tiles=None, condensed=None, peers=peers)
    return _weighted(table, xp.ones_like(y))


def _typical(y: Any, used: Any) -> Any:
    """A value that takes out any offset, whatever the outliers."""
    xp = namespace(y)
    y = xp.where(used, y, 0)
    return xp.sign(xp.sign(y).sum()) * summaries.median_magnitude(y, used)


def trusting(table: Table, trust: Any) -> Table:
    """The table with other robustness weights."""
    return _ready(_reweighted(table, trust))


def _weighted(table: Table, trust: Any) -> Table:
    weight = table.weights * trust
    # Copies share one error, so m of them have m times the variance of m independent rows.
    variance = weight * trust * table.copies.n_copies.astype(weight.dtype)
    place = namespace(weight).arange(len(weight), dtype=np.int32)
    values = weight, weight * table.y, variance, *table.copies, place
    tiles = Tile(None, *(a.reshape(len(table.X), -1) for a in values))  # type: ignore[arg-type]
    return replace(table, trust=trust, tiles=tiles)


_reweighted = bookkeeping(_weighted)


def _ready(table: Table) -> Table:
    """With its nodes, and with its tiles where programs read them."""
    if isinstance(table.X, np.ndarray) and table.X.size >= _WORTH_PLACING:
        X, tiles = jax.device_put((table.X, table.tiles), may_alias=True)
        table = replace(table, X=X, tiles=tiles)
    if table.X.shape[1] > 1 or len(table.X) < _FEWEST_TILES_TO_CONDENSE:
        return table
    return replace(table, condensed=_nodes(table.stacked, table.low, table.high))


@partial(compiled, brief=0)
def _nodes(tiles: Tile, low: Array, high: Array) -> Tile:
    items, size = (tiles, low[:, 0], high[:, 0]), tiles.X.shape[2]
    is_parallel = tile_sizes.for_backend().is_parallel
    each = jax.vmap(_condensed)(items) if is_parallel else lax.map(_condensed, items)
    nodes, weight, weighted_y = (pad_rows(a, size // N_NODES).reshape(-1, size) for a in each)
    return Tile(nodes[:, None], weight, weighted_y, *[None] * 4)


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


def _idle_terms(X: Any, counted: Any, spread: Any, degree: int, peers: Peers) -> Any:
    """Such as the last column of a one-hot block. Outliers and clusters would feign the same, so
    a term must also be idle when seen from close up, with every row at unit length."""
    xp, n_terms = namespace(X), polynomial.n_terms(X.shape[1], degree)
    if degree == 0:
        return xp.zeros(1, bool)
    offsets = (X - peers.first(X[0], counted.any())) / spread
    closest = xp.where((offsets != 0) & counted[:, None], abs(offsets), 1).min(axis=0)
    closest = xp.maximum(peers.min(closest), np.finfo(X.dtype).eps)[:, None]

    def products(offsets: Any, counted: Any) -> Any:
        offsets = xp.where(counted, offsets.T, 0).copy()
        plain, close = (polynomial.terms(offsets / unit, degree) for unit in (1, closest))
        views = plain * counted, close / abs(close).max(axis=0) * counted
        return xp.stack([dot(view, view.T) for view in views], axis=-1)

    if xp is np:
        size = chunk_rows(4 * n_terms)
        chunks = (slice(start, start + size) for start in range(0, int(counted.sum()) or 1, size))
        sums: Any = sum(products(offsets[rows], counted[rows]) for rows in chunks)
    else:
        sums = peers.sum(reduce_chunks(products, added, (offsets, counted), 4 * n_terms))
    return ~polynomial.solve(sums, sums[:, :0], True).pivots.any(axis=1)
