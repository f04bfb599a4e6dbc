"""Nonlinear regression against R, SciPy and the linear family, and on hard inputs."""

import json
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from jaxreg import Status
from jaxreg.estimators import LinearRegression, NonlinearRegression, RankWarning, RobustRegression
from jaxreg.nonlinear import batches

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FOLDER = Path(__file__).parent / "reference"
CASES = {case["id"]: case for case in json.loads((FOLDER / "nonlinear.json").read_text())["cases"]}
rng = np.random.default_rng(0)
X = np.linspace(0.1, 5, 60)[:, None]
Y = 3 * np.exp(-0.8 * X[:, 0]) + 0.5 + 0.05 * rng.normal(size=60)
W = rng.integers(4, size=60)
START = {"a": 1, "c": 0, "k": 1}


def decay(params, x):
    return params["a"] * jnp.exp(-params["k"] * x[0]) + params["c"]


def plane(params, x):
    return params["intercept"] + params["coef"] @ x


def by_scipy(y, **settings):
    def residuals(b):
        return b[0] * np.exp(-b[2] * X[:, 0]) + b[1] - y

    return optimize.least_squares(
        residuals, [1, 0, 1], xtol=1e-15, ftol=None, gtol=None, **settings
    ).x


def test_equals_r():
    table, expected = pd.read_csv(FOLDER / "cars.csv"), CASES["power_cars_weighted"]["expected"]
    model = NonlinearRegression(lambda b, x: b[0] * x ** b[1], [1, 1])
    summary = model.fit(table[["speed"]], table["dist"], table["speed"] ** -2.0).summary()
    assert_allclose(model.params_, expected["theta"], rtol=1e-6)
    assert_allclose(summary.se, expected["se"], rtol=1e-6)
    assert_allclose([summary.sigma, summary.df_resid], [expected["sigma"], expected["df_resid"]])
    assert summary.names == ["params[0]", "params[1]"]


def test_a_linear_model_has_the_linear_statistics():
    rows = np.column_stack([X, np.sin(X)])
    ours = NonlinearRegression(plane, {"coef": np.zeros(2), "intercept": 0}).fit(rows, Y, W)
    plain = LinearRegression().fit(rows, Y, W)
    for cov in ("classical", "HC3"):
        assert_allclose(np.roll(ours.summary(cov).se, 1), plain.summary(cov).se)
    assert_allclose(ours.summary().correlation[0, 1], plain.summary().correlation[1, 2])
    assert_allclose(
        [ours.summary().r2, ours.summary().aic], [plain.summary().r2, plain.summary().aic]
    )
    assert_allclose(ours.predict_interval(rows), plain.predict_interval(rows))
    assert list(ours.param_names_) == ["coef[0]", "coef[1]", "intercept"]


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", lambda r: jnp.log(jnp.cosh(r))])
def test_a_linear_model_has_the_linear_optimum_under_penalties_and_bounds(loss):
    rng = np.random.default_rng(1)
    for _ in range(8):
        rows = rng.normal(size=(60, 4)) + 2 * rng.normal(size=(60, 1))
        y = rows @ [1, -1, 0, 0.1] + rng.standard_t(2, 60)
        l1, l2, bounds = rng.choice([0, 0.1]), rng.choice([0, 0.1]), (-0.6, rng.choice([0.5, 9]))
        expected = RobustRegression(loss, l1=l1, l2=l2, bounds=bounds).fit(rows, y, W)
        settings = {"l1": {"coef": l1}, "l2": {"coef": l2}, "bounds": {"coef": bounds}}
        model = NonlinearRegression(plane, {"coef": np.ones(4), "intercept": 0}, loss, **settings)
        assert_allclose(model.fit(rows, y, W).params_["coef"], expected.coef_, atol=1e-5)
        assert_array_equal(model.params_["coef"] == 0, expected.coef_ == 0)


def test_robust_losses_ignore_outliers():
    y = Y + 1e6 * (np.arange(60) % 15 == 7)
    for loss in ("huber", "bisquare", "absolute"):
        model = NonlinearRegression(decay, START, loss).fit(X, y)
        assert_allclose(list(model.params_.values()), by_scipy(Y), atol=0.05)
    # The absolute loss passes through as many rows as it has parameters.
    assert np.sum(np.abs(y - model.predict(X)) < 1e-9) == 3


def test_bounds_and_fixed_parameters():
    bounded = NonlinearRegression(decay, START, bounds={"k": (None, 0.6)}).fit(X, Y)
    limits = -np.inf, [np.inf, np.inf, 1]
    assert_allclose(
        list(clone(bounded).set_params(bounds=limits).fit(X, Y).params_.values()), by_scipy(Y), 1e-7
    )
    held = NonlinearRegression(decay, START | {"k": 0.6}, fixed=["k"]).fit(X, Y)
    line = LinearRegression().fit(np.exp(-0.6 * X), Y).summary()
    for model in (bounded, held):
        assert model.params_["k"] == 0.6
        assert_allclose(model.summary().estimate[1::-1], line.estimate)
        assert_allclose(model.summary().se[1::-1], line.se)
        assert "Fixed or at a bound: 'k'" in repr(model.summary())


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-12, 1e15), (1e9, 1e-15), (1, 1e-100)])
def test_units(x_unit, y_unit):
    start = {"a": y_unit, "c": 0, "k": 1 / x_unit}
    for init in (start, start | {"a": 1e-9 * y_unit}, start | {"a": 1e15 * y_unit}):
        model = NonlinearRegression(decay, init).fit(X * x_unit, Y * y_unit)
        units = np.array([y_unit, y_unit, 1 / x_unit])
        assert_allclose(model.summary().estimate / units, by_scipy(Y), rtol=1e-7)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    "names", ["arctan", "exp expm1 log log1p sqrt cbrt sin cos tan arcsin arccos sinh tanh arcsinh"]
)
def test_elementary_functions_survive_compilation(names):
    def curve(theta, x, library=jnp):
        return theta[0] * sum(getattr(library, name)(x[0] / theta[1]) for name in names.split())

    x = np.linspace(0.1, 1.5, 5000)  # A brief call would not be vectorised.
    # From here, the sum's first steps end at the edge of the arcsine's domain.
    model = NonlinearRegression(curve, [1.0, 3.0]).fit(x[:, None], curve([3.0, 2.0], [x], np))
    assert_allclose(model.params_, [3, 2], rtol=1e-9)


def test_a_plateau_is_no_success():
    x = np.linspace(1000, 5000, 9)[:, None]
    with pytest.warns(ConvergenceWarning, match="do not respond.*'a', 'k'"):
        model = NonlinearRegression(decay, START).fit(x, 8 * np.exp(-x[:, 0] / 2000))
    assert (model.converged_, model.status_) == (False, Status.PLATEAU)
    with pytest.raises(ValueError, match="not converged"):
        model.summary()
    model.set_params(starts=[START | {"k": 1e-3}]).fit(x, 8 * np.exp(-x[:, 0] / 2000))
    assert_allclose(model.summary().estimate, [8, 0, 5e-4], atol=1e-9)


def test_stopping_early_is_no_success():
    with pytest.warns(ConvergenceWarning, match="not stationary"):
        model = NonlinearRegression(decay, START, max_iter=3).fit(X, Y)
    assert not model.converged_
    assert model.stationarity_ > 1e-6


def test_parameters_that_are_not_identified_are_named():
    model = NonlinearRegression(lambda b, x: b[0] * b[1] * x + b[2] * (x > 4), (1, 1, 0))
    with pytest.warns(RankWarning, match=r"identify 'params\[0\]', 'params\[1\]'\."):
        model.fit(np.arange(1, 6)[:, None], [2.1, 3.9, 6.2, 7.8, 10.1])
    assert model.converged_
    assert_allclose(model.params_[0] * model.params_[1], 59.7 / 30)
    assert np.isnan(model.summary().se).tolist() == [True, True, False]


def hill(b, x):
    u = (x[0] / b[1]) ** b[2]
    return b[0] * u / (1 + u) + b[3]


def test_a_dose_of_zero():
    x = np.array([0, 0.5, 1, 2, 4, 8, 16])[:, None]
    y = hill([10, 3, 0.7, 1], x.T)
    model = NonlinearRegression(hill, np.array([8, 2, 0.9, 0]))
    assert_allclose(model.fit(x, y).params_, [10, 3, 0.7, 1])
    y += 0.05 * np.cos(7 * np.arange(7))
    expected, covariance = optimize.curve_fit(
        lambda x, *b: hill(b, x.T), x, y, model.params_, ftol=1e-15
    )
    assert_allclose(model.fit(x, y).params_, expected, rtol=1e-5)
    assert_allclose(model.summary().covariance, covariance, rtol=1e-3)


def test_a_step_into_nan_is_rejected_and_rows_of_weight_zero_are_ignored():
    model = NonlinearRegression(lambda b, x: jnp.log(x[0] - b), -30)
    x = np.append(X, -50)[:, None]
    model.fit(x, np.append(np.log(X[:, 0] - 0.09), 900), x[:, 0] > 0)
    assert model.params_ == pytest.approx(0.09)
    assert model.summary().df_resid == 59
    with pytest.raises(ValueError, match="not finite at row 60"):
        model.predict(x)


def test_outside_values_are_read_anew_without_compiling(monkeypatch):
    outside = {"number": 1.0, "array": np.ones(1)}
    model = NonlinearRegression(lambda b, x: b * x * outside["number"] * outside["array"], 1)
    slope = model.fit(X, Y).params_
    monkeypatch.setattr(batches.marquardt, "advance", None)  # Tracing again would fail.
    outside["number"] = 4.0
    outside["array"][:] = 0.5
    assert_allclose(model.predict(X), slope * X[:, 0])
    assert_allclose(model.fit(X[:-1], slope * X[:-1, 0]).params_, slope / 2)


def test_many_curves_have_their_own_statuses():
    rng = np.random.default_rng(2)
    y = rng.uniform(1, 4, 300) * np.exp(-rng.uniform(0.3, 2, 300) * X) + 0.05 * rng.normal(
        size=(60, 300)
    )
    y[:, 7] = X[:, 0]  # Only in the limit does a decay become a line.
    with pytest.warns(UserWarning, match="1 of 300 curves"):
        model = NonlinearRegression(decay, lambda X, y: START | {"a": y[0]}).fit(X, y)
    assert np.flatnonzero(model.status_).tolist() == [7]
    assert model.predict(X[:5]).shape == (5, 300)
    one = NonlinearRegression(decay, START).fit(X, y[:, 299])
    assert_allclose(model.curve(299).summary().interval, one.summary().interval, rtol=1e-7)


def test_bands_cover_and_survive_pickling():
    exact, rng, covered = 3 * np.exp(-0.8 * X[:, 0]) + 0.5, np.random.default_rng(3), []
    for _ in range(200):
        model = NonlinearRegression(decay, START).fit(X, exact + 0.1 * rng.normal(size=60))
        low, high = pickle.loads(pickle.dumps(model)).predict_interval(X, kind="confidence").T
        covered.append((low < exact) & (exact < high))
    assert stats.binomtest(round(np.mean(covered) * 200), 200, 0.95).pvalue > 0.05


def test_an_optax_optimiser_reaches_the_same_optimum():
    model = NonlinearRegression(decay, START, optimizer=optax.adam(0.02), bounds={"c": (None, 0.4)})
    assert model.fit(X, Y).converged_
    expected = by_scipy(Y, bounds=(-np.inf, [np.inf, 0.4, np.inf]))
    assert_allclose(list(model.params_.values()), expected, rtol=1e-3)


def test_a_small_network_in_minibatches():
    def network(params, x):
        return params["out"] @ jnp.tanh(params["in"] @ x + params["bias"]) + params["level"]

    keys = jax.random.split(jax.random.key(0), 2)
    init = {"in": jax.random.normal(keys[0], (100, 1)), "bias": jax.random.normal(keys[1], (100,))}
    optimizer = optax.adam(optax.cosine_decay_schedule(0.01, 2000))
    model = NonlinearRegression(
        network,
        init | {"out": np.zeros(100), "level": 0},
        optimizer=optimizer,
        batch_size=16,
        max_iter=2000,
    )
    with pytest.warns(ConvergenceWarning):
        assert model.fit(X, Y).score(X, Y) > 0.99


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NonlinearRegression(lambda b, x: b * x, np.ones(2)), r"one number.*shape \(2,\)"),
        (NonlinearRegression(lambda b, x: np.exp(b * x), 1), "jnp in place of np"),
        (NonlinearRegression(decay, {"a": 1}), "KeyError: 'k'"),
        (NonlinearRegression(decay, START | {"k": -1000}), "not finite at the start.*row 8"),
        (NonlinearRegression(decay, START, bounds={"k": (2, 1)}), "lower <= upper.*'k'"),
        (NonlinearRegression(decay, START, bounds={"rate": (0, 1)}), "'rate'.*are a, c, k"),
        (NonlinearRegression(decay, START, fixed={"k": 0.5}), "Give names"),
        (NonlinearRegression(decay, START, l1=-1), "not negative"),
        (NonlinearRegression(decay, START, batch_size=5), "optax.adam"),
        (NonlinearRegression(decay, {}), "holds no number"),
    ],
)
def test_mistakes_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
