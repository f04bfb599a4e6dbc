"""Saved trees and forests: the same answers, no rows unless asked, and random draws that last."""

import pickle
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import jaxreg
from jaxreg import ensemble, tree
from jaxreg._numerics import threefry
from jaxreg.estimators import BaggedTrees, RegressionTree, RegressionTreeCV
from tests.saved_models import FOLDER
from tests.saved_trees import FRAME, GAPS, RELEASED, WEIGHTS, Y, answers

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.estimators.UnseenLevelWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(model, path, **options):
    jaxreg.save(model, path, **options)
    return jaxreg.load(path)


def holds(path, value):
    """Whether any array of the file has this float, or its text has."""
    with np.load(path) as members:
        arrays = [members[name] for name in members]
        in_text = repr(float(value)).encode() in members["jaxreg"].tobytes()
    return in_text or any((values == value).any() for values in arrays if values.dtype.kind == "f")


@pytest.mark.parametrize("name", RELEASED)
def test_released_files_answer_every_method_as_they_did(name, path):
    expected = np.load(FOLDER / "every-answer" / "format-1-trees" / f"{name}.answers")
    with jax.enable_x64(name.startswith("core")):
        model = jaxreg.load(FOLDER / "every-answer" / "format-1-trees" / f"{name}.model")
        for copy in (model, reloaded(model, path, rows=True)):
            found = answers(copy)
            assert found.keys() == set(expected)
            for key, values in found.items():
                if values.dtype.kind == "f":
                    assert_allclose(values, expected[key], rtol=1e-12, atol=1e-13, err_msg=key)
                else:
                    assert_array_equal(values, expected[key], err_msg=key)


@pytest.mark.parametrize(
    "model",
    [
        RegressionTree(0.001, 6),
        RegressionTreeCV(cv=3, min_samples_split=6, max_depth=[2, None]),
        BaggedTrees(7, random_state=0),
        pytest.param(BaggedTrees(7, missing="stop", random_state=0), marks=pytest.mark.exhaustive),
    ],
    ids=["tree", "tuned", "forest", "forest that stops"],
)
@pytest.mark.parametrize("rows", [False, True])
def test_a_loaded_estimator_gives_the_same_bits(model, rows, path):
    X = FRAME.assign(grade=FRAME["grade"].cat.as_ordered())
    model = clone(model).fit(X, Y, WEIGHTS)
    expected, once = answers(model), reloaded(model, path, rows=rows)
    for copy in (once, reloaded(once, path, rows=rows)):
        found = answers(copy, rows)
        assert rows <= (found.keys() == expected.keys())
        for key, values in found.items():
            assert_array_equal(values, expected[key], err_msg=key)


def test_files_and_pickles_of_one_tree_hold_no_rows(path):
    X = FRAME[["size", "age"]].fillna(1.0).to_numpy()  # Its surrogates are put off.
    model = RegressionTree().fit(X, Y)
    pickled = pickle.dumps(clone(model).fit(X, Y))
    jaxreg.save(model, path, rows=True)
    for value in (*Y[1:20], *X[1:5, 0]):
        assert value.tobytes() not in pickled
        assert not holds(path, value)


def test_a_forest_keeps_rows_only_when_asked(path):
    X = FRAME.assign(size=np.sqrt(FRAME["size"]))  # No value is then midway between two others.
    model = BaggedTrees(7, random_state=0).fit(X, Y, WEIGHTS)
    used, unused = 1, 4
    assert (WEIGHTS[used] > 0, WEIGHTS[unused]) == (True, 0)
    loaded = reloaded(model, path)
    assert not any(holds(path, value) for value in (Y[unused], *X["size"][[used, unused]]))
    with pytest.raises(ValueError, match="rows=True"):
        loaded.oob_permutation_importance()
    with pytest.raises(AttributeError, match="rows=True"):
        _ = loaded.oob_prediction_
    jaxreg.save(model, path, rows=True)
    assert holds(path, X["size"][used])


def test_a_large_forest_is_compact_and_exact(path):
    rng = np.random.default_rng(0)
    X = rng.integers(30, size=(2000, 4)).astype(float)
    model = BaggedTrees(20, random_state=0).fit(X, np.round(X[:, 0] + rng.normal(size=2000), 1))
    in_memory = sum(leaf.nbytes for leaf in jax.tree.leaves(model._forest.routers))
    for rows in (True, False):
        loaded = reloaded(model, path, rows=rows)
        assert_array_equal(loaded.predict(X + 0.4), model.predict(X + 0.4))
        assert_array_equal(loaded.predict_interval(X + 0.4), model.predict_interval(X + 0.4))
        assert path.stat().st_size < in_memory / 4


def test_editing_x_after_the_fit_changes_nothing():
    X = np.random.default_rng(0).integers(9, size=(20_000, 60)).astype(float)
    queries, y = X[:5].copy(), X[:, 0] + X[:, 1] ** 2
    model = BaggedTrees(2, max_depth=2, random_state=0).fit(X, y)
    before = model.predict_interval(queries), model.oob_permutation_importance()
    X[:], y[:] = 0, 0
    assert_array_equal(model.predict_interval(queries), before[0])
    assert_array_equal(model.oob_permutation_importance(), before[1])


@pytest.mark.exhaustive
def test_jaxs_random_settings_change_neither_a_fit_nor_a_file(path):
    model = BaggedTrees(7, random_state=0).fit(FRAME, Y, WEIGHTS)
    jaxreg.save(model, path, rows=True)
    expected = model.oob_permutation_importance()
    with jax.default_prng_impl("rbg"), jax.threefry_partitionable(False):
        for copy in (jaxreg.load(path), clone(model).fit(FRAME, Y, WEIGHTS)):
            assert_array_equal(copy.oob_permutation_importance(), expected)
            assert_array_equal(copy.predict(GAPS), model.predict(GAPS))


def test_the_lasting_stream_is_threefry():
    # The first known answer of Random123, the authors' library.
    assert threefry.derived((0, 0), 0) == (0x6B200159, 0x99BA4EFE)
    assert_array_equal(np.sort(threefry.permutation((0, 1), 5000)), np.arange(5000))


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_x64", [False, True])
def test_stacked_core_trees_and_tables_survive(path, is_x64):
    X = np.column_stack([pd.factorize(FRAME["wood"])[0], FRAME["age"]])
    fit = partial(tree.fit, n_levels=(20, 0), min_samples_split=6)
    with jax.enable_x64(is_x64):
        trees = jax.vmap(lambda cp: fit(X, Y, cp=cp))(np.array([0.2, 0.001, -1.0]))
        loaded, tables = reloaded(trees, path), jax.vmap(tree.cp_table)(trees)
        for ask in (lambda one: one.prune(0.01).predict(X), lambda one: one.nodes, tree.cp_table):
            jax.tree.map(assert_array_equal, jax.vmap(ask)(loaded), jax.vmap(ask)(trees))
        jax.tree.map(assert_array_equal, reloaded(tables, path), tables)
        grow = partial(tree.fit_unpruned, n_levels=(20, 0))
        bagged = ensemble.bag(jax.random.key(0), grow, X, Y, n_models=3)
        assert_array_equal(reloaded(bagged, path).interval(X), bagged.interval(X))
