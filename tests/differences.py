"""Check gradients against finite differences."""

import jax
import jax.flatten_util
import numpy as np
from numpy.testing import assert_allclose


def assert_gradient_matches(function, *arguments, one_sided=None, step=1e-6, tolerance=1e-5):
    """Along a random direction in each argument. Argument `one_sided` may only grow."""
    rng = np.random.default_rng(0)

    def scalar(*arguments):
        values = jax.flatten_util.ravel_pytree(function(*arguments))[0]
        return values @ np.cos(np.arange(len(values)))

    # One program gives the values too, which spares a compilation.
    both = jax.jit(jax.value_and_grad(scalar, range(len(arguments))))
    arguments = [np.asarray(argument, float) for argument in arguments]
    for k, gradient in enumerate(both(*arguments)[1]):
        direction = rng.normal(size=gradient.shape)
        points, shares = (-1, 1), (-0.5, 0.5)
        if k == one_sided:
            direction, points, shares = np.abs(direction), (0, 1, 2), (-1.5, 2, -0.5)
        values = [
            both(
                *arguments[:k], np.asarray(arguments[k] + t * step * direction), *arguments[k + 1 :]
            )[0]
            for t in points
        ]
        expected = np.dot(shares, values) / step
        assert np.isfinite(expected)
        assert_allclose(np.sum(gradient * direction), expected, tolerance, 1e-8, err_msg=f"{k}")
