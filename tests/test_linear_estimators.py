"""The linear estimators against scikit-learn, their invariances, and bad input."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, LeaveOneGroupOut, ShuffleSplit, cross_val_predict
from sklearn.pipeline import make_pipeline

from jaxreg import estimators as est
from jaxreg._runtime import store
from jaxreg.estimators import robust

rng = np.random.default_rng(0)
X = (rng.normal(size=(120, 3)) + rng.normal(size=(120, 1))) * [1, 5, 0.3] + 2
Y = X @ [1, -0.2, 0] + rng.standard_t(4, 120)
W = np.arange(120) % 4
MODELS = [
    est.LinearRegression(),
    est.LinearRegression(positive=True),
    est.Ridge(5, standardize=True),
    est.Lasso(0.05, standardize=True),
    est.ElasticNet(0.05, standardize=True),
    est.RobustRegression(),
    est.RobustRegression("bisquare"),
    est.QuantileRegression(0.31),
]
TUNED = [
    est.RidgeCV(standardize=True),
    est.LassoCV(standardize=True),
    est.ElasticNetCV(standardize=True),
]
TIGHT = {"tol": 1e-14, "max_iter": 10**6}


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LinearRegression", {}),
        ("LinearRegression", {"positive": True}),
        ("Ridge", {"alpha": np.array([3, 30])}),
        ("Lasso", {"alpha": 0.1, **TIGHT}),
        ("ElasticNet", {"alpha": 0.1, "l1_ratio": 0.3, "positive": True, **TIGHT}),
        ("RidgeCV", {"alphas": np.geomspace(0.1, 1000, 30), "alpha_per_target": True}),
        ("RidgeCV", {"alphas": np.geomspace(0.1, 1000, 30), "cv": KFold(4)}),
    ],
)
def test_changing_the_import_gives_the_same_model(name, settings, intercept):
    targets = np.column_stack([Y, X[:, 2] + Y[::-1]])
    # scikit-learn 1.6 scores folds without their weights, so there they are equal.
    weights = (
        np.full(120, 2.0) if "cv" in settings and sklearn.__version__[:4] == "1.6." else W + 0.5
    )
    ours, theirs = (
        getattr(m, name)(fit_intercept=intercept, **settings).fit(X, targets, weights)
        for m in (est, linear_model)
    )
    for attribute in ("coef_", "intercept_", "alpha_", "best_score_"):
        assert_allclose(
            getattr(ours, attribute, 0), getattr(theirs, attribute, 0), rtol=1e-8, atol=1e-10
        )
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)
    assert np.all(getattr(ours, "dual_gap_", 0) < 1e-10)


@pytest.mark.parametrize(
    "cv", [KFold(4), ShuffleSplit(3, random_state=0)], ids=["folds", "overlapping"]
)
def test_elastic_net_cv_equals_scikit_learns(cv):
    settings = {"l1_ratio": [0.4, 1], "alphas": np.geomspace(2, 1e-3, 100), "cv": cv, **TIGHT}
    ours, theirs = (m.ElasticNetCV(**settings).fit(X, Y, W + 0.5) for m in (est, linear_model))
    for attribute in ("mse_path_", "alphas_", "alpha_", "l1_ratio_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-7)


@pytest.mark.parametrize("shape", [(120, 3), (20, 300)], ids=["tall", "wide"])
def test_leave_one_out_equals_refitting(shape):
    X = np.random.default_rng(1).normal(size=shape)
    y, w, factor = Y[: len(X)], W[: len(X)] + 1.0, np.arange(shape[1]) % 500 / 2
    model = est.RidgeCV([2.0], penalty_factor=factor, store_cv_results=True).fit(X, y, w)
    for row in (0, 7):
        without = est.Ridge(2.0, penalty_factor=factor).fit(X, y, w * (np.arange(len(y)) != row))
        assert model.cv_results_[row, 0] == pytest.approx(
            w[row] * (y[row] - without.predict(X)[row]) ** 2
        )


def test_more_columns_than_rows_gives_the_shortest_fit():
    for n_columns in (30, 300):
        X = np.random.default_rng(1).normal(size=(20, n_columns)) * np.arange(1, n_columns + 1)
        with pytest.warns(est.RankWarning):
            model = est.LinearRegression().fit(X, Y[:20])
        assert model.rank_ == 19
        assert_allclose(model.coef_, np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ Y[:20], atol=1e-12)


@pytest.mark.parametrize("model", TUNED, ids=repr)
def test_grids_grow_until_the_best_is_inside(model):
    mixed_units = X * [1e-3, 1e3, 1]
    model = clone(model).set_params(standardize=False).fit(mixed_units, Y)
    assert model.alphas_.min() < model.alpha_ < model.alphas_.max()
    assert model.score(mixed_units, Y) > 0.95 * est.LinearRegression().fit(X, Y).score(X, Y)
    simpler = clone(model).set_params(select="1se").fit(mixed_units, Y)
    best = model.cv_error_.argmin()
    assert (
        simpler.alpha_
        == model.alphas_[model.cv_error_ <= model.cv_error_[best] + model.cv_error_se_[best]].max()
    )


@pytest.mark.filterwarnings("ignore::jaxreg.estimators.UnseenLevelWarning")
def test_ames(ames):
    X, y, X_test, y_test = ames
    for model in (est.RidgeCV(), est.LassoCV(standardize=True)):
        assert 0 < model.fit(X, y).cv_error_.argmin() < len(model.alphas_) - 1
    assert root_mean_squared_error(y_test, model.predict(X_test)) < 25_000


@pytest.mark.parametrize("model", MODELS + TUNED, ids=repr)
def test_offsets_and_units_of_x_and_offsets_of_y(model):
    exact = np.round(X * 64) / 64
    expected = model.fit(exact, Y, W).predict(exact)
    moved = (exact + np.array([1.7e12, 0, -1e6])) * [1, 1e-180, 2.0**600]
    assert_allclose(model.fit(moved, Y + 1e6, W).predict(moved) - 1e6, expected, atol=1e-7)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_integer_weights_equal_repeated_rows_in_any_order(model):
    rows = np.random.default_rng(2).permutation(np.repeat(np.arange(120), W))
    assert_allclose(
        clone(model).fit(X, Y, W).predict(X), model.fit(X[rows], Y[rows]).predict(X), atol=1e-8
    )


@pytest.mark.parametrize("factor", [1e-15, 1e150])
@pytest.mark.parametrize("model", [MODELS[k] for k in (0, 1, 2, 5, 6, 7)], ids=repr)
def test_units_of_y(model, factor):
    assert_allclose(
        clone(model).fit(X, Y * factor).coef_ / factor, model.fit(X, Y).coef_, atol=1e-8
    )


@pytest.mark.parametrize("model", MODELS[5:], ids=repr)
def test_the_size_of_an_outlier_does_not_matter(model):
    near, far = (clone(model).fit(X, np.append(size, Y[1:])) for size in (1e3, 1e14))
    assert_allclose(far.coef_, near.coef_, atol=1e-8)


def test_weights_give_the_grid_of_repeated_rows():
    rows = np.repeat(np.arange(120), W)
    assert_allclose(
        est.LassoCV().fit(X, Y, W).alphas_[:100], est.LassoCV().fit(X[rows], Y[rows]).alphas_[:100]
    )


@pytest.mark.parametrize("weights", [None, W])
@pytest.mark.parametrize("model", MODELS[2:5] + TUNED, ids=repr)
def test_a_constant_column_gets_zero(model, weights):
    coef = model.fit(np.column_stack([X[:, :2], np.full(120, 0.1)]), Y, weights).coef_
    assert coef[2] == 0
    assert_allclose(coef[:2], model.fit(X[:, :2], Y, weights).coef_)


def test_non_negative_in_tiny_units():
    A, b = 1e-15 * np.array([[1, 0], [1, 1], [1, 2]]), 1e-15 * np.array([3, 2, 1])
    assert_allclose(
        est.LinearRegression(fit_intercept=False, positive=True).fit(A, b).coef_, [2, 0]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", MODELS[5:], ids=repr)
def test_most_rows_fit_exactly(model):
    x = np.arange(11)[:, None]
    y = np.where(x[:, 0] == 4, 60, 3 - x[:, 0] / 2)
    assert_allclose([model.fit(x, y).intercept_, *model.coef_], [3, -0.5], atol=1e-9)
    assert_allclose(model.fit(x, np.zeros(11)).predict(x), 0, atol=1e-12)


@pytest.mark.filterwarnings("ignore::jaxreg.estimators.RankWarning")
@pytest.mark.parametrize("model", MODELS + TUNED, ids=repr)
def test_one_row_and_constant_y(model):
    assert_allclose(model.fit(X[:1], [5.0]).predict(X), 5)
    assert_allclose(model.fit(X, np.full(120, 0.1)).predict(X), 0.1)


def test_small_integers_and_booleans_are_cast():
    x = np.uint8([[10], [100], [200], [250]])
    for column, expected in ((x, [255, -1]), (x > 150, [200, -170])):
        model = est.LinearRegression().fit(column, 255 - x[:, 0])
        assert_allclose([model.intercept_, *model.coef_], expected)


def test_frames_names_and_unseen_levels(timber):
    X, y = timber
    plain = est.LinearRegression().fit(X, y)
    assert plain.coef_names_.tolist() == ["area", "age", "wood_pine", "wood_yew"]
    assert_array_equal(
        pickle.loads(pickle.dumps(plain)).predict(X[["wood", "age", "area"]]), plain.predict(X)
    )
    with pytest.warns(est.UnseenLevelWarning, match="'elm'.*average level"):
        assert plain.predict(X.assign(wood="elm")).mean() == pytest.approx(y.mean())
    lasso = est.Lasso(
        1e4, penalty_factor={"area": 0, "wood_yew": 0}, bounds={"wood": (None, 7)}
    ).fit(X, y)
    coef = dict(zip(lasso.coef_names_, lasso.coef_, strict=True))
    assert coef.pop("area") == pytest.approx(
        np.polyfit(X["area"], y - 7 * (X["wood"] == "yew"), 1)[0]
    )
    assert coef == {"age": 0, "wood_oak": 0, "wood_pine": 0, "wood_yew": 7}


@pytest.mark.parametrize("model", MODELS + TUNED, ids=repr)
def test_gaps_infinity_and_sparse_input_are_refused(model):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model.fit(frame, Y)
    for value, word in ((np.nan, "NaN"), (np.inf, "infinity")):
        bad = frame.copy()
        bad.loc[5, "b"] = value
        for call in (lambda bad=bad: model.fit(bad, Y), lambda bad=bad: model.predict(bad)):
            with pytest.raises(ValueError, match=f"{word} in column 'b', first at row 5"):
                call()
    with pytest.raises(TypeError, match="toarray"):
        model.fit(scipy.sparse.csr_matrix(X), Y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (est.Ridge(-1), "alpha=-1"),
        (est.ElasticNet(l1_ratio=2), "l1_ratio=2"),
        (est.Lasso(penalty_factor=[1, -1, 1]), "not negative"),
        (est.Lasso(bounds={"x1": (2, 1)}), "'x1' are crossed"),
        (est.Lasso(bounds={"z": (0, 1)}), "names 'z'"),
        (est.LassoCV(alphas=[1, -1]), "alphas="),
        (est.RobustRegression("tukey"), "loss='tukey' is unknown"),
        (est.RobustRegression(threshold=0), "out of range"),
        (est.RobustRegression(l2=-1), "l2=-1"),
        (est.QuantileRegression(1.0), "out of range"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


@pytest.mark.parametrize(
    "model", [est.RobustRegression(max_iter=2), est.QuantileRegression(max_iter=2)], ids=repr
)
def test_a_fit_that_stops_early_says_so(model):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(X, Y)


def test_long_tables_are_summed_in_chunks():
    rng = np.random.default_rng(3)
    X = np.sort(rng.normal(size=(300_001, 3)), axis=0) + 1e-3 * rng.normal(size=(300_001, 3))
    y = X @ [1, 2, 3] + rng.normal(size=len(X))
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0][:3]
    one, many = (est.LinearRegression(n_jobs=jobs).fit(X, y).coef_ for jobs in (1, 3))
    assert_allclose(one, expected, rtol=1e-9)
    assert_array_equal(one, many)


@pytest.mark.parametrize("loss", ["huber", "quantile", lambda r: jnp.log(jnp.cosh(r / 4))])
def test_streaming_gives_the_same_robust_fit(loss, monkeypatch):
    # Only a quantile fit takes another route on a long table.
    rng, n = np.random.default_rng(4), 9000 if loss == "quantile" else 250
    X = rng.normal(size=(n, 3))
    y, w = X @ [1, 2, 0] + rng.standard_t(3, n), np.arange(n) % 3
    model = est.RobustRegression(loss, l1=0.02)
    expected = model.fit(X, y, w).coef_
    monkeypatch.setattr(robust, "_COPIED_BYTES", 0)
    assert_allclose(model.fit(X, y, w).coef_, expected, atol=1e-9)


def test_a_robust_fit_of_collinear_columns_is_the_shortest():
    single = est.RobustRegression().fit(X[:, :2], Y)
    with pytest.warns(est.RankWarning, match="^Column 'x2' .* too: 'x0'"):
        doubled = est.RobustRegression().fit(X[:, [0, 1, 0]], Y)
    assert_allclose(doubled.coef_, single.coef_[[0, 1, 0]] * [0.5, 1, 0.5], rtol=1e-8)


@pytest.mark.parametrize("model", MODELS[5:], ids=repr)
def test_columns_that_differ_only_in_rows_of_weight_zero_are_collinear(model):
    twins = np.column_stack([X[:, :2], X[:, 0] + (W == 0)])
    with pytest.warns(est.RankWarning, match="^Column 'x2' .* too: 'x0'"):
        doubled = clone(model).fit(twins, Y, W)
    padded = np.column_stack([X[:, :2], np.zeros(120)])
    with pytest.warns(est.RankWarning, match="^Column 'x2'"):
        single = clone(model).fit(padded, Y, W)
    assert_allclose(doubled.predict(twins[W > 0]), single.predict(padded[W > 0]), atol=1e-7)


def test_other_rows_folds_and_settings_compile_nothing(monkeypatch):
    def fit_all(n_rows, n_folds, setting):
        for model in (
            est.Ridge(setting),
            est.RidgeCV(),
            est.ElasticNet(setting / 10, l1_ratio=setting),
            est.ElasticNetCV(cv=n_folds, l1_ratio=setting),
            est.QuantileRegression(setting),
        ):
            model.fit(X[:n_rows], Y[:n_rows])
        for model in (est.LinearRegression(), est.RobustRegression(threshold=1 + setting)):
            model.fit(X[:n_rows], Y[:n_rows]).summary("HC1")

    fit_all(120, 5, 0.5)
    monkeypatch.setattr(store, "load_or_build", lambda name, *_: pytest.fail(f"{name} is new."))
    fit_all(111, 3, 0.3)


@pytest.mark.parametrize(
    "model", [est.Ridge(20), est.Lasso(0.5), est.RobustRegression(l2=0.1)], ids=repr
)
def test_two_labels_are_one_column_under_a_penalty(model):
    is_high = X[:, 2] > np.median(X[:, 2])
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "side": np.where(is_high, "up", "down")})
    expected = clone(model).fit(np.column_stack([X[:, :2], is_high]), Y).coef_
    assert_allclose(model.fit(frame, Y).coef_, expected)
    assert list(model.coef_names_) == ["a", "b", "side_up"]


def test_ridge_cv_holds_whole_groups_out():
    rng, groups, alphas = np.random.default_rng(0), np.repeat(np.arange(12), 5), [0.1, 10, 1000]
    X = rng.normal(size=(12, 10))[groups] + 0.01 * rng.normal(size=(60, 10))
    y = rng.normal(size=12)[groups] + 0.01 * rng.normal(size=60)
    model = est.RidgeCV(alphas).fit(X, y, groups=groups)
    held_out = (
        cross_val_predict(est.Ridge(alpha), X, y, groups=groups, cv=LeaveOneGroupOut())
        for alpha in model.alphas_
    )
    assert_allclose(model.cv_error_, [np.mean((y - one) ** 2) for one in held_out])
    assert (model.alpha_, est.RidgeCV(alphas).fit(X, y).alpha_) == (1000, 0.1)
    stack = est.Stacking([est.RidgeCV(alphas), make_pipeline(est.RidgeCV(alphas))], cv=3)
    stack.fit(X, y, groups=groups)
    assert stack.estimators_[0].alpha_ == stack.estimators_[1][-1].alpha_ == 1000
    bagged = est.Bagging(est.RidgeCV(alphas), 5, 0).fit(X, y, groups=groups)
    assert min(member.alpha_ for member in bagged.estimators_) > 0.1


@pytest.mark.parametrize("alphas", [None, [0.1, 10, 1000]])
def test_ridge_cv_gives_each_target_its_curve(alphas):
    targets = np.column_stack([Y, np.random.default_rng(0).normal(size=len(Y))])
    model = est.RidgeCV(alphas, alpha_per_target=True).fit(X, targets)
    for y, curve, alpha in zip(targets.T, model.cv_error_, model.alpha_, strict=True):
        assert_allclose(curve, est.RidgeCV(model.alphas_).fit(X, y).cv_error_, rtol=1e-6)
        assert model.alphas_[curve.argmin()] == alpha
    assert model.cv_error_se_.shape == (2, len(model.alphas_))
