"""What keeps estimators quick: few compilations, the disk cache, and tables read in place."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from threadpoolctl import threadpool_info

from jaxreg import estimators as est
from tests.every_estimator import ALL, name_of

SETTINGS = {
    "alpha": lambda k: 0.01 + k / 100,
    "l1": lambda k: 0.01 + k / 100,
    "l2": lambda k: k / 100,
    "l1_ratio": lambda k: 0.5 + k / 100,
    "quantile": lambda k: 0.4 + k / 100,
    "span": lambda k: 0.5 + k / 100,
    "bandwidth": lambda k: 1 + k / 10,
    "cp": lambda k: (1 + k) / 1e4,
    "min_samples_split": lambda k: 6 + k,
    "max_depth": lambda k: 5 + k,
}


@pytest.mark.parametrize("model", ALL, ids=name_of)
@pytest.mark.exhaustive
def test_of_twenty_fits_with_other_row_counts_and_settings_at_most_two_compile(model, caplog):
    rng = np.random.default_rng(0)
    X, compiling = rng.normal(size=(1020, 2)), []
    y = X @ [1, 2] + rng.normal(size=1020)
    for k in range(20):
        settings = {name: at(k) for name, at in SETTINGS.items() if name in model.get_params()}
        caplog.clear()
        with jax.log_compiles():
            rows = slice(1000 + k)
            clone(model).set_params(**settings).fit(X[rows], y[rows]).predict(X[rows])
        compiling += [k] * ("Compiling" in caplog.text)
    assert len(compiling) <= 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "model",
    [est.LinearRegression(), est.RidgeCV(), est.ElasticNetCV(alphas=5), est.RobustRegression()],
    ids=name_of,
)
def test_the_columns_that_pad_many_levels_leave_no_trace(model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "kind": pd.Categorical(np.arange(200) % 34)})
    y = frame["x"] + np.arange(200) % 34 / 10 + rng.normal(size=200)
    has_summary = hasattr(model, "summary")
    one_hot = pd.get_dummies(frame, drop_first=has_summary, dtype=float)
    found, expected = (clone(model).fit(rows, y) for rows in (frame, one_hot))
    assert_allclose(found.predict(frame), expected.predict(one_hot), atol=1e-8)
    for name in {"coef_", "coef_path_", "column_sd_", "alphas_", "rank_"} & vars(expected).keys():
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-8)
    if has_summary:
        assert_allclose(found.summary().se, expected.summary().se)


def test_enable_cache_serves_the_jit_of_a_user(tmp_path):
    code = f"""
import jax, jaxreg
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
jax.jit(lambda x: x + 1)(1)
events.clear()
jaxreg.enable_cache({str(tmp_path)!r})
jax.jit(lambda x: jaxreg.losses.Huber()(x))(2.0)
print(events.count("cache_hits"), events.count("cache_misses"))"""
    (_, written), (read, missed) = (
        map(int, subprocess.check_output([sys.executable, "-c", code]).split()) for _ in range(2)
    )
    assert written > 0
    assert (read >= written, missed) == (True, 0)


@pytest.mark.parametrize("offset", [0, 1, 7])
def test_a_large_table_is_read_in_place_wherever_it_starts(offset):
    rng = np.random.default_rng(offset)
    X = rng.normal(size=7 + 33 * 2048 * 17)[offset:][: 33 * (2048 * 17 - offset)].reshape(-1, 33)
    y, weights = X[:, 0] + rng.standard_t(3, len(X)), rng.uniform(size=len(X))
    X.flags.writeable = False
    expected = linear_model.LinearRegression().fit(X, y, weights).coef_
    assert_allclose(est.LinearRegression().fit(X, y, weights).coef_, expected, atol=1e-12)
    in_place, copied = (est.RobustRegression().fit(a, y).coef_ for a in (X, np.asfortranarray(X)))
    assert_allclose(in_place, copied, atol=1e-10)


def test_blas_gets_its_threads_back(timber):
    before = {one["filepath"]: one["num_threads"] for one in threadpool_info()}
    est.Bagging(est.LassoCV(alphas=5), 4, n_jobs=2).fit(*timber)
    after = {one["filepath"]: one["num_threads"] for one in threadpool_info()}
    assert before.items() <= after.items()
