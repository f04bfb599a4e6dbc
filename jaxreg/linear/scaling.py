"""Centre the columns and the targets and scale them to unit size, so that no solver sees units."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.algebra import diagonal_of, dot
from jaxreg._numerics.bookkeeping import bookkeeping, library_of
from jaxreg._numerics.compiling import compiled, materialize
from jaxreg._numerics.penalty import Penalty
from jaxreg._numerics.sharding import mesh_of
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.linear import rows as sums
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Chunk, Frame, Moments, Rows

_ALWAYS_TALL = 256  # columns


class Scaling(NamedTuple):
    """Over the columns of [X Y]: scaled = (measured - centre) * stretch."""

    frame: Frame
    weight: Array
    centre: Array
    stretch: Array  # 0 for a column that is constant
    deviation: Array  # in the data's units
    anchor: Array  # the centre in the data's units, rounded, or 0 without an intercept
    anchor_offset: Array  # the centre less the anchor

    @property
    def spread(self) -> Array:
        """The data's units per scaled unit."""
        return self.frame.unit / (self.stretch + (self.stretch == 0))

    @property
    def noise(self) -> Array:
        """The rounding error in each scaled column, which an offset enlarges."""
        eps = jnp.finfo(self.centre.dtype).eps
        return eps * (1 + abs(self.anchor) / self.spread) * (self.stretch > 0)

    def scaled(self, chunk: Chunk) -> Array:
        return (self.frame.measure(chunk) - self.centre) * self.stretch

    def design(self, chunk: Chunk) -> Array:
        """Scaled rows whose plain products are the weighted mean products."""
        return self.scaled(chunk) * jnp.sqrt(chunk.weights / self.weight)[:, None]

    @bookkeeping
    def scaled_penalty(self, penalty: Penalty, target: Any, standardize: Any) -> Penalty:
        """The penalty on the scaled coefficients of a target, or of each in a column of targets."""
        xp, p = library_of(self.centre), len(penalty.l1)
        x, y = self.spread[:p], self.spread[p + target]
        per_unit = xp.where(standardize, self.deviation[:p], 1) / x
        # Beyond this, a ridge penalty is as good as infinite, and squares would overflow.
        l2 = xp.minimum(penalty.l2 * per_unit * per_unit, np.finfo(x.dtype).max ** 0.4)
        return Penalty(
            penalty.l1 * per_unit / y, l2, penalty.lower * (x / y), penalty.upper * (x / y)
        )

    def status(self, p: int) -> Array:
        xp = library_of(self.centre)
        is_finite = xp.isfinite(self.deviation) & xp.isfinite(self.centre)
        first = xp.where(is_finite, len(is_finite), np.arange(len(is_finite), dtype=np.int32)).min()
        return first_failure(
            flag(first < p, Status.INVALID_X), flag(first < len(is_finite), Status.INVALID_Y)
        )

    def unscaled(self, z: Array, penalty: Penalty, **results: Any) -> LinearFit:
        """The fit with scaled coefficients `z`: one row per target, or many for a single target."""
        p = z.shape[-1]
        ratio = self.spread[:p] / self.spread[p:, None]
        coef = z / ratio
        for bound in (penalty.lower, penalty.upper):
            # Scaling there and back may have moved a coefficient off its bound by rounding.
            is_there = jnp.abs(coef - bound) <= 8 * jnp.finfo(z.dtype).eps * jnp.abs(coef)
            coef = jnp.where(is_there, bound, coef)
        level = self.anchor[p:] + (self.anchor_offset[p:] - dot(coef, self.anchor_offset[:p]))
        setting = flag(~penalty.is_valid(), Status.INVALID_SETTING)
        invalid = materialize(first_failure(self.status(p), setting))
        found = {
            "collinear": jnp.zeros(p, bool),
            "rank": jnp.int32(p),
            "n_iter": jnp.int32(1),
        } | results
        found["status"] = first_failure(invalid, found["status"])
        coef, level = (jnp.where(invalid == Status.OK, a, jnp.nan) for a in (coef, level))
        return LinearFit(coef, level, self.anchor[:p], jnp.ones((), z.dtype), **found)


class Problem(NamedTuple):
    """Scaled least squares, as exactly one of two matrices over the columns of [X Y]."""

    scaling: Scaling
    gram: Array | None  # mean products, for tall data
    design: Array | None  # for wide data

    def products(self, contrast: Array) -> Array:
        """Each column's mean product with a combination of the columns, or with several."""
        if self.gram is not None:
            return dot(contrast, self.gram)
        assert self.design is not None
        return dot(dot(contrast, self.design.T), self.design)


def is_wide(shape: tuple[int, ...]) -> bool:
    return shape[1] > max(shape[0], _ALWAYS_TALL)


def problem_of(rows: Rows, intercept: Any, frame: Frame | None = None) -> Problem:
    frame = rows.frame() if frame is None else frame
    if is_wide(rows.shape):
        return _wide_problem(rows.whole(), frame, intercept)
    return tall_problem(rows.reduce(sums.moments, sums.merged, frame), frame, intercept)


@bookkeeping
def tall_problem(moments: Moments, frame: Frame, intercept: Any) -> Problem:
    scaling = _scaling(moments._replace(cross=diagonal_of(moments.cross)), frame, intercept)
    offset = (moments.mean - scaling.centre) * scaling.stretch
    gram = moments.cross / moments.weight
    gram *= scaling.stretch  # In place, if NumPy runs this.
    gram *= scaling.stretch[:, None]
    gram += offset[:, None] * offset
    return Problem(scaling, gram, None)


@compiled
def _wide_problem(data: Chunk, frame: Frame, intercept: Any) -> Problem:
    """On one CPU, rows go a few at a time, so that the design is the only copy of X."""
    if tiles.for_backend().is_parallel or mesh_of(data.X) is not None:
        scaling = scaling_of(data, frame, intercept)
        return Problem(scaling, None, scaling.design(data))
    size = math.gcd(len(data.weights), 4)
    pieces = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), data)
    nothing = Moments(jnp.zeros_like(data.weights[0]), 0 * frame.unit, 0 * frame.unit)

    def add(total: Moments, piece: Chunk) -> tuple[Moments, None]:
        return sums.merged(total, sums.moments(piece, frame, diagonal=True)), None

    scaling = _scaling(lax.scan(add, nothing, pieces)[0], frame, intercept)
    return Problem(scaling, None, lax.map(scaling.design, pieces).reshape(len(data.weights), -1))


def scaling_of(data: Chunk, frame: Frame, intercept: Any) -> Scaling:
    return _scaling(sums.moments(data, frame, diagonal=True), frame, intercept)


def _scaling(moments: Moments, frame: Frame, intercept: Any) -> Scaling:
    xp = library_of(moments.mean)
    zero = -frame.origin / frame.unit
    deviation = xp.sqrt(moments.cross / moments.weight)
    # Variation in the last bit alone is rounding, not data.
    deviation *= ~(deviation <= xp.finfo(deviation.dtype).eps * xp.abs(moments.mean - zero))
    centre = xp.where(intercept, moments.mean, zero)
    size = xp.sqrt(deviation**2 + (moments.mean - centre) ** 2)
    # The frame's origin is a training row, which a fit must not carry into a saved file.
    from_origin = moments.mean * frame.unit
    anchor = xp.where(intercept, frame.origin + from_origin, 0)
    if xp is jnp:  # XLA would cancel the terms below, which measure the anchor's rounding.
        anchor = materialize(anchor)
    offset = xp.where(intercept, frame.origin - anchor + from_origin, 0)
    stretch = xp.where(size == 0, 0, 1 / size)
    return Scaling(frame, moments.weight, centre, stretch, deviation * frame.unit, anchor, offset)
