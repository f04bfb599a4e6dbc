"""Sums over the few tiles that matter, with gradients in bounded memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxreg._numerics.indexing import arange, true_positions
from jaxreg._numerics.loops import in_any_lane

Term = Callable[[Any, Any], Any]
_MOST_SORTED = 32


def fold_over(tiles: Any, needed: Array, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """Fold `step(state, tile)` over the `needed` entries of stacked `tiles`."""
    order, count = _positions(needed)

    def visit(number: Array, state: Any) -> Any:
        place = _entry(order, number)
        return step(state, jax.tree.map(lambda a: _entry(a, place), tiles))

    return lax.fori_loop(jnp.int32(0), count, visit, state)


def _positions(flags: Array) -> tuple[Array, Array]:
    """As `true_positions`. Sorting a few takes as long, and compiles to far fewer kernels."""
    if len(flags) > _MOST_SORTED:
        return true_positions(flags)
    keys = jnp.where(flags, arange(len(flags)), len(flags) - 1)
    return lax.sort(keys, is_stable=False), flags.sum(dtype=jnp.int32)


def _entry(values: Array, number: Array) -> Array:
    return lax.dynamic_index_in_dim(values, number, 0, False, allow_negative_indices=False)


def sum_over(term: Term, tiles: Any, shared: Any, needed: Array, may_matter: Any = False) -> Array:
    """The sum of `term(tile, shared)` over the `needed` tiles. `term` must close over no array.

    Tiles that `may_matter` add 0, but perhaps not to the gradient.
    """
    return _sum_over(term, (tiles, shared), needed, needed | may_matter)


def _nothing(term: Term, tiles: Any, shared: Any) -> Array:
    like = jax.eval_shape(lambda: term(jax.tree.map(lambda a: a[0], tiles), shared))
    return jnp.zeros(like.shape, like.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_over(term: Term, inputs: tuple[Any, Any], needed: Array, _: Array) -> Array:
    tiles, shared = inputs
    return fold_over(
        tiles, needed, lambda total, tile: total + term(tile, shared), _nothing(term, *inputs)
    )


@partial(_sum_over.defjvp, symbolic_zeros=True)
def _by_scan(term: Term, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    """A loop of traced length has no reverse mode, so this one passes every tile."""
    inputs, _, needed = primals
    nothing = _nothing(term, *inputs)

    @jax.checkpoint
    def of_tile(tile: Any, is_needed: Array, shared: Any) -> Array:
        return lax.cond(
            in_any_lane(is_needed),
            lambda: jnp.where(is_needed, term(tile, shared), 0),
            lambda: nothing,
        )

    leaves, structure = jax.tree.flatten(inputs)
    slopes = dict(enumerate(jax.tree.leaves(tangents[0])))
    slopes = {k: slope for k, slope in slopes.items() if not isinstance(slope, SymbolicZero)}

    def total(moving: dict[int, Array]) -> Array:
        tiles, shared = jax.tree.unflatten(structure, (dict(enumerate(leaves)) | moving).values())
        return lax.scan(
            lambda total, item: (total + of_tile(*item, shared), None), nothing, (tiles, needed)
        )[0]

    return jax.jvp(total, ({k: leaves[k] for k in slopes},), (slopes,))
