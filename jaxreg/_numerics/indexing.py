"""Gathers, scatters and running counts in the forms that XLA compiles well."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

_WORD_BITS = 32


def arange(size: int) -> Array:
    """int32 indices, whether or not 64-bit mode is on."""
    return lax.iota(jnp.int32, size)


def take(values: Array, index: Any) -> Array:
    """`values[index]` for indices known to be in range."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(values: Array, index: Any, updates: Array) -> Array:
    """`values[index] += updates` for indices known to be in range."""
    return values.at[index].add(updates, mode="promise_in_bounds", wrap_negative_indices=False)


def put_where(values: Array, index: Array, updates: Array, mask: Array) -> Array:
    """`values[index] = updates` where `mask` holds."""
    index = jnp.where(mask, index, len(values))
    return values.at[index].set(updates, mode="drop", wrap_negative_indices=False)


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
    """The positions of the set flags in order, then zeros, and how many are set."""
    positions = arange(len(flags))
    packed = put_where(jnp.zeros_like(positions), running_count(flags), positions, flags)
    return packed, jnp.sum(flags, dtype=jnp.int32)


def ceil_divide(count: Any, size: int) -> Any:
    return (count + size - 1) // size


def round_up(size: int, steps_per_doubling: int = 1) -> int:
    """The next of a few standard sizes, so that similar shapes share a compiled program."""
    step = max((1 << max(size - 1, 0).bit_length()) // (2 * steps_per_doubling), 1)
    return max(ceil_divide(size, step) * step, 1)
