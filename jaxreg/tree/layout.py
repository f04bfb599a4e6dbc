"""Where each column's bins lie in a histogram.

Columns need very different numbers of bins, so each takes a whole number of strips of `STRIP`
cells, laid end to end: short categorical columns, long ones, then numeric ones. A value's code
is the number of its cell. A column that can hold gaps keeps its first cell for them.
"""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.indexing import arange, ceil_divide, round_up, take
from jaxreg._numerics.inputs import is_traced
from jaxreg._numerics.records import Record, static

STRIP = 32


class Layout(Record):
    first_cell: Array  # of each column
    column: Array  # of each strip
    place: Array  # of each strip within its column
    n_levels: tuple[int, ...] = static()  # 0 for a numeric column
    has_gaps: bool = static()
    fits_bytes: bool = static()  # whether no column has over 256 cells

    @property
    def n_strips(self) -> int:
        return self.column.shape[0]

    @property
    def n_cells(self) -> int:
        return self.n_strips * STRIP

    @property
    def categorical(self) -> np.ndarray:
        return np.array(self.n_levels) > 0

    @property
    def n_short_level_strips(self) -> int:
        return int(np.sum(level_strips(self.n_levels) == 1))

    @property
    def n_level_strips(self) -> int:
        return int(np.sum(level_strips(self.n_levels)))

    @property
    def code_dtype(self) -> type:
        return np.uint16 if self.n_cells < 1 << 16 else np.int32

    def is_gap(self, codes: Array, column: Any) -> Array:
        if not self.has_gaps:
            return jnp.zeros(codes.shape, bool)
        return codes == take(self.first_cell, column)

    def offset(self, codes: Array) -> Array:
        """A code's position in a flattened (STRIP, strips) histogram, where strips are lanes."""
        codes = codes.astype(jnp.int32)
        return (codes & (STRIP - 1)) * self.n_strips + (codes >> (STRIP.bit_length() - 1))

    def sums_before(self, strip_sums: Array) -> Array:
        """For each strip (last axis), the sum of the earlier strips of its column.

        Doubling the reach keeps each column's rounding error apart from the others'.
        """

        def shifted(sums: Array, reach: Any) -> Array:
            earlier = take(sums, (..., jnp.maximum(arange(self.n_strips) - reach, 0)))
            return jnp.where(self.place >= reach, earlier, 0)

        longest = jnp.max(self.place)
        return lax.while_loop(
            lambda state: state[0] < longest,
            lambda state: (2 * state[0], state[1] + shifted(state[1], state[0])),
            (jnp.int32(1), shifted(strip_sums, 1)),
        )[1]


def fold_strips(combine: Callable[[Array, Array], Array], cells: Array) -> Array:
    """Reduce (nodes, STRIP, strips) to (nodes, strips). Unrolled, the strips are vector lanes."""
    return reduce(combine, (lax.index_in_dim(cells, k, 1, keepdims=False) for k in range(STRIP)))


def level_strips(n_levels: tuple[int, ...]) -> np.ndarray:
    """The strips that each categorical column needs for its levels and its gaps."""
    levels = np.array(n_levels)
    return np.where(levels > 0, ceil_divide(levels + 1, STRIP), 0)


def make_layout(n_levels: tuple[int, ...], n_bins: Any, has_gaps: bool) -> Layout:
    """Lay out columns whose numeric ones have `n_bins` bins each, which must be concrete."""
    assert not is_traced(n_bins)
    numeric = np.maximum(ceil_divide(np.asarray(n_bins) + has_gaps, STRIP), 1)
    return _of_strips(n_levels, tuple(np.broadcast_to(numeric, len(n_levels)).tolist()), has_gaps)


@lru_cache(32)
def _of_strips(n_levels: tuple[int, ...], numeric: tuple[int, ...], has_gaps: bool) -> Layout:
    strips = level_strips(n_levels)
    order = np.argsort(np.where(strips == 0, 3, np.minimum(strips, 2)), kind="stable")
    strips = np.where(strips > 0, strips, numeric)
    first = np.empty_like(strips)
    first[order] = np.cumsum(strips[order]) - strips[order]
    column = np.repeat(order, strips[order])
    place = np.arange(len(column)) - first[column]
    spare = (0, round_up(len(column), 4) - len(column))
    tables: Any = (
        a.astype(np.int32) for a in (first * STRIP, np.pad(column, spare), np.pad(place, spare))
    )
    first_cell, strip_column, strip_place = tables
    return Layout(
        first_cell, strip_column, strip_place, n_levels, has_gaps, bool(strips.max() * STRIP <= 256)
    )
