"""Summaries along the last axis, which holds the rows, of NumPy or JAX arrays.

JAX arrays may be long and split over devices, so they go to the functions that never sort or
gather them. Only short ones are sorted, since that compiles in a fraction of the time.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg._numerics import medians, precision
from jaxreg.kernel.bookkeeping import namespace

_MOST_SORTED = 512


def nth_least(values: Any, used: Any, count: Any) -> Any:
    """The `count`-th least of the non-negative `values` that are `used`, counting from 1."""
    if _is_sortable(values):
        return _at(_ascending(values, used), count)
    weights, count = used.astype(values.dtype), count.astype(values.dtype)
    return jnp.vectorize(medians.lowest_reaching, signature="(n),(n),()->()")(
        values, weights, count
    )


def middle_values(values: Any, used: Any) -> tuple[Any, Any]:
    """The two whose mean is the median of the non-negative `values` that are `used`."""
    if _is_sortable(values):
        ascending, count = _ascending(values, used), used.sum(axis=-1, dtype=np.int32)
        return _at(ascending, (count + 1) >> 1), _at(ascending, (count >> 1) + 1)
    each = jnp.vectorize(medians.middle_values, signature="(n),(n)->(),()")
    return each(values, used.astype(values.dtype))  # type: ignore[no-any-return]


def median_magnitude(values: Any, used: Any) -> Any:
    """The median of the absolute `values` that are `used`."""
    low, high = middle_values(abs(values), used)
    return low / 2 + high / 2


def median(values: Any, used: Any) -> Any:
    """Of (rows,) values of either sign."""
    if _is_sortable(values):
        low, high = middle_values(values, used)
        return low / 2 + high / 2
    return medians.median(values, used.astype(values.dtype))


def binary_scale(values: Any) -> Any:
    """A power of two near the largest of the finite magnitudes, which divides them exactly."""
    if namespace(values) is jnp:
        return precision.binary_scale(values)
    exponent, limit = np.frexp(abs(values).max(axis=-1))[1], np.finfo(values.dtype).maxexp - 2
    return np.ldexp(values.dtype.type(1), np.maximum(np.minimum(exponent, limit), -limit))


def root_mean_square(values: Any, weights: Any) -> Any:
    """sqrt(sum(w v^2) / sum(w)) without overflow. Values of weight 0 are ignored."""
    if namespace(values) is jnp:
        return _per_column(precision.root_mean_square, values, weights)
    unit = binary_scale(values := np.where(weights > 0, values, 0))
    return unit * np.sqrt(_mean((values / unit[..., None]) ** 2, weights))


def deviation(values: Any, weights: Any) -> Any:
    """The standard deviation with divisor sum(w): exactly 0 for a constant, at any offset."""
    if namespace(values) is jnp:
        return _per_column(precision.weighted_deviation, values, weights)
    shifted = np.where(weights > 0, values - _at(values, weights.argmax(-1) + 1)[..., None], 0)
    return root_mean_square(shifted - _mean(shifted, weights)[..., None], weights)


def _mean(values: np.ndarray, weights: np.ndarray) -> Any:
    return np.sum(weights / weights.sum(axis=-1, keepdims=True) * values, axis=-1)


def _per_column(summary: Callable[[Any, Any], Any], values: Any, weights: Any) -> Any:
    return jnp.vectorize(summary, signature="(n),(n)->()")(values, weights)


def _is_sortable(values: Any) -> bool:
    return namespace(values) is np or values.shape[-1] <= _MOST_SORTED


def _ascending(values: Any, used: Any) -> Any:
    xp = namespace(values)
    return xp.sort(xp.where(used, values, xp.inf), axis=-1)


def _at(values: Any, count: Any) -> Any:
    """The `count`-th along the last axis. There is one count, or one for each column."""
    xp = namespace(values)
    place = xp.minimum(xp.maximum(count, 1), values.shape[-1]) - 1
    if values.ndim == 1 or place.ndim == 0:
        return values[..., place]
    return xp.take_along_axis(values, place[..., None], axis=-1)[..., 0]
