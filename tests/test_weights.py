"""Weights are relative: multiplying them all by a constant changes no output of any estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from jaxreg import estimators as est
from tests.every_estimator import ALL, NONLINEAR, name_of
from tests.saved_models import FRAME, Y, answers
from tests.test_storage import assert_same

UNEQUAL = np.random.default_rng(0).choice([0, 0.5, 1, 2.3], 40, p=[0.1, 0.3, 0.3, 0.3])
MODELS = [
    *ALL,
    est.RobustRegression("bisquare"),
    est.Bagging(est.RegressionTree(), 3, random_state=0),
]


def in_any_unit(model, weights, factor):
    """The answers for weights * factor, with those that are stated in their unit converted."""
    model = clone(model)
    # Ridge's objective adds alpha to a weighted sum, so alpha is in the weights' unit.
    for name, part in [("", model), *((f"{k}__", v) for k, v in model.get_params().items())]:
        if type(part) is est.Ridge:
            model.set_params(**{f"{name}alpha": part.alpha * factor})
    found = answers(model.fit(FRAME, Y, weights * factor))
    if isinstance(model, est.LinearRegression | est.NonlinearRegression):
        for name in found:  # R's sigma is that of a row of weight 1.
            if name.startswith("summary"):
                found[name]["sigma"] /= factor**0.5
    converted = {"singular_": factor**0.5}
    if isinstance(model, est.RidgeCV):
        converted = dict.fromkeys(["alpha_", "alphas_", "path_alphas_", "best_score_"], factor)
    for table, names in [("diagnostics 0", ["weight"]), ("nodes_", ["weight", "sse"])]:
        for name in names * (table in found):
            found[table][name] = np.divide(found[table][name], factor).tolist()
    for name in converted.keys() & found.keys():
        found[name] = np.divide(found[name], converted[name]).tolist()
    # These measure rounding.
    return {k: v for k, v in found.items() if k not in ("dual_gap_", "n_iter_", "stationarity_")}


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_the_unit_of_the_weights_changes_nothing(model):
    for weights in (np.ones(40), UNEQUAL):
        expected = in_any_unit(model, weights, 1)
        for factor in (1 / weights.sum(), 1000, 1e-12, 1e12):
            assert_same(in_any_unit(model, weights, factor), expected, 1e-6, f"times {factor:g}:")


@pytest.mark.parametrize(
    "model",
    [
        est.LinearRegression(),
        est.RobustRegression(),
        NONLINEAR,
        est.KernelRegression(bandwidth=2.0),
        est.Loess(degree=1),
    ],
    ids=name_of,
)
def test_a_new_row_is_like_a_typical_training_row(model):
    weights = np.linspace(500, 2000, 40)
    model, plain = clone(model).fit(FRAME, Y, weights), clone(model).fit(FRAME, Y)
    limits = model.predict_interval(FRAME)
    assert_allclose(limits, model.predict_interval(FRAME, sample_weight=1250))
    assert_allclose(np.diff(limits).mean(), np.diff(plain.predict_interval(FRAME)).mean(), rtol=0.2)
    assert (np.diff(model.predict_interval(FRAME, sample_weight=500)) > np.diff(limits)).all()
