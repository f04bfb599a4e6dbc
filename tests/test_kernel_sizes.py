"""Short and long tables take different routes, as do eager and traced calls. All must agree."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import backend
from numpy.testing import assert_allclose, assert_array_equal

from jaxreg import Status, kernel
from jaxreg.estimators import KernelRegression, Loess
from tests.contract import check
from tests.differences import assert_gradient_matches
from tests.plain_smoother import smoother_matrix

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.estimators.SparseWindowWarning")
rng = np.random.default_rng(0)
X = rng.uniform(0, 3, size=(8300, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=len(X))
W = rng.integers(4, size=len(X)) * 1.0
QUERIES = np.vstack([rng.uniform(0, 3, size=(30, 2)), [[4, -1]]])


@pytest.mark.parametrize("n_rows", [200, len(X)], ids=["held distances", "counted in tiles"])
def test_the_last_neighbour_is_exact_with_and_without_ties(n_rows):
    y, w = Y[:n_rows], W[:n_rows]
    for rows, queries in ((X[:n_rows], QUERIES), (np.round(X[:n_rows] * 4), np.round(QUERIES * 4))):
        for k in (127, np.count_nonzero(w) // 2, np.count_nonzero(w)):
            settings = {"kernel": "uniform", "n_neighbors": k, "degree": 0}
            expected = smoother_matrix(rows, w, queries, **settings) @ y
            assert_allclose(KernelRegression(**settings).fit(rows, y, w).predict(queries), expected)


def test_gradients_through_the_last_neighbour_in_a_long_table(x64):
    def predicted(X, queries):
        return kernel.fit(X, Y, n_neighbors=12, kernel=kernel.tricube, degree=0).predict(queries)

    assert_gradient_matches(predicted, X, QUERIES[:4], step=1e-7)


@pytest.mark.usefixtures("optimised")  # as a user's `jit` is; that changes the order of sums
def test_a_long_table_keeps_the_contract_of_every_fit():
    def fit(X, y, weights, bandwidth):
        X, y = (jnp.concatenate([values] * 44) for values in (X, y))
        return kernel.fit(X, y, weights=jnp.pad(weights, (0, 43 * 48)), bandwidth=bandwidth)

    check(fit, [{"bandwidth": [0.5, 1, 2]}, {"bandwidth": [0.1, 0.1, 0.2]}])


def test_an_eager_fit_equals_a_traced_one_and_keeps_single_precision(x64):
    def results(X, y, weights):
        fit = kernel.loess(X, y, weights=weights, span=0.6, degree=0, robust_iterations=2)
        return fit.robust_weights, fit.n_iter, fit.status, fit.local(X)

    data = [values[:60].astype(np.float32) for values in (X, Y, W)]
    eager, traced = (jax.tree.leaves(run(*data)) for run in (results, jax.jit(results)))
    for found, expected in zip(eager, traced, strict=True):
        assert isinstance(found, jax.Array)
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, atol=1e-4)
    for fit in (kernel.fit(*data[:2], degree=0, robust=rule) for rule in ("bisquare", "trim")):
        leaves = jax.tree.leaves((fit, fit.noise(), fit.loo_error(), fit.loo_predictions()))
        assert {leaf.dtype.name for leaf in leaves} == {"float32", "int32", "bool"}


def test_an_eager_fit_reports_bad_data_and_does_not_follow_later_changes(x64):
    rows, y, w = (values[:200].copy() for values in (X, Y, W))
    assert kernel.fit(rows, y * np.nan, weights=w).status == Status.INVALID_Y
    assert kernel.fit(rows, y, weights=-w).status == Status.INVALID_WEIGHTS
    fit = kernel.fit(rows, y, weights=w, bandwidth=0.5)
    before = jax.tree.map(np.array, fit)
    rows[:], y[:], w[:] = 0, 0, 0
    jax.tree.map(assert_array_equal, fit, before)


def test_other_lengths_and_settings_share_their_programs(x64):
    def smooth(n_rows, share):
        rows, y = X[:n_rows], Y[:n_rows]
        KernelRegression(bandwidth=share).fit(rows, y).predict(QUERIES[: n_rows // 10])
        Loess(share, degree=1).fit(rows, y).predict(rows)
        kernel.fit(rows, y, bandwidth=share).loo_error()

    smooth(200, 0.5)
    known = backend.get_backend().live_executables()
    smooth(140, 0.9)
    assert len(backend.get_backend().live_executables()) == len(known)


def test_threads_change_no_bit():
    one, several = (
        KernelRegression(bandwidth=0.1, degree=0, n_jobs=n_jobs).fit(X, Y).predict(X[:1500])
        for n_jobs in (1, 3)
    )
    assert_array_equal(one, several)
