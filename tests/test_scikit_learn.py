"""The estimators inside scikit-learn's own machinery, on threads, and under Ctrl-C."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxreg import estimators as est
from jaxreg.estimators._folds import make_splits
from tests.conftest import REFIT_TOLERANCE
from tests.every_estimator import ALL, COUNTING, name_of

rng = np.random.default_rng(0)
X = rng.integers(25, size=(120, 3)) * 1.0
Y = np.sin(X[:, 0] / 4) + X[:, 2] / 10 + 0.2 * rng.normal(size=120)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", ALL, ids=name_of)
def test_check_estimator(model):
    results = check_estimator(model, on_fail=None)
    failed = {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"}
    if model in COUNTING:
        failed.pop("check_sample_weight_equivalence_on_dense_data", None)
    assert len(results) > 50
    assert not failed


@pytest.mark.exhaustive
def test_pipelines_and_searches_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), est.Ridge())
    search = GridSearchCV(pipeline, {"ridge__alpha": [0.1, 1e4]}, n_jobs=2).fit(X, Y + 1e9)
    assert search.best_params_ == {"ridge__alpha": 0.1}
    scores = [
        cross_val_score(est.KernelRegression(bandwidth=5), X, Y + 1e9, n_jobs=n) for n in (1, 2)
    ]
    assert_allclose(*scores, rtol=1e-9)


@pytest.mark.parametrize("groups", [None, np.arange(120) % 17 * 3], ids=["rows", "groups"])
def test_a_number_of_folds_deals_them_as_scikit_learn_does(groups):
    splitter = (KFold if groups is None else GroupKFold)(7, shuffle=True, random_state=5)
    found = make_splits(7, 5, X, Y, np.ones(120), groups)
    np.testing.assert_equal(found, list(splitter.split(X, groups=groups)))


def test_score_is_scikit_learns_r2():
    model, weights = est.LinearRegression().fit(X, Y), X[:, 1]
    assert_allclose(
        model.score(X, Y, weights), r2_score(Y, model.predict(X), sample_weight=weights)
    )
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(model.score(X[:1], Y[:1]))
    targets = np.column_stack([Y, 0 * Y, 0 * Y])
    with pytest.raises(ValueError, match="y has 3 columns, but the model predicts 1"):
        model.score(X, targets)
    # A constant target is matched exactly, and another is missed.
    others = targets + np.array([0.1, 0, 1])
    assert_allclose(model.fit(X, targets).score(X, others), r2_score(others, model.predict(X)))


def test_fits_on_several_threads():
    def predict(model):
        return clone(model).fit(X, Y + 1e6).predict(X)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predict, ALL * 2, timeout=300))
    assert_allclose(together, [*map(predict, ALL)] * 2, rtol=REFIT_TOLERANCE)
    assert not jax.config.jax_enable_x64


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
def test_ctrl_c_ends_a_long_fit_and_keeps_the_old_model(request):
    # A process that was started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    model = est.BaggedTrees(5, random_state=0).fit(X, Y)
    before = model.predict(X)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_estimators=50_000).fit(X, Y)
    assert_allclose(model.predict(X), before)


def test_progress_is_shown_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with est.show_progress("Bagging"):
        est.Bagging(est.Ridge(), 4).fit(X, Y)
    assert "100%" in capsys.readouterr().err
