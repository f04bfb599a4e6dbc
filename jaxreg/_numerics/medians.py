"""Weighted order statistics without sorting, which is slow in XLA."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.precision import root_mean_square, sum_tolerance

NORMAL_MAD = 0.6745


def lowest_reaching(values: Array, weights: Array, wanted: Array) -> Array:
    """The least of the non-negative `values` at or below which the weights sum to `wanted`."""
    return _bisected(values, weights, wanted)[0]


def _bisected(values: Array, weights: Array, wanted: Array) -> tuple[Array, Array]:
    """That value, and the weight at or below it.

    Non-negative floats order like their bits, so this bisects those, until one value is left.
    """
    integer = np.dtype(f"int{8 * values.dtype.itemsize}")
    bits = lax.bitcast_convert_type(values, integer)
    lightest, is_upper = jnp.min(jnp.where(weights > 0, weights, jnp.inf)), np.array([False, True])

    def unsettled(state: tuple[Array, Array]) -> Array:
        ends, below = state
        return (ends[1] - ends[0] > 1) & (below[1] - below[0] > 1.5 * lightest)

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        ends, below = state
        middle = ends[0] + ((ends[1] - ends[0]) >> 1)
        reached = jnp.sum(jnp.where(bits <= middle, weights, 0))
        moves = is_upper == (reached >= wanted)
        return jnp.where(moves, middle, ends), jnp.where(moves, reached, below)

    start: Any = np.array([-1, np.iinfo(integer).max - 1], integer), is_upper * weights.sum()
    ends, below = lax.while_loop(unsettled, halve, start)
    found = jnp.max(jnp.where((bits <= ends[1]) & (weights > 0), bits, 0))
    return lax.bitcast_convert_type(found, values.dtype), below[1]


@compiled  # A program that takes several medians then traces this once.
def middle_values(values: Array, weights: Array) -> tuple[Array, Array]:
    """The two non-negative values whose mean is the weighted median. Often they are one."""
    half, margin = weights.sum() / 2, sum_tolerance(values.dtype) / 16
    low, reached = _bisected(values, weights, half * (1 - margin))
    above = jnp.min(jnp.where((values > low) & (weights > 0), values, jnp.inf))
    return low, jnp.where(reached <= half * (1 + margin), above, low)


def median_shares(magnitudes: Array, weights: Array) -> Array:
    """Weights that pick out the median, so that their product with it has its gradient."""
    magnitudes, weights = lax.stop_gradient((magnitudes, weights))
    low, high = (weights * (magnitudes == value) for value in middle_values(magnitudes, weights))
    return (low / low.sum() + high / high.sum()) / 2


def median_magnitude(values: Array, weights: Array) -> Array:
    low, high = middle_values(jnp.abs(values), weights)
    return low / 2 + high / 2


def median(values: Array, weights: Array) -> Array:
    """Of values of either sign, which must be finite also where the weight is 0."""
    side = jnp.where(jnp.sum(weights * (values < 0)) > weights.sum() / 2, -1, 1)
    return side * median_magnitude(jnp.maximum(side * values, 0), weights)


@compiled
def is_mostly_one_value(y: Array, weights: Array) -> Array:
    """Whether more than half of the weight lies on a single value, such as 0."""
    y = jnp.where(weights > 0, y, 0)
    return jnp.sum(weights * (y == median(y, weights))) > weights.sum() / 2


def is_collapsed(
    scale: Any, fitted_spread: Any, fitted_size: Any, residual_size: Any, is_tied: Any
) -> Any:
    """Whether a scale from the median residual says nothing of the noise.

    That is so if it is 0 but for rounding and a solver's tolerance. Where y `is_tied`, that is,
    mostly one value, the scale only measures how near the fit has come to that value. It then need
    only be far below the root mean square of the residuals. Elsewhere that is no yardstick, since
    one wild y makes it as large as it likes.
    """
    eps = jnp.finfo(scale.dtype).eps
    is_rounding = scale <= eps**0.6 * fitted_spread + 64 * eps * fitted_size
    return is_rounding | (is_tied & (scale <= residual_size / 20))


def centres_and_spreads(table: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's median, and the median of its deviations that are not 0, as a dummy needs."""

    def of_column(values: Array) -> tuple[Array, Array]:
        values = jnp.where(weights > 0, values, 0)
        centre = median(values, weights)
        spread = median_magnitude(values - centre, weights * (values != centre))
        varies = (spread > 0) & (spread < jnp.inf)
        return centre, jnp.where(varies, spread, jnp.abs(centre) + (centre == 0))

    return lax.map(of_column, table.T)  # type: ignore[no-any-return]


def least_scale(y: Array, weights: Array) -> Array:
    """If most rows fit exactly the residuals' scale tends to 0, and must stop above rounding."""
    limits = jnp.finfo(y.dtype)
    least = 16 * median_magnitude(y, weights) + limits.eps * root_mean_square(y, weights)
    return jnp.maximum(limits.eps * least, limits.tiny**0.5)
