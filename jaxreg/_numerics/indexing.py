"""Gathers, scatters and running counts in the forms that XLA compiles well."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import materialize

_WORD_BITS = 32


def arange(size: int) -> Array:
    """int32 indices, whether or not 64-bit mode is on."""
    return lax.iota(jnp.int32, size)


def take(values: Array, index: Any) -> Array:
    """`values[index]` for indices known to be in range."""
    if isinstance(index, Array) and index.dtype == jnp.int32 and index.size and len(values):
        # The usual case, which general indexing takes three times as long to trace.
        rest = tuple(range(index.ndim, index.ndim + values.ndim - 1))
        numbers, sizes = lax.GatherDimensionNumbers(rest, (0,), (0,)), (1, *values.shape[1:])
        index = lax.expand_dims(index, [index.ndim])
        return lax.gather(values, index, numbers, sizes, mode="promise_in_bounds")
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take_flat(table: Array, row: Array, column: Any) -> Array:
    """`table[row, column]` through one index, which is faster wherever int32 can hold it."""
    if table.size >= 1 << 31:
        return take(table, (row, column))
    return take(table.ravel(), row * table.shape[1] + column)


def put_flat(table: Array, row: Array, column: Array, updates: Array) -> Array:
    """`table[row, column] = updates` in the same way, for distinct places."""
    if table.size >= 1 << 31:
        return put_at(table, (row, column), updates)
    index = row * table.shape[1] + column
    return put_at(table.ravel(), index.ravel(), updates.ravel()).reshape(table.shape)


def as_words(table: Array) -> Array:
    """A view of narrow integers as the widest ones, for `take_rows`."""
    word = jax.dtypes.canonicalize_dtype(jnp.uint64)
    per_word = word.itemsize // table.dtype.itemsize
    shape = (len(table), -1, per_word) if per_word > 1 else table.shape
    return lax.bitcast_convert_type(table.reshape(shape), word)


def take_rows(words: Array, rows: Array, dtype: Any) -> Array:
    """Rows of a table from its `as_words` view. Fewer loads let more cache misses overlap."""
    taken = materialize(take(words, rows.ravel()))
    return lax.bitcast_convert_type(taken, dtype).reshape(*rows.shape, -1)


def add_at(values: Array, index: Any, updates: Array) -> Array:
    """`values[index] += updates` for indices known to be in range."""
    return values.at[index].add(updates, mode="promise_in_bounds", wrap_negative_indices=False)


def put_at(values: Array, index: Any, updates: Array) -> Array:
    """`values[index] = updates` for distinct indices known to be in range."""
    return values.at[index].set(
        updates, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False
    )


def put_where(values: Array, index: Any, updates: Any, mask: Array) -> Array:
    """`values[index] = updates` where `mask` holds."""
    if jnp.iscomplexobj(values) and jax.default_backend() != "cpu":
        # A GPU would set complex values one at a time.
        parts = (
            put_where(part(values), index, part(updates), mask) for part in (jnp.real, jnp.imag)
        )
        return lax.complex(*parts)
    index = jnp.where(mask, index, len(values))
    return values.at[index].set(updates, mode="drop", wrap_negative_indices=False)


def either(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` between two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def running_count(flags: Array) -> Array:
    """How many flags are set before each position of the last axis.

    Counting the bits of packed words is several times faster than `cumsum` on a CPU.
    """
    *batch, size = flags.shape
    bits = min(size, _WORD_BITS)
    padded = jnp.pad(flags, [(0, 0)] * len(batch) + [(0, -size % bits)]).reshape(*batch, -1, bits)
    bit = jnp.uint32(1) << lax.iota(jnp.uint32, bits)
    words = jnp.sum(padded.astype(jnp.uint32) * bit, axis=-1, keepdims=True, dtype=jnp.uint32)
    before = lax.population_count(words & (bit - 1)).astype(jnp.int32)
    if size > bits:
        per_word = lax.population_count(words).astype(jnp.int32)
        before += jnp.cumsum(per_word, axis=-2) - per_word
    return before.reshape(*batch, -1)[..., :size]


def true_positions(flags: Array) -> tuple[Array, Array]:
    """The positions of the set flags in order, then the others, and how many are set."""
    positions = arange(len(flags))
    places = running_count(flags) + ~flags * (len(flags) - 1 - positions)
    return put_at(jnp.zeros_like(positions), places, positions), jnp.sum(flags, dtype=jnp.int32)


def ceil_divide(count: Any, size: int) -> Any:
    """For counts from 0. `lax.div` spares the kernels that `//` needs for negative ones."""
    if isinstance(count, Array):
        return lax.div(count + (size - 1), jnp.asarray(size, count.dtype))
    return (count + size - 1) // size


def round_up(size: int, steps_per_doubling: int = 1) -> int:
    """The next of a few standard sizes, so that similar shapes share a compiled program."""
    step = max((1 << max(size - 1, 0).bit_length()) // (2 * steps_per_doubling), 1)
    return max(ceil_divide(size, step) * step, 1)


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal parts of `count` that have at most `most` each."""
    return ceil_divide(count, ceil_divide(count, most))


def pad_rows(values: Array, multiple: int, **how: Any) -> Array:
    """`jnp.pad` along the first axis, up to a `multiple`."""
    return jnp.pad(values, [(0, -len(values) % multiple)] + [(0, 0)] * (values.ndim - 1), **how)
