"""Losses that redescend, on tables with rows of bad leverage."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import Status, linear, losses
from jaxreg.estimators import LinearRegression, NonlinearRegression, RobustRegression

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
COEF = np.array([2.0, -3, 1, 4])


def spoiled(kind, share, n=200, seed=0):
    """X, y, and which rows are sound."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    y, k = 5 + X @ COEF + 0.5 * rng.normal(size=n), round(share * n)
    if kind == "typos":
        X[np.arange(k), rng.integers(4, size=k)] = rng.choice([-100, 120], k)
    else:
        X[:k], y[:k] = 8 + X[:k] / 4, rng.normal(size=k) - 20
    return X, y, np.arange(n) >= k


def assert_fits_the_sound_rows(model, X, y, sound, tolerance=0.06):
    expected = LinearRegression().fit(X[sound], y[sound]).coef_
    assert_allclose(model.fit(X, y).coef_, expected, atol=tolerance)


def test_two_mistyped_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = 2 * x + rng.normal(size=200)
    x[:2] = 100, 120
    assert_fits_the_sound_rows(RobustRegression("bisquare"), x[:, None], y, np.abs(x) < 100)


@pytest.mark.parametrize(
    "loss", ["bisquare", lambda r: 1 - jnp.exp(-(r**2) / 9)], ids=["bisquare", "Welsch"]
)
def test_up_to_three_rows_in_ten(loss):
    for kind in ("typos", "cluster"):
        for share in (0.01, 0.2, 0.3):
            assert_fits_the_sound_rows(RobustRegression(loss), *spoiled(kind, share))


def test_which_losses_redescend():
    falling = lambda r: jnp.log1p(r**2), lambda r: jnp.where(r > 0, r**2, jnp.tanh(r) ** 2)
    convex = lambda r: jnp.hypot(r, 1), lambda r: jnp.log(jnp.cosh(r)), lambda r: jnp.exp(r) - r
    for function in falling + convex:
        assert losses.as_loss(function, np.float32).redescends(np.float32) == (function in falling)


def test_units_shifts_and_weights():
    X, y, _ = spoiled("cluster", 0.2, n=80)
    counts = np.random.default_rng(1).integers(4, size=80)
    model = RobustRegression("bisquare")
    expected = model.fit(np.repeat(X, counts, axis=0), np.repeat(y, counts)).coef_
    assert_allclose(expected, COEF, atol=0.3)
    X[counts == 0], units = 1e9, np.array([1e-9, -1, 1e9, 1])
    for factor in (1e-12, 1, 1e12):
        model.fit((X + 1000) * units, 1e-6 * (1e4 - y), factor * counts)
        assert_allclose(-1e6 * model.coef_ * units, expected, rtol=1e-7)


def test_penalties_and_bounds():
    X, y, sound = spoiled("typos", 0.2)
    for settings in ({"l1": 0.1}, {"l2": 0.05}, {"bounds": (-2.8, 3.8)}):
        expected = RobustRegression("squared", **settings).fit(X[sound], y[sound]).coef_
        model = RobustRegression("bisquare", **settings).fit(X, y)
        assert_allclose(model.coef_, expected, atol=0.15)


def test_a_long_table_with_levels_that_its_sample_misses():
    X, y, sound = spoiled("cluster", 0.2, n=140_000)
    dummies = np.zeros((len(y), 4))
    dummies[50_000 + np.arange(20), np.arange(20) % 4] = 1
    y += dummies @ [40, -40, 80, 10]
    y[50_000], sound[50_000] = 1000, False
    assert_fits_the_sound_rows(RobustRegression("bisquare"), np.hstack([X, dummies]), y, sound)


def test_under_jit_and_vmap_in_float32():
    X, y, sound = map(np.stack, zip(spoiled("typos", 0.3), spoiled("cluster", 0), strict=True))
    fits = jax.jit(jax.vmap(lambda X, y: linear.fit(X, y, loss=losses.Bisquare())))(X, y)
    assert (fits.status == Status.OK).all()
    for k in range(2):
        expected = LinearRegression().fit(X[k, sound[k]], y[k, sound[k]]).coef_
        assert_allclose(fits.coef[k], expected, atol=0.06)


@pytest.mark.parametrize("start", [0, 1, np.append(COEF, 5) + 0.3], ids=["0", "1", "near"])
def test_a_users_model(start):
    model = NonlinearRegression(lambda b, x: b[:4] @ x + b[4], start + np.zeros(5), "bisquare")
    for kind in ("typos", "cluster"):
        X, y, sound = spoiled(kind, 0.2)
        expected = LinearRegression().fit(X[sound], y[sound]).coef_
        assert_allclose(model.fit(X, y).params_[:4], expected, atol=0.06)


def test_a_good_start_is_not_lost_to_least_squares():
    x = np.linspace(0, 10, 200)
    y = 3 * np.exp(-((x - 3) ** 2)) + 0.05 * np.random.default_rng(0).normal(size=200)
    y[(x > 4) & (x < 6)] += 40
    peak = NonlinearRegression(
        lambda b, x: b[0] * jnp.exp(-((x - b[1]) ** 2) / b[2]), [2.8, 3.1, 1.1], "bisquare"
    )
    assert_allclose(peak.fit(x[:, None], y).params_, [3, 3, 1], atol=0.06)
