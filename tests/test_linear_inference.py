"""Standard errors against statsmodels, R and closed forms."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from jaxreg.estimators import LinearRegression, QuantileRegression, RankWarning, RobustRegression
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
