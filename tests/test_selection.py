from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from jaxreg import Status, selection, tree
from tests.test_bagging import fit_mean

KEY = jax.random.key(0)


def test_folds_are_even_and_shuffled():
    folds = selection.kfold(KEY, 103)
    assert set(np.bincount(folds)) == {10, 11}
    assert not np.array_equal(folds, selection.kfold(jax.random.key(1), 103))


def test_groups_stay_whole():
    groups = np.random.default_rng(0).integers(12, size=100) * 7
    folds = np.asarray(selection.kfold(KEY, 100, n_folds=4, groups=groups))
    assert len(set(zip(groups, folds, strict=True))) == 12
    assert [len(set(groups[folds == k])) for k in range(4)] == [3] * 4
    assert_array_equal(
        jax.jit(lambda g: selection.kfold(KEY, 100, n_folds=4, groups=g))(groups), folds
    )
    with pytest.raises(ValueError, match="12 groups"):
        selection.kfold(KEY, 100, n_folds=13, groups=groups.astype(str))


def test_equals_scikit_learn(x64):
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(90, 2)), rng.uniform(0.5, 2, size=90)
    y, folds = X[:, 0] + 0.2 * rng.normal(size=90), 1 + np.arange(90) % 3
    fit = partial(tree.fit_unpruned, max_depth=2)
    result = selection.cross_validate(fit, tree.bin(X), y, folds, weights=w)
    peer = DecisionTreeRegressor(max_depth=2)
    expected = cross_val_predict(peer, X, y, cv=PredefinedSplit(folds), params={"sample_weight": w})
    assert_allclose(result.predictions, expected)
    assert result.mse == pytest.approx(np.average((y - expected) ** 2, weights=w))


def test_leave_one_out_of_the_mean_has_a_closed_form(x64):
    y = np.random.default_rng(0).normal(size=20)
    run = partial(selection.cross_validate, fit_mean, np.zeros((20, 1)))
    loss = ((y - y.mean()) * 20 / 19) ** 2
    assert run(y, np.arange(20)).mse_se == pytest.approx(loss.std(ddof=1) / np.sqrt(20))
    gradient = jax.grad(lambda y: run(y, np.arange(20)).mse)(y)
    assert_allclose(gradient, 2 * (y - y.mean()) * 20 / 19**2)
    assert jax.jit(partial(run, n_folds=5))(y, np.arange(20)).status == Status.INVALID_FOLDS
    with pytest.raises(ValueError, match="n_folds"):
        jax.jit(run)(y, np.arange(20))
