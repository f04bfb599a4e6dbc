"""Sums and extremes within segments: runs of places along the first axis.

`start[i]` is the first place of the segment that holds place i.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import arange, pad_rows, take

_BLOCK, _MOST_SUMMED_DIRECTLY = 32, 128
WHOLE_BLOCKS = _BLOCK**2  # A multiple of this many places needs no padding.


def running_sums(values: Array, start: Array) -> Array:
    """Cumulative sums of (places, lanes) that begin anew in each segment.

    No sum holds another segment's values, so none suffers from their rounding.
    """
    if tiles.for_backend().is_parallel:
        return _by_blocks(values, start)

    def add(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = jnp.where(row[1], row[0], total + row[0])
        return total, total

    opens = start == arange(len(start))
    return lax.scan(add, jnp.zeros(values.shape[1:], values.dtype), (values, opens))[1]


def _by_blocks(values: Array, start: Array) -> Array:
    """Sum within blocks, and add the running sums of the blocks' ends: few kernels, all wide."""
    n_places, n_lanes = values.shape
    if n_places <= _MOST_SUMMED_DIRECTLY:
        place = arange(n_places)
        counts = (start[:, None] <= place) & (place <= place[:, None])
        return jnp.where(counts[..., None], values, 0).sum(axis=1, dtype=values.dtype)
    blocks = pad_rows(values, _BLOCK).reshape(-1, _BLOCK, n_lanes)
    start = pad_rows(start, _BLOCK).reshape(-1, _BLOCK)
    start_here = (start - _BLOCK * arange(len(start))[:, None])[..., None]
    place = arange(_BLOCK)[:, None]
    terms = (
        jnp.where((start_here <= k) & (k <= place), blocks[:, k, None], 0) for k in range(_BLOCK)
    )
    sums = materialize(reduce(jnp.add, terms))
    ends = _by_blocks(sums[:, -1], lax.div(start[:, -1], np.int32(_BLOCK)))
    before = jnp.pad(ends[:-1], ((1, 0), (0, 0)))
    return (sums + jnp.where(start_here < 0, before[:, None], 0)).reshape(-1, n_lanes)[:n_places]


def segment_min(values: Array, start: Array) -> Array:
    """For each place, the least of its segment's (places, lanes) `values`."""
    own = values.min(axis=1)
    least = own.at[start].min(own, mode="promise_in_bounds", wrap_negative_indices=False)
    return take(least, start)


def segment_max(values: Array, start: Array) -> Array:
    """The greatest, of floats from 0. They order as their bits do, which are faster to compare."""
    bits = lax.bitcast_convert_type(values, jnp.dtype(f"int{8 * values.dtype.itemsize}"))
    return lax.bitcast_convert_type(~segment_min(~bits, start), values.dtype)


def order_within(keys: Array, limit: int, start: Array | None = None) -> Array:
    """The places that sort each lane of (places, lanes) integer `keys` within each segment.

    Keys run from 0 to below `limit`, and ties keep their order.
    """
    place, n_places = lax.broadcasted_iota(jnp.int32, keys.shape, 0), len(keys)
    first = [] if start is None else [jnp.broadcast_to(start[:, None], keys.shape)]
    place_bits, key_bits = (n_places - 1).bit_length(), (limit - 1).bit_length()
    widest = jnp.result_type(int)
    n_bits = key_bits + place_bits * (1 + len(first))
    if n_bits >= 8 * widest.itemsize:
        return lax.sort((*first, keys, place), 0, is_stable=False, num_keys=2 + len(first))[-1]
    # One integer sorts five times faster than several.
    packed = keys.astype(jnp.int32 if n_bits < 32 else widest)
    if first:
        packed |= first[0].astype(packed.dtype) << key_bits
    packed = lax.sort(packed << place_bits | place, 0, is_stable=False)
    return (packed & ((1 << place_bits) - 1)).astype(jnp.int32)
