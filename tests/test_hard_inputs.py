"""Each kind of hard input, on every estimator that it can reach, over a few seeds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from jaxreg import estimators as est
from tests.every_estimator import ALL, GENERAL, name_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxreg.estimators.RankWarning", "ignore::jaxreg.estimators.SparseWindowWarning"
)
every = pytest.mark.parametrize("model", ALL, ids=name_of)
general = pytest.mark.parametrize("model", GENERAL, ids=name_of)


def tables():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.integers(25, size=(120, 3)) * 1.0
        yield X, np.sin(X[:, 0] / 4) + X[:, 2] / 10 + 0.2 * rng.normal(size=120)


def predictions(model, X, y, weights=None, queries=None):
    return clone(model).fit(X, y, weights).predict(X if queries is None else queries)


def test_the_list_is_complete():
    assert set(map(name_of, ALL)) == {
        name for name in est.__all__ if hasattr(getattr(est, name), "fit")
    }


@general
def test_offsets_and_units_of_x(model):
    for X, y in tables():
        moved = X * [2.0**-30, 1000, 2.0**30] + [0, 1.7e12, 0]
        assert_allclose(predictions(model, moved, y), predictions(model, X, y), atol=1e-6)


@every
def test_offsets_and_units_of_y(model):
    X, y = next(tables())
    expected = predictions(model, X, y)
    assert_allclose(predictions(model, X, y + 1e7) - 1e7, expected, atol=1e-4)
    if not name_of(model).startswith(("Lasso", "ElasticNet")) or name_of(model) == "LassoCV":
        assert_allclose(predictions(model, X, y * 1e-12) / 1e-12, expected, atol=1e-6)


@general
def test_constant_and_repeated_columns(model):
    X, y = next(tables())
    X[:, 1] = 0.1
    assert_allclose(predictions(model, X * [1, 0, 1], y), predictions(model, X, y), atol=1e-8)
    error = np.std(y - predictions(model, X, y))
    X[:, 1] = X[:, 2] + 273.15
    assert np.std(y - predictions(model, X, y)) < 1.3 * error


@every
def test_rows_of_weight_zero_have_no_effect(model):
    for X, y in tables():
        X[100:], y[100:] = X[100:] + 0.5, 900
        found = predictions(model, X, y, np.arange(120) < 100)
        assert_allclose(found, predictions(model, X[:100], y[:100], queries=X), atol=1e-6)


@every
def test_constant_y_and_queries_far_away(model):
    X, y = next(tables())
    assert_allclose(predictions(model, X, np.full(120, 0.1)), 0.1, atol=1e-9)
    assert np.isfinite(predictions(model, X, y, queries=X * 1e6 - 1e7)).all()


@every
def test_small_and_large_integers(model):
    X, y = next(tables())
    for rows in (np.uint8(10 * X), np.int64(3_000_000_000 * X)):
        target = np.uint8(50 * y + 80)
        assert_allclose(
            predictions(model, rows, target), predictions(model, 1.0 * rows, 1.0 * target)
        )


@every
def test_columns_match_by_name_and_levels_by_label(model, timber):
    X, y = timber
    model = clone(model).fit(X, y)
    expected, is_yew = model.predict(X), X["wood"] == "yew"
    assert_allclose(model.predict(X[X.columns[::-1]]), expected)
    assert_allclose(model.predict(X[is_yew].astype({"wood": "category"})), expected[is_yew])
    with pytest.warns(est.UnseenLevelWarning, match=r"elm"):
        assert np.isfinite(model.predict(X.assign(wood="elm"))).all()
    with pytest.raises(ValueError, match=r"lacks columns.*'age'"):
        model.predict(X.drop(columns="age"))


@pytest.mark.parametrize("model", [est.Ridge(), est.KernelRegression(), ALL[-1]], ids=name_of)
def test_a_one_hot_of_100_000_levels_is_refused(model):
    X = pd.DataFrame({"id": np.arange(100_000, 200_000).astype(str)})
    with pytest.raises(MemoryError, match=r"75 GiB. Drop 'id'"):
        model.fit(X, np.arange(100_000))


def test_a_forest_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match=r"GiB.*Lower n_estimators"):
        est.BaggedTrees(10**12).fit(*next(tables()))
