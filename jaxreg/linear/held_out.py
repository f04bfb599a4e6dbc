"""Test error from the test rows' moments, without another pass over them."""

import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.compiling import compiled
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Frame, Moments


@compiled
def from_moments(fits: LinearFit, test: Moments, frame: Frame) -> Array:
    """The weighted mean squared error of each row of coefficients: variance plus squared bias.

    The rows are those of a path for one target, or one for each target.
    """
    p = fits.coef.shape[1]
    n_targets = len(frame.origin) - p
    own_target = jnp.broadcast_to(
        jnp.eye(n_targets, dtype=fits.coef.dtype), (len(fits.coef), n_targets)
    )
    contrast = jnp.hstack([-fits.coef, own_target]) * frame.unit
    bias = frame.origin[p:] - fits.at(frame.origin[None, :p])[0] + dot(contrast, test.mean)
    variance = jnp.sum(dot(contrast, test.cross) * contrast, axis=1) / test.weight
    return jnp.maximum(variance, 0) + bias**2
