"""Read nodes' rows. Each node owns a slice of one array of row numbers."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.indexing import arange, ceil_divide, take
from jaxreg._numerics.loops import for_each_tile

State = TypeVar("State")
CHUNK = 32


class Slices(NamedTuple):
    """A batch of nodes. A spare slot has no rows."""

    start: Array
    count: Array  # type: ignore[assignment]


class Chunks(NamedTuple):
    """Equal runs of rows, each within one node. Spare entries repeat a row of their node."""

    slot: Array  # (chunks,) the node's place in its batch
    done: Array  # (chunks,) the node's rows in earlier chunks
    offset: Array  # (chunks, size) each entry's place in its node
    rows: Array  # (chunks, size)
    live: Array  # (chunks, size)


def _read(rows: Array, nodes: Slices, slot: Array, done: Array, live: Array) -> Chunks:
    offset = jnp.where(live, done[:, None] + arange(live.shape[1]), 0)
    return Chunks(slot, done, offset, take(rows, take(nodes.start, slot)[:, None] + offset), live)


def whole_nodes(rows: Array, nodes: Slices, size: int) -> Chunks:
    """One chunk for each node, of which none has more than `size` rows."""
    slot = arange(len(nodes.start))
    return _read(rows, nodes, slot, jnp.zeros_like(slot), arange(size) < nodes.count[:, None])


def for_each_chunk(
    rows: Array,
    nodes: Slices,
    rows_per_step: int,
    step: Callable[[Chunks, State], State],
    state: State,
) -> State:
    """Fold `step` over all rows of a batch of nodes, in order."""
    n_chunks = ceil_divide(nodes.count, CHUNK)
    ends = jnp.cumsum(n_chunks, dtype=jnp.int32)
    starts = ends - n_chunks
    method = "compare_all" if len(ends) <= 64 else "scan_unrolled"

    def read_and_step(chunk: Array, live: Array, state: State) -> State:
        slot = jnp.searchsorted(ends, chunk, side="right", method=method).astype(jnp.int32)
        done = (chunk - take(starts, slot)) * CHUNK
        size = jnp.where(live, take(nodes.count, slot) - done, 0)
        return step(_read(rows, nodes, slot, done, arange(CHUNK) < size[:, None]), state)

    most_chunks = len(rows) // CHUNK + len(ends)
    chunks_per_step = min(max(rows_per_step // CHUNK, 1), most_chunks)
    return for_each_tile(ends[-1], chunks_per_step, read_and_step, state)
