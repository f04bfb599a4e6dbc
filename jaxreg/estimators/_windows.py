"""Let a compiled program read several chunks of a NumPy table where they lie.

JAX copies an array unless it starts at an aligned address, which a table's rows seldom do. So the
program gets the flat memory from the aligned address before them, and skips the surplus itself.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.chunks import merge_each
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.host_memory import ALIGNMENT, aligned_copy, misalignment
from jaxreg.linear.rows import Chunk

CHUNKS = 8
_SURPLUS = ALIGNMENT // 8  # values


class Window(NamedTuple):
    memory: Any
    skip: Any
    n_chunks: Any
    Y: Any  # (CHUNKS, rows, targets)
    weights: Any

    def chunk(self, number: Any) -> Chunk:
        size = self.weights.shape[1]
        n_columns = (len(self.memory) - _SURPLUS) // (CHUNKS * size)
        start = self.skip + number * size * n_columns
        X = lax.dynamic_slice_in_dim(self.memory, start, size * n_columns).reshape(size, n_columns)
        return Chunk(X, self.Y[number], self.weights[number])


def window_on(table: Chunk, starts: range) -> Window | None:
    """The chunks at `starts`, or None if they must be copied."""
    X, size = table.X, starts.step
    if (
        X.dtype != np.float64
        or not (X.flags.c_contiguous and X.flags.aligned)
        or jax.default_backend() != "cpu"
    ):
        return None
    first, end = starts.start * X.shape[1], (starts[-1] + size) * X.shape[1]
    memory, length = X.reshape(-1), CHUNKS * size * X.shape[1] + _SURPLUS
    begin = min(first, X.size - length)
    if begin < _SURPLUS or end > X.size - _SURPLUS:
        return None
    begin -= misalignment(memory[begin:]) // X.itemsize
    Y, weights = (
        aligned_copy(a[starts.start : starts[-1] + size], CHUNKS * size).reshape(
            CHUNKS, size, *a.shape[1:]
        )
        for a in table[1:]
    )
    return Window(memory[begin : begin + length], first - begin, len(starts), Y, weights)


@partial(compiled, static=("function", "merge"))
def reduce_window(
    window: Window, arguments: Any, function: Callable[..., Any], merge: Callable[..., Any]
) -> Any:
    return merge_each(lambda k: function(window.chunk(k), *arguments), merge, window.n_chunks)


@partial(compiled, static="function")
def map_window(window: Window, arguments: Any, function: Callable[..., Array]) -> Array:
    """The results of the first `n_chunks` chunks, stacked, and then zeros."""

    def of_chunk(number: Any) -> Array:
        return function(window.chunk(number), *arguments)

    like = jax.eval_shape(of_chunk, 0)
    nothing = jnp.zeros((CHUNKS, *like.shape), like.dtype)
    return lax.fori_loop(0, window.n_chunks, lambda k, all_: all_.at[k].set(of_chunk(k)), nothing)
