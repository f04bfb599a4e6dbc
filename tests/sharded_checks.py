"""Fits on four devices against one. `test_devices` runs this file with four virtual CPUs."""

import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import jaxreg
from jaxreg import devices, ensemble, kernel, linear, losses, nonlinear, tree
from tests.every_estimator import ALL, name_of

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)
N, P = 5003, 6  # Neither divides by four.
X = rng.normal(size=(N, P)) + 3
X[:, 5] = rng.integers(5, size=N)
Y = np.sin(X[:, 0]) + X[:, 1] + (X[:, 5] % 2) + 0.3 * rng.standard_t(3, N)
W = rng.uniform(0.5, 2, N) * (np.arange(N) > 1300)  # One device has no row that counts.
QUERIES = np.vstack([X[:40], 9 * X[:1]])
LEVELS = (0, 0, 0, 0, 0, 5)

FITS = {
    "collinear": lambda X, y, w: linear.fit(X.at[:, 2].set(X[:, 3]), y, weights=w),
    "path": lambda X, y, w: linear.path(X, y, weights=w),
    "huber": lambda X, y, w: linear.fit(X, y, weights=w, loss=losses.Huber()),
    "quantile": lambda X, y, w: linear.fit(X, y, weights=w, loss=losses.Quantile(0.7)),
    "curve": lambda X, y, w: nonlinear.fit(
        lambda b, x: jnp.sin(b[0] * x[0]) + b[(x[5] >= 0) * 1] * x[1], np.ones(2), X, y, weights=w
    ),
    "kernel": lambda X, y, w: kernel.fit(X, y, weights=w, bandwidth=1.5),
    "neighbours": lambda X, y, w: kernel.fit(
        X, y, weights=w, n_neighbors=30, kernel=kernel.tricube, degree=0
    ),
    "loess": lambda X, y, w: kernel.loess(X, y, weights=w, span=0.3, degree=1),
    "optax": lambda X, y, w: nonlinear.fit(
        lambda b, x: b @ x, np.ones(P), X, y, weights=w, optimizer=optax.adam(0.1), max_iter=50
    ),
    "minibatches": lambda X, y, w: nonlinear.fit(
        lambda b, x: b @ x,
        np.ones(P),
        X,
        y,
        weights=w,
        optimizer=optax.adam(0.1),
        max_iter=50,
        batch_size=32,
    ),
    "sandwich": lambda X, y, w: SimpleNamespace(
        predict=linear.infer(
            linear.fit(X, y, weights=w), X, y, weights=w, cov="HC3"
        ).standard_error_at
    ),
    "tree": lambda X, y, w: tree.fit(X, y, weights=w, cp=1e-3, n_levels=LEVELS, max_bins=64),
    "forest tree": lambda X, y, w: tree.fit_unpruned(
        X, y, weights=w, n_levels=LEVELS, max_bins=64, max_features=3, key=jax.random.key(0)
    ),
}


def gathered_shapes(compiled):
    collectives = r"= (.*?) (?:all-gather|all-reduce|collective-permute)(?:-start)?\("
    shapes = " ".join(re.findall(collectives, compiled.as_text()))
    return [[int(n) for n in dims.split(",") if n] for dims in re.findall(r"\[([\d,]*)\]", shapes)]


@pytest.mark.parametrize("name", FITS)
def test_sharded_rows_give_the_same_fit_and_x_is_never_gathered(name):
    queries = (
        np.where(rng.random(QUERIES.shape) < 0.2, np.nan, QUERIES) if "tree" in name else QUERIES
    )

    @jax.jit
    def predict(X, y, w):
        return FITS[name](X, y, w).predict(queries)

    sharded = devices.shard_rows(X, Y, W)
    assert len(sharded[0].sharding.device_set) == 4
    compiled = predict.lower(*sharded).compile()
    assert_allclose(compiled(*sharded), predict(X, Y, W), rtol=1e-6, equal_nan=False)
    shapes = gathered_shapes(compiled)
    assert shapes
    assert not [
        shape for shape in shapes if {N + 1, (N + 1) // 4} & {*shape} and np.prod(shape) > N + 1
    ]


@pytest.mark.parametrize("name", ["huber", "curve", "kernel"])
def test_gradients(name):
    gradient = jax.jit(jax.grad(lambda *data: FITS[name](*data).predict(X[:5]).sum(), (0, 1)))
    for found, expected in zip(
        gradient(*devices.shard_rows(X, Y, W)), gradient(X, Y, W), strict=True
    ):
        assert_allclose(np.asarray(found)[:N], expected, atol=1e-8, equal_nan=False)


def test_any_mesh_will_do_outside_jit(tmp_path):
    rows = jax.NamedSharding(jax.make_mesh((4,), ("batch",)), jax.P("batch"))
    data = X[:400], Y[:400]
    for fit in (linear.fit, tree.fit, partial(kernel.fit, bandwidth=2.0)):
        found, expected = fit(*jax.device_put(data, rows)), fit(*data)
        jaxreg.save(found, tmp_path / "fit")
        for predicted in (
            found.predict(QUERIES),
            jaxreg.load(tmp_path / "fit").predict(QUERIES),
            np.asarray(expected.predict(devices.shard_queries(QUERIES)))[:41],
        ):
            assert_allclose(predicted, expected.predict(QUERIES), rtol=1e-6)
    assert_allclose(found.loo_error(), expected.loo_error())


def test_members_spread_over_devices():
    bag = partial(ensemble.bag, jax.random.key(0), linear.fit, X, Y, n_models=6)
    found, expected = bag(devices=jax.devices()), bag()
    assert_allclose(found.predict(QUERIES), expected.predict(QUERIES))
    assert_allclose(found.oob_curve, expected.oob_curve)


@pytest.mark.filterwarnings("ignore::jaxreg.estimators.SparseWindowWarning")
@pytest.mark.parametrize("model", [ALL[k] for k in (0, 5, 7, 9, 12, 16)], ids=name_of)
def test_estimators_take_devices(model):
    rows = X[:, :2]
    expected = clone(model).fit(rows, Y).predict(rows)
    found = clone(model).set_params(devices=[2, 3]).fit(rows, Y).predict(rows)
    assert_allclose(found, expected, rtol=1e-6)
