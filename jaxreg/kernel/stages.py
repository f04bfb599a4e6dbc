"""Evaluate a smoother in stages, each of which is compiled only if some query needs it.

An eager caller on a CPU can look at one stage's results before it starts the next. The stages find
the radii of windows of neighbours, fit blocks of queries together, and fit the weak ones alone.
Each program takes room for a fixed number of queries and a count, so any number shares it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.indexing import ceil_divide, round_up
from jaxreg.kernel import alone, neighbours, together
from jaxreg.kernel.evaluation import block_size
from jaxreg.kernel.local import N_RESULTS, Block, Smoother
from jaxreg.kernel.neighbours import Window
from jaxreg.kernel.table import Table, with_longer_tiles

_FEW_QUERIES = 8
_MOST_WORK = 1 << 34
_CACHED_VALUES = 1 << 16

stage = partial(compiled, options=ONE_CORE, brief=0)  # Its work is rows times queries.


def for_programs(smoother: Smoother) -> Smoother:
    """Without what evaluation never reads, whose shapes would only tell programs apart."""
    unread: dict[str, Any] = dict.fromkeys(["y", "weights", "order", "copies", "given", "trust"])
    return replace(smoother, table=replace(smoother.table, **unread))


def slab_size(smoother: Smoother) -> int:
    """The most queries in one call. More would keep Ctrl-C waiting, and fewer take more calls."""
    size = tiles.for_backend().kernel_slab
    is_light = not smoother.table.is_short and work(smoother, 4 * size) <= _MOST_WORK
    return 4 * size if is_light else size


def work(smoother: Smoother, n_queries: int) -> int:
    """In multiplications. A row's weight costs about a hundred, before its moments."""
    return n_queries * smoother.table.length * (100 + smoother.n_terms**2)


def in_stages(smoother: Smoother, queries: Block, with_variance: bool) -> np.ndarray:
    """The `packed` results for up to a slab of finite queries, whose radii are still None."""
    table, window, n = smoother.table, smoother.window, queries.points.shape[1]
    # On a long table, a few queries should not wait for a whole block.
    is_few = n <= _FEW_QUERIES and not table.is_short
    room = _FEW_QUERIES if is_few else slab_size(smoother)
    size = block_size(smoother, room)
    queries = filled_up(queries, room)
    if window.n_neighbors is None:
        radii = np.full(room, np.asarray(window.radius) ** 2)
    else:
        points, n_left_out = queries.pulled_in, queries.own.n_copies
        radii = _radii(_for_radii(table), window, points, n_left_out, np.int32(n), size=size)
        smoother = replace(smoother, window=window._replace(n_neighbors=None))
    queries = queries._replace(squared_radius=radii)

    found = _together(smoother, queries, np.int32(n), size=size, with_variance=with_variance)
    found = read(found, n)
    if len(weak := np.flatnonzero(found[-1] == 0)):
        queries = filled_up(jax.tree.map(lambda a: np.asarray(a)[..., weak], queries), room)
        again = _alone(smoother, queries, np.int32(len(weak)), with_variance=with_variance)
        found[:-1, weak] = read(again, len(weak))
    return found[:-1]


def filled_up(queries: Any, room: int) -> Any:
    """With the last query repeated, which keeps the last block's box as small as it was."""
    n = jax.tree.leaves(queries)[0].shape[-1]

    def filled(values: np.ndarray) -> np.ndarray:
        result = np.empty((*values.shape[:-1], room), values.dtype)
        result[..., :n], result[..., n:] = values, values[..., -1:]
        return result

    return jax.tree.map(filled, queries)


def read(found: Array, count: int) -> np.ndarray:
    """A writable copy of the first `count` queries' results."""
    return np.asarray(jax.block_until_ready(found))[:, :count].copy()  # This wait obeys Ctrl-C.


def _for_radii(table: Table) -> Table:
    """Radii depend on neither the degree nor y, so smoothers that differ there share a program."""
    return replace(table, idle=None, condensed=None)  # type: ignore[arg-type]


def _as_one_tile(table: Table) -> Table:
    """Joining the tiles before a loop spares doing so for each block."""
    return with_longer_tiles(table, len(table.X))


def _side_by_side(values_per_query: int) -> int:
    """How many queries' values stay in the cache together."""
    return max(_CACHED_VALUES // round_up(values_per_query), 1)


def by_blocks(
    function: Callable[[Any], Array], queries: Any, count: Array, size: int, n_results: int
) -> Array:
    """(n_results, room) values of `function` on the blocks that hold the first `count` queries."""
    first = jax.tree.leaves(queries)[0]
    along: dict[str, Any] = {"axis": -1, "allow_negative_indices": False}

    def add_block(number: Array, found: Array) -> Array:
        start = number * size
        block = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size, **along), queries)
        return lax.dynamic_update_slice_in_dim(found, function(block), start, **along)

    nothing = jnp.zeros((n_results, first.shape[-1]), first.dtype)
    return lax.fori_loop(np.int32(0), ceil_divide(count, size), add_block, nothing)


@partial(stage, static="size")
def _radii(
    table: Table, window: Window, points: Array, n_left_out: Array, count: Array, size: int
) -> Array:
    def of_block(block: tuple[Array, Array]) -> Array:
        return neighbours.squared_radii(table, window, *block, with_gradient=False)[None]

    if neighbours.is_on_a_line(table, window):  # This takes no pass over the rows.
        return of_block((points, n_left_out))[0]
    if neighbours.can_hold_distances(table):
        table, size = _as_one_tile(table), min(size, _side_by_side(table.length // 2))
    return by_blocks(of_block, (points, n_left_out), count, size, 1)[0]


@partial(stage, static=("size", "with_variance"))
def _together(
    smoother: Smoother, queries: Block, count: Array, size: int, with_variance: bool
) -> Array:
    """The `packed` results, and below them whether each is sound."""

    def of_block(block: Block) -> Array:
        found, is_sound = together.fit(smoother, block, with_variance)
        return jnp.concatenate([found, is_sound[None]], dtype=found.dtype)

    return by_blocks(of_block, queries, count, size, N_RESULTS + len(queries.points) + 1)


@partial(stage, static="with_variance")
def _alone(smoother: Smoother, queries: Block, count: Array, with_variance: bool) -> Array:
    size = 1
    if smoother.table.is_short:
        smoother = replace(smoother, table=_as_one_tile(smoother.table))
        size = block_size(smoother, _side_by_side(smoother.table.length * smoother.n_terms))
    fit = partial(alone.fit, smoother, with_variance=with_variance)
    return by_blocks(fit, queries, count, size, N_RESULTS + len(queries.points))
