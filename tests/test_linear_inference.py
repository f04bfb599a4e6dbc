"""Standard errors against statsmodels, R and closed forms."""

import json
import pickle
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone

import jaxreg
from jaxreg import Status, linear
from jaxreg.estimators import (
    KernelRegression,
    LinearRegression,
    Loess,
    NonlinearRegression,
    QuantileRegression,
    RankWarning,
    RobustRegression,
)
from tests.test_linear_estimators import W, X, Y

FOLDER = Path(__file__).parent / "reference"


@pytest.mark.parametrize("intercept", [True, False])
def test_summary_equals_statsmodels(intercept):
    used, design = W > 0, sm.add_constant(X) if intercept else X
    model, peer = (
        LinearRegression(intercept).fit(X, Y, W),
        sm.WLS(Y[used], design[used], W[used]).fit(),
    )
    found = model.summary(level=0.9)
    pairs = {
        "estimate": peer.params, "se": peer.bse, "t": peer.tvalues, "p_value": peer.pvalues,
        "interval": peer.conf_int(0.1), "covariance": peer.cov_params(), "sigma": peer.scale**0.5,
        "df_resid": peer.df_resid, "r2": peer.rsquared, "r2_adj": peer.rsquared_adj,
        "f_statistic": peer.fvalue, "f_p_value": peer.f_pvalue, "log_likelihood": peer.llf,
        "aic": peer.aic + 2,  # R counts the variance as a parameter.
    }  # fmt: skip
    for name, expected in pairs.items():
        assert_allclose(getattr(found, name), expected, rtol=1e-9, err_msg=name)
    for cov in ("HC0", "HC1", "HC2", "HC3"):
        assert_allclose(model.summary(cov).se, getattr(peer, f"{cov}_se"))
    bands = peer.get_prediction(design[:5], weights=np.full(5, 2.0))
    assert_allclose(model.predict_interval(X[:5], sample_weight=2.0), bands.conf_int(obs=True))
    assert_allclose(model.predict_interval(X[:5], kind="confidence"), bands.conf_int())

    influence = sm.OLS(peer.model.wendog, peer.model.wexog).fit().get_influence()
    rows = model.diagnostics()[used]
    assert_allclose(rows["leverage"], influence.hat_matrix_diag)
    assert_allclose(rows["loo_residual"] * W[used] ** 0.5, influence.resid_press)
    assert_allclose(rows["standardized"], influence.resid_studentized_internal)
    assert_allclose(rows["cooks_distance"], influence.cooks_distance[0])


def test_robust_fits_equal_r():
    table = pd.read_csv(FOLDER / "stackloss.csv")
    X, y = table.drop(columns="stack.loss"), table["stack.loss"]
    cases = {
        case["id"]: case["expected"]
        for case in json.loads((FOLDER / "robust.json").read_text())["cases"]
    }
    for loss in ("huber", "bisquare"):
        model, expected = RobustRegression(loss).fit(X, y), cases[f"{loss}_stackloss"]
        assert_allclose(
            [*model.coef_, model.scale_], [*expected["coef"], expected["scale"]], rtol=1e-8
        )
        assert_allclose(model.summary().se, expected["se"], rtol=1e-7)
    assert_allclose(QuantileRegression().fit(X, y).coef_, cases["q50_stackloss"]["coef"], atol=1e-9)


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC3"])
def test_robust_errors_tend_to_those_of_least_squares(cov):
    assert_allclose(
        RobustRegression(threshold=1e3).fit(X, Y, W).summary(cov).se,
        LinearRegression().fit(X, Y, W).summary(cov).se,
    )


def test_timestamps():
    k = np.arange(12)
    x = (1.7e12 + 1000 * k)[:, None]
    model = LinearRegression().fit(x, 5 + k / 4)
    assert_allclose([model.coef_[0], model.rank_], [2.5e-4, 1], rtol=1e-13)
    assert_allclose(model.predict(x), 5 + k / 4, rtol=1e-14)


def test_units_change_only_the_estimates():
    factors = np.array([1, 1e-8, 1, 1e8])
    plain, scaled = (LinearRegression().fit(data, Y).summary() for data in (X, X * factors[1:]))
    assert_allclose(scaled.se * factors, plain.se)
    assert_allclose(scaled.p_value, plain.p_value)


def test_a_polynomial_keeps_its_digits():
    powers = np.vander(np.arange(21.0), 8, increasing=True)
    model = LinearRegression().fit(powers[:, 1:], powers.sum(axis=1))
    assert_allclose([model.intercept_, *model.coef_], 1, rtol=1e-5)


def test_collinear_columns_are_named():
    c, y = np.array([3.1, 7.4, 12.9, 18.2, 21.7, 30.3]), [1, 3, 2, 5, 4, 7]
    frame = pd.DataFrame({"celsius": c, "kelvin": c + 273.15, "other": [0, 1, 0, 0, 1, 1]})
    with pytest.warns(RankWarning, match=r"^Column 'kelvin' .* too: 'celsius'\."):
        model = LinearRegression().fit(frame, y)
    reduced = LinearRegression().fit(frame.drop(columns="kelvin"), y)
    assert_allclose(model.predict(frame), reduced.predict(frame))
    assert_allclose(model.predict_interval(frame), reduced.predict_interval(frame))
    assert_allclose(model.summary().se, [np.nan, np.nan, np.nan, reduced.summary().se[2]])
    assert "collinearity: '(Intercept)', 'celsius', 'kelvin'" in str(model.summary())


def test_rows_of_weight_zero_are_not_counted():
    model = LinearRegression().fit(
        np.arange(7)[:, None], [1, 3, 2, 5, 4, 900, -900], [1] * 5 + [0] * 2
    )
    found = model.summary()
    assert_allclose([*found.estimate, found.se[1], found.df_resid], [1.4, 0.8, 0.12**0.5, 3])


def test_inference_is_refused_where_it_would_mislead():
    for model in (
        LinearRegression(positive=True),
        RobustRegression(l1=0.1),
        RobustRegression("absolute"),
    ):
        with pytest.raises(ValueError, match="Standard errors hold only"):
            model.fit(X, Y).summary()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC3"])
def test_the_f_statistic_follows_the_covariance(cov, intercept):
    peer = sm.OLS(Y, sm.add_constant(X) if intercept else X).fit(cov_type=cov, use_t=True)
    found = LinearRegression(intercept).fit(X, Y).summary(cov)
    assert_allclose([found.f_statistic, found.f_p_value], [peer.fvalue, peer.f_pvalue], rtol=1e-7)
    assert f"Wald ({cov}) F-statistic" in str(found)
    assert ("uncentred" in str(found)) == (not intercept)


def test_the_core_refuses_a_fit_that_is_not_at_the_optimum(x64):
    def errors(l2):
        found = linear.infer(linear.fit(X, Y, l2=l2), X, Y)
        return found.se, found.status

    assert_allclose(errors(0.0)[0], LinearRegression().fit(X, Y).summary().se)
    for fit in (linear.fit(X, Y, l2=0.1), linear.fit(X, Y, l1=0.1), linear.fit(X, Y, weights=W)):
        with pytest.raises(ValueError, match="without a penalty"):
            linear.infer(fit, X, Y)
    se, status = jax.jit(errors)(0.1)
    assert status == Status.NOT_AT_OPTIMUM
    assert np.isnan(se).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_collapsed_scale_gives_no_errors(tmp_path):
    y = np.where(np.arange(120) % 10 < 8, 0, np.abs(Y))
    line = NonlinearRegression(lambda b, x: b[0] + b[1] * x[0], (1, 1), "huber")
    for model in (RobustRegression().fit(X, y), line.fit(X, y)):
        for ask in (
            model.summary,
            partial(model.predict_interval, X),
            partial(model.summary, "HC1"),
        ):
            with pytest.raises(ValueError, match="scale has collapsed"):
                ask()
    jaxreg.save(RobustRegression().fit(X, y), tmp_path / "model.npz")
    with pytest.raises(ValueError, match="scale has collapsed"):
        jaxreg.load(tmp_path / "model.npz").summary("HC1")
    wild = np.where(np.arange(120) == 3, 1e20, Y)
    assert (RobustRegression().fit(X, wild).summary().se > 1e-3).all()
    assert (RobustRegression(scale=1.0).fit(X, y).summary().se > 1e-3).all()


def test_a_target_of_one_column_has_a_summary():
    line = NonlinearRegression(lambda b, x: b[0] + b[1] * x[0], (1, 1))
    for model in (LinearRegression(), line):
        column, flat = (clone(model).fit(X, y) for y in (pd.DataFrame({"y": Y}), Y))
        assert_allclose(column.summary("HC2").se, flat.summary("HC2").se)
        assert_allclose(column.predict_interval(X), flat.predict_interval(X))


@pytest.mark.parametrize("model", [LinearRegression(), RobustRegression()], ids=repr)
def test_an_edit_of_a_large_x_changes_no_answer(model, tmp_path):
    large, y, weights = np.tile(X, (3000, 1)), np.tile(Y, 3000), np.tile(W > 0, 3000)
    untouched, model = (clone(model).fit(data, y, weights) for data in (large.copy(), large))
    assert_allclose(
        clone(model).fit(large, y, weights).summary("HC1").se, untouched.summary("HC1").se
    )
    for row in (12_345, np.argmin(weights)):
        kept, large[row, 1] = large[row, 1], large[row, 1] + 1e-6
        with pytest.raises(ValueError, match="changed in place"):
            model.diagnostics()
        large[row, 1] = kept
    large[[5, 77, 901], 0] = 1e4
    jaxreg.save(model, tmp_path / "model.npz")
    for one in (model, jaxreg.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert str(one.summary()) == str(untouched.summary())
        assert_allclose(one.predict_interval(X), untouched.predict_interval(X))
        with pytest.raises(ValueError, match=r"changed in place|needs the training rows"):
            one.summary("HC3")


def test_sums_lose_no_digits_to_an_almost_exact_fit_or_to_collinearity():
    noise = np.random.default_rng(0).normal(size=120)
    for design, size in [(X, 1e-7), (np.column_stack([X[:, :2], X[:, 0] + 1e-6 * X[:, 2]]), 1)]:
        y = design @ [1, 2, 3] + size * noise
        expected = sm.OLS(y, sm.add_constant(design)).fit().bse
        assert_allclose(LinearRegression().fit(design, y).summary().se, expected, rtol=1e-6)


def test_rejected_rows_do_not_vouch_for_a_slope():
    x, y = X[:, :1].copy(), Y
    x[:2, 0] = 100, 120
    found, expected = (RobustRegression("bisquare").fit(x[k:], y[k:]).summary() for k in (0, 2))
    assert_allclose(found.se, expected.se, rtol=0.05)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("level", [0, 40])
def test_a_scale_that_collapses_slowly_is_named_too(level):
    smoothers = [KernelRegression(bandwidth=9.0, robust="bisquare"), Loess(1, 1, 3)]
    y = level + np.where(np.arange(120) % 10 < 8, 0, np.abs(Y))
    for model in (RobustRegression(max_iter=15), *smoothers):
        with pytest.raises(ValueError, match="scale has collapsed"):
            model.fit(X, y).predict_interval(X)
