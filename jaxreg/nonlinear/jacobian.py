"""A model's values and derivatives at many rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.tracing import Traced

_MOST_IN_FORWARD_MODE = 12


def values(model: Traced, theta: Array, X: Array) -> Array:
    return jax.vmap(model.__call__, (None, 0))(theta, X)


def values_and_slopes(model: Traced, theta: Array, X: Array) -> tuple[Array, Array]:
    """The slopes have shape (parameters, rows)."""
    if len(theta) > _MOST_IN_FORWARD_MODE:
        return jax.vmap(jax.value_and_grad(model.__call__), (None, 0), (0, 1))(theta, X)
    fitted, along = jax.linearize(lambda theta: values(model, theta, X), theta)
    return fitted, jax.vmap(along)(jnp.eye(len(theta), dtype=theta.dtype))


def mended(model: Traced, theta: Array, X: Array, slopes: Array) -> Array:
    """Autodiff gives NaN for 0 * inf, as in x ** q at x = 0. Differences fill those entries."""
    steps = jnp.finfo(theta.dtype).eps ** (1 / 3) * jnp.where(theta == 0, 1, jnp.abs(theta))

    def difference(j: Array) -> Array:
        ends = theta + jnp.array([[1], [-1]], theta.dtype) * steps * (jnp.arange(len(theta)) == j)
        above, below = jax.vmap(values, (None, 0, None))(model, ends, X)
        return (above - below) / (2 * steps[j])

    return jnp.where(jnp.isnan(slopes), lax.map(difference, jnp.arange(len(theta))), slopes)
