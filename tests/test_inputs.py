"""Data frames and bad input, for every estimator."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from jaxreg.estimators import BaggedTrees, RegressionTree, RegressionTreeCV, UnseenLevelWarning
from tests.conftest import REFIT_TOLERANCE


@pytest.fixture(
    params=[RegressionTree(), RegressionTreeCV(), BaggedTrees(10, random_state=0)], ids=repr
)
def model(request):
    return clone(request.param)


def test_columns_match_by_name(model, timber):
    X, y = timber
    expected = model.fit(X, y).predict(X)
    assert_array_equal(model.predict(X[["wood", "age", "area"]].assign(extra=1)), expected)
    assert model.feature_names_in_.tolist() == ["area", "age", "wood"]
    with pytest.raises(ValueError, match=r"lacks columns.*'age'"):
        model.predict(X.drop(columns="age"))
    with pytest.raises(ValueError, match="'area' held numbers"):
        model.predict(X.assign(area="large"))


def test_levels_match_by_label(model, timber):
    X, y = timber
    yew = X["wood"] == "yew"
    expected = model.fit(X, y).predict(X)[yew]
    assert_array_equal(model.predict(X[yew].astype({"wood": "category"})), expected)
    with pytest.warns(UnseenLevelWarning, match="'wood' holds 'elm'"):
        unseen = model.predict(X.assign(wood="elm"))
    assert_array_equal(unseen, model.predict(X.assign(wood=None)))


def test_a_label_of_weight_zero_is_unseen(model, timber):
    X, y = timber
    model.fit(X, y, sample_weight=X["wood"] != "oak")
    with pytest.warns(UnseenLevelWarning, match="'oak'"):
        model.predict(X)


def test_polars_equals_pandas(model, timber):
    pl = pytest.importorskip("polars")
    X, y = timber
    expected = model.fit(X, y).predict(X)
    frame = pl.DataFrame(X.to_dict("list"))
    for kind in (pl.String, pl.Categorical):
        typed = frame.with_columns(pl.col("wood").cast(kind))
        assert_allclose(
            model.fit(typed, pl.Series(y)).predict(typed), expected, rtol=REFIT_TOLERANCE
        )
        assert_allclose(model.predict(X), expected, rtol=REFIT_TOLERANCE)
    gaps = frame.with_columns(area=None, wood=None)
    assert_array_equal(model.predict(gaps), model.predict(X.assign(area=np.nan, wood=np.nan)))


def test_nullable_dates_and_object_columns(timber):
    X, y = timber
    expected = RegressionTree().fit(X, y).predict(X)
    dates = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(X["area"], "D")
    for other in (X.convert_dtypes(), X.astype(object), X.assign(area=dates)):
        model = RegressionTree().fit(other, y)
        assert_allclose(model.predict(other), expected, rtol=REFIT_TOLERANCE)
    assert "area < 2020-0" in model.export_text()


def with_value(values, value):
    values = np.array(values, float)
    values[3] = value
    return values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:0], y[:0]), "empty"),
        (lambda X, y: (np.empty((0, 2)), []), "0 sample"),
        (lambda X, y: (X, y[:-1]), "X has 200 rows"),
        (lambda X, y: (X, with_value(y, np.nan)), "y contains NaN at row 3"),
        (lambda X, y: (X, with_value(y, np.inf)), "y contains infinity at row 3"),
        (lambda X, y: (X, X["wood"]), "y must hold one number per row"),
        (lambda X, y: (X.assign(age=with_value(y, -np.inf)), y), "infinity in column 'age'"),
        (lambda X, y: (X.to_numpy(), y), "Pass a data frame"),
        (lambda X, y: (X.set_axis(["a", "a", "b"], axis=1), y), "unique column names"),
        (lambda X, y: (X, y, with_value(np.ones(200), -1)), "negative at row 3"),
        (lambda X, y: (X, y, with_value(np.ones(200), np.nan)), "sample_weight contains NaN"),
        (lambda X, y: (X, y, np.zeros(200)), "sample_weight is zero"),
        (lambda X, y: (X, y, np.ones(3)), "sample_weight has shape"),
    ],
)
def test_bad_data_is_named(model, timber, change, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*change(*timber))
    with pytest.raises(NotFittedError):
        model.predict(timber[0])


def test_sparse_input_is_refused(model):
    with pytest.raises(TypeError, match="toarray"):
        model.fit(scipy.sparse.eye(5, format="csr"), np.arange(5))


@pytest.mark.parametrize(
    "setting",
    [
        {"cp": -1}, {"cp": np.nan}, {"missing": "drop"}, {"max_depth": 2.5}, {"max_bins": "many"},
        {"min_samples_split": 0}, {"min_samples_leaf": 0.1}, {"select": "best"}, {"cv": 1},
        {"n_estimators": 0}, {"max_features": 4}, {"max_features": 0.0}, {"n_jobs": 0},
    ],
    ids=str,
)  # fmt: skip
def test_bad_settings_are_named(timber, setting):
    [name] = setting
    for model in (RegressionTree(), RegressionTreeCV(), BaggedTrees()):
        if name in model.get_params():
            with pytest.raises(ValueError, match=f"{name}="):
                model.set_params(**setting).fit(*timber)
