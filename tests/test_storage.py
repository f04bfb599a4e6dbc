"""Saved models: files of every format, round trips, and files that must be refused."""

import datetime
import json
import os
import pickle
import re
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.svm import SVR

import jaxreg
from jaxreg import estimators as est
from tests.saved_models import (
    CORE,
    ESTIMATORS,
    FOLDER,
    FRAME,
    KEY,
    START,
    X,
    Y,
    answers,
    answers_of,
    file_of,
    fitted,
    functions_for,
    growth,
    predictions,
)

NEED_ROWS = {"diagnostics 0", "oob_permutation_importance 0", "oob_prediction_"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def assert_same(found, expected, rtol, where=""):
    """Compare nested answers. Numbers agree to `rtol` of the largest in their array."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_same(found[name], value, rtol, f"{where} {name}")
        return
    # A gap among text is None or NaN, by the version of pandas.
    assert found is not None or pd.isna(expected) is True, where
    try:
        numbers = np.array(expected, float)
    except (TypeError, ValueError):
        if not isinstance(expected, list):
            assert found == expected, where
            return
        for a, b in zip(found, expected, strict=True):
            assert_same(a, b, rtol, where)
        return
    size = np.abs(numbers[np.isfinite(numbers)]).max(initial=0)
    assert_allclose(np.array(found, float), numbers, 0, rtol * size, err_msg=where)


def given(found):
    return {name: value for name, value in found.items() if value is not None}


@pytest.mark.parametrize("file", sorted(FOLDER.glob("format-1/*.npz")), ids=lambda file: file.stem)
def test_the_first_files_give_their_predictions(file):
    with jax.enable_x64(file.stem in CORE):
        found = predictions(file.stem, jaxreg.load(file, **functions_for(file.stem)))
    assert_allclose(found, np.loadtxt(file.with_suffix(".txt")), rtol=1e-10)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ESTIMATORS | CORE)
def test_files_of_each_format_give_every_answer_also_when_saved_again(name, version, path):
    expected = given(json.loads(answers_of(name, version).read_text()))
    with jax.enable_x64(name in CORE):
        model = jaxreg.load(file_of(name, version), **functions_for(name))
        assert_same(answers(model), expected, 1e-9)
        jaxreg.save(model, path, rows=True)
        assert_same(answers(jaxreg.load(path, **functions_for(name))), expected, 1e-9)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_survives_a_file_and_pickle_and_joblib(name, path):
    model = fitted(name)
    expected = given(answers(model))
    jaxreg.save(model, path, rows=True)
    joblib.dump(model, path.with_suffix(".joblib"))
    loaded = jaxreg.load(path, **functions_for(name))
    assert repr(loaded) == repr(model) or "RandomState" in repr(model)
    for copy in (
        loaded,
        pickle.loads(pickle.dumps(model)),
        joblib.load(path.with_suffix(".joblib")),
    ):
        assert_array_equal(copy.predict(FRAME), model.predict(FRAME))
        assert_same(answers(copy), expected, 1e-12)
    assert [file.name for file in sorted(path.parent.iterdir())] == ["model.joblib", "model.npz"]

    jaxreg.save(model, path)
    loaded = jaxreg.load(path, **functions_for(name))
    kept = {key: value for key, value in expected.items() if key not in NEED_ROWS}
    assert_same(answers(loaded), kept, 1e-12)
    for question in NEED_ROWS & expected.keys():
        with pytest.raises((AttributeError, ValueError), match="rows=True"):
            getattr(loaded, question.split()[0])()


def content_of(path):
    """The file's JSON, and every number in it."""
    with np.load(path) as file:
        arrays = dict(file)
    numbers = []
    text = arrays.pop("jaxreg").tobytes().decode()
    content = json.loads(text, parse_float=lambda one: numbers.append(float(one)) or float(one))
    return content, np.concatenate([numbers, *(np.ravel(a) for a in arrays.values())])


def words_of(node):
    if isinstance(node, dict):
        return {*node, *words_of(list(node.values()))}
    if isinstance(node, list):
        return {word for item in node for word in words_of(item)}
    return {node} if isinstance(node, str) else set()


def test_no_private_name_is_in_a_file():
    source = "".join(file.read_text("utf-8") for file in Path(jaxreg.__file__).parent.rglob("*.py"))
    private = set(re.findall(r"^class (\w+)", source, re.MULTILINE)) - set(est.__all__)
    for name in ESTIMATORS | CORE:
        words = words_of(content_of(file_of(name, 2))[0])
        assert not words & private, name
        assert not [word for word in words if word.startswith("_")], name


@pytest.mark.parametrize("name", ESTIMATORS)
def test_no_training_row_is_in_a_file_unless_the_model_predicts_from_it(name, path):
    y, weights = Y + 0.01, 1.0 * (np.arange(40) % 8 > 0)
    # Rows of weight 0 have values of their own. The others stay tied, as in the trees' programs.
    own = np.where(weights > 0, np.arange(40) % 13, np.arange(40) + 13)
    frame = FRAME.assign(size=FRAME["size"] + np.random.default_rng(0).uniform(0, 0.1, 53)[own])
    jaxreg.save(clone(ESTIMATORS[name]).fit(frame, y, weights), path)
    has_x, has_y = (np.isin(values, content_of(path)[1]) for values in (frame["size"], y))
    assert not (has_x | has_y)[weights == 0].any()
    assert has_x.any() == (name in ("kernel", "loess"))
    assert has_y.any() == (name in ("kernel", "loess", "bagged-trees"))


def test_bagging_is_about_the_size_of_its_coefficients(path):
    rng = np.random.default_rng(0)
    model = est.Bagging(est.LinearRegression(), 10, 0).fit(
        rng.normal(size=(20_000, 3)), rng.normal(size=20_000)
    )
    jaxreg.save(model, path)
    assert path.stat().st_size < 30_000
    assert len(pickle.dumps(model.estimators_)) < 30_000
    with pytest.raises(ValueError, match="member of Bagging"):
        model.estimators_[0].summary()


def test_a_file_keeps_requests_for_metadata_and_assigned_coefficients(path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = est.Ridge().set_fit_request(sample_weight="w").fit(X, Y)
    model.coef_ = np.array([1.0, 0.0])
    jaxreg.save(model, path)
    loaded = jaxreg.load(path)
    assert loaded.get_metadata_routing().fit.requests == {"sample_weight": "w"}
    assert_allclose(loaded.predict(X), X[:, 0] + model.intercept_)


def test_stacked_fits_of_a_users_model(path, x64):
    fit = partial(jaxreg.nonlinear.fit, growth, START)
    bagged = jaxreg.ensemble.bag(KEY, fit, X, Y, n_models=2)
    jaxreg.save(bagged, path)
    assert_array_equal(jaxreg.load(path, model=growth).predict(X), bagged.predict(X))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX modes and pipes")
def test_a_save_keeps_the_mode_of_a_file_and_writes_into_a_pipe(path):
    model = est.Ridge().fit(X, Y)
    for mode in (0o600, 0o664):
        path.touch()
        path.chmod(mode)
        jaxreg.save(model, path)
        assert stat.S_IMODE(path.stat().st_mode) == mode
    os.mkfifo(pipe := path.with_name("pipe"))
    with ThreadPoolExecutor() as pool:
        loaded = pool.submit(jaxreg.load, pipe)
        jaxreg.save(model, pipe)
        assert_array_equal(loaded.result(60).coef_, model.coef_)
    assert pipe.is_fifo()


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
    frame["wait"] = pd.Categorical(pd.to_timedelta(np.arange(40) % 3, "h"), ordered=True)
    frame["gap"] = pd.Categorical.from_codes(
        np.arange(40) % 2, pd.Index([datetime.timedelta(1, 2), datetime.time(3)], object)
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

    def no_room(file, array, **_):
        file.write(b"half")
        raise OSError(28, "No space left")

    monkeypatch.setattr(np.lib.format, "write_array", no_room)
    with pytest.raises(OSError, match="No space left"):
        jaxreg.save(est.Ridge().fit(X, Y), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_damaged_foreign_and_newer_files_are_refused(path):
    jaxreg.save(est.LinearRegression().fit(X, Y), path, rows=True)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    flipped = whole.replace(arrays["a1"].tobytes(), bytes(arrays["a1"].nbytes)[:-1] + b"1", 1)
    for content in (b"", whole[: len(whole) // 2], flipped, pickle.dumps(est.Ridge())):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jaxreg model, or is damaged"):
            jaxreg.load(path)
    metadata = json.loads(arrays.pop("jaxreg").tobytes())
    for changes, message in [
        ({"version": 99}, "format 99.*Upgrade"),
        ({"model": {"$part": "os.system", "fields": {}}}, "not a jaxreg model"),
        ({"version": 1, "model": {"class": "os.system", "fields": {}}}, "not a jaxreg model"),
    ]:
        np.savez(
            path, jaxreg=np.frombuffer(json.dumps(metadata | changes).encode(), np.uint8), **arrays
        )
        with pytest.raises(ValueError, match=message):
            jaxreg.load(path)
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="not a jaxreg model"):
        jaxreg.load(path)
