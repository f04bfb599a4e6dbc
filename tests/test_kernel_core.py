"""The kernel core under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import kernel
from tests.differences import assert_gradient_matches

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)
X = rng.uniform(0, 3, size=(40, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=40)
W = rng.uniform(0.5, 2, size=40)


@pytest.mark.parametrize("n_times", [1, 53], ids=["short", "long"])
def test_gradients_near_and_far_and_at_weight_zero(n_times):
    def predicted(X, y, weights, bandwidth, queries):
        X, y = jnp.tile(X, (n_times, 1)), jnp.tile(y, n_times)
        weights = jnp.pad(weights, (0, len(y) - len(weights)))
        return kernel.fit(X, y, weights=weights, bandwidth=bandwidth).predict(queries)

    queries = np.vstack([X[:3], [[1.5, 1.5], [6.5, 1.0]]])
    weights = W * (np.arange(40) != 1)
    assert_gradient_matches(predicted, X, Y, weights, np.array([0.4, 0.7]), queries, one_sided=2)


def test_gradients_of_a_learned_metric_through_neighbours_and_the_loo_error():
    def error(X, matrix):
        def metric(a, b):
            return jnp.linalg.norm(matrix @ (a - b))

        return kernel.loo_error(
            X, Y, n_neighbors=12, kernel=kernel.tricube, metric=metric, degree=0
        )

    assert_gradient_matches(error, X, np.array([[1.0, 0.2], [0.1, 0.6]]))


@pytest.mark.exhaustive
def test_gradients_through_shared_moments_and_settled_robustness_weights():
    x = np.sort(np.random.default_rng(1).uniform(0, 3, size=(2100, 1)), axis=0)
    y = np.sin(2 * x[:, 0]) + np.random.default_rng(2).standard_t(3, 2100)

    def predicted(x, y, bandwidth):
        fit = kernel.fit(x, y, bandwidth=bandwidth, degree=0, robust="bisquare")
        return fit.predict(X[:5, :1])

    assert_gradient_matches(predicted, x, y, 0.4, tolerance=1e-3)


def test_the_bandwidth_search_runs_under_jit_and_marks_fallbacks():
    fit = jax.jit(kernel.fit)(X, Y)
    assert_allclose(fit.bandwidth, kernel.fit(X, Y).bandwidth)
    found = fit.local([[1, 1], [1e9, 0], [np.nan, 0]])
    assert found.degree.tolist()[:2] == [1, 0]
    assert np.isfinite(found.value).tolist() == [True, True, False]


@pytest.mark.exhaustive
def test_gradients_of_a_vmap_whose_lanes_need_different_tiles():
    x = np.linspace(-3, 3, 2100)[:, None]

    def predicted(bandwidth):
        return kernel.fit(x, x[:, 0] ** 2, bandwidth=bandwidth, degree=0).predict(x[5:9])

    assert_gradient_matches(jax.vmap(predicted), np.array([0.05, 0.6]))


@pytest.mark.exhaustive
def test_a_thinned_search_ignores_the_order_of_rows():
    rows = np.random.default_rng(3).uniform(0, 3, size=(5000, 2))
    y = np.sin(3 * rows[:, 0]) * rows[:, 1] + np.random.default_rng(4).normal(size=5000)
    padded = np.vstack([rows, rows[:500]]), np.append(y, -y[:500]), 1.0 * (np.arange(5500) < 5000)
    found = [
        kernel.fit(*[a[order] for a in padded[:2]], weights=padded[2][order], degree=0).bandwidth
        for order in (np.arange(5500), np.random.default_rng(5).permutation(5500))
    ]
    assert_allclose(*found, rtol=1e-9)
