"""Tolerances that follow the dtype, and scaling that loses no digits."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxreg._numerics.sharding import heaviest_row


def sum_tolerance(dtype: DTypeLike) -> float:
    """The relative difference below which two long sums count as equal."""
    return float(jnp.finfo(dtype).eps) ** 0.75


def binary_scale(values: Array) -> Array:
    """A power of two near the largest magnitude. Dividing by it is exact."""
    return binary_scales(jnp.max(jnp.abs(values)))


def binary_scales(values: Array) -> Array:
    """One for each value; 1 for 0."""
    # Clearing the mantissa's bits compiles much faster than `frexp` and `ldexp` do.
    limits, sizes = jnp.finfo(values.dtype), jnp.abs(lax.stop_gradient(values))
    bits = lax.bitcast_convert_type(sizes, jnp.dtype(f"int{limits.bits}"))
    below = lax.bitcast_convert_type(bits & -(1 << limits.nmant), values.dtype)
    is_ordinary = (sizes >= limits.tiny) & (sizes <= limits.max)
    return jnp.where(is_ordinary, jnp.minimum(2 * below, 1 / limits.tiny), 1)


def root_mean_square(values: Array, weights: Array) -> Array:
    """sqrt(sum(w v^2) / sum(w)) without overflow. Values of weight 0 are ignored."""
    values = jnp.where(weights > 0, values, 0)
    unit = binary_scale(values)
    return unit * jnp.sqrt(jnp.sum(weights * (values / unit) ** 2) / jnp.sum(weights))


def weighted_deviation(y: Array, weights: Array) -> Array:
    """The standard deviation with divisor sum(w): exactly 0 for a constant, at any offset."""
    shifted = jnp.where(weights > 0, y - heaviest_row(y, weights), 0)
    return root_mean_square(shifted - jnp.sum(weights / jnp.sum(weights) * shifted), weights)
