"""The nonlinear core under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import Status, nonlinear
from tests.differences import assert_gradient_matches

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)
X = np.linspace(0.2, 5, 30)[:, None]
Y = 3 * np.exp(-0.8 * X[:, 0]) + 0.5 + 0.3 * rng.normal(size=30)
W = rng.uniform(0.5, 2, size=30)


def decay(b, x):
    return b[0] * jnp.exp(-b[1] * x) + b[2]


def test_gradients_with_a_dose_of_zero():
    def hill(b, x):
        return b[0] / (1 + (x / b[1]) ** b[2])

    doses = X - 0.2
    assert_gradient_matches(
        lambda y: nonlinear.fit(hill, np.ones(3), doses, y).params, Y, step=1e-4, tolerance=1e-4
    )


def test_many_fits_under_jit_equal_single_ones_and_keep_failures_apart():
    starts = np.array([[1, 1, 1], [1, 1e5, 0], [1, 1, 1], [1, np.nan, 1]])
    targets = np.stack([Y, Y, np.where(X[:, 0] > 4, np.nan, Y), Y])

    def total(targets):
        fits = nonlinear.fit_many(decay, starts, X, targets)
        return fits.best().params[1], fits

    gradient, fits = jax.jit(jax.grad(total, has_aux=True))(targets)
    assert fits.status.tolist() == [0, Status.PLATEAU, Status.INVALID_Y, Status.INVALID_START]
    rates = [nonlinear.fit(decay, starts[0], X, Y + t * W).params[1] for t in (0, -1e-4, 1e-4)]
    assert_allclose(fits.params[0, 1], rates[0], rtol=1e-8)
    assert_allclose(gradient[0] @ W, (rates[2] - rates[1]) / 2e-4, rtol=1e-4)
    assert np.isnan(fits.predict(X)[2:]).all()


def test_shapes_of_many_fits_are_checked():
    with pytest.raises(ValueError, match="shapes do not agree"):
        nonlinear.fit_many(decay, np.ones((2, 3)), X, np.stack([Y] * 3))


def test_a_long_table_in_float32():
    x = np.linspace(0.2, 5, 20_000, dtype=np.float32)[:, None]
    y = 3 * np.exp(-0.8 * x[:, 0]) + 0.5 + np.float32(0.1 * np.cos(1000 * x[:, 0]))
    fit = nonlinear.fit(decay, np.ones(3), x, y)
    assert (fit.status, fit.params.dtype) == (Status.OK, np.float32)
    assert_allclose(fit.params, [3, 0.8, 0.5], rtol=1e-3)
