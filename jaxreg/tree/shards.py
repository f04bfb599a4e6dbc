"""Grow a tree where its rows are. Each device keeps slices of its own, and histograms travel."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.indexing import arange, put_where, take, true_positions
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, mesh_of, on_shards
from jaxreg.tree import moments, rules
from jaxreg.tree.binning import Binned
from jaxreg.tree.grow import queued
from jaxreg.tree.grow.criterion import NO_CODE
from jaxreg.tree.grow.plan import Plan
from jaxreg.tree.grow.problem import Moments, Problem, Skeleton
from jaxreg.tree.model import Tree
from jaxreg.tree.slices import Slices
from jaxreg.tree.sweeps import Shape


def _placement(bins: Binned) -> Any:
    placement: Any = jax.tree.map(lambda _: WHOLE, bins)
    return replace(placement, X=SPLIT, codes=SPLIT)


def grow(problem: Problem, used: Array, plan: Plan) -> tuple[Skeleton, Moments]:
    """From shards, the skeleton's `rows` have a second column: where each one's leaf starts."""
    peers = problem.peers

    def of_shard(arrays: tuple[Any, ...], used: Array) -> tuple[Skeleton, Moments]:
        problem, (rows, n_used) = Problem._make((*arrays, peers)), true_positions(used)
        skeleton = queued.grow(problem, rows, n_used, plan)
        shape = Shape(skeleton.child, skeleton.parent, skeleton.depth, skeleton.n_nodes)
        own, rows = Slices(skeleton.start, skeleton.count), skeleton.rows
        found = moments.node_moments(shape, own, take(problem.target, rows), peers)
        if not peers.exist:
            return skeleton, found
        start, count, n_left = peers.sum((*own, skeleton.rule.n_left))
        is_leaf = (skeleton.child == 0) & (own.count > 0)
        places = lax.cummax(put_where(jnp.zeros_like(rows), own.start, start, is_leaf))
        rows = jnp.stack([rows, jnp.where(arange(len(rows)) < own.count[0], places, NO_CODE)], 1)
        rule = skeleton.rule._replace(n_left=n_left)
        return skeleton._replace(rows=rows, start=start, count=count, rule=rule), found

    inputs = (_placement(problem.bins), SPLIT, *[WHOLE] * (len(Problem._fields) - 3)), SPLIT
    outputs = Skeleton(SPLIT, *[WHOLE] * (len(Skeleton._fields) - 1)), WHOLE
    run = on_shards(of_shard, mesh_of(problem.bins.codes), inputs, outputs)
    return run(problem[:-1], used)


def complete_rules(
    tree: Tree, bins: Binned, rows: Array, weights: Array, settings: rules.Settings
) -> Tree:
    inputs = WHOLE, _placement(bins), SPLIT, SPLIT
    peers = Peers.over(mesh := mesh_of(bins.codes))
    run = on_shards(
        partial(rules.complete_rules, settings=settings, peers=peers), mesh, inputs, WHOLE
    )
    return run(tree, bins, rows, weights)
