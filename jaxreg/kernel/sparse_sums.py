"""Sums over the few tiles that matter, with gradients in bounded memory."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.indexing import take, true_positions
from jaxreg._numerics.loops import in_any_lane

Term = Callable[[Any, Any], Any]


def fold_over(tiles: Any, needed: Array, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """Fold `step(state, tile)` over the `needed` entries of stacked `tiles`."""
    order, count = true_positions(needed)

    def visit(number: Array, state: Any) -> Any:
        place = take(order, number)
        return step(
            state, jax.tree.map(lambda a: lax.dynamic_index_in_dim(a, place, 0, False), tiles)
        )

    return lax.fori_loop(jnp.int32(0), count, visit, state)


def sum_over(term: Term, tiles: Any, shared: Any, needed: Array, may_matter: Any = False) -> Array:
    """The sum of `term(tile, shared)` over the `needed` tiles. `term` must close over no array.

    Tiles that `may_matter` add 0, but perhaps not to the gradient.
    """
    return _sum_over((tiles, shared), needed, needed | may_matter, term=term)


def _nothing(term: Term, tiles: Any, shared: Any) -> Array:
    like = jax.eval_shape(lambda: term(jax.tree.map(lambda a: a[0], tiles), shared))
    return jnp.zeros(like.shape, like.dtype)


@eqx.filter_custom_jvp
def _sum_over(inputs: tuple[Any, Any], needed: Array, _: Array, *, term: Term) -> Array:
    tiles, shared = inputs
    return fold_over(
        tiles, needed, lambda total, tile: total + term(tile, shared), _nothing(term, *inputs)
    )


@_sum_over.def_jvp
def _by_scan(primals: tuple[Any, ...], tangents: tuple[Any, ...], *, term: Term) -> Any:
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

    def total(inputs: tuple[Any, Any]) -> Array:
        tiles, shared = inputs
        return lax.scan(
            lambda total, item: (total + of_tile(*item, shared), None), nothing, (tiles, needed)
        )[0]

    value, tangent = eqx.filter_jvp(total, (inputs,), (tangents[0],))
    return value, nothing if tangent is None else tangent
