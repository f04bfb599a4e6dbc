"""A fitted tree."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.compiling import TREES, compiled
from jaxreg._numerics.indexing import arange, put_where, take
from jaxreg._numerics.inputs import as_model_input
from jaxreg._numerics.records import Record
from jaxreg._numerics.segments import running_sums
from jaxreg.tree import pruning
from jaxreg.tree.routing import Router
from jaxreg.tree.sweeps import Shape

NO_LIMIT = 2**31 - 1


class Nodes(NamedTuple):
    """Statistics of the training rows, one entry per node and 0 in spare entries."""

    parent: Array
    depth: Array
    start: Array  # the rows to the node's left
    count: Array  # type: ignore[assignment]  # its rows of positive weight
    weight: Array
    sse: Array
    gain: Array  # the fall in SSE from its split, as a share of the root's SSE


class Tree(Record):
    """A regression tree as tables. Node 0 is the root, and the first `n_nodes` rows are in use."""

    router: Router
    nodes: Nodes
    n_nodes: Array
    cp: Array
    status: Array

    @property
    def shape(self) -> Shape:
        return Shape(self.router.child, self.nodes.parent, self.nodes.depth, self.n_nodes)

    @property
    def mean(self) -> Array:
        """Each node's weighted mean of y."""
        assert self.router.value is not None
        return self.router.value

    @property
    def n_leaves(self) -> Array:
        return (self.n_nodes + 1) // 2

    @property
    def gains(self) -> Array:
        """The share of the root's SSE that the splits on each column remove."""
        total = jnp.zeros(len(self.router.n_levels), self.nodes.gain.dtype)
        return total.at[self.router.feature].add(self.nodes.gain)

    def apply(self, X: Any, where: Array | None = None) -> Array:
        """The node in which each row ends: a leaf, unless a gap stops it earlier."""
        return _apply(self.router, as_model_input(X), where)

    def predict(self, X: Any, where: Array | None = None) -> Array:
        """The mean of each row's node. A boolean `where` skips rows, which get the root's."""
        return take(jnp.asarray(self.mean), self.apply(X, where))

    def prune(self, cp: Any, *, min_samples_split: Any = 0, max_depth: Any = None) -> "Tree":
        """The subtree that minimises SSE + cp * (root SSE) * leaves within the given limits."""
        # Without what describes the columns, trees on any table share a program.
        names: dict[str, Any] = {"level_rank": None, "first_level": None, "n_levels": ()}
        bare = replace(self, router=replace(self.router, **names))
        pruned = _prune(bare, cp, min_samples_split, NO_LIMIT if max_depth is None else max_depth)
        of_columns = {name: getattr(self.router, name) for name in names}
        return replace(pruned, router=replace(pruned.router, **of_columns))

    def map_nodes(self, function: Callable[[Any], Any]) -> "Tree":
        """Apply `function` to every table that has one row per node."""
        return replace(
            self, router=self.router.map_nodes(function), nodes=jax.tree.map(function, self.nodes)
        )


_apply = compiled(Router.apply, options=TREES, brief=1 << 16)


@partial(compiled, options=TREES, brief=1 << 13)
def _prune(tree: Tree, cp: Array, min_split: Array, max_depth: Array) -> Tree:
    cp = jnp.maximum(jnp.asarray(cp, tree.cp.dtype), tree.cp)
    shape = pruning.truncated(tree.shape, tree.nodes.count, min_split, max_depth)
    is_split = pruning.surviving_splits(shape, tree.nodes.gain, cp)
    node = arange(len(is_split))
    kept = (node == 0) | (take(is_split, shape.parent) & (node < tree.n_nodes))
    n_upto = running_sums(kept.astype(jnp.int32)[:, None], 0 * node)[:, 0]
    new_number, n_nodes = n_upto - 1, n_upto[-1]
    links = tree.router.links.at[:, 0].set(is_split * take(new_number, shape.child))
    nodes = tree.nodes._replace(
        parent=take(new_number, shape.parent), gain=tree.nodes.gain * is_split
    )
    old_number = put_where(node, new_number, node, kept)

    def compacted(table: Array) -> Array:
        return jnp.where(node < n_nodes, take(table, old_number).T, jnp.zeros((), table.dtype)).T

    tree = Tree(replace(tree.router, links=links), nodes, n_nodes, cp, tree.status)
    return tree.map_nodes(compacted)
