"""How far each query's window reaches."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.algebra import column_sums
from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import take
from jaxreg._numerics.medians import lowest_reaching
from jaxreg._numerics.precision import sum_tolerance
from jaxreg.kernel.distances import Metric, Norm
from jaxreg.kernel.sparse_sums import fold_over, sum_over
from jaxreg.kernel.table import Table, Tile

_PLAIN_PASSES, _MOST_PASSES = 24, 200
_MOST_HELD_ROWS = 8192


class Window(NamedTuple):
    """Distances are between stretched rows. u is a distance over `radius`, which with
    `n_neighbors` is a multiple of the distance to that neighbour."""

    metric: Metric
    stretch: Array
    radius: Array
    n_neighbors: Any

    def squares(self, rows: Array, queries: Array) -> Array:
        return self.metric.squares(rows, queries, self.stretch)

    def squares_by_query(self, rows: Array, queries: Array) -> Array:
        """The same as (queries, rows) values, for which sums over rows are quicker on a CPU."""
        if isinstance(self.metric, Norm) and not tiles.for_backend().is_parallel:
            return self.squares(queries, rows)
        return self.squares(rows, queries).T

    def reaching(self, squares: Array) -> Array:
        """The squared radii, from the squared distances to the last neighbour."""
        # With k rows at the query itself, the window is those rows.
        return jnp.maximum(squares * self.radius**2, jnp.finfo(squares.dtype).tiny ** 0.25)

    def bounds(self, table: Table, queries: Array) -> tuple[Array, Array]:
        """Per tile, limits of the squared distances from a block of queries."""
        if isinstance(self.metric, Norm):
            near, far = (self.metric.of_sides(side * self.stretch) for side in table.gaps(queries))
        else:
            near = jnp.zeros(len(table.X), queries.dtype)
            far = near + jnp.finfo(queries.dtype).max
        margin = 4 * sum_tolerance(near.dtype)
        near = jnp.where(table.counts > 0, near * (1 - margin), jnp.nan)
        return lax.stop_gradient((near, jnp.minimum(far * (1 + margin), jnp.finfo(far.dtype).max)))


def squared_radii(
    table: Table, window: Window, queries: Array, n_left_out: Array, with_gradient: bool = True
) -> Array:
    """For a (columns, queries) block. A query looks further by the rows that it leaves out."""
    if window.n_neighbors is None:
        return jnp.broadcast_to(window.radius**2, n_left_out.shape)
    n_rows = jnp.maximum(table.peers.sum(table.n_rows), 1)
    k = jnp.clip(window.n_neighbors + n_left_out, 1, n_rows)
    if is_on_a_line(table, window):
        return window.reaching(_along_a_line(table, window, queries, k))
    search = _by_bisection if can_hold_distances(table) else _by_interpolation
    found = search(*lax.stop_gradient((table, window, queries)), k)
    return window.reaching(
        _with_gradient(table, window, queries, found) if with_gradient else found
    )


def can_hold_distances(table: Table) -> bool:
    """Whether measuring every row once is about as quick as searching the nearest tiles."""
    return table.length <= _MOST_HELD_ROWS and not table.peers.exist


def is_on_a_line(table: Table, window: Window) -> bool:
    """Whether the rows are sorted by all that distances depend on."""
    return table.X.shape[1] == 1 and isinstance(window.metric, Norm) and not table.peers.exist


def _along_a_line(table: Table, window: Window, queries: Array, k: Array) -> Array:
    """The k nearest rows are consecutive, so bisect for the first of them."""
    x, query = table.X.ravel(), queries[0]

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = (low + high) >> 1
        beyond = take(x, jnp.minimum(middle + k, len(x) - 1))
        is_later = (low < high) & (query - take(x, middle) > beyond - query)
        return jnp.where(is_later, middle + 1, low), jnp.where(is_later, high, middle)

    last = jnp.maximum(table.n_rows - k, 0)
    first = lax.fori_loop(0, len(x).bit_length(), halve, (0 * last, last))[0]
    reach = jnp.maximum(query - take(x, first), take(x, first + k - 1) - query)
    return (reach * window.stretch[0]) ** 2


def _by_bisection(table: Table, window: Window, queries: Array, k: Array) -> Array:
    """Hold the distances to all rows, and halve a range until k of them lie up to its end.

    Floats that are not negative order like their bits, so ties end the halving too.
    """
    rows, integer = table.whole, np.dtype(f"int{8 * queries.dtype.itemsize}")
    squares = jnp.where(
        rows.place < table.n_rows, window.squares_by_query(rows.X, queries), jnp.inf
    )
    bits = materialize(lax.bitcast_convert_type(squares, integer))

    def halve(ends: Array) -> Array:
        low, high = ends
        middle = low + ((high - low + 1) >> 1)
        count = jnp.sum(bits <= middle[:, None], axis=1, dtype=integer)
        low = jnp.where(count < k, middle, jnp.where(count == k, middle - 1, low))
        return jnp.stack([low, jnp.where(count < k, high, middle)])

    widest = np.array([[-1], [np.array(np.inf, queries.dtype).view(integer)]], integer)
    start = jnp.broadcast_to(widest, (2, len(k)))
    high = lax.while_loop(lambda ends: jnp.any(ends[1] - ends[0] > 1), halve, start)[1]
    last = jnp.where(bits <= high[:, None], bits, 0).max(axis=1)
    return lax.bitcast_convert_type(last, queries.dtype)


class _Bracket(NamedTuple):
    """The answer lies in [low, high]. So many rows lie below `low`, and up to `high`."""

    low: Array
    high: Array
    n_below: Array
    n_within: Array
    n_passes: Array
    is_final: Array


def _with_gradient(table: Table, window: Window, queries: Array, found: Array) -> Array:
    """The squared distances that were `found`, with the mean gradient of the rows there."""
    shared = window, queries, found, table.n_rows
    if table.is_short:
        total, count = _at_the_edge(table.whole, shared)
    else:
        needed = window.bounds(table, queries)[0] <= found.max()
        total, count = table.peers.sum(sum_over(_at_the_edge, table.stacked, shared, needed))
    edge = total / jnp.maximum(count, 1)
    return found + (edge - lax.stop_gradient(edge))


def _at_the_edge(tile: Tile, shared: tuple[Any, ...]) -> Array:
    """The sum and the number of the squared distances that equal the k-th neighbour's."""
    window, queries, found, n_rows = shared
    squares, counted = window.squares(tile.X, queries), (tile.place < n_rows).astype(found.dtype)
    is_edge = jnp.abs(squares - found) <= 16 * jnp.finfo(found.dtype).eps * found
    return jnp.stack(
        [column_sums(counted, jnp.where(is_edge, a, 0)) for a in (squares, jnp.ones_like(squares))]
    )


def _by_interpolation(table: Table, window: Window, queries: Array, k: Array) -> Array:
    """Interpolate on counts, since XLA sorts slowly.

    Moving the ends onto rows settles ties, but costs several counts, so it is done last.
    """
    dtype, power = queries.dtype, min(len(queries), 4) / 2
    near, far = window.bounds(table, queries)

    def unsettled(bracket: _Bracket) -> Array:
        return (bracket.low < bracket.high) & (bracket.n_within != k)

    def narrow(bracket: _Bracket) -> _Bracket:
        low, high, n_below, n_within, n_passes, _ = bracket
        is_open = unsettled(bracket)
        share = jnp.clip((k + 0.5 - n_below) / (n_within - n_below), 0, 1)
        share = jnp.where((n_passes > 4) & (n_passes % 2 == 0), 0.5, share)
        volume = jnp.where(high > 0, low / high, 0) ** power
        guess = high * (volume + share * (1 - volume)) ** (1 / power)
        guess = jnp.where(guess < high, jnp.fmax(guess, low), low)
        guess = jnp.where((n_passes == 0) | ~is_open, high, guess)

        def count(total: Array, tile: Tile) -> Array:
            inside = window.squares(tile.X, queries) <= guess
            return total + column_sums(
                (tile.place < table.n_rows).astype(dtype), inside.astype(dtype)
            )

        def bound(ends: tuple[Array, Array], tile: Tile) -> tuple[Array, Array]:
            unused = jnp.where(tile.place < table.n_rows, 0, jnp.inf)[:, None]
            squares = window.squares(tile.X, queries) + unused
            return (
                jnp.maximum(ends[0], jnp.where(squares <= guess, squares, 0).max(axis=0)),
                jnp.minimum(ends[1], jnp.where(squares <= guess, jnp.inf, squares).min(axis=0)),
            )

        n_inside = fold_over(table.stacked, near <= jnp.max(guess * is_open), count, 0 * low)
        n_inside = table.peers.sum(n_inside)
        snaps = ~is_open.any() | (n_passes >= _PLAIN_PASSES) | (high.max() == jnp.finfo(dtype).max)
        needed = snaps & (near <= high.max())
        ends = fold_over(table.stacked, needed, bound, (0 * low, high))
        ends = table.peers.max(ends[0]), table.peers.min(ends[1])
        last, next_ = (jnp.where(snaps, end, guess) for end in ends)
        enough, too_few = ~is_open | (n_inside >= k), is_open & (n_inside < k)
        return _Bracket(
            jnp.where(too_few, next_, low),
            jnp.where(enough, last, high),
            jnp.where(too_few, n_inside, n_below),
            jnp.where(enough & is_open, n_inside, n_within),
            n_passes + 1,
            ~is_open.any(),
        )

    zero, counts = jnp.zeros(k.shape, dtype), table.counts.astype(dtype)
    high = lowest_reaching(jnp.where(counts > 0, far, 0), counts, k.max().astype(dtype))
    high = table.peers.max(high)
    return lax.while_loop(
        lambda bracket: ~bracket.is_final & (bracket.n_passes < _MOST_PASSES),
        narrow,
        _Bracket(zero, zero + high, zero, zero, jnp.int32(0), jnp.bool(False)),
    ).high
