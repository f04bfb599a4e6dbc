"""Kernel regression and loess against R, scikit-learn and plain NumPy, and on hard inputs."""

import json
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsRegressor

from jaxreg.estimators import KernelRegression, Loess, SparseWindowWarning
from tests.plain_smoother import influence, left_out, smoother_matrix

pytestmark = pytest.mark.filterwarnings("error::jaxreg.estimators.SparseWindowWarning")
FOLDER = Path(__file__).parent / "reference"
CASES = {case["id"]: case for case in json.loads((FOLDER / "kernel.json").read_text())["cases"]}
rng = np.random.default_rng(0)
X = rng.uniform(0, 3, size=(200, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=200)
W = rng.integers(4, size=200) * 1.0
QUERIES = rng.uniform(0, 3, size=(30, 2))
LINE = np.arange(10.0)[:, None]


@pytest.fixture(params=[0, 2100], ids=["short", "long"])
def sized(request):
    """Rows of weight 0 change no answer, but make a table long enough for tiles and lists."""

    def data(X, y, weights=1):
        weights = np.pad(weights * np.ones(len(y)), (0, max(request.param - len(y), 0)))
        rows = np.arange(len(weights)) % len(y)
        return X[rows], y[rows], weights

    return data


@pytest.mark.parametrize(
    "name", ["lowess_cars_3", "lowess_mcycle_3", "loess_2d_symmetric_2", "local_linear_robust"]
)
def test_equals_r(name):
    spec, params, expected = (CASES[name][key] for key in ("data", "params", "expected"))
    table = pd.read_csv(FOLDER / spec["file"]).dropna(subset=spec["y"])
    rows, queries = table[spec["x"]].to_numpy(), params.get("x_new")
    if "span" in params:
        model = Loess(params["span"], params.get("degree", 1), params["robust_iterations"])
    else:
        model = KernelRegression(
            bandwidth=2, robust="bisquare", robust_iterations=3, residuals="fitted"
        )
    predicted = model.fit(rows, table[spec["y"]]).predict(queries or rows)
    assert_allclose(predicted, expected["pred" if queries else "fitted"], atol=2e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"bandwidth": [0.3, 0.8]},
        {"kernel": "epanechnikov", "bandwidth": 1.5, "degree": 2, "metric": "manhattan"},
        {"kernel": "quartic", "n_neighbors": 25},
    ],
    ids=str,
)
def test_equals_plain_least_squares(settings):
    model = KernelRegression(**settings).fit(X, Y, W)
    local = np.array([influence(X, W, query, **settings) @ Y for query in QUERIES])
    assert_allclose(model.predict(QUERIES), local[:, 0], atol=1e-9)
    assert_allclose(model.predict_slope(QUERIES), local[:, 1:3], atol=1e-8)
    assert_allclose(
        model.loo_error(), np.average((Y - left_out(X, Y, W, **settings)) ** 2, weights=W)
    )


@pytest.mark.parametrize(
    "settings",
    [{"bandwidth": 400.0}, {"kernel": "tricube", "n_neighbors": 1500, "degree": 2}],
    ids=str,
)
def test_shared_moments_are_exact_on_a_long_column_with_an_offset(settings):
    rng = np.random.default_rng(1)
    x = np.round(rng.exponential(2000, size=(4000, 1)), 1) + 1.7e12
    y, w = np.sin(x[:, 0] / 500) + rng.normal(size=4000), rng.integers(5, size=4000)
    predicted = KernelRegression(**settings).fit(x, y, w).predict(x)[:40]
    assert_allclose(predicted, smoother_matrix(x, w, x[:40], **settings) @ y, atol=1e-9)


def test_uniform_neighbours_are_k_nearest_neighbours():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(1000, 3)) * [1, 10, 0.1], rng.normal(size=1000)
    for k in (1, 7, 600, 1000):
        ours = KernelRegression("uniform", n_neighbors=k, degree=0).fit(X, y)
        assert_allclose(
            ours.predict(2 * X), KNeighborsRegressor(k).fit(X, y).predict(2 * X), atol=1e-12
        )


def bell(u):
    return 3 * jnp.exp(-(u**2) / 2)


STRETCH = np.array([2.0, 0.5])


def stretched(a, b):
    return jnp.linalg.norm((a - b) * STRETCH)


@pytest.mark.filterwarnings("ignore::jaxreg.estimators.SparseWindowWarning")
@pytest.mark.parametrize("kernel", ["uniform", "tricube"])
def test_few_neighbours_equal_plain_least_squares_with_and_without_ties(kernel, sized):
    settings = {"kernel": kernel, "n_neighbors": 25}
    for rows, queries in ((X, QUERIES), (np.round(X * 3), np.round(QUERIES * 3))):
        model = KernelRegression(**settings).fit(*sized(rows, Y, W))
        expected = smoother_matrix(rows, W, queries, **settings) @ Y
        assert_allclose(model.predict(queries), expected, atol=1e-9)
        errors = (Y - left_out(rows, Y, W, **settings)) ** 2
        assert_allclose(model.loo_error(), np.average(errors, weights=W))


def test_own_kernel_and_metric_and_pickling():
    model = KernelRegression(bell, 0.6, metric=stretched).fit(X, Y)
    expected = KernelRegression(bandwidth=0.6 / STRETCH).fit(X, Y).predict(QUERIES)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(QUERIES), expected, atol=1e-10)


def test_an_own_metric_need_not_take_a_row_of_zeros():
    def angle(a, b):
        return jnp.linalg.norm(a / jnp.linalg.norm(a) - b / jnp.linalg.norm(b))

    rows, queries = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (X, QUERIES))
    expected = smoother_matrix(rows, W, queries, bandwidth=0.1, degree=0) @ Y
    model = KernelRegression(bandwidth=0.1, degree=0, metric=angle).fit(X, Y, W)
    assert_allclose(model.predict(QUERIES), expected)


def test_the_default_bandwidths_minimise_the_error_in_any_units():
    model = KernelRegression().fit(X, Y)
    best = optimize.minimize(
        lambda log: KernelRegression(bandwidth=np.exp(log)).fit(X, Y).loo_error(),
        np.log(model.bandwidth_),
        method="Nelder-Mead",
        options={"maxfev": 60},
    )
    assert model.loo_error() < 1.002 * best.fun
    rescaled = KernelRegression().fit(X * [1e-9, 1e6] + [0, 1e10], 1e-12 * Y)
    assert_allclose(rescaled.bandwidth_, model.bandwidth_ * [1e-9, 1e6], rtol=1e-8)


def test_the_search_passes_a_plateau_and_survives_ties():
    x = np.linspace(0, 1, 40)[:, None]
    fits = [KernelRegression().fit(unit * x, np.sin(25 * x[:, 0])) for unit in (1, 1000)]
    assert fits[0].loo_error() < 0.05
    assert_allclose(fits[1].bandwidth_, 1000 * fits[0].bandwidth_)
    tied = np.repeat(LINE, 20, axis=0)
    model = KernelRegression().fit(tied, tied[:, 0] ** 2 + 0.01 * Y)
    assert_allclose(model.predict(LINE[:-1] + 0.5), (LINE[:-1, 0] + 0.5) ** 2, atol=0.4)


def test_a_long_table_is_thinned_for_the_search(monkeypatch):
    x = np.random.default_rng(3).uniform(0, 6, size=(4000, 1))
    y = np.sin(x[:, 0]) + 0.3 * np.random.default_rng(4).normal(size=4000)
    full = KernelRegression().fit(x, y).bandwidth_
    monkeypatch.setattr("jaxreg.kernel.bandwidths._MOST_ROWS_IN_ONE_COLUMN", 256)
    assert 0.6 < KernelRegression().fit(x, y).bandwidth_ / full < 1.7


def test_far_from_the_data(sized):
    mean = KernelRegression(bandwidth=0.5, degree=0).fit(*sized(LINE, 7 + 2 * LINE[:, 0]))
    assert_allclose(mean.predict([[500], [1e300], [-1e25]]), [25, 25, 7])
    line = KernelRegression(bandwidth=0.5).fit(*sized(LINE, 7 + 2 * LINE[:, 0]))
    assert_allclose(line.predict([[40]]), [87])
    with pytest.warns(SparseWindowWarning, match="Of 3 queries, 2 had a singular fit"):
        assert_allclose(line.predict([[4], [1e4], [1e300]]), [15, 25, 25])


def test_an_empty_window_takes_the_nearest_rows(sized):
    model = KernelRegression("quartic", 0.4).fit(*sized(LINE, 7 + 2 * LINE[:, 0]))
    with pytest.warns(SparseWindowWarning, match="2 had an empty window.*1 had a singular"):
        assert_allclose(model.predict([[40], [2.5], [3.1]]), [25, 12, 13])


def test_an_empty_window_of_neighbours_takes_all_the_nearest_rows(sized):
    rows = np.column_stack([np.repeat([0.0, 1, 5], 20), np.zeros(60)])
    model = KernelRegression("tricube", n_neighbors=25).fit(*sized(rows, np.arange(60.0)))
    with pytest.warns(SparseWindowWarning, match="1 had an empty window"):
        assert_allclose(model.predict([[0.5, 0]]), 19.5)


def test_tied_rows_count_equally():
    x = np.repeat([1, 2, 3], 10)
    model = Loess(0.2, 1, 3).fit(x[:, None], 2 * x + np.tile([-1, 1], 15))
    with pytest.warns(SparseWindowWarning):
        assert_allclose(model.predict(x[:, None]), 2 * x)


def test_a_repeated_or_constant_column_costs_no_degree():
    expected = KernelRegression(bandwidth=0.5 / 2**0.5).fit(X[:, :1], Y).predict(QUERIES[:, :1])
    model = KernelRegression(bandwidth=0.5).fit(X[:, [0, 0]] + [0, 273.15], Y)
    assert_allclose(model.predict(QUERIES[:, [0, 0]] + [0, 273.15]), expected, atol=1e-9)
    model = KernelRegression(bandwidth=0.5 / 2**0.5).fit(X * [1, 0] + [0, 0.1], Y)
    assert_allclose(model.predict(QUERIES * [1, 0] + [0, 0.1]), expected, atol=1e-9)


def test_frames(timber):
    X, y = timber
    model = KernelRegression().fit(X, y)
    assert model.loo_error() < 1.3
    assert_array_equal(model.predict(X[X.columns[::-1]]), model.predict(X))


def test_one_row_and_constant_y():
    for model in (KernelRegression(), KernelRegression(robust="bisquare"), Loess(0.75, 1, 3)):
        with pytest.warns(SparseWindowWarning):
            assert_allclose(model.fit([[3.0]], [5.0]).predict(LINE), 5)
        assert_allclose(model.fit(LINE, np.full(10, 0.1)).predict(LINE + 0.3), 0.1)


def test_bisquare_settles_and_an_isolated_outlier_cannot_fit_itself():
    x, y = np.append(X[:, 0], 4.2)[:, None], np.append(Y - X[:, 1], 30)
    y[:5] += 10
    model = KernelRegression(bandwidth=0.2, robust="bisquare").fit(x, y)
    assert model.converged_
    assert_array_equal(np.flatnonzero(model.robust_weights_ == 0), [0, 1, 2, 3, 4, 200])
    size = np.abs(y - left_out(x, y, model.robust_weights_, bandwidth=0.2))[:200]
    scale = 6 * np.median(np.append(size, 30))
    assert_allclose(
        model.robust_weights_[:200], np.maximum(1 - (size / scale) ** 2, 0) ** 2, atol=1e-6
    )


def test_outliers_do_not_set_the_default_bandwidth():
    clean = Y - X[:, 1]
    model = KernelRegression(robust="bisquare").fit(X[:, :1], clean + 50 * (np.arange(200) < 8))
    assert_allclose(model.predict(QUERIES[:, :1]), np.sin(2 * QUERIES[:, 0]), atol=0.2)


def test_trimming_keeps_the_best_rows():
    model = KernelRegression(bandwidth=0.4, robust="trim", robust_iterations=1).fit(X, Y)
    size = np.abs(Y - left_out(X, Y, np.ones(200), bandwidth=0.4))
    assert_array_equal(model.robust_weights_, size <= np.quantile(size, 0.95))


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_trimming_settles_or_reports_its_cycle():
    outcomes = set()
    for seed in range(40):
        y = np.random.default_rng(seed).normal(size=200)
        try:
            model = KernelRegression(bandwidth=0.3, robust="trim").fit(X, y)
        except ConvergenceWarning as warning:
            outcomes.add("cycle" if "cycle" in str(warning) else "cap")
        else:
            outcomes.add("settled" if model.n_iter_ < 30 else "slow")
    assert outcomes == {"settled", "cycle"}


@pytest.mark.parametrize(
    "model", [Loess(0.3, 1, 3), KernelRegression(bandwidth=1.0, robust="bisquare")], ids=repr
)
def test_a_zero_median_residual(model):
    x = np.arange(60.0)
    model.fit(x[:, None], 3 - x / 2 + 60 * (x == 24))
    assert_allclose(model.predict(x[:, None]), 3 - x / 2, atol=1e-7)
    assert_array_equal(np.flatnonzero(model.robust_weights_ < 0.5), [24])


def test_bands_follow_from_the_smoother_matrix():
    w, settings = W + 1, {"bandwidth": [0.3, 0.8]}
    model = KernelRegression(**settings).fit(X, Y, w)
    own, new = (smoother_matrix(X, w, rows, **settings) for rows in (X, QUERIES))
    df = np.sum(w[:, None] * (np.eye(200) - own) ** 2 / w)
    sigma = np.sqrt(w @ (Y - own @ Y) ** 2 / df)
    assert_allclose([model.effective_df_, model.sigma_], [own.trace(), sigma / w.mean() ** 0.5])
    half = stats.t.ppf(0.95, df) * sigma * np.sqrt(new**2 @ (1 / w) + 1 / 2)
    band = model.predict_interval(QUERIES, 0.9, sample_weight=2)
    assert_allclose(band, (new @ Y)[:, None] + np.outer(half, [-1, 1]))


@pytest.mark.parametrize("robust", [None, "bisquare"])
def test_default_bands_cover_at_about_their_rate(robust):
    rng, covered = np.random.default_rng(5), []
    for _ in range(100):
        x, new = rng.uniform(0, 3, size=(2, 200, 1))
        y, new_y = np.sin(2 * np.stack([x, new])[..., 0]) + 0.3 * rng.normal(size=(2, 200))
        model = KernelRegression(robust=robust).fit(x, y)
        truths = {"confidence": np.sin(2 * new[:, 0]), "prediction": new_y}
        bands = [
            (model.predict_interval(new, kind=kind).T, truth) for kind, truth in truths.items()
        ]
        covered.append([np.mean((low < truth) & (truth < high)) for (low, high), truth in bands])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.025)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelRegression(bandwidth=0), "positive"),
        (KernelRegression(bandwidth=[1, -1]), "positive"),
        (KernelRegression(bandwidth=[1, 1, 1]), "2 encoded columns"),
        (KernelRegression(n_neighbors=201), "more than the rows"),
        (KernelRegression(bandwidth=1, n_neighbors=5), "not both"),
        (KernelRegression(degree=3), "0, 1 or 2"),
        (KernelRegression("box"), "Choose from"),
        (KernelRegression(lambda u: np.exp(-u)), "jnp in place of np"),
        (KernelRegression(lambda u: 1 - u), "not negative"),
        (KernelRegression(metric=lambda a, b: a - b), r"shape \(2,\)"),
        (KernelRegression(robust_iterations=2), "needs a rule"),
        (Loess(span=0), "positive share"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


def test_gaps_and_too_many_terms_are_refused():
    with pytest.raises(ValueError, match="NaN in column 'x1'"):
        Loess().fit(X * [1, np.nan], Y)
    with pytest.raises(ValueError, match="infinity in column 'x0'"):
        KernelRegression(bandwidth=1).fit(X, Y).predict([[np.inf, 0]])
    with pytest.raises(ValueError, match="496 terms"):
        Loess().fit(np.tile(X, 15), Y)
