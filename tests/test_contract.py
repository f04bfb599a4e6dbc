"""Every family, loss and penalty under jit, vmap and differentiation: see `contract.check`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg import ensemble, kernel, linear, nonlinear, tree
from tests.contract import LOSSES, PENALTIES, QUERIES, X, Y, check


@pytest.mark.parametrize("loss", LOSSES)
def test_linear(loss):
    def fit(X, y, weights, l1, l2, upper, t):
        settings = {"l1": l1, "l2": l2, "bounds": (None, upper), "loss": LOSSES[loss](t)}
        return linear.fit(X, y, weights=weights, **settings)

    check(fit, PENALTIES)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.exhaustive
def test_nonlinear(loss):
    def fit(X, y, weights, l1, l2, upper, t):
        def model(b, x):
            return b[0] * jnp.exp(-b[1] * x[0] ** t) + b[2] * x[1]

        settings = {"l1": l1, "l2": l2, "bounds": (None, [None, None, upper])}
        return nonlinear.fit(
            model, np.ones(3), X, y, weights=weights, loss=LOSSES[loss](t), **settings
        )

    # Off its corners such a fit has fewer digits, and a short step would difference their noise.
    step = 1e-4 if loss in ("absolute", "quantile") else 1e-5
    check(fit, PENALTIES, step=step, single_tolerance=5e-3)


def test_kernel():
    def fit(X, y, weights, bandwidth):
        return kernel.fit(X, y, weights=weights, bandwidth=bandwidth)

    check(fit, [{"bandwidth": [0.5, 1, 2]}, {"bandwidth": [0.1, 0.1, 0.2]}])


@pytest.mark.exhaustive
def test_bagged_trees():
    def fit(X, y, weights, cp):
        grow = partial(tree.fit_unpruned, cp=cp, min_samples_split=10, min_samples_leaf=4)
        return ensemble.bag(jax.random.key(0), grow, tree.bin(X), y, weights=weights, n_models=2)

    check(fit, [{"cp": 0.0}, {"cp": 0.05}], held=("X", "cp"))


@pytest.mark.exhaustive
def test_a_stack_of_cross_validated_fits():
    def fit(X, y, weights, l2):
        members = [
            partial(linear.fit, l2=l2),
            lambda X, y, weights: linear.fit(X, y / 2 + 1, weights=weights),
        ]
        return ensemble.stack(members, X, y, np.arange(48) % 3, weights=weights)

    check(fit, [{"l2": 0.01}, {"l2": 3.0}])


def test_grad_of_vmap(x64):
    targets = np.stack([Y, Y**2])
    gradient = jax.jit(
        jax.grad(lambda Y: jax.vmap(lambda y: linear.fit(X, y).predict(QUERIES))(Y).sum())
    )
    hat = np.insert(QUERIES, 0, 1, axis=1) @ np.linalg.pinv(np.insert(X, 0, 1, axis=1))
    assert_allclose(gradient(targets), [hat.sum(axis=0)] * 2)
