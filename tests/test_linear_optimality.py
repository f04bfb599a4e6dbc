"""Every loss with every penalty, bound and weight: the optimum, and its gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, lsq_linear
from sklearn.linear_model import ElasticNet, Ridge, lasso_path

from jaxreg import Status, linear, losses

pytestmark = pytest.mark.usefixtures("x64")
N, P = 60, 4
SMOOTH = {
    "squared": losses.Squared(),
    "huber": losses.Huber(),
    "bisquare": losses.Bisquare(),
    "own": lambda r: jnp.exp(r / 2) - r / 2 - 1 + r**4 / 50,
}
HINGED = {
    "absolute": losses.Absolute(),
    "quantile": losses.Quantile(0.8),
    "epsilon": losses.EpsilonInsensitive(0.3),
}
LOWER, UPPER = np.array([-np.inf, -0.5, 0, -np.inf]), np.array([1.2, np.inf, np.inf, np.inf])
OPEN = np.full(P, -np.inf), np.full(P, np.inf)


def problem(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, P)) + rng.normal(size=(N, 1)) + 3
    y = X @ [2, -1, 0.3, 0] + rng.standard_t(3, N)
    return X, y, rng.uniform(0.2, 2, N) * (np.arange(N) % 9 > 0)


def imbalance(X, slopes, coef, l1, l2, bounds):
    """The distance from the conditions for an optimum, given each row's weighted slope."""
    gradient = l2 * coef - slopes @ X
    low = gradient + np.where(coef > 0, l1, -l1)
    high = gradient + np.where(coef < 0, -l1, l1)
    low, high = np.where(coef == bounds[0], -np.inf, low), np.where(coef == bounds[1], np.inf, high)
    return max(abs(slopes.sum()), low.max(), -high.min())


@pytest.mark.parametrize("name", SMOOTH | HINGED)
def test_optimality(name):
    loss = (SMOOTH | HINGED)[name]
    slope, n_corners = jax.jit(jax.vmap(jax.grad(lambda r: loss(r)))), 0
    for seed, (l1, l2, bounds, weighted) in enumerate(
        (l1, l2, bounds, weighted)
        for l1 in (0, 0.15)
        for l2 in (0, 0.2)
        for bounds in (OPEN, (LOWER, UPPER))
        for weighted in (0, 1)
    ):
        X, y, w = problem(seed)
        w = w if weighted else np.ones(N)
        fit = linear.fit(X, y, weights=w, l1=l1, l2=l2, bounds=bounds, loss=loss)
        coef, r, share = np.asarray(fit.coef), y - np.asarray(fit.predict(X)), w / w.sum()
        fit = jax.device_get(fit)
        assert fit.status == Status.OK
        assert ((bounds[0] <= coef) & (coef <= bounds[1])).all()
        n_corners += np.sum((coef == 0) | (coef == bounds[1]))
        if name in SMOOTH:
            slopes = fit.scale * np.asarray(slope(r / fit.scale))
            assert imbalance(X, share * slopes, coef, l1, l2, bounds) < 1e-9
            if name != "squared":
                below = share[np.abs(r) < 0.6745 * fit.scale * (1 - 1e-9)].sum()
                assert (
                    below
                    <= 0.5 + 1e-12
                    <= share[np.abs(r) <= 0.6745 * fit.scale * (1 + 1e-9)].sum() + 2e-12
                )
        else:
            assert some_slopes_balance(X, r, share, slope, coef, l1, l2, bounds)
    assert n_corners >= 10


def some_slopes_balance(X, r, share, slope, coef, l1, l2, bounds):
    """Whether subgradients exist that sum to zero, by a linear program."""
    rows = np.column_stack([slope(r - 1e-7), slope(r + 1e-7)]) * share[:, None]
    low = np.where(coef == bounds[0], -np.inf, np.where(coef > 0, l1, -l1)) - 1e-7
    high = np.where(coef == bounds[1], np.inf, np.where(coef < 0, -l1, l1)) + 1e-7
    equations = np.block([[X.T, -np.eye(P)], [np.ones(N), np.zeros(P)]])
    limits = np.vstack([rows, np.column_stack([low, high])])
    return linprog(
        np.zeros(N + P), A_eq=equations, b_eq=np.append(l2 * coef, 0), bounds=limits
    ).success


def test_gradients_where_other_routes_give_nan():
    X, y = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]), np.array([4.0, 1, 2, 0])

    def closed_form(X, l2):
        centred = X - X.mean(axis=0)
        return jnp.linalg.solve(centred.T @ centred / 4 + l2 * jnp.eye(2), centred.T @ y / 4)

    for transform in (jax.jacfwd, jax.hessian):
        found = transform(lambda X: linear.fit(X, y, l2=0.1).coef)(X)
        assert_allclose(found, jax.jit(transform(closed_form))(X, 0.1), atol=1e-12)
    x = np.arange(4.0)[:, None]
    by_y = jax.grad(lambda y: jnp.sum((y - linear.fit(x, y).predict(x)) ** 2))(1 + 2 * x[:, 0])
    assert_allclose(by_y, 0, atol=1e-12)
    by_w = jax.grad(lambda w: linear.fit(x, np.array([0.0, 1, 2, 7]), weights=w).coef[0])
    assert_allclose(by_w(np.array([1.0, 1, 1, 0])), [0, 0, 0, 4], atol=1e-12)


def test_vmap_keeps_failures_apart():
    X, y, _ = problem(0)
    fits = jax.vmap(lambda l1, steps: linear.fit(X, y, l1=l1, max_iter=steps))(
        np.array([0.1, -1, 0.1]), np.array([99, 99, 0])
    )
    assert fits.status.tolist() == [Status.OK, Status.INVALID_SETTING, Status.NOT_CONVERGED]
    assert_allclose(fits.coef[0], ElasticNet(0.1, l1_ratio=1, tol=1e-14).fit(X, y).coef_)
    assert np.isnan(fits.coef[1]).all()
    assert np.isnan(jax.grad(lambda y: linear.fit(X, y, l1=0.1, max_iter=0).coef[0])(y)).all()


@pytest.mark.parametrize(
    ("argument", "status"),
    [("X", Status.INVALID_X), ("y", Status.INVALID_Y), ("weights", Status.INVALID_WEIGHTS)],
)
@pytest.mark.parametrize("loss", [losses.Squared(), losses.Huber(), losses.Absolute()], ids=repr)
def test_nan_is_a_status(loss, argument, status):
    data = dict(zip(("X", "y", "weights"), problem(0), strict=True))
    data[argument][3] = np.nan
    fit = linear.fit(**data, loss=loss)
    assert fit.status == status
    assert np.isnan(fit.coef).all()


def test_a_users_loss_is_read_anew_at_each_fit():
    X, y, _ = problem(0)
    tilt = {"above": 1.0}

    def expectile(r):
        return jnp.where(r > 0, tilt["above"], 1.0) * r**2

    assert_allclose(linear.fit(X, y, loss=expectile).coef, linear.fit(X, y).coef)
    tilt["above"] = 9.0
    r = y - linear.fit(X, y, loss=expectile).predict(X)
    assert_allclose(9 * r[r > 0].sum(), -r[r < 0].sum())
    with pytest.raises(ValueError, match="jnp in place of np"):
        linear.fit(X, y, loss=lambda r: np.cosh(r))


def test_nearly_collinear_columns_reach_the_optimum():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 1)) + 1e-4 * rng.normal(size=(N, P))
    y = X @ [300, -200, 5, 0] + 1e-3 * rng.normal(size=N)
    fit = linear.fit(X, y, bounds=(-100, 250), intercept=False)
    assert_allclose(fit.coef, lsq_linear(X, y, (-100, 250), method="bvls").x, rtol=1e-6)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 400)) * rng.uniform(0.5, 2, 400) + rng.normal(size=(40, 1))
    return X, X[:, :4].sum(axis=1) + rng.normal(size=40)


def test_wide_path(wide):
    X, y = wide
    path = linear.path(X, y)
    alphas, coef, _ = lasso_path(
        X - X.mean(axis=0), y - y.mean(), eps=1e-2, tol=1e-13, max_iter=10**6
    )
    assert_allclose(path.alphas, alphas)
    assert_allclose(path.coef, coef.T, atol=1e-8)
    assert_array_equal(path.coef[1:] == 0, coef.T[1:] == 0)


def test_wide_fits_outgrow_their_working_set(wide):
    X, y = wide
    fit = linear.fit(X, y, l1=0.002, l2=1.0, max_active=200)
    assert np.count_nonzero(fit.coef) > 200
    assert (
        imbalance(
            X,
            np.asarray(y - fit.predict(X)) / 40,
            np.asarray(fit.coef),
            0.002,
            1.0,
            (-np.inf, np.inf),
        )
        < 1e-10
    )
    assert_allclose(linear.fit(X, y, l2=0.1).coef, Ridge(4.0).fit(X, y).coef_, atol=1e-12)


def test_long_quantile_fits_are_exact():
    """Long enough for far rows to be set aside."""
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(8000, 2))
    y = X @ [1, -1] + (1 + X[:, 0]) * rng.standard_t(2, 8000)
    design = np.column_stack([np.ones(8000), X])
    for tau in (0.5, 0.02):
        loss = losses.Quantile(tau)
        best = -linprog(-y, A_eq=design.T, b_eq=np.zeros(3), bounds=(tau - 1, tau)).fun
        assert_allclose(loss(y - linear.fit(X, y, loss=loss).predict(X)).sum(), best, rtol=1e-11)


def test_float32():
    X, y, _ = problem(0)
    for settings in ({"l1": 0.1}, {"loss": losses.Huber()}, {"loss": losses.Absolute()}):
        expected = linear.fit(X, y, **settings).coef
        with jax.enable_x64(False):
            fit = linear.fit(X, y, **settings)
        assert (fit.coef.dtype, fit.status) == (np.float32, Status.OK)
        assert_allclose(fit.coef, expected, atol=2e-3)


def test_32_bit_mode_does_not_wrap_integers():
    with jax.enable_x64(False):
        assert_allclose(
            linear.fit(3_000_000_000 * np.arange(5)[:, None], np.arange(5)).coef, 1 / 3e9, rtol=1e-6
        )


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["plain", "twins", "bounded", "elastic"])
def test_a_wide_path_with_many_coefficients_is_optimal(kind):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(170, 300)) + rng.normal(size=(170, 1))
    if kind == "twins":
        X[:, -20:] = X[:, :20]
    y = X @ rng.normal(size=300)
    ratio = 0.8 if kind == "elastic" else 1.0
    bounds = (-2, 1.5) if kind == "bounded" else (-np.inf, np.inf)
    alphas = np.geomspace(5, 0.02, 100)
    path = linear.path(X, y, alphas=alphas, l1_ratio=ratio, bounds=bounds)
    assert path.status == Status.OK
    assert np.count_nonzero(path.coef[-1]) > 140
    slopes = np.asarray(y[:, None] - path.predict(X)).T / len(y)
    for alpha, coef, own in zip(alphas, np.asarray(path.coef), slopes, strict=True):
        assert imbalance(X, own, coef, alpha * ratio, alpha * (1 - ratio), bounds) < 1e-8
