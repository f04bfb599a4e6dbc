"""Saved models: files of every format, round trips, and files that must be refused."""

import datetime
import json
import pickle
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.svm import SVR

import jaxreg
from jaxreg import estimators as est
from tests.saved_models import ESTIMATORS, FOLDER, FRAME, X, Y, answers, functions_for, growth

OTHERS = {
    "ridge": est.RidgeCV(cv=KFold(3), bounds={"size": (0, np.inf)}),
    "elastic-net": est.ElasticNet(0.1),
    "elastic-net-cv": est.ElasticNetCV(
        cv=RepeatedKFold(n_repeats=1), random_state=np.random.RandomState(0)
    ),
    "quantile": est.QuantileRegression(),
    "loess": est.Loess(1, degree=1),
    "single-tree": est.RegressionTree(min_samples_split=8),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.mark.parametrize(
    "file", sorted(FOLDER.glob("*/*.npz")), ids=lambda f: f"{f.parent.name}/{f.stem}"
)
def test_released_formats_open_whole(file):
    with jax.enable_x64(file.stem.startswith("core")):
        found = answers(file.stem, jaxreg.load(file, **functions_for(file.stem)))
    assert_allclose(found, np.loadtxt(file.with_suffix(".txt")), rtol=1e-10)


@pytest.mark.parametrize("name", ESTIMATORS | OTHERS)
def test_every_estimator_survives_a_file_and_pickle_and_joblib(name, path):
    model = clone((ESTIMATORS | OTHERS)[name]).fit(FRAME, Y + 1e6 * (name != "nonlinear"))
    jaxreg.save(model, path)
    joblib.dump(model, path.with_suffix(".joblib"))
    loaded = jaxreg.load(path, **functions_for(name))
    assert vars(loaded).keys() == vars(model).keys() - {"_ready"}  # a smoother's cache
    for copy in (
        loaded,
        pickle.loads(pickle.dumps(model)),
        joblib.load(path.with_suffix(".joblib")),
    ):
        assert_array_equal(answers(name, copy), answers(name, model))
    if name == "tree":
        pd.testing.assert_frame_equal(loaded.grid_, model.grid_)
    assert [file.name for file in sorted(path.parent.iterdir())] == ["model.joblib", "model.npz"]


def test_a_core_fit_is_the_same_in_a_new_process_and_is_never_narrowed(path):
    with jax.enable_x64(True):
        fit = jaxreg.linear.path(X, Y, alphas=[1, 0.1])
        expected = np.asarray(fit.predict(X))
    jaxreg.save(fit, path)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jaxreg.load(path)
    code = f"""
import sys, jax, jaxreg
jax.config.update("jax_enable_x64", True)
print(jaxreg.load({str(path)!r}).predict({X.tolist()}).tolist(), "sklearn" in sys.modules)"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True)
        == f"{expected.tolist()} False\n"
    )


def test_functions_are_passed_again_and_checked(path):
    stretch = np.array([1.0, 0.5])

    def metric(a, b):
        return jnp.abs((a - b) * stretch).sum()

    model = est.KernelRegression(bandwidth=2.0, metric=metric, degree=0).fit(X, Y)
    jaxreg.save(model, path)
    stretch[:] = 7
    assert_array_equal(jaxreg.load(path, metric=metric).predict(X), model.predict(X))
    for functions, message in [
        ({}, r"load\(path, metric=...\)"),
        ({"metric": lambda a, b: jnp.abs((a - b) * stretch).max()}, "differs"),
        ({"metric": metric, "loss": growth}, "takes no loss="),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxreg.load(path, **functions)


def test_parameters_of_a_class_of_the_users(path):
    def network(layers, x):
        return layers(x)

    def blank(seed):
        return eqx.nn.MLP(2, "scalar", 2, 1, jnp.tanh, key=jax.random.key(seed))

    model = est.NonlinearRegression(network, blank(0), l2=0.01).fit(X, Y)
    jaxreg.save(model, path)
    loaded = jaxreg.load(path, model=network, init=blank(1))
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.params_.layers[0].weight, model.params_.layers[0].weight)


def test_labels_and_names_keep_their_types(path):
    days = [datetime.date(2020, 1, 1 + k % 2) for k in range(40)]
    frame = pd.DataFrame(
        {0: pd.cut(X[:, 0], 2), ("a", 1): pd.Categorical(X[:, 1] > 2), "day": pd.Categorical(days)}
    )
    model = est.Ridge().fit(frame, Y)
    jaxreg.save(model, path)
    assert jaxreg.load(path)._columns == model._columns


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    path.write_text("old")
    with pytest.raises(ValueError, match="not fitted"):
        jaxreg.save(est.Ridge(), path)
    with pytest.raises(TypeError, match="SVR cannot be saved"):
        jaxreg.save(est.Bagging(SVR(), 2).fit(X, Y), path)

    def no_room(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left")

    monkeypatch.setattr(np, "savez", no_room)
    with pytest.raises(OSError, match="No space left"):
        jaxreg.save(est.Ridge().fit(X, Y), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_damaged_foreign_and_newer_files_are_refused(path):
    jaxreg.save(est.Ridge().fit(X, Y), path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    flipped = whole.replace(arrays["a1"].tobytes(), bytes(arrays["a1"].nbytes)[:-1] + b"1", 1)
    for content in (b"", whole[: len(whole) // 2], flipped, pickle.dumps(est.Ridge())):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jaxreg model, or is damaged"):
            jaxreg.load(path)
    metadata = json.loads(arrays.pop("jaxreg").tobytes())
    for changes, message in [
        ({"version": 99}, "format 99.*Upgrade"),
        ({"model": {"class": "os.system", "fields": {}}}, "not a jaxreg model"),
    ]:
        np.savez(
            path, jaxreg=np.frombuffer(json.dumps(metadata | changes).encode(), np.uint8), **arrays
        )
        with pytest.raises(ValueError, match=message):
            jaxreg.load(path)
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="not a jaxreg model"):
        jaxreg.load(path)
