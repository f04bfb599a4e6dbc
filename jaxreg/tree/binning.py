"""Replace each value of X by the code of its bin."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import compiled, keeps_barriers, materialize
from jaxreg._numerics.indexing import (
    arange,
    as_words,
    ceil_divide,
    round_up,
    take,
    take_flat,
    take_rows,
)
from jaxreg._numerics.inputs import (
    as_row_values,
    as_training_matrix,
    is_on_host,
    is_traced,
    without_gradient,
)
from jaxreg._numerics.loops import map_blocks
from jaxreg._numerics.records import Record
from jaxreg._numerics.sharding import SPLIT, WHOLE, mesh_of, on_shards
from jaxreg._numerics.status import Status
from jaxreg.tree.edges import Edges, find_edges
from jaxreg.tree.layout import STRIP, Layout, make_layout

MaxBins = int | Literal["auto"] | None
EXACT_UP_TO_ROWS = 4096
AUTO_BINS = 256
_FINE_BINS, _FINE_UP_TO_VALUES = 2048, 1 << 18
_AUTO_FOR_ONE_TREE: Any = "auto, for one tree"
_CACHED_CODES = 1 << 19
_MOST_ENCODED_ON_HOST = 1 << 18
_MOST_SPARE_STRIPS = 1024


class Binned(Record):
    """X with its bins. `tree.fit` and `Tree.predict` take it in place of X."""

    X: Array
    codes: Array  # spare columns, which fill the vector lanes, repeat the first
    words: Array | None  # for a table larger than the cache: the same, for reading whole rows
    by_column: Array | None  # and transposed, for reading one column
    lowest: Array  # the smallest value in each cell
    highest: Array
    layout: Layout
    status: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    def row_codes(self, rows: Array) -> Array:
        """With some or all of the spare columns."""
        if self.words is None:
            return take(self.codes, rows)
        origin, dtype = _word_coding(self.layout)
        codes = take_rows(self.words, rows, dtype)
        return codes if dtype == origin.dtype else codes + origin

    def code(self, row: Array, column: Array) -> Array:
        if self.by_column is None:
            return take_flat(self.codes, row, column).astype(jnp.int32)
        return take_flat(self.by_column, column, row).astype(jnp.int32)


def bin(
    X: Any,
    *,
    weights: Any = None,
    n_levels: Sequence[int | None] | None = None,
    max_bins: MaxBins = "auto",
) -> Binned:
    """Bin X once, for any number of trees.

    A numeric column with at most `max_bins` distinct values gives each its own bin; any other
    gets bins that are narrow in the tails, around repeated values and where values lie far
    apart. `None` sets no limit. `"auto"` sets none up to 4,096 rows and 256 above. Rows of weight
    0 place no bin edge. `n_levels` has one entry per column: the number of levels of a column of
    codes 0, 1, ..., or 0 for a numeric one or for the codes of ordered levels. NaN is a gap.

    Called outside `jit`, it sizes the histograms to the data, which makes fits faster.
    """
    X = without_gradient(as_training_matrix(X))
    n_rows, n_columns = X.shape
    levels = _checked_levels(n_levels, n_columns)
    used = np.ones(n_rows, bool) if weights is None else _positive(weights, n_rows)
    return bin_checked(X, used, levels, max_bins, _may_have_gaps(X))


def with_spare_cells(bins: Binned) -> Binned:
    """The same bins, if they are in NumPy, in a number of cells that seldom follows the data."""
    if not isinstance(bins.lowest, np.ndarray):
        return bins
    layout, (n_rows, n_columns) = bins.layout, bins.shape
    most = n_columns * ceil_divide(n_rows + 1, STRIP) + layout.n_level_strips
    n_strips = max(round_up(layout.n_strips), min(round_up(most), _MOST_SPARE_STRIPS))

    def padded(values: Any, size: int) -> Any:
        return np.concatenate([values, np.zeros(size - len(values), values.dtype)])

    column, place = padded(layout.column, n_strips), padded(layout.place, n_strips)
    layout = replace(layout, column=column, place=place, fits_bytes=False)
    lowest, highest = padded(bins.lowest, layout.n_cells), padded(bins.highest, layout.n_cells)
    return replace(bins, lowest=lowest, highest=highest, layout=layout)


def for_one_tree(max_bins: MaxBins) -> MaxBins:
    """Let "auto" take 2,048 bins while X has at most 262,144 values.

    A sharp step in y is missed by up to half a bin. For one tree on such a table, finer bins cost
    milliseconds.
    """
    return _AUTO_FOR_ONE_TREE if max_bins == "auto" else max_bins


def bin_checked(
    X: Any, used: Any, levels: tuple[int, ...], max_bins: MaxBins, has_gaps: bool
) -> Binned:
    n_rows, n_columns = X.shape
    limit = _bin_limit(max_bins, n_rows if is_traced(used) else _count(used), X.shape)
    numeric = np.flatnonzero(np.array(levels) == 0)
    n_bins = np.zeros(n_columns, int)
    if limit == n_rows <= EXACT_UP_TO_ROWS and is_on_host(X):
        # Room for the rows of weight 0 too, so that all resamples of a table share a program.
        ordered = np.sort(np.asarray(X).T[numeric])
        n_bins[numeric] = 1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
    edges = find_edges(X, used, numeric, limit)
    if not n_bins.any():
        n_bins[numeric] = limit if is_traced(edges) else np.asarray(edges.n_bins)
    layout = make_layout(levels, n_bins, has_gaps)
    # For a small table, compiling would take longer than NumPy does.
    if is_on_host(X, used, edges) and X.size <= _MOST_ENCODED_ON_HOST:
        edges = jax.tree.map(np.asarray, edges)
        return replace(_encode(np.asarray(X), np.asarray(used), edges, layout), X=X)
    return replace(_encode_on_devices(X, used, edges, layout), X=X)


def _positive(weights: Any, n_rows: int) -> Any:
    checked = as_row_values(weights, "weights", n_rows)
    if is_on_host(weights):
        return np.asarray(weights) > 0
    with jax.ensure_compile_time_eval():
        return checked > 0


def _count(used: Any) -> int:
    with jax.ensure_compile_time_eval():
        return int(used.sum())


def _may_have_gaps(X: Array) -> bool:
    if is_traced(X):
        return True
    if is_on_host(X):
        return bool(np.isnan(np.min(np.asarray(X))))
    # Inside a caller's `jit` or `scan`, JAX would trace even this work on a concrete array.
    with jax.ensure_compile_time_eval():
        return bool(jnp.isnan(X).any())


def _checked_levels(n_levels: Sequence[int | None] | None, n_columns: int) -> tuple[int, ...]:
    levels = (0,) * n_columns if n_levels is None else tuple(int(n or 0) for n in n_levels)
    if len(levels) != n_columns or min(levels) < 0:
        raise ValueError(
            f"n_levels needs one entry for each of X's {n_columns} columns: "
            "the number of levels, or 0 for a numeric column."
        )
    return levels


def _bin_limit(max_bins: MaxBins, n_used: int, shape: tuple[int, ...]) -> int:
    n_rows, n_columns = shape
    if max_bins in ("auto", _AUTO_FOR_ONE_TREE):
        is_fine = max_bins != "auto" and n_used * n_columns <= _FINE_UP_TO_VALUES
        limit = _FINE_BINS if is_fine else AUTO_BINS
        return min(n_rows, EXACT_UP_TO_ROWS if n_used <= EXACT_UP_TO_ROWS else limit)
    if max_bins is None:
        return n_rows
    if not isinstance(max_bins, Integral) or max_bins < 2:
        raise ValueError(
            f"max_bins={max_bins!r} is invalid. Give 'auto', None or an integer from 2."
        )
    return min(int(max_bins), n_rows)


def _encode(X: Any, used: Any, edges: Edges, layout: Layout) -> Binned:
    """All but X itself, which would come back as a copy. NumPy arrays stay in NumPy."""
    xp, categorical = X.__array_namespace__(), layout.categorical
    n_levels = np.array(layout.n_levels, np.int32)
    # A spare row of edges stands for the categorical columns, whose cells hold their levels.
    row = np.where(categorical, len(edges.n_bins), np.cumsum(~categorical) - 1)
    n_bins = xp.pad(edges.n_bins, (0, 1))[row] + n_levels
    first_bin = layout.first_cell + (categorical | layout.has_gaps)
    column = xp.repeat(layout.column, STRIP)
    number = xp.arange(layout.n_cells, dtype=np.int32) - first_bin[column]
    is_bin = (number >= 0) & (number < n_bins[column]) & ~xp.asarray(categorical)[column]
    index = xp.asarray(row)[column], is_bin * number
    lowest, highest = (
        xp.where(is_bin, xp.pad(values, ((0, 1), (0, 0)))[index], number.astype(X.dtype))
        for values in (edges.lowest, edges.highest)
    )
    last_bin = first_bin + xp.maximum(n_bins - 1, 0)
    search = _search_on_host if xp is np else partial(_search, most_bins=edges.lowest.shape[1])
    codes = search(X, lowest, first_bin, last_bin, layout)

    invalid = xp.isinf(X)
    if categorical.any():
        is_level = (X >= 0) & (n_levels > X) & (xp.floor(X) == X)
        invalid |= categorical & ~xp.isnan(X) & ~is_level
    status = xp.any(invalid & used[:, None]) * np.int32(Status.INVALID_X)
    tables = code_tables(codes, layout)
    return Binned(xp.zeros(0), *tables, lowest, highest, layout, xp.asarray(status))


_encode_on_devices = compiled(_encode)


def _search_on_host(X: Any, lowest: Any, first_bin: Any, last_bin: Any, layout: Layout) -> Any:
    """The code of each value: its column's last bin that starts at or below it."""
    codes = np.empty(X.shape[::-1], layout.code_dtype)
    for column, (first, last) in enumerate(zip(first_bin.tolist(), last_bin.tolist(), strict=True)):
        codes[column] = first + lowest[first + 1 : last + 1].searchsorted(X[:, column], "right")
    codes = np.where(np.isnan(X), layout.first_cell.astype(codes.dtype), codes.T)
    return np.ascontiguousarray(codes[:, stored_columns(X.shape[1])])


def _search(
    X: Array, lowest: Array, first_bin: Array, last_bin: Array, layout: Layout, most_bins: int
) -> Array:
    """The same by bisection in all columns at once."""
    n_halvings = (max(most_bins, *layout.n_levels) - 1).bit_length()
    sizes = tiles.for_backend()

    def encode_rows(X: Array, lowest: Array, rows: Array) -> Array:
        values = materialize(take(X, rows).T)  # A short last axis would compile to branches.

        def halve(done: Array, code: Array) -> Array:
            step = jnp.minimum(jnp.int32(1) << (n_halvings - 1 - done), last_bin[:, None] - code)
            return code + step * (take(lowest, code + step) <= values)

        start = jnp.broadcast_to(first_bin[:, None], values.shape)
        codes = lax.scan(
            lambda code, done: (halve(done, code), None),
            start,
            arange(n_halvings),
            unroll=sizes.is_parallel,
        )[0]
        codes = jnp.where(jnp.isnan(values), layout.first_cell[:, None], codes).T
        return codes.astype(layout.code_dtype)[:, stored_columns(X.shape[1])]

    def encode_shard(X: Array, lowest: Array) -> Array:
        size = max(sizes.matrix_values // X.shape[1], 1)
        return map_blocks(partial(encode_rows, X, lowest), len(X), size)

    return on_shards(encode_shard, mesh_of(X), (SPLIT, WHOLE), SPLIT)(X, lowest)


def code_tables(codes: Array, layout: Layout) -> tuple[Array, Array | None, Array | None]:
    if isinstance(codes, np.ndarray) or codes.size <= _CACHED_CODES or mesh_of(codes) is not None:
        return codes, None, None
    origin, dtype = _word_coding(layout)
    return codes, as_words((codes[:, : len(origin)] - origin).astype(dtype)), codes.T


def _word_coding(layout: Layout) -> tuple[Array, Any]:
    """Counted from its column's first cell, a code often fits in a byte."""
    columns = stored_columns(len(layout.n_levels))
    # Decoding pays only where the compiler can keep it apart from the histograms' scatter.
    if layout.fits_bytes and len(columns) % 8 == 0 and keeps_barriers():
        return layout.first_cell[columns].astype(layout.code_dtype), np.uint8
    n_columns = len(layout.n_levels)
    return jnp.zeros(n_columns + -n_columns % 4, layout.code_dtype), layout.code_dtype


def stored_columns(n_columns: int) -> np.ndarray:
    """The column behind each column of a table of codes."""
    spare = -n_columns % (4 if n_columns <= 4 else 8)
    return np.pad(np.arange(n_columns, dtype=np.int32), (0, spare))


def midpoint(bins: Binned, below: Array, above: Array) -> Array:
    """A threshold t between two cells, with low < t <= high even for adjacent floats."""
    low, high = take(bins.highest, below), take(bins.lowest, above)
    middle = low / 2 + high / 2
    return jnp.where((middle > low) & (middle < high), middle, high)
