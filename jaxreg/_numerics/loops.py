"""Loops over pieces of work."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.indexing import arange, ceil_divide, even_share
from jaxreg._numerics.inputs import is_traced

State = TypeVar("State")
Function = TypeVar("Function", bound=Callable[..., Any])


def for_each_tile(
    count: Array, size: int, step: Callable[[Array, Array, State], State], state: State
) -> State:
    """Fold `step(index, live, state)` over `range(count)`, `size` indices at a time.

    `count` may be traced. Spare indices in the last tile are 0 and are not `live`.
    """

    def body(tile: Array, state: State) -> State:
        index = tile * size + arange(size)
        live = index < count
        return step(jnp.where(live, index, 0), live, state)

    return lax.fori_loop(jnp.int32(0), ceil_divide(count, size).astype(jnp.int32), body, state)


def repeat(
    condition: Callable[[State], Any], step: Callable[[State], State], state: State, reads: Any
) -> State:
    """A while loop. Unless it or what it `reads` is traced, it runs on the host, for Ctrl-C."""
    if is_traced(state, reads):
        return lax.while_loop(condition, step, state)
    while condition(state):
        state = jax.block_until_ready(step(state))
    return state


@jax.custom_batching.custom_vmap
def in_any_lane(flags: Array) -> Array:
    """`flags.any()` over the lanes of `vmap` too, so that a `cond` on it stays a branch."""
    return flags.any()


in_any_lane.def_vmap(lambda size, batched, flags: (in_any_lane(flags), False))


def map_blocks(function: Callable[[Array], Array], n_rows: int, size: int) -> Array:
    """`function(row_indices)` for all rows, in blocks of `size` that bound its memory."""
    if n_rows <= size:
        return function(arange(n_rows))
    starts = arange(ceil_divide(n_rows, size)) * size
    blocks = lax.map(lambda start: function(jnp.minimum(start + arange(size), n_rows - 1)), starts)
    return blocks.reshape(-1, *blocks.shape[2:])[:n_rows]


def map_in_batches(function: Callable[[Any], Any], items: Any, most: int) -> Any:
    """`lax.map` that takes up to `most` items side by side, and compiles one size of batch."""
    count = len(jax.tree.leaves(items)[0])
    size = even_share(count, max(most, 1))
    if size == 1:
        return lax.map(function, items)
    if size == count:
        return jax.vmap(function)(items)
    index = jnp.minimum(arange(count + -count % size), count - 1).reshape(-1, size)
    batches = lax.map(jax.vmap(function), jax.tree.map(lambda a: a[index], items))
    return jax.tree.map(lambda a: a.reshape(index.size, *a.shape[2:])[:count], batches)


def discrete(function: Function) -> Function:
    """Mark a search: it has no gradient, and `vmap` runs it for one problem at a time.

    A batched `while_loop` would copy all of its state at every step. Keyword arguments are
    static.
    """

    @wraps(function)
    def search(*arrays: Any, **static: Any) -> Any:
        unbatched = jax.custom_batching.sequential_vmap(partial(function, **static))
        return unbatched(*lax.stop_gradient(arrays))

    return cast(Function, search)
