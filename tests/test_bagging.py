from dataclasses import replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.tree import DecisionTreeRegressor

from jaxreg import Status, ensemble, linear, tree
from jaxreg._numerics import tiles
from jaxreg.estimators import BaggedTrees
from tests.conftest import REFIT_TOLERANCE


class Mean(eqx.Module):
    value: jax.Array
    weights: jax.Array
    status: jax.Array

    def predict(self, X):
        return jnp.full(len(X), self.value)


def fit_mean(X, y, *, weights):
    return Mean(jnp.average(y, weights=weights), weights, jnp.int32(Status.OK))


def test_out_of_bag_measures_follow_their_definitions(x64):
    rng = np.random.default_rng(0)
    X, y, w = np.zeros((50, 1)), rng.normal(size=50), np.arange(50) % 5 / 2
    bagged = jax.jit(lambda key: ensemble.bag(key, fit_mean, X, y, weights=w, n_models=4))(
        jax.random.key(0)
    )
    unseen, values = np.asarray(bagged.models.weights == 0), np.asarray(bagged.models.value)
    assert_allclose((bagged.models.weights[:, w > 0] / w[w > 0]).sum(axis=1), 40)
    assert unseen[:, w == 0].all()
    for k in range(1, 5):
        scored = unseen[:k].any(axis=0)
        expected = values[:k] @ unseen[:k, scored] / unseen[:k, scored].sum(axis=0)
        error = root_mean_squared_error(y[scored], expected, sample_weight=w[scored])
        assert bagged.oob_curve[k - 1] == pytest.approx(error)
    assert_allclose(bagged.oob_prediction[scored], expected)
    assert np.isnan(bagged.oob_prediction[~scored]).all()
    assert_allclose(bagged.predict(X), values.mean())


def test_the_bootstrap_is_uniform_and_ignores_padding():
    keys = jax.random.split(jax.random.key(0), 2000)
    draw = jax.vmap(ensemble.bootstrap_counts, (0, None))
    counts = draw(keys, jnp.ones(40))
    assert_allclose(counts.mean(axis=0), 1, atol=0.1)
    assert np.mean(counts == 0) == pytest.approx((39 / 40) ** 40, abs=0.01)
    assert_array_equal(draw(keys, jnp.tile(jnp.array([0.0, 1.0]), 40))[:, 1::2], counts)


def heavy_tenth():
    """Noise, in which a tenth of the rows have y = 1 and half of the weight."""
    X, y = np.random.default_rng(0).random((1000, 5)), 1.0 * (np.arange(500) % 10 == 0)
    return X[:500], y, 1 + 8 * y, X[500:]


@pytest.mark.parametrize("groups", [None, np.arange(500) // 10])
def test_full_trees_follow_the_weights_further_than_scikit_learns(groups):
    X, y, w, queries = heavy_tenth()
    model = BaggedTrees(random_state=0).fit(X, y, w, groups)
    # Rows drawn in proportion to their weights, with every tree given its counts.
    drawn = np.random.default_rng(0).multinomial(500, w / w.sum(), 100)
    peer = np.mean([DecisionTreeRegressor().fit(X, y, k).predict(queries) for k in drawn])
    assert 0.19 < peer < model.predict(queries).mean() < 0.5
    assert np.isfinite(model.oob_prediction_).all()
    roots = BaggedTrees(max_depth=0, random_state=0).fit(X, y, w, groups)
    assert roots.predict(queries[:1]) == pytest.approx(0.5, abs=0.02)  # Counted twice, it is 0.9.


def test_one_wild_weight_does_not_take_the_whole_sample():
    X, y = make_friedman1(500, 5, noise=1, random_state=0)
    w = np.append(1e12, np.ones(299))
    plain, weighted = (BaggedTrees(random_state=0).fit(X[:300], y[:300], v) for v in (None, w))
    assert weighted.score(X[300:], y[300:]) > plain.score(X[300:], y[300:]) - 0.05


@pytest.mark.parametrize("groups", [None, np.arange(50) // 5])
def test_draws_by_weight_are_unbiased_and_have_an_exact_gradient(x64, groups):
    rng = np.random.default_rng(0)
    X, y, w = np.zeros((50, 1)), rng.normal(size=50), rng.lognormal(size=50) * (np.arange(50) > 3)
    bag = partial(ensemble.bag, jax.random.key(0), fit_mean, X, y, groups=groups, by_weight=True)
    given = np.asarray(bag(weights=w, n_models=4000).models.weights)
    assert (np.abs(given.mean(axis=0) - w) <= 4 * given.std(axis=0) / 4000**0.5).all()
    presence = (given > 0).mean(axis=0)
    assert presence[np.argmax(w)] > 5 * presence[4:][np.argmin(w[4:])]

    mean = jax.jit(lambda w: bag(weights=w, n_models=20).predict(X)[0])
    step = 1e-7 * w * rng.normal(size=50)
    assert_allclose(jax.grad(mean)(w) @ step, (mean(w + step) - mean(w - step)) / 2, rtol=1e-5)
    assert_allclose(mean(1e-9 * w), mean(w))


@pytest.mark.exhaustive
def test_the_core_draws_by_weight_for_trees_and_not_for_lines(x64):
    X, y, w, queries = heavy_tenth()
    bag = partial(ensemble.bag, jax.random.key(0), X=X, y=y, weights=w, n_models=40)
    assert 0.23 < bag(tree.fit_unpruned).predict(queries).mean() < 0.5
    assert_array_equal(bag(linear.fit).models.coef, bag(linear.fit, by_weight=False).models.coef)


def test_rows_that_every_tree_saw_are_left_out():
    x = np.arange(30.0)
    model = BaggedTrees(3, random_state=0).fit(x[:, None], 1000 + x)
    scored = ~np.isnan(model.oob_prediction_)
    assert 2 <= (~scored).sum() <= 15
    assert model.oob_rmse_ == pytest.approx(
        root_mean_squared_error(1000 + x[scored], model.oob_prediction_[scored])
    )
    assert model.oob_rmse_ < 3
    assert len(model.oob_curve_) == 3


@pytest.mark.parametrize("n_rows", [300, 17_000])
def test_the_seed_alone_decides_the_result(n_rows):
    X, y = make_friedman1(n_rows, 5, noise=1, random_state=0)
    one, many, other = (
        BaggedTrees(12, random_state=seed, n_jobs=jobs).fit(X, y)
        for seed, jobs in ((0, 1), (0, 3), (1, 3))
    )
    assert_allclose(one.predict(X), many.predict(X), rtol=REFIT_TOLERANCE)
    assert_allclose(one.oob_curve_, many.oob_curve_, rtol=REFIT_TOLERANCE)
    assert_allclose(one.feature_importances_, many.feature_importances_, rtol=REFIT_TOLERANCE)
    assert not np.allclose(one.predict(X), other.predict(X))


@pytest.mark.parametrize("max_features", [1.0, 0.4])
def test_as_accurate_as_scikit_learn(max_features):
    X, y = make_friedman1(3300, 5, noise=1, random_state=0)
    settings = {"n_estimators": 200, "max_features": max_features, "random_state": 0}
    ours = BaggedTrees(**settings).fit(X[:300], y[:300])
    peer = RandomForestRegressor(oob_score=True, **settings).fit(X[:300], y[:300])
    errors = [root_mean_squared_error(y[300:], model.predict(X[300:])) for model in (ours, peer)]
    assert errors[0] == pytest.approx(errors[1], rel=0.03)
    assert ours.oob_rmse_ == pytest.approx(
        root_mean_squared_error(y[:300], peer.oob_prediction_), rel=0.05
    )
    assert_allclose(ours.feature_importances_, peer.feature_importances_, atol=0.02)


def test_trees_grown_side_by_side_are_those_grown_in_turn(monkeypatch):
    X, y = make_friedman1(300, 5, noise=1, random_state=0)
    in_turn = BaggedTrees(7, cp=0.001, max_features=3, random_state=0).fit(X, y)
    predicted = in_turn.predict(X)
    monkeypatch.setattr(tiles, "for_backend", lambda: replace(tiles.GPU, tree_values=4 * 512 * 8))
    together = clone(in_turn).fit(X, y)
    assert_allclose(together.predict(X), predicted, rtol=1e-12)
    assert_allclose(together.oob_curve_, in_turn.oob_curve_, rtol=1e-12)


@pytest.mark.exhaustive
def test_surrogates_recover_a_lost_column(timber):
    X, y = timber
    X = X.assign(age=-X["area"])
    lost = X.assign(area=np.nan)
    with_surrogates, plain = (
        BaggedTrees(10, max_depth=3, missing=rule, random_state=0).fit(X, y)
        for rule in ("surrogate", "majority")
    )
    assert_allclose(with_surrogates.predict(X), plain.predict(X))
    assert with_surrogates.score(lost, y) > 0.95 * plain.score(X, y) > plain.score(lost, y)


@pytest.mark.filterwarnings("ignore::jaxreg.estimators.UnseenLevelWarning")
@pytest.mark.usefixtures("optimised")
def test_ames_test_error(ames):
    X, y, X_test, y_test = ames
    models = [BaggedTrees(random_state=seed).fit(X, y) for seed in range(3)]
    assert np.mean([root_mean_squared_error(y_test, m.predict(X_test)) for m in models]) < 25_000
