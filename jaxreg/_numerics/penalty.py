"""Penalties and bounds on coefficients."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.inputs import is_traced


class Penalty(NamedTuple):
    """sum(l1 |b| + l2 b^2 / 2) within lower <= b <= upper, with one value per coefficient."""

    l1: Any
    l2: Any
    lower: Any
    upper: Any

    def times(self, factor: Any) -> "Penalty":
        return self._replace(l1=self.l1 * factor, l2=self.l2 * factor)

    def is_valid(self) -> Array:
        sizes = jnp.minimum(self.l1, self.l2) >= 0
        return jnp.all(sizes & jnp.isfinite(self.l1 + self.l2) & (self.lower <= self.upper))

    def has_corners(self) -> bool:
        """Whether there is, or under `jit` may be, an L1 penalty or a bound."""
        l1, _, *bounds = self
        return is_traced(l1, bounds) or bool(np.count_nonzero(l1) or np.isfinite(bounds).any())

    def value(self, coef: Array) -> Array:
        return (self.l1 * abs(coef) + self.l2 * coef**2 / 2).sum(axis=-1)

    def is_free(self, coef: Array) -> Array:
        """Whether each coefficient is off the penalty's corners."""
        return ((coef != 0) | (self.l1 == 0)) & (coef > self.lower) & (coef < self.upper)

    def box(self, side: Array) -> tuple[Array, Array]:
        """The corners below and above coefficients with the signs of `side`."""
        lower = jnp.where((self.l1 > 0) & (side > 0), jnp.maximum(self.lower, 0), self.lower)
        upper = jnp.where((self.l1 > 0) & (side < 0), jnp.minimum(self.upper, 0), self.upper)
        return lower, upper

    def corner(self, coef: Array, held: "Penalty") -> Array:
        """The corner at each coefficient that is not free. `held` is a copy without gradient."""
        return jnp.where(
            coef == held.lower, self.lower, jnp.where(coef == held.upper, self.upper, 0)
        )


def sides(bounds: Any) -> tuple[Any, ...]:
    """(lower, upper) from that, from None, or from a dict of such pairs."""
    pairs = bounds.values() if isinstance(bounds, Mapping) else [bounds or (None, None)]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            f"bounds={bounds!r} is invalid. Give (lower, upper), or a dict of such pairs by name."
        )
    if isinstance(bounds, Mapping):
        return tuple({name: pair[side] for name, pair in bounds.items()} for side in (0, 1))
    return tuple(bounds or (None, None))
