"""Bagging and stacking of any model, and the statistics of bagged trees."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RANSACRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from jaxreg import ensemble, linear
from jaxreg.estimators import (
    BaggedTrees,
    Bagging,
    KernelRegression,
    LinearRegression,
    Ridge,
    RidgeCV,
    Stacking,
    UnseenLevelWarning,
)
from jaxreg.estimators._blending import blend
from jaxreg.estimators._out_of_bag import draw_seed, member_sample, population

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
Y = X @ [1, 2, 0] + X[:, 0] ** 2 / 2 + rng.normal(size=200)


def test_bootstrap_intervals_are_about_the_classical_ones():
    y = X @ [1, 2, 0] + np.random.default_rng(1).normal(size=200)
    model, plain = Bagging(LinearRegression(), 400, 0).fit(X, y), LinearRegression().fit(X, y)
    for kind in ("confidence", "prediction"):
        widths = (np.diff(one.predict_interval(X, 0.9, kind)).mean() for one in (model, plain))
        assert_allclose(*widths, rtol=0.12)
    assert_allclose(
        model.predict(X), np.mean([one.predict(X) for one in model.estimators_], axis=0)
    )
    left_out = plain.diagnostics()["loo_residual"]
    assert_allclose(model.oob_rmse_, np.sqrt(np.mean(left_out**2)), rtol=0.01)


def test_groups_widen_the_intervals_of_repeated_rows(x64):
    rows, labels = np.repeat(np.arange(50), 4), np.repeat([f"lot {k}" for k in range(50)], 4)

    def width(groups):
        bagged = ensemble.bag(
            jax.random.key(0), linear.fit, X[rows], Y[rows], groups=groups, n_models=300
        )
        return jnp.diff(bagged.interval(X)).mean()

    assert 1.7 < jax.jit(lambda: width(labels) / width(None))() < 2.4
    model = Bagging(KNeighborsRegressor(1), 20, 0)
    assert model.fit(X[rows], Y[rows]).oob_rmse_ < 0.4
    assert model.fit(X[rows], Y[rows], groups=labels).oob_rmse_ > 1.2
    with pytest.raises(ValueError, match="takes no sample_weight"):
        model.fit(X, Y, np.arange(200))


@pytest.mark.filterwarnings("error")
def test_only_a_label_that_no_member_saw_warns(timber):
    X, y = timber
    X.loc[0, "wood"] = "ash"
    model = Bagging(LinearRegression(), 3, 0).fit(X, y)
    assert np.isfinite(model.predict(X)).all()
    assert 0.15 < np.isnan(model.oob_prediction_).mean() < 0.35
    with pytest.warns(UnseenLevelWarning, match="elm"):
        model.predict(X.assign(wood="elm"))


def test_members_that_share_one_reading_of_a_frame_equal_those_that_read_it(timber, x64):
    frame, y = timber
    frame.loc[:2, "wood"] = ["ash", "elm", "elm"]
    weights = 1.0 * (frame["wood"] != "ash")
    shared = Bagging(Ridge(), 8, random_state=0).fit(frame, y, weights)
    with warnings.catch_warnings(action="ignore"):
        for number, member in enumerate(shared.estimators_):
            drawn = member_sample(draw_seed(0), number, population(weights.to_numpy(), None, False))
            alone = Ridge().fit(frame, y, drawn.counts[:200])
            assert_allclose(member.predict(frame), alone.predict(frame))
        for rows in (frame, frame[1:]):
            each = [member.predict(rows) for member in shared.estimators_]
            assert_allclose(shared.predict(rows), np.mean(each, axis=0))


def test_stacking_finds_the_best_convex_blend():
    members = [
        LinearRegression(),
        KernelRegression(bandwidth=0.8),
        DummyRegressor(strategy="constant", constant=9),
    ]
    folds = KFold(5, shuffle=True, random_state=0)
    model = Stacking(members, cv=5).fit(X, Y)
    held_out = np.column_stack([cross_val_predict(one, X, Y, cv=folds) for one in members])
    expected = optimize.minimize(
        lambda s: np.mean((Y - held_out @ s) ** 2),
        np.ones(3) / 3,
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda s: s.sum() - 1},
        tol=1e-14,
    )
    assert_allclose(model.weights_, expected.x, atol=1e-6)
    assert_allclose(
        model.predict(X), model.weights_ @ [one.fit(X, Y).predict(X) for one in members]
    )


@pytest.mark.parametrize("unit", [1e-170, 1, 1e170])
@pytest.mark.parametrize("n_rows", [4, 200])
def test_the_shares_meet_the_conditions_of_a_minimum(unit, n_rows):
    """No model's errors agree less with the blend's than those of the models that have a share."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        errors = (rng.normal(size=(n_rows, 6)) + rng.normal(size=(n_rows, 1))) * rng.lognormal(
            size=6
        )
        errors[:, 5], weights = (
            errors[:, 0],
            rng.integers(3, size=n_rows) + (np.arange(n_rows) == 0),
        )
        shares = blend(-errors * unit, np.zeros(n_rows), weights)
        slopes = (weights * (errors @ shares)) @ errors / weights.sum()
        assert shares.min() >= 0
        assert shares.sum() == pytest.approx(1)
        assert_allclose(slopes[shares > 0], slopes.min(), atol=1e-9)


def test_the_shares_of_perfect_and_of_failed_members():
    weights = np.ones(200)
    assert_allclose(blend(np.c_[Y + 1, Y, X], Y, weights), [0, 1, 0, 0, 0], atol=1e-15)
    assert blend(np.c_[Y, Y], Y, weights).sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="member predicts NaN"):
        blend(np.c_[Y, Y * np.nan], Y, weights)


def test_a_model_that_adds_nothing_gets_zero_at_any_offset():
    members = {"line": LinearRegression(), "mean": DummyRegressor(), "again": LinearRegression()}
    model = Stacking(members).fit(X, X @ [1, 2, 3] + 1e9)
    assert model.weights_[1] == pytest.approx(0, abs=1e-7)
    assert_allclose(model.predict(X) - 1e9, X @ [1, 2, 3], atol=1e-5)


@pytest.mark.filterwarnings("ignore::jaxreg.estimators.UnseenLevelWarning")
@pytest.mark.exhaustive
def test_forest_intervals_cover_the_ames_test_rows(ames):
    X, y, X_test, y_test = ames
    low, high = BaggedTrees(random_state=0).fit(X, y).predict_quantiles(X_test, [0.05, 0.95]).T
    assert 0.87 <= np.mean((low <= y_test) & (y_test <= high)) <= 0.95


def test_forest_quantiles_and_permutation_importance(timber):
    X, _ = timber
    y = 40.0 * (X["wood"] == "yew") + np.arange(200) / 200
    weights = np.arange(200) % 3
    model = BaggedTrees(200, max_depth=1, random_state=0).fit(X, y, weights)
    is_yew, q = X["wood"] == "yew", [0, 0.33, 0.77, 1]
    expected = [
        np.quantile(np.repeat(y[rows], weights[rows]), q, method="inverted_cdf")
        for rows in (~is_yew, is_yew)
    ]
    assert_array_equal(model.predict_quantiles(X, q), np.array(expected)[is_yew * 1])
    assert model.predict_quantiles(X, 0.5).shape == (200,)
    importance = model.oob_permutation_importance()
    assert_allclose(importance, [0, 0, 2 * np.cov(y, fweights=weights)], rtol=0.06)


def test_other_libraries_see_only_their_training_rows():
    y, folds = Y + 20 * (np.arange(200) % 9 == 0), KFold(3, shuffle=True, random_state=0)
    members = [
        RANSACRegressor(random_state=0),
        HistGradientBoostingRegressor(max_iter=5),
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
    ]
    errors = [y - cross_val_predict(one, X, y, cv=folds) for one in members]
    assert_allclose(
        Stacking(members, cv=3).fit(X, y).cv_rmse_, np.mean(np.square(errors), 1) ** 0.5
    )
    weights = 1.0 * (np.arange(200) % 9 > 0)
    for model in (Stacking(members, cv=3), Bagging(members[0], 3, 0)):
        found, expected = (model.fit(X, one, weights).predict(X) for one in (y, Y))
        assert_array_equal(found, expected)


@pytest.mark.parametrize("is_routed", [False, True])
def test_weights_reach_the_model_in_a_pipeline_or_a_search(is_routed):
    weights = np.arange(200) % 4 + 1.0
    with sklearn.config_context(enable_metadata_routing=is_routed):
        ridge = Ridge(30).set_fit_request(sample_weight=True) if is_routed else Ridge(30)
        ridge = ridge.set_score_request(sample_weight=True) if is_routed else ridge
        members = [make_pipeline(FunctionTransformer(), ridge), GridSearchCV(ridge, {}, cv=2)]
        model = Stacking(members, cv=2).fit(X, Y, weights)
        for member in model.estimators_:
            assert_allclose(member.predict(X), Ridge(30).fit(X, Y, weights).predict(X))


def test_the_settings_of_a_stacks_members_can_be_searched():
    model = Stacking([("line", Ridge()), DummyRegressor()], cv=2)
    assert model.get_params()["line__alpha"] == 1
    search = GridSearchCV(model, {"line__alpha": [1e6, 1.0]}, cv=2).fit(X, Y)
    assert search.best_estimator_.named_estimators_["line"].alpha == 1
    assert np.ptp(search.cv_results_["mean_test_score"]) > 0.5
    model.set_params(DummyRegressor=Ridge(), DummyRegressor__alpha=7)
    assert [member.alpha for member in model.fit(X, Y).estimators_] == [1, 7]


def test_a_wrapper_that_asked_for_no_metadata_can_be_bagged():
    with sklearn.config_context(enable_metadata_routing=True):
        for member in (
            make_pipeline(FunctionTransformer(), RidgeCV([1])),
            GridSearchCV(Ridge(), {}),
        ):
            found = Bagging(member, 2, 0).fit(X, Y, groups=np.arange(200) // 2).predict(X)
            expected = Bagging(Ridge(), 2, 0).fit(X, Y, groups=np.arange(200) // 2).predict(X)
            assert_allclose(found, expected)
