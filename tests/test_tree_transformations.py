"""Trees under jit, vmap and grad."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

from jaxreg import Status, tree

rng = np.random.default_rng(0)
X = rng.integers(25, size=(120, 3)).astype(float)
Y = np.sin(X[:, 0] / 4) + X[:, 1] / 20 + 0.1 * rng.normal(size=120)
W = rng.uniform(0.5, 2, size=120)
fit = partial(tree.fit, missing="majority", min_samples_split=10)


def test_traced_settings_and_one_bad_lane(x64):
    def run(X, y, cp, depth, leaf):
        model = fit(X, y, cp=cp, max_depth=depth, min_samples_leaf=leaf)
        return model.predict(X), model.status

    targets = np.stack([Y, -Y, np.where(np.arange(120) == 5, np.nan, Y), Y])
    settings = np.array([0.0, 0.02, 0.0, -1.0]), np.array([3, 30, 3, 3]), np.array([1, 5, 1, 1])
    predictions, status = jax.jit(jax.vmap(run, (None, 0, 0, 0, 0)))(X, targets, *settings)
    assert status.tolist() == [Status.OK, Status.OK, Status.INVALID_Y, Status.INVALID_SETTING]
    assert np.isnan(predictions[2:]).all()
    for lane in (0, 1):
        cp, depth, leaf = (values[lane] for values in settings)
        peer = DecisionTreeRegressor(
            ccp_alpha=cp * Y.var(), max_depth=depth, min_samples_leaf=leaf, min_samples_split=10
        )
        assert_allclose(predictions[lane], peer.fit(X, targets[lane]).predict(X))


def test_float32_gives_the_same_tree():
    model = fit(X, 1000 + Y)
    peer = DecisionTreeRegressor(ccp_alpha=0.01 * Y.var(), min_samples_leaf=3, min_samples_split=10)
    assert model.predict(X).dtype == np.float32
    assert_allclose(model.predict(X), 1000 + peer.fit(X, Y).predict(X), atol=2e-4)


def test_rows_of_weight_zero_have_no_effect(x64):
    bins = tree.bin(
        np.where(np.arange(120)[:, None] < 90, X, X + 0.25), weights=np.arange(120) < 90
    )
    padded = fit(bins, np.append(Y[:90], [np.nan] * 30), weights=np.append(W[:90], [0] * 30))
    alone = fit(X[:90], Y[:90], weights=W[:90])
    assert_array_equal(padded.apply(X + 0.3), alone.apply(X + 0.3))
    assert_allclose(padded.predict(X), alone.predict(X))


@pytest.mark.exhaustive
def test_cross_validated_pruning_under_jit(x64):
    folds = np.arange(120) % 4

    @jax.jit
    def run(y, folds):
        return tree.cross_validate_pruning(X, y, folds, n_folds=4, missing="majority")

    model, table = run(Y, folds)
    cp = np.asarray(table.cp[: table.n_rows])
    expected = []
    for penalty in np.append(10 * cp[0], np.sqrt(cp[1:] * cp[:-1])) * Y.var():
        peer = DecisionTreeRegressor(ccp_alpha=penalty, min_samples_split=20, min_samples_leaf=7)
        errors = [
            peer.fit(X[folds != k], Y[folds != k]).predict(
                np.nextafter(np.float32(X[folds == k]), 99)
            )
            - Y[folds == k]
            for k in range(4)
        ]
        expected.append(np.mean(np.square(errors)) / Y.var())
    assert_allclose(table.xerror[: table.n_rows], expected)
    assert model.prune(table.best_cp("min")).n_leaves == table.nsplit[np.argmin(expected)] + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:, 0]}, "shape"),
        ({"X": X[:0], "y": Y[:0]}, "empty"),
        ({"y": Y[:5]}, "one value per row"),
        ({"missing": "drop"}, "missing='drop' is unknown"),
        ({"max_features": 2}, "key="),
        ({"n_levels": [3]}, "one entry for each"),
        ({"max_bins": 1}, "max_bins"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tree.fit(**{"X": X, "y": Y} | arguments)
