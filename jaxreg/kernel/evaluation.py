"""Evaluate a smoother in one program, which is what `jit`, `grad`, a GPU and split rows need."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxreg._numerics import tiles as tile_sizes
from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.indexing import ceil_divide, even_share, pad_rows, round_up, take
from jaxreg._numerics.loops import in_any_lane
from jaxreg.kernel import alone, together
from jaxreg.kernel.local import KEPT, N_RESULTS, Block, Local, Smoother, as_local, pull_in
from jaxreg.kernel.neighbours import squared_radii
from jaxreg.kernel.sparse_sums import sum_over
from jaxreg.kernel.table import tile_scale, with_longer_tiles


@partial(compiled, static="with_variance", options=ONE_CORE, brief=0)
def in_one_program(
    smoother: Smoother, queries: Array, own: Any, with_variance: bool = False
) -> Local:
    """Queries should be in spatial order. Those that are not finite are skipped, and give NaN.

    `own` is None, or the `Copies` that each query leaves out.
    """
    (n, p), is_real = queries.shape, jnp.isfinite(queries).all(axis=1)
    if n and alone.suits_every_query(smoother, n):
        # A row stands in for the other queries, since a user's metric may not take zeros.
        points = jnp.where(is_real, queries.T, lax.stop_gradient(smoother.table.X[0, :, :1]))
        block = _block(smoother, points, own, is_real)
        return as_local(smoother, alone.fit(smoother, block, with_variance), is_real)

    n_lanes, size, n_tiles = _step_shape(smoother, n)
    smoother = replace(smoother, table=with_longer_tiles(smoother.table, n_tiles))
    shape = (size,) if n_lanes == 1 else (n_lanes, size)
    steps = jax.tree.map(
        lambda a: pad_rows(a, n_lanes * size).reshape(-1, *shape, *a.shape[1:]),
        [jnp.where(is_real[:, None], queries, 0), own, is_real],
    )
    of_block = partial(_fit_block, smoother, with_variance=with_variance)

    @partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names(KEPT))
    def of_step(step: list[Array]) -> Array:
        return lax.cond(
            in_any_lane(step[2]),
            lambda: (of_block if n_lanes == 1 else jax.vmap(of_block, out_axes=1))(*step),
            lambda: jnp.zeros((N_RESULTS + p, *shape), queries.dtype),
        )

    found = lax.map(of_step, steps).swapaxes(0, 1).reshape(N_RESULTS + p, -1)[:, :n]
    return as_local(smoother, found, is_real)


def block_size(smoother: Smoother, n_queries: int) -> int:
    """How many queries share a centre."""
    scale = tile_scale(smoother.table.length)
    return min(tile_sizes.for_backend().kernel_queries * scale, round_up(n_queries))


def _step_shape(smoother: Smoother, n_queries: int) -> tuple[int, int, int]:
    """How many blocks a step takes side by side, their size, and how many tiles each weighs."""
    (n_tiles, _, tile_rows), size = smoother.table.X.shape, block_size(smoother, n_queries)
    per_row = max(size, smoother.n_terms**2)
    affordable = max(tile_sizes.for_backend().kernel_pairs // (tile_rows * per_row), 1)
    n_lanes = even_share(max(ceil_divide(n_queries, size), 1), affordable)
    return n_lanes, size, even_share(n_tiles, affordable // n_lanes)


def _block(smoother: Smoother, points: Array, own: Any, is_real: Array) -> Block:
    table, window = smoother.table, smoother.window
    pulled_in = pull_in(table, window, points)
    radii = squared_radii(table, window, pulled_in, is_real * (0 if own is None else own.n_copies))
    return Block(points, pulled_in, checkpoint_name(radii, KEPT), own)


def _fit_block(
    smoother: Smoother, queries: Array, own: Any, is_real: Array, with_variance: bool
) -> Array:
    points = jnp.where(is_real[:, None], queries, take(queries, jnp.argmax(is_real))).T
    block = _block(smoother, points, own, is_real)
    found, is_sound = together.fit(smoother, block, with_variance)
    again = is_real & ~is_sound

    def with_the_rest() -> Array:
        each = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0)[..., None], block)
        items = each, jnp.eye(len(again), dtype=points.dtype)
        rest = sum_over(partial(_fit_alone, with_variance), items, smoother, again)
        return jnp.where(again, rest, found)

    return lax.cond(in_any_lane(again), with_the_rest, lambda: found)


def _fit_alone(with_variance: bool, item: tuple[Block, Array], smoother: Smoother) -> Array:
    block, one_hot = item
    return alone.fit(smoother, block, with_variance) * one_hot
