"""Kernels: a row's weight at u, its distance from the query over the bandwidth."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.precision import sum_tolerance
from jaxreg._numerics.records import static
from jaxreg._numerics.tracing import Traced, trace
from jaxreg.kernel.choices import Choice


class Kernel(Choice):
    """Methods take s = u^2, which spares most kernels a square root."""

    # The least useful bandwidth, in gaps between neighbouring values.
    fewest_gaps: ClassVar[float] = 0.3
    can_be_empty: ClassVar[bool] = True  # whether `relative` may give no row a weight

    def __call__(self, u: Any) -> Array:
        return self.of_square(jnp.square(1.0 * u))

    def of_square(self, s: Array) -> Array:
        raise NotImplementedError

    def relative(self, s: Array, nearest: Array) -> Array:
        """The weight as a share of that at `nearest`, or 0 if that has none."""
        top = lax.stop_gradient(self.of_square(nearest))
        return self.of_square(s) / jnp.where(top > _least_weight(s.dtype), top, jnp.inf)

    def reach(self, dtype: Any, nearest: Array | None) -> Any:
        """The s beyond which rows can be skipped, for plain or for `relative` weights."""
        return jnp.inf

    def is_polynomial(self, farthest: Array, width: Array) -> Any:
        """Whether 16 nodes interpolate it to rounding, on a stretch to one side of the query."""
        return False


class Gaussian(Kernel):
    """exp(-u^2 / 2)."""

    can_be_empty: ClassVar[bool] = False

    def of_square(self, s: Array) -> Array:
        return jnp.exp(-0.5 * s)

    def relative(self, s: Array, nearest: Array) -> Array:
        excess = s - nearest
        # Far from the data, one rounding error in s would be enough to overflow.
        is_rounding = jnp.abs(excess) <= 8 * jnp.finfo(s.dtype).eps * nearest
        excess -= lax.stop_gradient(jnp.where(is_rounding, excess, 0))
        return self.of_square(jnp.maximum(excess, math.log(_least_weight(s.dtype))))

    def reach(self, dtype: Any, nearest: Array | None) -> Any:
        if nearest is None:
            return -3.5 * math.log(jnp.finfo(dtype).eps)
        return nearest - 2 * math.log(_least_weight(dtype))

    def is_polynomial(self, farthest: Array, width: Array) -> Any:
        return width <= 0.5


class Compact(Kernel):
    """(1 - |u|^power)^exponent for |u| up to 1."""

    power: int = static()
    exponent: int = static()
    fewest_gaps: ClassVar[float] = 1.1

    def of_square(self, s: Array) -> Array:
        # Rounding must not decide which side of the edge the k-th neighbour is on.
        margin = sum_tolerance(s.dtype)
        if self.exponent == 0:
            return (s <= 1 + margin).astype(s.dtype)
        s = jnp.minimum(s, 1)
        raised = s if self.power == 2 else s * safe_root(s)
        return jnp.where(s < 1 - margin, (1 - raised) ** self.exponent, 0)

    def reach(self, dtype: Any, nearest: Array | None) -> Any:
        return 1 if nearest is None else jnp.maximum(nearest, 1)

    def is_polynomial(self, farthest: Array, width: Array) -> Any:
        return farthest < 1 - 2 * sum_tolerance(width.dtype)


class OwnKernel(Kernel):
    function: Traced

    def of_square(self, s: Array) -> Array:
        return self.function.elementwise(safe_root(s))


gaussian = Gaussian()
quartic, tricube, epanechnikov, uniform = Compact(2, 2), Compact(3, 3), Compact(2, 1), Compact(2, 0)
BY_NAME: dict[str, Kernel] = {
    "gaussian": gaussian,
    "quartic": quartic,
    "tricube": tricube,
    "epanechnikov": epanechnikov,
    "uniform": uniform,
}


def as_kernel(kernel: Callable[[Array], Array], dtype: Any) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    return OwnKernel(trace(kernel, ((),), dtype, "The kernel must map one number to its weight"))


def is_valid(kernel: Kernel, dtype: Any) -> Any:
    """Whether it is positive at 0, and finite and not negative beyond."""
    return _has_valid_weights(kernel, np.dtype(dtype)) if isinstance(kernel, OwnKernel) else True


@partial(compiled, static="dtype")
def _has_valid_weights(kernel: Kernel, dtype: Any) -> Array:
    weights = kernel(jnp.linspace(0, 8, 65, dtype=dtype))
    return (weights[0] > 0) & jnp.all((weights >= 0) & jnp.isfinite(weights))


def safe_root(s: Array) -> Array:
    """The square root, with gradient 0 at 0."""
    return jnp.sqrt(jnp.maximum(s, jnp.finfo(s.dtype).tiny))


def _least_weight(dtype: Any) -> float:
    return float(jnp.finfo(dtype).tiny) ** 0.5
