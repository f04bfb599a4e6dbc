"""The ways from a user's start to a fit whose loss redescends, and so has local optima.

Least squares first is the surest way from a poor start, but outliers can lead it astray. So the
loss is also applied directly from the start. If some rows lie far out in X, a third way begins
with least squares on the others.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.medians import centres_and_spreads
from jaxreg.nonlinear.problem import Case, Point, Task

_BY_ALL_ROWS, _DIRECT, _BY_NEAR_ROWS = 0, 1, 2
_FAR = 5  # median deviations, which is 3.4 standard deviations of a normal column


class Route(NamedTuple):
    number: Array
    is_far: Array  # (rows,)

    @property
    def has_next(self) -> Array:
        return self.number < jnp.where(self.is_far.any(), _BY_NEAR_ROWS, _DIRECT)

    @property
    def begins_plain(self) -> Array:
        return self.number != _DIRECT

    def weights(self, weights: Array, is_plain: Array) -> Array:
        return jnp.where(is_plain & (self.number == _BY_NEAR_ROWS) & self.is_far, 0, weights)


def first(case: Case) -> Route:
    centre, spread = centres_and_spreads(case.X, case.weights)
    is_far = (case.weights > 0) & jnp.any(jnp.abs(case.X - centre) > _FAR * spread, axis=1)
    leaves_enough = jnp.sum(case.weights * is_far) < case.weights.sum() / 2
    return Route(jnp.int32(_BY_ALL_ROWS), is_far & leaves_enough)


def is_clearly_better(task: Task, case: Case, new: Point, old: Point) -> Array:
    """With few rows for each parameter, some optimum has a small median residual by chance."""
    if task.scale is not None:
        return new.objective < old.objective * (1 - 1e-6)
    n_rows = jnp.sum(case.weights > 0, dtype=new.scale.dtype)
    return new.scale < old.scale * jnp.exp(-(n_rows**-0.5) - 4 * len(new.z) / n_rows)
