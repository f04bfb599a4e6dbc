"""Extreme quantiles, a loss's parameter, the unit of the weights, and a scale that collapses."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from jaxreg import Status, linear, losses, nonlinear
from jaxreg.estimators import NonlinearRegression, QuantileRegression, RankWarning, RobustRegression

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
rng = np.random.default_rng(0)
X = rng.uniform(0.1, 4, size=(60, 1))
Y = 3 * np.exp(-0.8 * X[:, 0]) + 0.5 + 0.1 * rng.standard_t(3, 60)
W = rng.uniform(0.5, 2, 60) * (np.arange(60) % 9 > 0)


def decay(b, x):
    return b[0] * jnp.exp(-b[1] * x[0]) + b[2]


@pytest.mark.parametrize(
    ("quantile", "kind"),
    [(0.995, "normal"), (0.9999, "heavy"), (0.001, "weighted"), (0.995, "tied")],
)
def test_extreme_quantiles_of_a_long_table_are_optimal(quantile, kind):
    rng, n = np.random.default_rng(0), 300_000
    X = rng.normal(size=(n, 5))
    y = X.sum(axis=1) + (rng.standard_cauchy(n) if kind == "heavy" else rng.normal(size=n))
    X, y = (X.round(), y.round()) if kind == "tied" else (X, y)
    weights = rng.lognormal(size=n) if kind == "weighted" else np.ones(n)
    r = y - QuantileRegression(quantile).fit(X, y, weights).predict(X)
    # At an optimum, the rows on the fit can balance the slopes of all the others.
    design, is_on = np.column_stack([X, np.ones(n)]) * weights[:, None], np.abs(r) < 1e-4
    others = (quantile - (r[~is_on] < 0)) @ design[~is_on]
    limits = quantile - 1, quantile
    assert linprog(0 * r[is_on], A_eq=design[is_on].T, b_eq=-others, bounds=limits).success


@pytest.mark.parametrize("value", [[0.1, 0.9], (0.5,), np.array([0.1, 0.9]), "0.5", 0.5j, {}])
def test_a_parameter_of_a_loss_is_one_number(value):
    for model in (
        QuantileRegression(value),
        RobustRegression(threshold=value),
        RobustRegression(losses.EpsilonInsensitive(value)),
        NonlinearRegression(decay, np.ones(3), "bisquare", threshold=value),
    ):
        with pytest.raises(ValueError, match=r"must be one number.*one model for each"):
            model.fit(X, Y)
    with pytest.raises(ValueError, match="quantile must be one number"):
        linear.fit(X, Y, loss=losses.Quantile(value))
    with pytest.raises(ValueError, match="'mad' or a positive number"):
        RobustRegression(scale=value).fit(X, Y)


def curve(**settings):
    return lambda w: nonlinear.fit(decay, np.ones(3), X, Y, weights=w, **settings)


FITS = {
    "curve": curve(l2=0.01),
    "bisquare curve": curve(loss=losses.Bisquare()),
    "quantile curve": curve(loss=losses.Quantile(0.7)),
    "minibatches": curve(optimizer=optax.adam(0.01), batch_size=16, max_iter=200),
    "huber": lambda w: linear.fit(X, Y, weights=w, l2=0.01, loss=losses.Huber()),
    "quantile": lambda w: linear.fit(X, Y, weights=w, l2=0.01, loss=losses.Quantile(0.7)),
}


@pytest.mark.parametrize("name", FITS)
def test_the_unit_of_the_weights_has_no_effect_in_float32(name):
    expected = FITS[name](W)
    for factor in (1e-12, 1e12):
        fit = FITS[name](factor * W)
        assert fit.status == expected.status
        assert_allclose(fit.predict(X), expected.predict(X), atol=1e-3)
        assert_allclose(fit.scale, expected.scale, rtol=1e-3)


@pytest.mark.usefixtures("x64")
def test_a_collapsed_scale_has_the_exact_fit_and_no_gradient():
    def slope(y):
        fit = linear.fit(X, y, loss=losses.Huber())
        return fit.coef[0], fit.status

    with_gradient = jax.jit(jax.value_and_grad(slope, has_aux=True))
    for level, coef in ((0, 0), (3, 2)):
        y = level + coef * X[:, 0] + Y * (np.arange(60) % 8 == 0)
        (found, status), gradient = with_gradient(y)
        assert status == Status.OK
        assert_allclose(found, coef, atol=1e-10)
        assert np.isnan(gradient).all()
    assert np.isfinite(with_gradient(Y)[1]).all()


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_timestamps_in_a_users_model(loss):
    model = NonlinearRegression(lambda b, x: b[0] + b[1] * x[0], np.ones(2), loss)
    for times in (1.7e9 + 1000 * X, 1.7e12 + 1e4 * X):
        expected = RobustRegression(loss).fit(times, Y)
        assert_allclose(model.fit(times, Y).predict(times), expected.predict(times), atol=1e-5)
        assert model.status_ == Status.OK


def test_timestamps_do_not_hide_parameters_that_undo_each_other():
    model = NonlinearRegression(lambda b, x: b[0] * b[2] + b[1] * (x[0] - 1.7e9), np.ones(3))
    with pytest.warns(RankWarning, match=r"identify 'params\[0\]', 'params\[2\]'\."):
        model.fit(1.7e9 + X, Y)
    assert_allclose(model.params_[1], np.polyfit(X[:, 0], Y, 1)[0], rtol=1e-5)
