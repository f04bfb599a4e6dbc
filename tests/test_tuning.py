"""Tuning and influence by gradient, and the examples that use them."""

import re
import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from jaxreg import Status, kernel, linear, losses, selection

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2))
Y = np.sin(2 * (X[:, 0] + X[:, 1])) + 0.1 * rng.normal(size=200)


def run_example(name, size, capsys):
    runpy.run_path(str(Path(__file__).parent.parent / "examples" / f"{name}.py"))["main"](size)
    return [float(number) for number in re.findall(r"\d+\.?\d*", capsys.readouterr().out)]


def test_a_feature_map_trains_through_a_ridge_fit(capsys):
    before, after = run_example("neural_features", 200, capsys)
    assert after < before / 5


def test_tuned_penalties_beat_ridge_cv(capsys):
    one, each = run_example("tune_penalties", 30, capsys)
    assert each < 0.7 * one


def test_influence_finds_corrupted_rows(capsys):
    suspects, found = run_example("corrupted_rows", 400, capsys)[:2]
    assert found >= 0.8 * suspects


def test_many_curves(capsys):
    converged, total, error = run_example("curves", 100, capsys)[:3]
    assert converged == total == 100
    assert error < 0.05


def test_a_learned_distance_finds_the_direction_that_matters(x64):
    def fit(matrix, X, y, weights):
        def metric(a, b):
            return jnp.linalg.norm(matrix @ (a - b))

        return kernel.fit(X, y, weights=weights, bandwidth=0.5, degree=0, metric=metric)

    tuned = selection.tune(fit, np.eye(2), X, Y, np.arange(200) % 4, n_steps=60)
    assert (tuned.status, tuned.mse) == (Status.OK, tuned.history.min())
    assert tuned.mse < tuned.history[0] / 4
    assert np.linalg.norm(tuned.settings @ np.array([1, -1])) < 0.05 * np.linalg.norm(
        tuned.settings
    )


def test_tuning_stops_at_a_failed_fit_and_keeps_the_best(x64):
    tuned = selection.tune(
        lambda l2, X, y, weights: linear.fit(X, y, weights=weights, l2=l2),
        0.25,
        X,
        X[:, 0],
        np.arange(200) % 4,
    )
    assert tuned.status == Status.INVALID_SETTING
    assert 0 <= tuned.settings < 0.1
    assert np.isnan(tuned.history[4:]).all()


@pytest.mark.parametrize("y_new", [None, Y[150:]])
def test_influence_agrees_with_refits(x64, y_new):
    def refit(rows):
        predicted = Ridge(0.1 * len(rows)).fit(X[rows], Y[rows]).predict(X[150:])
        return predicted.mean() if y_new is None else np.mean((predicted - y_new) ** 2)

    def fit(X, y, weights):
        return linear.fit(X, y, weights=weights, l2=0.1)

    found, rows = selection.influence(fit, X[:150], Y[:150], X[150:], y_new), np.arange(150)
    changes = refit(rows) - np.array([refit(np.delete(rows, i)) for i in rows])
    assert_allclose(found.value, refit(rows))
    assert np.corrcoef(found.effect, changes)[0, 1] > 0.98
    assert np.linalg.norm(found.effect - changes) < 0.2 * np.linalg.norm(changes)


def test_a_gradient_that_does_not_exist_is_a_status(x64):
    def fit(X, y, weights):
        return linear.fit(X, y, weights=weights, loss=losses.Absolute())

    x = np.arange(9.0)[:, None]
    found = selection.influence(fit, x, 2 * x[:, 0] + (x[:, 0] == 4), x)
    assert found.status == Status.NO_GRADIENT
    assert np.isnan(found.effect).all()
