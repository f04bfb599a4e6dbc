import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import root_mean_squared_error

from jaxreg import Status, ensemble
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
def test_ames_test_error(ames):
    X, y, X_test, y_test = ames
    models = [BaggedTrees(random_state=seed).fit(X, y) for seed in range(3)]
    assert np.mean([root_mean_squared_error(y_test, m.predict(X_test)) for m in models]) < 25_000
