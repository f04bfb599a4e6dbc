"""Get the larger sibling's histogram as its parent's less the smaller one's.

That spares reading at least half of the rows of every large node.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.indexing import arange, put_where, take
from jaxreg.tree.grow.histograms import Histograms
from jaxreg.tree.grow.problem import Problem
from jaxreg.tree.layout import Layout
from jaxreg.tree.slices import Slices

_FEWEST_KEPT, _MOST_KEPT = 8, 128


class Kept(NamedTuple):
    """The histograms of the last level's large nodes."""

    histograms: Histograms
    magnitude: Array  # (nodes, 2): sums of w and w r^2 that set the size of the rounding errors


def smallest_parent(layout: Layout, n_rows: int) -> int:
    """The rows from which keeping a node's histogram costs less than it saves."""
    return max(4 * layout.n_cells // len(layout.n_levels), n_rows // _MOST_KEPT)


def nothing_kept(problem: Problem) -> Kept | None:
    """Room for the large nodes of one level, or None if the table is too short to gain."""
    layout, n_rows = problem.bins.layout, problem.bins.shape[0]
    n_places = n_rows // smallest_parent(layout, n_rows)
    if n_places < _FEWEST_KEPT:
        return None
    empty = Histograms.zeros(problem, layout, n_places)
    return Kept(empty, jnp.zeros((n_places, 2), empty.origin.dtype))


def fill_by_subtraction(
    fill: Callable[[Slices], Histograms], kept: Kept, nodes: Slices, paired: Array, large: int
) -> tuple[Histograms, Kept]:
    """The histograms of a batch in which `paired` siblings hold slots 2i and 2i + 1.

    Nodes of at least `large` rows are disjoint, so `start // large` gives each its own place.
    """
    slot = arange(len(paired))
    sibling = slot ^ 1
    is_larger = 2 * nodes.count + (slot & 1) > 2 * take(nodes.count, sibling)
    place = jnp.where(paired, take(nodes.start, slot & ~1) // large, 0)
    inherited = take(kept.magnitude, place)
    # A node far smaller than its ancestor in weight or spread would drown in rounding error.
    least = jnp.finfo(inherited.dtype).eps ** 0.25 * inherited

    def derive(filled: Histograms, derived: Array) -> Histograms:
        parent = jax.tree.map(lambda a: take(a, place), kept.histograms)
        smaller = jax.tree.map(lambda a: take(a, sibling), filled).measured_from(parent.origin)
        larger = jax.tree.map(jnp.subtract, parent, smaller)._replace(origin=parent.origin)
        return jax.tree.map(lambda a, b: jnp.where(derived, a.T, b.T).T, larger, filled)

    def attempt(state: tuple[Array, Array, Histograms]) -> tuple[Array, Array, Histograms]:
        derived = state[1]
        filled = fill(Slices(nodes.start, jnp.where(derived, 0, nodes.count)))
        filled = lax.cond(derived.any(), derive, lambda filled, _: filled, filled, derived)
        weight, total, squares = filled.moments.T
        sound = (weight > least[:, 0]) & (squares - total**2 / weight > least[:, 1])
        return jnp.any(derived & ~sound), derived & sound, filled

    blank = jax.tree.map(lambda a: jnp.zeros((len(slot), *a.shape[1:]), a.dtype), kept.histograms)
    start = jnp.bool(True), paired & is_larger, blank
    _, derived, filled = lax.while_loop(lambda state: state[0], attempt, start)

    fresh = Kept(filled, jnp.where(derived[:, None], inherited, filled.moments[:, ::2]))
    is_large = nodes.count >= large
    return filled, jax.tree.map(
        lambda old, new: put_where(old, nodes.start // large, new, is_large), kept, fresh
    )
