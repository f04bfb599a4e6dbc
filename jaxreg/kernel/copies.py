"""Find the rows that are copies of one observation.

A copy predicts its original perfectly, so leaving one out must leave out the copies too, and a
standard error must count them once. But equal rows are not always copies: in a table of ratings,
independent observations coincide. So equal rows are taken for copies only if the table has clearly
more of them than chance explains.

Rows are compared by hashes, of which only short slabs travel between devices. On the host the same
code runs in NumPy, which needs no compilation.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange, pad_rows
from jaxreg._numerics.inputs import is_on_host
from jaxreg._numerics.sharding import SPLIT, Peers
from jaxreg.kernel import shards
from jaxreg.kernel.local import Smoother
from jaxreg.kernel.table import Copies, Table

# Near copies share a cell of a grid. The finest has at least so many cells along each column and y,
# and so many along a column of X for each row that it has to tell apart.
_FEWEST_CELLS, _CELLS_PER_ROW = 1024, 8
_WIDTHS = 2.0 ** np.arange(8)  # of the cells that are tried, in those of the finest grid
_MOST_NEAR_COPIES = 16
_KEYS_PER_EXCHANGE = 1 << 16
_MOST_COMPARED = 512


def marked(smoother: Smoother) -> Smoother:
    """The smoother with its table's copies found."""
    table = smoother.table
    if is_on_host(table) and not shards.is_split(table):
        copies = _on_host(table)
    else:
        copies = _on_devices(table)
    if copies is None:
        return smoother
    return replace(smoother, table=shards.trusting(replace(table, copies=copies), table.trust))


def _on_host(table: Table) -> Copies | None:
    """None if there are none."""
    n_rows, X = int(table.n_rows), np.asarray(table.X)
    columns = X.swapaxes(0, 1).reshape(X.shape[1], -1)[:, :n_rows]
    if n_rows < 2:
        return None
    rows = _Rows(np, np.ones(n_rows, bool), Peers(False))
    with np.errstate(all="ignore"):
        found = _find(rows, columns, np.asarray(table.y)[:n_rows])
    if found is None:
        return None
    pairs = zip(found, table.copies, strict=True)
    return Copies(
        *(np.append(new, np.asarray(old)[n_rows:]).astype(np.int32) for new, old in pairs)
    )


@compiled
def _on_devices(table: Table) -> Copies:
    def of_part(table: Table) -> Copies | None:
        rows = _Rows(jnp, jnp.arange(len(table.y)) < table.n_rows, table.peers)
        return _find(rows, table.rows.T, table.y)

    return shards.on_parts(of_part, lax.stop_gradient(table), [], SPLIT)()


class _Matches(NamedTuple):
    """For each key that was looked up."""

    count: Any  # of the rows that have it
    label: Any  # the number of one of them
    next_key: Any  # the least greater key of any row


class _Rows(NamedTuple):
    """Counting over the rows of positive weight, on all devices."""

    xp: Any  # NumPy or jax.numpy
    used: Any  # (rows,)
    peers: Peers

    def total(self, values: Any) -> Any:
        return self.peers.sum(self.xp.where(self.used, 1.0 * values, 0).sum(axis=-1))

    def look_up(self, keys: Any, wanted: Any) -> _Matches:
        """Among the rows' `keys`, which are (rows,) integers as `wanted` are."""
        xp, peers, n = self.xp, self.peers, len(keys)
        last = np.iinfo(keys.dtype).max
        keys = xp.where(self.used, xp.minimum(keys, last - 1), last)
        if xp is jnp and n <= _MOST_COMPARED and not peers.exist:
            return _by_comparing(keys, xp.minimum(wanted, last - 1)[:, None])
        order = xp.argsort(keys)
        ascending = xp.append(keys[order], xp.full(1, last, keys.dtype))

        def matches(wanted: Any) -> _Matches:
            wanted = xp.minimum(wanted, last - 1)
            first, end = xp.searchsorted(ascending, xp.stack([wanted, wanted + 1]))
            label = xp.where(end > first, order[xp.minimum(first, n - 1)], n * peers.size)
            return _Matches(
                peers.sum(end - first),
                peers.min(label + n * peers.number),
                peers.min(ascending[end]),
            )

        if not peers.exist:
            return matches(wanted)
        size = min(max(_KEYS_PER_EXCHANGE // peers.size, 1), n)

        def of_slab(slab: Array) -> _Matches:
            found = matches(peers.joined(slab))
            return jax.tree.map(lambda a: a.reshape(-1, size)[peers.number], found)

        found = lax.map(of_slab, pad_rows(wanted, size).reshape(-1, size))
        return jax.tree.map(lambda a: a.ravel()[:n], found)

    def n_pairs(self, keys: Any) -> Any:
        """The ordered pairs of rows that have the same key."""
        if self.xp is np:
            keys = np.sort(keys)
            n_repeats = np.unique(keys[1:][keys[1:] == keys[:-1]], return_counts=True)[1]
            return np.sum(n_repeats * (n_repeats + 1.0))
        return self.total(self.look_up(keys, keys).count - 1)

    def each(self, function: Callable[[Any], Any], values: Any) -> Any:
        """`function` along the first axis, compiled once."""
        if self.xp is np:
            return jax.tree.map(lambda *results: np.stack(results), *map(function, values))
        return lax.map(function, values)


def _by_comparing(keys: Array, wanted: Array) -> _Matches:
    """Every key with every (rows, 1) wanted one. For a few, this compiles faster than sorting."""
    n, last = len(keys), np.iinfo(keys.dtype).max
    return _Matches(
        jnp.sum(keys == wanted, axis=1, dtype=jnp.int32),
        jnp.where(keys == wanted, arange(n), n).min(axis=1),
        jnp.where(keys > wanted, keys, last).min(axis=1),
    )


def _find(rows: _Rows, columns: Any, y: Any) -> Copies | None:
    """From (columns, rows) values and (rows,) targets. Only NumPy stops early, with None."""
    xp, exact = rows.xp, rows.xp.stack([_hashed(columns), _ordered(y)])
    near, are_clumped = _near_keys(rows, columns, y, exact)
    if xp is np and not (are_clumped or rows.n_pairs(_joined(*exact))):
        return None

    def judged(keys: Any) -> tuple[Any, Any, Any]:
        equal = rows.look_up(key := _joined(*keys), key)
        return equal.label, equal.count, _exceed_chance(rows, keys[0], keys[1], equal.count)

    tried = [exact] if xp is np and not are_clumped else [exact, near]
    labels, counts, are_copies = rows.each(judged, xp.stack(tried))
    chosen = 1 * (are_clumped & are_copies[-1])
    if xp is np and not are_copies[chosen]:
        return None
    is_found = are_copies[chosen] & rows.used
    own_label = xp.arange(len(y)) + len(y) * rows.peers.number
    return Copies(
        xp.where(is_found, labels[chosen], own_label).astype(np.int32),
        xp.where(is_found, counts[chosen], 1).astype(np.int32),
    )


def _near_keys(rows: _Rows, columns: Any, y: Any, exact: Any) -> tuple[Any, Any]:
    """(2, rows) integers for the cells of X and y in a grid, and whether the rows clump in them.

    Copies that were rounded or jittered form small clumps. Once the cells are wide enough to hold
    those, doubling their width adds few pairs of rows that share a cell. Among rows that are merely
    dense, it doubles the pairs at least.
    """
    xp, n_rows, widths = rows.xp, rows.total(1), _WIDTHS.astype(y.dtype)
    n_cells = xp.maximum(_CELLS_PER_ROW * n_rows ** (1 / len(columns)), _FEWEST_CELLS)
    x_place, y_place = _on_grid(rows, columns, n_cells), _on_grid(rows, y, _FEWEST_CELLS)

    def cells(width: Any) -> tuple[Any, Any]:
        """For X, and for y in two ways: by its cell, and by its very value."""
        y_cell = _ordered(xp.floor(y_place / width))
        return _hashed(xp.floor(x_place / width)), xp.stack([y_cell, exact[1]])

    def pairs_at(width: Any) -> Any:
        return rows.each(rows.n_pairs, _joined(*cells(width)))

    fewest = 0.1 * n_rows + 16
    if xp is np:  # Narrower cells hold fewer pairs, so most widths need not be tried.
        found = list(takewhile(lambda pairs: pairs.max() > fewest, map(pairs_at, widths[::-1])))
        if len(found) < 2:
            return exact, False
        pairs = np.pad(found[::-1], [(len(widths) - len(found), 0), (0, 0)])
    else:
        pairs = lax.map(pairs_at, widths)
    within, wider = pairs[:-1], pairs[1:]
    are_small = within < n_rows * xp.minimum(_MOST_NEAR_COPIES, n_rows / _MOST_NEAR_COPIES)
    clumped = xp.where(are_small & (wider < 1.5 * within), 2 * within - wider, 0)
    level, way = xp.divmod(clumped.argmax(), 2)
    x_key, y_keys = cells(xp.asarray(widths)[level])
    # Precise replicates at one x clump too, but they are no copies.
    return xp.stack([x_key, y_keys[way]]), clumped.max() > fewest + 1.5 * rows.n_pairs(exact[0])


def _exceed_chance(rows: _Rows, x_key: Any, y_key: Any, n_equal: Any) -> Any:
    """Whether more pairs of rows are equal than independent draws would give.

    Chance needs both an x that recurs with another y, and a y that recurs with another x.
    """
    xp, n_rows, observed = rows.xp, rows.total(1), rows.total(n_equal - 1)
    same_y = rows.look_up(y_key, y_key)
    only_x, only_y = rows.n_pairs(x_key) - observed, rows.total(same_y.count - n_equal)
    neither = n_rows * (n_rows - 1) - observed - only_x - only_y
    if_unrelated = only_x * only_y / xp.maximum(neither, 1)
    # Where y follows x, two draws at one x are about as often equal as one step of y apart.
    one_step_up = rows.look_up(_joined(x_key, y_key), _joined(x_key, same_y.next_key)).count
    if_related = rows.total(one_step_up * (same_y.count > n_equal))
    same_hash = n_rows**2 / 2.0 ** (8 * x_key.dtype.itemsize)
    expected = xp.maximum(if_unrelated, if_related) + same_hash
    # The more rows coincide by chance, the more is lost by leaving them out together.
    margin = 1.25 + expected / xp.maximum(rows.total(n_equal > 1), 1)
    # Neither estimate holds where y has few values, and nearly all rows at one x agree on it.
    are_ratings = (observed + only_y > n_rows**2 / 20) & (only_y > 0) & (only_x > observed / 50)
    are_ratings &= observed > n_rows * xp.minimum(3.5, n_rows / 25)
    return (observed > margin * expected + 4 * xp.sqrt(expected)) & ~are_ratings


def _on_grid(rows: _Rows, values: Any, n_cells: Any) -> Any:
    """Positions in cells along the last axis. The shift keeps round numbers off the edges."""
    xp = rows.xp
    low = rows.peers.min(xp.where(rows.used, values, xp.inf).min(axis=-1, keepdims=True))
    high = rows.peers.max(xp.where(rows.used, values, -xp.inf).max(axis=-1, keepdims=True))
    return (values - low) / xp.where(high > low, high - low, 1) * n_cells + 0.382 * _WIDTHS[
        -1
    ].item()


def _ordered(values: Any) -> Any:
    """The widest integers, in the order of the floats. Both zeros become 0."""
    size = abs(values).view(f"int{8 * values.dtype.itemsize}")
    return (size * (1 - 2 * (values < 0))).astype(jax.dtypes.canonicalize_dtype(np.int64))


def _hashed(columns: Any) -> Any:
    """(rows,) integers from (columns, rows) floats."""
    keys = _ordered(columns)
    numbers = _mixed(np.arange(1, len(keys) + 1, dtype=keys.dtype))
    return _mixed(keys + numbers[:, None]).sum(axis=0, dtype=keys.dtype)


def _joined(x_key: Any, y_key: Any) -> Any:
    return x_key + _mixed(y_key)


def _mixed(keys: Any) -> Any:
    """A one-to-one scramble of integers, by shifts and odd multipliers that wrap around."""
    n_bits = 8 * keys.dtype.itemsize
    bits = keys.view(f"uint{n_bits}")
    for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        bits = bits ^ (bits >> n_bits // 2)
        bits *= bits.dtype.type(multiplier % (1 << n_bits))
    bits ^= bits >> n_bits // 2
    return bits.view(keys.dtype)
