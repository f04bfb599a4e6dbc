"""How much work each backend takes per loop step. Results do not depend on these sizes."""

from dataclasses import dataclass

import jax


@dataclass(frozen=True)
class Tiles:
    histogram_cells: int  # histogram cells held at once
    table_values: int  # values of X read per step
    rows: int  # rows moved or routed per step
    nodes: int  # node records updated per step
    tree_values: int  # values of X, over all the trees that grow side by side
    matrix_values: int  # values of X multiplied per step
    host_values: int  # values of X that a thread hands over at once
    kernel_rows: int  # training rows in a tile, which is weighed or skipped whole
    kernel_queries: int  # queries in a block, which share a centre
    kernel_pairs: int  # rows times queries per step, if that is more than one tile and block
    kernel_slab: int  # queries that a thread or a device hands over at once
    curve_values: int  # derivatives held for the curves that are fitted side by side
    curve_tiles: int  # such batches in one call
    is_parallel: bool  # whether a step is dear however little it does, so no loop may be scalar


# A CPU wants its working set in cache. A GPU wants few, wide launches.
CPU = Tiles(
    histogram_cells=1 << 15,
    table_values=1 << 13,
    rows=1 << 9,
    nodes=1 << 6,
    tree_values=0,
    matrix_values=1 << 16,
    host_values=1 << 16,
    kernel_rows=1 << 7,
    kernel_queries=1 << 6,
    kernel_pairs=0,
    kernel_slab=1 << 10,
    curve_values=1 << 13,
    curve_tiles=32,
    is_parallel=False,
)
GPU = Tiles(
    histogram_cells=1 << 22,
    table_values=1 << 23,
    rows=1 << 20,
    nodes=1 << 16,
    tree_values=1 << 28,
    matrix_values=1 << 26,
    host_values=1 << 21,
    kernel_rows=1 << 10,
    kernel_queries=1 << 7,
    kernel_pairs=1 << 26,
    kernel_slab=1 << 16,
    curve_values=1 << 25,
    curve_tiles=1,
    is_parallel=True,
)


_BYTES_PER_TREE_VALUE = 160  # with gaps and levels, and room to spare
_VALUES_PER_ROW = 3  # The nodes and the rows' own arrays take as much as this many columns.


def trees_at_once(n_rows: int, n_columns: int) -> int:
    """How many trees have room side by side, if each sorts `n_columns` of a table. It may be 0."""
    most = for_backend().tree_values
    if most and (memory := jax.local_devices()[0].memory_stats()):
        most = min(most, memory.get("bytes_limit", 1 << 62) // _BYTES_PER_TREE_VALUE)
    return most // (max(n_rows, 1) * (n_columns + _VALUES_PER_ROW))


def for_backend() -> Tiles:
    return CPU if jax.default_backend() == "cpu" else GPU
