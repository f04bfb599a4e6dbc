"""Saved smoothers: the same answers from plain rows, and no row that has no weight."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import kernel
from jaxreg.estimators import Bagging, KernelRegression, Loess

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.estimators.SparseWindowWarning")
RELEASED = Path(__file__).parent / "saved" / "every-answer" / "format-1-smoothers"
k = np.arange(40)
X = np.column_stack([k * 0.618 % 3, k * 0.277 % 2])
Y = np.sin(2 * X[:, 0]) + X[:, 1] + np.cos(k * k) / 4
W = 100.0 * (k % 4)
QUERIES = np.vstack([X[:5] + 0.1, [[5, 3]]])
STRETCH = np.array([2.0, 0.5])


def bell(u):
    return 1 / (1 + u**4)


def stretched(a, b):
    return jnp.abs((a - b) * STRETCH).max()


OWN = {"kernel": bell, "metric": stretched}
ESTIMATORS = {
    "chosen": KernelRegression(robust="bisquare"),
    "neighbours": KernelRegression(kernel.quartic, n_neighbors=15, metric="manhattan"),
    "own": KernelRegression(bandwidth=0.7, degree=0, **OWN),
    "loess": Loess(1.5, 1, 2),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def answers(model):
    """By name, all that does not depend on the unit of the weights in any release."""
    found = {
        "predict": model.predict(QUERIES),
        # At the far query, a variance has only three digits that survive a change of compiler.
        "confidence": model.predict_interval(QUERIES[:5], kind="confidence"),
        "prediction": model.predict_interval(QUERIES[:5], sample_weight=50),
        "loo_error": model.loo_error(),
        "slope": model.predict_slope(QUERIES) if model.degree else 0,
    }
    names = "robust_weights_", "effective_df_", "n_iter_", "converged_", "bandwidth_"
    found |= {name: getattr(model, name, None) for name in names}
    return {name: np.asarray(value).tolist() for name, value in found.items() if value is not None}


def core_answers(fit):
    found = fit.local(QUERIES.astype(fit.robust_weights.dtype), with_variance=True)
    results = fit.robust_weights, fit.loo_predictions(), fit.bandwidth, fit.n_iter, fit.status
    return jax.tree.leaves((found, results, fit.standard_error(found, fit.noise())))


def numbers_in(path):
    with np.load(path) as members:
        text = members["jaxreg"].tobytes().decode()
        arrays = [members[name].ravel() for name in members if name != "jaxreg"]
    inline = []
    json.loads(text, parse_float=lambda number: inline.append(float(number)))
    return np.concatenate([inline, *arrays])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_loaded_estimator_gives_the_very_same_answers(name, path):
    model = ESTIMATORS[name].fit(X, Y, W)
    jaxreg.save(model, path)
    loaded = jaxreg.load(path, **(OWN if name == "own" else {}))
    assert answers(loaded) == answers(model)
    assert (loaded.sigma_, loaded.get_params()) == (model.sigma_, model.get_params())
    assert_array_equal(loaded.predict_interval(QUERIES), model.predict_interval(QUERIES))


def test_copies_are_found_again(path):
    model = KernelRegression().fit(np.tile(X, (2, 1)), np.tile(Y, 2))
    jaxreg.save(model, path)
    assert answers(jaxreg.load(path)) == answers(model)


@pytest.mark.parametrize("rows", [False, True])
def test_rows_of_weight_zero_are_written_only_on_request(rows, path):
    model = KernelRegression()
    for saved in (model, Bagging(model, 5, random_state=0)):
        jaxreg.save(saved.fit(X, Y, W), path, rows=rows)
        assert_array_equal(np.isin(Y[W == 0], numbers_in(path)), rows)
    jaxreg.save(model, path, rows=rows)
    assert np.isin(Y[W > 0], numbers_in(path)).all()


def test_bagged_members_share_their_rows(path):
    model = Bagging(KernelRegression(), 10, random_state=0).fit(X, Y)
    jaxreg.save(model, path)
    assert_array_equal(np.sum(Y[1:, None] == numbers_in(path), axis=1), 1)
    loaded = jaxreg.load(path)
    assert_array_equal(loaded.predict(QUERIES), model.predict(QUERIES))
    assert answers(loaded.estimators_[3]) == answers(model.estimators_[3])


def test_a_core_fit_and_its_noise_in_single_precision(path):
    fit = kernel.fit(X, Y, weights=W, bandwidth=0.8, degree=0)
    jaxreg.save(fit, path)
    for found, expected in zip(core_answers(jaxreg.load(path)), core_answers(fit), strict=True):
        assert found.dtype == expected.dtype
        assert_array_equal(found, expected)
    jaxreg.save(fit.noise(), path)
    assert vars(jaxreg.load(path)) == vars(fit.noise())


def test_stacked_fits_with_a_failure_and_a_metric_each(path):
    def fit(y, scale):
        return kernel.fit(X, y, bandwidth=1, degree=0, metric=lambda a, b: scale * stretched(a, b))

    fits = jax.jit(jax.vmap(fit))(np.stack([Y, -Y, Y * np.nan]), np.array([1.0, 2, 3]))
    jaxreg.save(fits, path)
    loaded = jaxreg.load(path, metric=lambda a, b: jnp.float32(1) * stretched(a, b))
    predict = jax.jit(jax.vmap(lambda fit: fit.predict(QUERIES)))
    assert np.isnan(predict(loaded)).any(axis=1).tolist() == [False, False, True]
    assert_allclose(predict(loaded), predict(fits), rtol=1e-5)
    assert_array_equal(loaded.status, fits.status)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_weighted_estimators_of_format_1(name):
    """The answers are those that the code of that format gave."""
    expected = json.loads((RELEASED / "answers.json").read_text())[name]
    model = jaxreg.load(RELEASED / f"{name}.npz", **(OWN if name == "own" else {}))
    # It gave the noise of a row of weight 1, not of the mean weight.
    assert_allclose(model.sigma_, expected.pop("sigma_") / np.sqrt(W[W > 0].mean()))
    found = answers(model)
    assert found.keys() == expected.keys()
    for key in expected:
        assert_allclose(found[key], expected[key], rtol=1e-7, atol=1e-12, err_msg=key)


def test_bagged_core_fits_of_format_1_and_saved_again(path):
    expected = json.loads((RELEASED / "answers.json").read_text())["bagged"]
    jaxreg.save(old := jaxreg.load(RELEASED / "bagged.npz"), path)
    for fit in (old, jaxreg.load(path)):
        assert_allclose(fit.predict(QUERIES), expected, rtol=1e-5)
