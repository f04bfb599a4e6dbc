"""Order the levels of categorical columns by their mean of y.

For squared error, the best split of a set of levels is a cut in that order (Fisher, 1958).
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import add_at, arange, take
from jaxreg._numerics.sharding import heaviest_row
from jaxreg.tree.binning import Binned, code_tables
from jaxreg.tree.grow.histograms import cell_codes
from jaxreg.tree.layout import STRIP, Layout


def ordered_codes(layout: Layout, weight: Array, total: Array) -> Array:
    """The code that each categorical cell of (nodes, STRIP, strips) sums takes in that order.

    Gaps stay first, absent levels go last, and equal means keep their order.
    """
    n_short, n_strips = layout.n_short_level_strips, layout.n_level_strips
    weight, total, codes = (a[..., :n_strips] for a in (weight, total, cell_codes(layout)))
    mean = jnp.where(weight > 0, total / weight, jnp.inf)
    mean = jnp.where(codes == layout.first_cell[layout.column[:n_strips]], -jnp.inf, mean)
    short = _rank_in_strip(materialize(mean[..., :n_short])) + codes[0, :n_short]
    if n_short == n_strips:
        return short
    long = _rank_by_sorting(mean[..., n_short:], layout.column[n_short:n_strips])
    return jnp.concatenate([short, long + n_short * STRIP], axis=-1)


def _rank_in_strip(mean: Array) -> Array:
    mine, others = mean[:, None], mean[:, :, None]
    is_earlier = arange(STRIP)[:, None, None] < arange(STRIP)[:, None]
    return jnp.sum(jnp.where(is_earlier, others <= mine, others < mine), axis=1, dtype=jnp.int32)


def _rank_by_sorting(mean: Array, column: Array) -> Array:
    flat = by_code(mean)
    cell = jnp.broadcast_to(arange(flat.shape[1]), flat.shape)
    order = lax.sort((column[cell // STRIP], flat, cell), num_keys=3, is_stable=False)[2]
    rank = jnp.zeros_like(cell).at[arange(len(mean))[:, None], order].set(cell)
    return rank.reshape(len(mean), -1, STRIP).swapaxes(1, 2)


def by_code(cells: Array) -> Array:
    """Flatten (..., STRIP, strips) so that codes index the last axis."""
    return cells.swapaxes(-1, -2).reshape(*cells.shape[:-2], -1)


def order_once(bins: Binned, weights: Array, y: Array) -> tuple[Array, Array]:
    """Order each categorical column by its means over all rows.

    Returns each categorical cell's new code, and its rank in its column or NaN if it is unseen.
    """
    layout = bins.layout
    n_strips = layout.n_level_strips
    centred = y - heaviest_row(y, weights)
    sums = add_at(
        jnp.zeros(n_strips * STRIP, lax.complex(y, y).dtype),
        bins.codes[:, np.flatnonzero(layout.categorical)],
        lax.complex(weights, weights * centred)[:, None],
    )
    cells = sums.reshape(n_strips, STRIP).T[None]
    new_code = by_code(ordered_codes(layout, cells.real, cells.imag))[0]
    return new_code, jnp.where(sums.real > 0, take(bins.lowest, new_code), jnp.nan)


def recoded(bins: Binned, new_code: Array) -> Binned:
    """The table with its categorical columns made ordinal."""
    recode = jnp.concatenate([new_code, arange(bins.layout.n_cells)[len(new_code) :]])
    codes = take(materialize(recode.astype(bins.codes.dtype)), bins.codes.astype(jnp.int32))
    codes, words, by_column = code_tables(codes, bins.layout)
    return replace(bins, codes=codes, words=words, by_column=by_column)
