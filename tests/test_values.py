"""Every kind of array and column becomes the right numbers, labels and gaps."""

import datetime
import decimal
import unicodedata
import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from jaxreg import Status, ensemble, kernel, linear, tree
from jaxreg import estimators as est
from tests.every_estimator import ALL, name_of

k = np.arange(48)
Y = 3 + 2.0 * k
DAYS = np.datetime64("2020-01-01") + k.astype("m8[D]")
HIDDEN = k == 7


def line(column, y=Y, **arguments):
    frame = column if isinstance(column, pl.DataFrame) else pd.DataFrame({"x": column})
    return est.LinearRegression().fit(frame, y, **arguments)


@pytest.mark.parametrize("model", ALL, ids=name_of)
def test_a_masked_entry_is_a_gap(model):
    X, model = np.column_stack([k, k % 5, k % 7]) * 1.0, clone(model)
    masked = np.ma.array(X, mask=np.outer(HIDDEN, [1, 0, 0]))
    if not get_tags(model).input_tags.allow_nan:
        with pytest.raises(ValueError, match="NaN in column 'x0', first at row 7"):
            model.fit(masked, Y)
    with pytest.raises(ValueError, match="y contains NaN at row 7"):
        model.fit(X, np.ma.array(Y, mask=HIDDEN))
    with pytest.raises(ValueError, match="sample_weight contains NaN at row 7"):
        model.fit(X, Y, np.ma.array(k + 1, mask=HIDDEN))


def test_a_tree_takes_a_masked_entry_and_nat_as_it_takes_nan(timber):
    X, y = timber
    X, hidden = X[["area", "age"]].to_numpy(int), np.arange(400).reshape(200, 2) % 7 == 0
    gaps = np.where(hidden, np.nan, X)
    expected = est.RegressionTree().fit(gaps, y).predict(gaps)
    for other in (np.ma.array(X, mask=hidden), np.where(hidden, np.timedelta64("NaT", "D"), X)):
        assert_allclose(est.RegressionTree().fit(other, y).predict(other), expected)


def test_the_core_sees_the_same_gaps_and_days(x64):
    dates = np.where(HIDDEN, np.datetime64("NaT", "D"), DAYS)[:, None]
    for X in (np.ma.array(k, mask=HIDDEN)[:, None], dates):
        assert linear.fit(X, Y).status == Status.INVALID_X
        assert_allclose(linear.fit(X, Y, weights=~HIDDEN).coef, [2])
    assert linear.fit(k[:, None], np.ma.array(Y, mask=HIDDEN)).status == Status.INVALID_Y
    fit = linear.fit(DAYS.astype("M8[ns]")[:, None], Y)
    assert_allclose(fit.predict(DAYS.astype("M8[s]")[:, None]), Y)


def test_dates_have_one_unit():
    model = est.LinearRegression().fit(DAYS.astype("M8[ns]")[:, None], Y)
    for dates in (DAYS.astype("M8[s]")[:, None], DAYS.astype(object)[:, None], pd.DataFrame(DAYS)):
        assert_allclose(model.predict(dates), Y)
    with pytest.raises(ValueError, match="held dates in training, but now holds numbers"):
        model.predict(k[:, None])
    with pytest.raises(ValueError, match="NaN in column 'x0', first at row 7"):
        model.predict(np.where(HIDDEN, np.datetime64("NaT", "D"), DAYS)[:, None])
    assert_allclose(line(k, Y.astype("m8[D]").astype("m8[s]")).coef_, [2])


MINUTES = [datetime.time(0, int(minute)) for minute in k]
SLOPES = {
    "timedelta objects": (pd.Series([datetime.timedelta(int(n)) for n in k], dtype=object), 2),
    "time objects": (MINUTES, 2 * 1440),
    "periods": (pd.period_range("2020-01-01", periods=48, freq="D"), 2),
    "dates with zones": (pd.Series(DAYS).dt.tz_localize("Asia/Tokyo").astype(object), 2),
    "mixed numbers": ([decimal.Decimal(int(n)) if n % 2 else float(n) for n in k], 2),
    "polars decimals": (pl.DataFrame({"x": k}).cast(pl.Decimal(9, 2)), 2),
    "polars times": (pl.DataFrame({"x": MINUTES}), 2 * 1440),
    "polars durations": (pl.DataFrame({"x": k.astype("m8[D]").astype("m8[ms]")}), 2),
}


@pytest.mark.parametrize("kind", SLOPES)
def test_measurements_are_numbers(kind):
    column, slope = SLOPES[kind]
    assert_allclose(line(column).coef_, [slope])


def test_arrow_columns():
    pa = pytest.importorskip("pyarrow")
    for values, dtype, slope in [
        ([decimal.Decimal(int(n)) for n in k], pa.decimal128(9, 2), 2),
        (DAYS.astype(object), pa.date32(), 2),
        (DAYS.astype("M8[s]").astype(object), pa.timestamp("ms"), 2),
        (k.astype("m8[D]").astype(object), pa.duration("s"), 2),
        (MINUTES, pa.time64("us"), 2 * 1440),
    ]:
        assert_allclose(line(pd.array(list(values), pd.ArrowDtype(dtype))).coef_, [slope])
    sizes = pa.DictionaryArray.from_arrays(k % 3, ["low", "mid", "high"], ordered=True)
    assert list(line(pd.arrays.ArrowExtensionArray(sizes)).coef_names_) == ["x_mid", "x_high"]


def test_a_polars_enum_is_an_ordered_categorical(timber):
    X, y = timber
    order = ["pine", "yew", "oak"]
    frame = pl.DataFrame(X.to_dict("list")).cast({"wood": pl.Enum(order)})
    ordered = X.astype({"wood": pd.CategoricalDtype(order, ordered=True)})
    found, expected = (est.RegressionTree().fit(table, y) for table in (frame, ordered))
    assert found.export_text() == expected.export_text()


@pytest.mark.parametrize("model", ALL, ids=name_of)
def test_numbers_with_stray_text_are_refused(model):
    for numbers in ((k * 1.5).astype(str), (k % 4).astype(object)):
        frame = pd.DataFrame({"power": np.where(HIDDEN, "?", numbers)})
        with pytest.raises(ValueError, match=r"'power' is mostly numbers, but '\?'"):
            clone(model).fit(frame, Y)


def test_text_of_numbers_is_labels_only_if_it_looks_like_codes():
    for values in (k.astype(str), (k % 12 / 4).astype(str), DAYS.astype(str)):
        with pytest.raises(ValueError, match=r"as text, such as .* astype\('category'\)"):
            line(values)
    assert len(line([f"0{code}" for code in k % 12]).coef_) == 11
    assert len(line(pd.Categorical(np.where(HIDDEN, "?", k % 4))).coef_) == 4
    with pytest.raises(ValueError, match=r"held numbers in training.*'\?'"):
        line(k).predict(pd.DataFrame({"x": ["1", "?"]}))


@pytest.mark.parametrize("model", ALL, ids=name_of)
def test_an_index_in_another_order_is_refused(model):
    frame = pd.DataFrame({"x": k * 7 % 48, "y": Y, "w": k + 1})
    X = frame.sort_values("x")[["x"]]
    for arguments in ((frame["y"],), (Y, frame["w"])):
        with pytest.raises(ValueError, match="same index labels in different orders"):
            clone(model).fit(X, *arguments)


def test_the_core_refuses_an_index_in_another_order_and_gaps_in_groups():
    X, y, key = pd.DataFrame({"x": k}), pd.Series(Y)[::-1], jax.random.key(0)
    for fit in (linear.fit, kernel.fit, tree.fit, partial(ensemble.bag, key, linear.fit)):
        with pytest.raises(ValueError, match="X and y have the same index labels"):
            fit(X, y)
    for groups in (np.ma.array(k % 4, mask=HIDDEN), np.where(HIDDEN, np.nan, k % 4)):
        with pytest.raises(ValueError, match="groups has gaps"):
            ensemble.bag(key, linear.fit, X, Y, groups=groups)


def test_other_indexes_pair_by_position():
    X, y = pd.DataFrame({"x": k}), pd.Series(Y)
    model = est.LinearRegression().fit(X[:-1], y[1:])
    assert_allclose([model.intercept_, *model.coef_], [5, 2])
    with pytest.raises(ValueError, match="X and y have the same index"):
        model.score(X, y[::-1])
    with pytest.raises(ValueError, match="X and groups have the same index"):
        est.LassoCV().fit(X, y, groups=pd.Series(k % 4)[::-1])


@pytest.mark.parametrize(
    "model",
    [model for model in ALL if has_fit_parameter(model, "groups")],
    ids=name_of,
)
def test_bad_groups_are_refused(model):
    for groups, message in [
        (np.arange(60) % 4, r"groups has shape \(60,\), but X has 48 rows"),
        (np.ma.array(k % 4, mask=HIDDEN), "groups has gaps, first at row 7"),
        ([np.nan if hidden else "a" for hidden in HIDDEN], "groups has gaps"),
        (pl.Series([None if hidden else "a" for hidden in HIDDEN]), "groups has gaps"),
    ]:
        with pytest.raises(ValueError, match=message):
            clone(model).fit(k[:, None], Y, groups=groups)


def test_two_encodings_of_an_accent_are_one_level():
    cities = np.array(["Orléans", "Paris", "Pau"], object)[k % 3]
    decomposed = np.array([unicodedata.normalize("NFD", city) for city in cities], object)
    expected, mixed = line(cities), np.where(k % 2, cities, decomposed)
    with warnings.catch_warnings(action="error"):
        for column in (mixed, pd.Categorical(mixed)):
            assert_array_equal(line(column).coef_, expected.coef_)
        found = expected.predict(pd.DataFrame({"x": decomposed}))
    assert_array_equal(found, expected.predict(pd.DataFrame({"x": cities})))


def test_labels_that_differ_in_case_or_punctuation_are_shown():
    cities = np.array(["Lyon", "Paris", "St Malo"], object)[k % 3]
    for typo, known in [("lyon", "Lyon"), ("Lyon.", "Lyon"), ("St-Malo", "St Malo")]:
        with pytest.warns(est.SimilarLevelWarning, match=f"'{known}' and '{typo}' in 'x'"):
            line(np.where(HIDDEN, typo, cities))
    with warnings.catch_warnings(action="error"):
        line(np.array(["A", "A+", "A-", "C#", "C", "v1.5", "v15", "<5 m"])[k % 8])
