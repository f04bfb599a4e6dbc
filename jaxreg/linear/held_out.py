"""Test error from the test rows' moments, without another pass over them."""

from jax import Array

from jaxreg._numerics.algebra import dot
from jaxreg._numerics.bookkeeping import bookkeeping, library_of
from jaxreg.linear.model import LinearFit
from jaxreg.linear.rows import Frame, Moments


@bookkeeping
def from_moments(fits: LinearFit, test: Moments, frame: Frame) -> Array:
    """The weighted mean squared error of each row of coefficients: variance plus squared bias.

    The rows are those of a path for one target, or one for each target.
    """
    xp, p = library_of(fits.coef), fits.coef.shape[1]
    n_targets = len(frame.origin) - p
    own_target = xp.broadcast_to(
        xp.eye(n_targets, dtype=fits.coef.dtype), (len(fits.coef), n_targets)
    )
    contrast = xp.hstack([-fits.coef, own_target]) * frame.unit
    bias = frame.origin[p:] - fits.at(frame.origin[None, :p])[0] + dot(contrast, test.mean)
    variance = xp.sum(dot(contrast, test.cross) * contrast, axis=1) / test.weight
    return xp.maximum(variance, 0) + bias**2
