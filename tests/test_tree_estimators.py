"""Hard inputs, gaps and pruning, through the estimators."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, PredefinedSplit, RepeatedKFold

from jaxreg import tree
from jaxreg.estimators import BaggedTrees, RegressionTree, RegressionTreeCV

FULL = {"cp": 0, "min_samples_split": 2}
ESTIMATORS = [RegressionTree, RegressionTreeCV, BaggedTrees]


@pytest.mark.parametrize(
    ("offset", "step"), [(1e9, 1), (0, 1e-12), (0, 1e200), (-0.1, 1e-3), (0, 1e-200)]
)
@pytest.mark.parametrize("model", [RegressionTree(), RegressionTree(**FULL), RegressionTreeCV()])
def test_offsets_and_units_of_y_do_not_move_a_split(model, offset, step):
    x = np.arange(40)[:, None]
    y = offset + step * (x[:, 0] >= 25)
    assert model.fit(x, y).nodes_["threshold"].tolist()[1:] == [24.5, 24.5]
    assert_array_equal(model.predict(x), y)


@pytest.mark.parametrize(
    "x",
    [
        1 + 2.0**-52 * np.arange(4),
        1.7e18 + 256 * np.arange(4),
        np.array([-1.7e308, 0, 1e308, 1.7e308]),
    ],
)
def test_adjacent_and_extreme_floats_are_told_apart(x):
    model = RegressionTree(**FULL).fit(x[:, None], np.arange(4))
    assert_array_equal(model.predict(x[:, None]), np.arange(4))
    assert model.nodes_["count"].min() == 1


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_one_row_constant_y_and_constant_columns(estimator):
    x = np.arange(30.0)[:, None]
    assert_allclose(estimator().fit([[1.0]], [5.0]).predict(x), 5)
    constant = estimator().fit(x, np.full(30, 0.1))
    assert_allclose(constant.predict(x), 0.1, rtol=1e-14)
    assert_array_equal(constant.feature_importances_, [0])
    assert_allclose(estimator().fit(np.full((30, 1), 0.1), x[:, 0]).predict(x), 14.5, rtol=0.06)


@pytest.mark.parametrize("seed", range(4))
def test_row_order_units_and_weight_scale_do_not_matter(timber, seed):
    X, y = timber
    rng = np.random.default_rng(seed)
    w, order = rng.exponential(size=len(y)), rng.permutation(len(y))
    expected = RegressionTree(cp=1e-3).fit(X, y, w).predict(X)
    moved = X.assign(area=1e12 + X["area"], age=X["age"] * 1e-9)
    model = RegressionTree(cp=1e-3).fit(moved.iloc[order], 3e7 - 2 * y[order], 1e-30 * w[order])
    assert_allclose((3e7 - model.predict(moved)) / 2, expected, atol=1e-7)


def test_integer_weights_equal_repeated_rows(timber):
    X, y = timber
    w = np.arange(len(y)) % 3
    rows = np.repeat(np.arange(len(y)), w)
    weighted = RegressionTree(**FULL, max_depth=4).fit(X, y, w)
    repeated = RegressionTree(**FULL, max_depth=4).fit(X.iloc[rows], y[rows])
    assert_allclose(weighted.predict(X), repeated.predict(X))


@pytest.fixture
def echo():
    """y steps with `x`. `echo` falls as `x` rises, but for a few rows."""
    x = np.arange(30.0)
    return pd.DataFrame({"x": x, "echo": np.where(x % 10 == 3, x, 40 - x)}), 10.0 * (x >= 10)


@pytest.mark.parametrize(
    ("missing", "expected"),
    [("surrogate", [0, 10, 10]), ("majority", [0, 0, 0]), ("stop", [20 / 7] * 3)],
)
def test_the_rules_for_a_gap_that_training_never_saw(echo, missing, expected):
    X, y = echo
    # The left child is the heavier and the right has more rows.
    model = RegressionTree(missing=missing).fit(X, y, np.where(y == 0, 5, 1))
    queries = pd.DataFrame({"x": [None] * 3, "echo": [38, 15, np.nan]})
    assert_allclose(model.predict(queries), expected)


def test_gaps_in_training_go_where_they_fit(echo):
    X, y = echo
    X.loc[[0, 1, 2], "x"] = np.nan
    model = RegressionTree().fit(X, y)
    assert model.export_text().splitlines() == [
        "root: n=30, mean=6.666667",
        "  x < 9.5 or missing: n=10, mean=0 *",
        "  x >= 9.5: n=20, mean=10 *",
    ]
    assert model.predict(pd.DataFrame({"x": [np.nan], "echo": [15]})) == 0
    only_gaps = RegressionTree(**FULL).fit(X.assign(x=np.where(y == 0, np.nan, 1)), y)
    assert only_gaps.nodes_["rule"].tolist() == ["root", "x is missing", "x is not missing"]


def test_prune_returns_each_row_of_the_table(timber):
    X, y = timber
    model = RegressionTreeCV().fit(X, y)
    chosen = model.get_n_leaves()
    for row in model.cp_table_.itertuples():
        pruned = model.prune(row.cp)
        assert pruned.get_n_leaves() == row.nsplit + 1
        assert 1 - pruned.score(X, y) == pytest.approx(row.rel_error)
    assert model.get_n_leaves() == chosen
    with pytest.warns(UserWarning, match="grown with cp=0.01"):
        RegressionTree().fit(X, y).prune(0)


def test_cv_takes_what_scikit_learn_does(timber):
    X, y = timber
    groups = np.arange(len(y)) // 10
    by_splitter = RegressionTreeCV(cv=GroupKFold(4)).fit(X, y, groups=groups).cp_table_
    splits = list(GroupKFold(4).split(X, y, groups))
    assert_allclose(RegressionTreeCV(cv=splits).fit(X, y).cp_table_, by_splitter)
    assert_allclose(RegressionTreeCV(cv=splits * 2).fit(X, y).cp_table_, by_splitter)
    repeated = RegressionTreeCV(cv=RepeatedKFold(n_splits=4, n_repeats=2, random_state=0)).fit(X, y)
    assert repeated.cp_table_["xerror"][0] == pytest.approx(1, abs=0.05)


def test_a_number_of_folds_shuffles_sorted_rows():
    x = np.arange(30.0)
    assert (
        RegressionTreeCV(cv=3, min_samples_split=4).fit(x[:, None], x).cp_table_["xerror"].min()
        < 0.1
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_pickling_keeps_float64(timber, estimator):
    X, y = timber
    model = estimator().fit(X, 1e9 + y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert not jax.config.jax_enable_x64


def test_surrogates_that_are_found_late_are_those_of_the_core(x64):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(256, 1)) + rng.normal(size=(256, 3)) / 2
    y, gaps = X[:, 0] + rng.normal(size=256), np.where(rng.random(X.shape) < 0.4, np.nan, X)
    expected, model = tree.fit(X, y, cp=0.001), RegressionTree(0.001).fit(X, y)
    pruned, copied = model.prune(0.02), pickle.loads(pickle.dumps(clone(model).fit(X, y)))
    X[:] = 0
    assert_allclose(pruned.predict(gaps), expected.prune(0.02).predict(gaps))
    for one in (model, copied):
        assert_allclose(one.predict(gaps), expected.predict(gaps))


@pytest.mark.parametrize("unit", [1 / 200, 1000, 1e-12, 1e12])
@pytest.mark.parametrize("weights", [np.ones(200), 1 + np.arange(200) % 3], ids=["equal", "whole"])
def test_the_unit_of_the_weights_changes_no_output(timber, weights, unit):
    X, y = timber
    y = np.round(y / 20)  # Few values make many ties.
    gaps = X.assign(area=X["area"].where(X["age"] > 8), wood=X["wood"].where(X["age"] < 16))
    one, other = (
        RegressionTreeCV(max_depth=[2, 30]).fit(X, y, w) for w in (weights, unit * weights)
    )
    assert_allclose(other.cp_table_, one.cp_table_, rtol=1e-9)
    assert_allclose(other.grid_, one.grid_, rtol=1e-9)
    assert_allclose(other.predict(gaps), one.predict(gaps), atol=1e-12)
    assert_allclose(other.nodes_["weight"], unit * one.nodes_["weight"])
    one, other = (BaggedTrees(20, random_state=0).fit(X, y, w) for w in (weights, unit * weights))
    assert_allclose(other.predict(gaps), one.predict(gaps), atol=1e-12)
    assert_allclose(other.oob_curve_, one.oob_curve_)
    assert_allclose(other.oob_permutation_importance(), one.oob_permutation_importance())
    assert_array_equal(other.predict_interval(gaps), one.predict_interval(gaps))


def test_xstd_is_the_standard_error_of_a_weighted_mean(timber):
    X, y = timber
    w, folds = np.random.default_rng(0).exponential(size=200), np.arange(200) % 4
    root = RegressionTreeCV(cv=PredefinedSplit(folds)).fit(X, y, w).cp_table_.iloc[0]
    means = np.array([np.average(y, weights=w * (folds != k)) for k in range(4)])
    loss = (y - means[folds]) ** 2 / np.cov(y, aweights=w, bias=True)
    assert root["xerror"] == pytest.approx(np.average(loss, weights=w))
    assert root["xstd"] == pytest.approx(np.linalg.norm(w * (loss - root["xerror"])) / w.sum())


def test_ordered_levels_keep_their_order():
    labels = ["small", "medium", "large"]
    X = pd.DataFrame({"size": pd.Categorical(labels * 30, labels, ordered=True)})
    y = np.tile([0.0, 10, 1], 30)
    model = RegressionTree(max_depth=1).fit(X, y)
    assert model.nodes_["rule"].tolist() == ["root", "size in {small}", "size in {medium, large}"]
    assert model.nodes_["levels"].tolist()[1:] == [("small",), ("medium", "large")]
    for one in (model, RegressionTreeCV(max_depth=1, select="min").fit(X, y)):
        assert_allclose(one.predict(pd.DataFrame({"size": labels})), [0, 5.5, 5.5])
    forest = BaggedTrees(max_depth=1, random_state=0).fit(X, y).predict(X[:3])
    assert forest[1] < 7  # Without the order, every tree would give 10.
    unordered = X.assign(size=X["size"].cat.as_unordered())
    assert_allclose(model.fit(unordered, y).predict(X[:3]), [0.5, 10, 0.5])
