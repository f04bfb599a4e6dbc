"""Smoothers on tables as people have them: with copied rows, few values, gaps and any weights."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from jaxreg import kernel
from jaxreg.estimators import Bagging, KernelRegression, Loess
from tests.plain_smoother import left_out, smoother_matrix

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.estimators.SparseWindowWarning")
FOLDER = Path(__file__).parent / "reference"
rng = np.random.default_rng(0)
N = 120
X = rng.uniform(0, 6, size=(N, 1))
Y = np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=N)
W = rng.uniform(500, 2000, N) * (np.arange(N) > 9)
GRID = np.linspace(0, 6, 50)[:, None]
ONCE = np.arange(N)
TWICE = np.tile(ONCE, 2)
SAMPLES = {"twice": TWICE, "half twice": TWICE[:180], "bootstrap": rng.integers(N, size=N)}


def outputs(model, **new_rows):
    found = [model.predict(2 * GRID - 3), model.predict_slope(GRID), model.robust_weights_[:N]]
    found += [model.predict_interval(GRID, kind="confidence"), model.loo_error(), model.sigma_]
    found += [model.predict_interval(GRID, **new_rows), model.effective_df_]
    return np.concatenate([np.ravel(one) for one in found])


@pytest.mark.parametrize("robust", [None, "bisquare"])
def test_each_row_twice_changes_nothing(robust):
    once, twice = (KernelRegression(robust=robust).fit(X[k], Y[k]) for k in (ONCE, TWICE))
    assert_allclose(twice.bandwidth_, once.bandwidth_)
    assert_allclose(outputs(twice), outputs(once), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", SAMPLES)
def test_repeated_rows_are_integer_weights(name):
    rows = SAMPLES[name]
    repeated = KernelRegression().fit(X[rows], Y[rows])
    weighted = KernelRegression().fit(X, Y, np.bincount(rows, minlength=N))
    assert_allclose(repeated.predict(2 * GRID - 3), weighted.predict(2 * GRID - 3), atol=1e-8)
    assert 0.6 < repeated.bandwidth_ / KernelRegression().fit(X, Y).bandwidth_ < 1.6


NEAR = {
    "jittered": (X + 1e-9 * rng.normal(size=X.shape), Y),
    "shaken": (X + 3e-3 * rng.normal(size=X.shape), Y),
    "single precision": (X.astype(np.float32), Y.astype(np.float32)),
    "three decimals": (X.round(3), Y.round(3)),
    "two decimals": (X.round(2), Y.round(2)),
}


@pytest.mark.parametrize("name", NEAR)
def test_near_copies_are_copies(name):
    model = KernelRegression().fit(np.vstack([X, NEAR[name][0]]), np.append(Y, NEAR[name][1]))
    assert_allclose(model.predict(GRID), KernelRegression().fit(X, Y).predict(GRID), atol=0.1)


@pytest.mark.parametrize(
    "settings", [{"bandwidth": 0.2}, {"kernel": "tricube", "n_neighbors": 25}], ids=str
)
def test_leaving_one_out_leaves_out_its_copies(x64, settings):
    rows = SAMPLES["bootstrap"]
    expected = left_out(X[rows], Y[rows], np.ones(N), rows, **settings)
    model = KernelRegression(**settings).fit(X[rows], Y[rows])
    assert_allclose(model.loo_error(), np.mean((Y[rows] - expected) ** 2))
    settings = settings | {"kernel": getattr(kernel, settings.get("kernel", "gaussian"))}
    traced = jax.jit(lambda X, y: kernel.fit(X, y, **settings).loo_predictions())
    assert_allclose(traced(X[rows], Y[rows]), expected)


def test_a_copied_outlier_cannot_fit_itself():
    x, y = np.append(X, [7, 7])[:, None], np.append(Y, [30, 30])
    model = KernelRegression(bandwidth=0.2, robust="bisquare").fit(x, y)
    assert_array_equal(model.robust_weights_[-2:], 0)


def test_copies_in_a_thinned_search_and_in_bagging(monkeypatch):
    once = KernelRegression().fit(X, Y)
    bagged = Bagging(KernelRegression(), 10, random_state=0).fit(X[TWICE], Y[TWICE])
    assert_allclose(bagged.predict(GRID), once.predict(GRID), atol=0.15)
    monkeypatch.setattr("jaxreg.kernel.bandwidths._MOST_ROWS_IN_ONE_COLUMN", 256)
    rows = np.tile(ONCE, 4)
    assert 0.8 < KernelRegression().fit(X[rows], Y[rows]).bandwidth_ / once.bandwidth_ < 1.25


@pytest.mark.exhaustive
def test_copies_under_jit_in_single_precision_with_an_own_metric():
    @jax.jit
    def bandwidth(weights):
        rows, y = X[TWICE].astype(np.float32), Y[TWICE].astype(np.float32)
        fit = kernel.fit(rows, y, weights=weights, metric=lambda a, b: jnp.abs(a - b).max())
        return fit.bandwidth

    twice, once = (bandwidth(np.float32(np.arange(2 * N) < n)) for n in (2 * N, N))
    assert_allclose(twice, once, rtol=0.02)


@pytest.mark.parametrize("name", ["local_linear_gaussian", "local_linear_weighted"])
def test_rows_that_are_equal_by_chance_stay_apart_as_in_r(name):
    cases = json.loads((FOLDER / "kernel.json").read_text())["cases"]
    case = next(case for case in cases if case["id"] == name)
    spec, table = case["data"], pd.read_csv(FOLDER / case["data"]["file"])
    assert table.duplicated([*spec["x"], spec["y"]]).any()
    model = KernelRegression(bandwidth=case["params"]["bandwidth"])
    model.fit(table[spec["x"]], table[spec["y"]], table.speed**-2.0 if spec["weights"] else None)
    assert_allclose(model.loo_error(), case["expected"]["loo_mse"])


@pytest.mark.parametrize(("n_rows", "noise"), [(40, 0.3), (250, 0.3), (250, 1)])
def test_ratings_and_replicates_are_no_copies(n_rows, noise):
    rng = np.random.default_rng(1)
    x = rng.integers(5, size=(n_rows, 1))
    measured = np.array([2, 4, 2.3, 3.8, 1])[x[:, 0]] + noise * rng.normal(size=n_rows)
    for y in (measured, np.clip(measured.round(), 1, 5)):
        model = KernelRegression().fit(x, y)
        means = [y[x[:, 0] == value].mean() for value in range(5)]
        assert_allclose(model.predict(np.arange(5)[:, None]), means, atol=0.2)
        plain = left_out(x, y, np.ones(n_rows), bandwidth=model.bandwidth_)
        assert_allclose(model.loo_error(), np.mean((y - plain) ** 2))


@pytest.mark.parametrize("seed", range(5))
def test_default_predictions_stay_sane_in_gaps_and_beyond_the_rows(seed):
    rng = np.random.default_rng(seed)
    for x in (rng.lognormal(size=250), rng.uniform(0, 2, 250) + 3.5 * rng.integers(2, size=250)):
        y = np.sin(2 * x) + 0.3 * rng.normal(size=250)
        model = KernelRegression().fit(x[:, None], y)
        assert np.abs(model.predict(np.linspace(-5, 2 * x.max(), 1000)[:, None])).max() < 3


def test_only_a_value_that_is_mostly_noise_is_drawn_to_the_mean():
    model, queries = KernelRegression().fit(X, Y), np.linspace(-1, 7, 200)[:, None]
    line, mean = (
        smoother_matrix(X, np.ones(N), queries, bandwidth=model.bandwidth_, degree=degree)
        for degree in (1, 0)
    )
    limit = 2 ** np.round(np.log2(max(Y.var() / model.loo_error() / 4, 1)))
    kept = np.minimum(limit / np.sum(line**2, axis=1), 1)
    assert kept.min() < 0.1 < 0.75 < np.mean(kept == 1)
    assert_allclose(model.predict(queries), mean @ Y + kept * ((line - mean) @ Y), atol=1e-7)
    assert_allclose(KernelRegression().fit(X, 7 + 2 * X[:, 0]).predict([[40]]), 87)


@pytest.mark.parametrize(
    "model", [KernelRegression(), KernelRegression(robust="bisquare"), Loess(0.3, 1, 2)], ids=repr
)
def test_the_unit_of_the_weights_changes_nothing(model):
    typical = W[W > 0].mean()
    expected = outputs(clone(model).fit(X, Y, W))
    for factor in (1e-12, 1 / W.sum(), 1e12):
        scaled = clone(model).fit(X, Y, factor * W)
        assert_allclose(outputs(scaled), expected, rtol=1e-6, atol=1e-7)
        found = outputs(scaled, sample_weight=factor * typical)
        assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
    assert 0.25 < scaled.sigma_ < 0.4
