"""A call gives each warning once, at the caller's line, and leaves Python's filters alone."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

from jaxreg import estimators as est
from tests.every_estimator import NONLINEAR

MODELS = [
    est.LinearRegression(),
    NONLINEAR,
    est.RegressionTree(),
    est.Bagging(est.Ridge(), 4, n_jobs=2),
    est.Stacking([est.LinearRegression(), est.Bagging(est.Ridge(), 2), est.RegressionTree()], 2),
    make_pipeline(est.Ridge()),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_unseen_labels_of_all_columns_give_one_warning(model, timber):
    X, y = timber
    if not isinstance(model, est.RegressionTree | est.Stacking):  # Trees keep their usual shape.
        X = X.assign(site=np.where(X["age"] % 2, "north", "south")).drop(columns="age")
    model, new = clone(model).fit(X, y), X.assign(wood="elm", site="North")
    calls = [lambda: model.predict(new), lambda: model.score(new, y)]
    calls += [lambda: model.predict_interval(new)] * hasattr(model, "predict_interval")
    for call in calls:
        with pytest.warns(est.UnseenLevelWarning, match="'wood' holds 'elm'") as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]
        assert ("'North' (training had 'north')" in str(caught[0].message)) == ("site" in X)


def test_members_on_threads_warn_once(timber):
    model = est.Bagging(est.RobustRegression(max_iter=1), 4, n_jobs=2)
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(*timber)
    assert [warning.filename for warning in caught] == [__file__]


def test_bagging_on_several_threads_leaves_the_filters_alone(timber):
    def fit(seed):
        return est.Bagging(est.Ridge(), 3 + seed, seed).fit(*timber).predict(timber[0])

    fit(0)  # Imports may add filters.
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fit, range(8)))
    assert warnings.filters == before


def test_a_rank_warning_starts_with_the_cause(timber):
    X, y = timber
    # The plot determines the age and the wood, and comes before both.
    plot = X["wood"] + " " + (X["age"] % 4).astype(str)
    table = X.assign(age=X["age"] % 4, plot=plot)[["area", "plot", "age", "wood"]]
    with pytest.warns(est.RankWarning, match="^Column 'plot' .* too: 'age', 'wood'") as caught:
        est.LinearRegression().fit(table, y)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(est.RankWarning, match=r"^Column 'one' is constant or collinear[^']*\. Pre"):
        est.RobustRegression().fit(X.drop(columns="age").assign(one=1), y)
