"""What the queue schedule hands to its searches."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.indexing import take
from jaxreg.tree.grow.problem import Problem
from jaxreg.tree.slices import Chunks, Slices


class Batch(NamedTuple):
    """Nodes that are searched together."""

    rows: Array
    nodes: Slices
    paired: Array  # whether a node's neighbour is its sibling and their parent's sums were kept


class Workspace(NamedTuple):
    """What the searches of one round write."""

    divided: Array  # the rows, as the next round reads them
    kept: Any  # histograms for `subtraction`, if it is used


def origins(problem: Problem, rows: Array, nodes: Slices) -> Array:
    """The y of each node's first row."""
    own = take(problem.target, take(rows, nodes.start)).imag
    return problem.peers.first(own, nodes.count > 0)


def residuals(problem: Problem, chunks: Chunks, origin: Array) -> tuple[Array, Array]:
    """Each entry's weight, 0 if it is spare, and its y less its chunk's `origin`."""
    target = take(problem.target, chunks.rows)
    return jnp.where(chunks.live, target.real, 0), target.imag - origin[:, None]
