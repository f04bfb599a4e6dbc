"""Minimise a sum of hinges plus a ridge penalty, by Mehrotra's predictor-corrector method.

A hinge of weight c costs c * max(tilt * r, (tilt - 1) * r) for its residual r = corner - a'z.
Each row has one or more, and so has each coefficient, for its L1 penalty and its bounds.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.algebra import (
    cholesky_solve,
    cholesky_with_diagonal,
    cross_products,
    diagonal_of,
    dot,
)
from jaxreg._numerics.chunks import added, reduce_chunks
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.sharding import SPLIT, SPLIT_LAST, WHOLE, Peers, mesh_of, on_shards

# Steps go nearly to the boundary. A fit that drags on has come too near it, and keeps further off.
_STEP_BACK, _LATE_STEP_BACK, _LATE = 0.9995, 0.9, 40
# Among many rows, one always cuts the trial step short. Mehrotra's rule would then only re-centre,
# for hundreds of steps at an extreme quantile. So each step aims at no more than this of the gap.
_MOST_CENTRING = 0.1


class Hinges(NamedTuple):
    """(hinges per item, items) arrays."""

    corner: Array
    weight: Array
    tilt: Array

    @property
    def balance(self) -> Array:
        """1 at the median and for a one-sided hinge. It is small at an extreme quantile, as is the
        objective."""
        product = 4 * self.tilt * (1 - self.tilt)
        return jnp.where(product > 0, product, 1)

    def for_rows(self, target: Array, share: Array) -> "Hinges":
        """From those of one row with target 0 and weight 1."""
        return Hinges(*jnp.broadcast_arrays(target + self.corner, share * self.weight, self.tilt))


class Program(NamedTuple):
    design: Array  # (rows, unknowns)
    on_rows: Hinges
    on_unknowns: Hinges
    l2: Array
    pull: Array  # a linear term, -pull' z


class Point(NamedTuple):
    """The unknowns, with two positive values of each kind for every hinge."""

    z: Array
    parts: Array  # (2, hinges), with r = parts[0] - parts[1]
    slacks: Array  # (2, hinges), which sum to 1. The slope in r is c * (tilt - slacks[0]).


class Solution(NamedTuple):
    z: Array
    at_corner: Array  # for each hinge on the unknowns
    n_iter: Array
    converged: Array


def loss_hinges(hinges: list[tuple[Any, Any, Any]], unit: Array) -> Hinges:
    """A piecewise-linear loss's, for residuals in this `unit`."""
    corner, above, below = (
        jnp.array(values, unit.dtype)[:, None] for values in zip(*hinges, strict=True)
    )
    return Hinges(-corner / unit, above + below, above / (above + below))


def penalty_hinges(penalty: Penalty, steepest_loss: Array) -> Hinges:
    """The L1 penalty, and the bounds as hinges steeper than anything that could cross them."""
    # Columns have unit size, so the loss's slope in any coefficient is at most its own steepest.
    l1 = jnp.minimum(penalty.l1, 4 * steepest_loss)
    corners = [jnp.zeros_like(l1), *(jnp.nan_to_num(b, posinf=0, neginf=0) for b in penalty[2:])]
    inward = jnp.abs(jnp.clip(corners[0], penalty.lower, penalty.upper))
    wall = 2 * (steepest_loss + l1 + penalty.l2 * inward)
    weights = [2 * l1, *(wall * jnp.isfinite(bound) for bound in penalty[2:])]
    return Hinges(
        jnp.stack(corners), jnp.stack(weights), jnp.array([[0.5], [1], [0]], l1.dtype) + corners[0]
    )


def onto_corners(coef: Array, at_corner: Array, penalty: Penalty) -> Array:
    """Make exact the corners of `penalty_hinges` that hold at a solution."""
    for holds, value in zip(at_corner, (0, penalty.lower, penalty.upper), strict=True):
        coef = jnp.where(holds, value, coef)
    return jnp.clip(coef, penalty.lower, penalty.upper)


def minimise(program: Program, start: Array, max_iter: Any) -> Solution:
    """Rows that are split over devices stay there."""
    placement = Program(SPLIT, SPLIT_LAST, WHOLE, WHOLE, WHOLE), WHOLE, WHOLE
    mesh = mesh_of(program.design)
    run = on_shards(partial(_minimise, Peers.over(mesh)), mesh, placement, WHOLE)
    return run(program, start, max_iter)


def _minimise(peers: Peers, program: Program, start: Array, max_iter: Any) -> Solution:
    design, on_rows, on_unknowns, l2, pull = program
    # Every shard has the hinges on the unknowns, with an equal share of their weight.
    on_unknowns = on_unknowns._replace(weight=on_unknowns.weight / peers.size)
    corner, weight, tilt = (
        jnp.concatenate([a.ravel(), b.ravel()]) for a, b in zip(on_rows, on_unknowns, strict=True)
    )
    n_on_rows, tolerance = on_rows.corner.size, sum_tolerance(start.dtype)
    live, total = weight > 0, peers.sum(jnp.sum(on_rows.weight * on_rows.balance))

    sides = np.array([[1], [-1]], start.dtype)

    def fitted(z: Array) -> Array:
        return jnp.concatenate(
            [jnp.tile(dot(design, z), len(on_rows.corner)), jnp.tile(z, len(on_unknowns.corner))]
        )

    def by_item(values: Array) -> tuple[Array, Array]:
        parts = (
            values[:n_on_rows].reshape(on_rows.corner.shape),
            values[n_on_rows:].reshape(on_unknowns.corner.shape),
        )
        return sum(parts[0][1:], parts[0][0]), parts[1].sum(axis=0)

    def transposed(values: Array) -> Array:
        for_rows, for_unknowns = by_item(values)
        return peers.sum(dot(for_rows, design) + for_unknowns)

    def gap_at(point: Point) -> Array:
        return peers.sum(jnp.sum(weight * _added(point.parts * point.slacks)))

    def iterate(state: tuple[Point, Array, Array, Array]) -> tuple[Point, Array, Array, Array]:
        point, n_iter, infeasible, gap = state
        z, parts, slacks = point
        back = jnp.where(n_iter < _LATE, _STEP_BACK, _LATE_STEP_BACK)
        ease = 1 / _added(parts / slacks)
        for_rows, for_unknowns = by_item(weight * ease)
        hessian = reduce_chunks(_products, added, (design, for_rows), len(z))
        hessian, for_unknowns = peers.sum((hessian, for_unknowns))
        diagonal = diagonal_of(hessian) + for_unknowns + l2
        jitter = 16 * jnp.finfo(z.dtype).eps * len(z) * diagonal + (diagonal == 0)
        lower = cholesky_with_diagonal(hessian, diagonal + jitter)

        def direction(goals: Any) -> Point:
            """Newton's step towards parts * slacks = goals."""
            drive = _added(sides * (parts - goals / slacks))
            dz = cholesky_solve(
                lower, transposed(weight * (tilt - slacks[0] + ease * drive)) + pull - l2 * z
            )
            turns = sides * (ease * (drive - fitted(dz)))
            return Point(dz, ((goals + parts * turns) / slacks - parts) * live, -turns * live)

        def moved(step: Point) -> tuple[Point, Array]:
            shrinkage = jnp.stack([jnp.max(-step.parts / parts), jnp.max(-step.slacks / slacks)])
            lengths = back / jnp.maximum(peers.max(shrinkage), back)
            primal, dual = jnp.where(l2.any(), lengths.min(), lengths)
            return jax.tree.map(
                lambda a, t, d: a + t * d, point, Point(primal, primal, dual), step
            ), dual

        affine = direction(0)
        centring = jnp.minimum((gap_at(moved(affine)[0]) / gap) ** 3, _MOST_CENTRING)
        goal = centring * gap / (2 * peers.sum(weight.sum()))
        new, length = moved(direction(goal - affine.parts * affine.slacks))
        return new, n_iter + 1, infeasible * (1 - length), gap_at(new)

    def is_done(state: tuple[Point, Array, Array, Array]) -> Array:
        # Measured against a typical residual, which the caller has scaled to about 1.
        return (state[3] <= tolerance * total) & (state[2] <= tolerance)

    slack = jnp.clip(tilt, 0.02, 0.98)
    parts = jnp.maximum(sides * (corner - fitted(start)), 0) + 0.5
    point = Point(start, parts, jnp.where(sides > 0, slack, 1 - slack))
    state = lax.while_loop(
        lambda s: ~is_done(s) & (s[1] < max_iter) & jnp.isfinite(s[0].z).all(),
        iterate,
        (point, jnp.int32(0), jnp.ones((), start.dtype), gap_at(point)),
    )
    (z, parts, slacks), n_iter = state[:2]
    # At the optimum, either a residual or one of its two slacks vanishes.
    holds = live & (_added(parts) < jnp.minimum(*slacks) * tolerance**0.25)
    return Solution(z, holds[n_on_rows:].reshape(on_unknowns.corner.shape), n_iter, is_done(state))


def _added(pair: Array) -> Array:
    return pair[0] + pair[1]


def _products(design: Array, weights: Array) -> Array:
    return cross_products(design * jnp.sqrt(weights)[:, None])
