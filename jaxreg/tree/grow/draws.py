"""A node's random numbers. They depend on the node alone, and not on when it is split."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.indexing import arange, take
from jaxreg.tree.grow.problem import Problem
from jaxreg.tree.slices import Slices

# Sorting random numbers would cost more than a small node's search, so each node draws its
# columns as a random window of one of many fixed shuffles.
_N_SHUFFLES = 128


def node_seeds(problem: Problem, nodes: Slices) -> Array | None:
    """Random bits for each node, or None if the tree has no seed."""
    if problem.seed is None:
        return None
    return _mix(_mix(problem.seed + _mix(nodes.start)) + nodes.count.astype(jnp.uint32))


def column_bits(seeds: Array, column: Array) -> Array:
    """(nodes, columns) random bits."""
    return _mix(seeds[:, None] + _mix(column))


def drawn_columns(seeds: Array | None, n_columns: int, n_drawn: int) -> Array | None:
    """(nodes, `n_drawn`) distinct columns, or None for all."""
    if seeds is None or n_drawn == n_columns:
        return None
    shuffles, (shuffle, start) = _shuffles(n_columns), _window(seeds, n_columns)
    wrapped = jnp.asarray(np.hstack([shuffles, shuffles[:, :n_drawn]]))
    return take(wrapped, (shuffle, start + arange(n_drawn)))


def only_drawn(problem: Problem, seeds: Array | None, column: Any, merits: Array) -> Array:
    """(nodes, lanes) `merits`, with 0 in each lane whose `column` its node did not draw.

    This draws the same columns as `drawn_columns`, but their number need not be static.
    """
    if seeds is None or problem.n_drawn is None:
        return merits
    n_columns = problem.bins.shape[1]
    places = jnp.asarray(_shuffles(n_columns).argsort().astype(np.int32))
    shuffle, start = _window(seeds, n_columns)
    ahead = take(places[:, column], shuffle[:, 0]) - start
    return jnp.where(ahead + n_columns * (ahead < 0) < problem.n_drawn, merits, 0)


def _shuffles(n_columns: int) -> np.ndarray:
    return np.random.RandomState(0).rand(_N_SHUFFLES, n_columns).argsort().astype(np.int32)


def _window(seeds: Array, n_columns: int) -> tuple[Array, Array]:
    """(nodes, 1) arrays: which shuffle, and where in it the window starts."""
    seeds, n_shuffles = seeds[:, None], np.uint32(_N_SHUFFLES)
    start = lax.rem(lax.div(seeds, n_shuffles), np.uint32(n_columns))
    return lax.rem(seeds, n_shuffles).astype(jnp.int32), start.astype(jnp.int32)


def _mix(bits: Array) -> Array:
    """A multiply-and-shift integer hash."""
    bits = bits.astype(jnp.uint32) + np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
