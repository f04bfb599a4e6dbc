"""Fits on four devices against one. `test_devices` runs this file with four virtual CPUs."""

import math
import re
from functools import cache, partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import jaxreg
from jaxreg import devices, ensemble, kernel, linear, losses, nonlinear, tree
from jaxreg._numerics.compiling import compiled
from tests.every_estimator import ALL, name_of

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)
N, P = 5003, 6  # Neither divides by four.
X = rng.normal(size=(N, P)) + 3
X[:, 5] = rng.integers(5, size=N)
Y = np.sin(X[:, 0]) + X[:, 1] + (X[:, 5] % 2) + 0.3 * rng.standard_t(3, N)
W = rng.uniform(0.5, 2, N) * (np.arange(N) > 1300)  # One device has no row that counts.
QUERIES = np.vstack([X[:40], 9 * X[:1]])
WITH_GAPS = np.where(rng.random(QUERIES.shape) < 0.2, np.nan, QUERIES)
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
    "robust loess": lambda X, y, w: SimpleNamespace(
        predict=lambda Q: kernel.loess(
            X[:, :1], y, weights=w, span=0.2, robust_iterations=1
        ).predict(Q[:, :1])
    ),
    "own metric": lambda X, y, w: kernel.fit(
        X, y, weights=w, degree=0, metric=lambda a, b: jnp.abs(a - b).max()
    ),
    "own loss": lambda X, y, w: linear.fit(X, y, weights=w, loss=lambda r: jnp.hypot(r, 1)),
    "stack": lambda X, y, w: ensemble.stack(
        [
            partial(ensemble.bag, jax.random.key(0), linear.fit, n_models=3),
            partial(linear.fit, l2=0.1),
        ],
        X,
        y,
        jnp.arange(len(y)) % 3,
        weights=w,
        n_folds=3,
    ),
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


def briefly(function):
    """`jit` for a program that runs for less time than optimising its machine code would take."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def exchanges(function, n_rows, n_columns):
    """The kind and the number of values of each collective in the compiled program."""
    placement = devices.shard_rows(X, Y)[0].sharding
    shapes = (n_rows, n_columns), (n_rows,), (n_rows,)
    data = [jax.ShapeDtypeStruct(shape, float, sharding=placement) for shape in shapes]
    text = briefly(function).lower(*data).compile().as_text()
    kinds = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    return [
        (kind, math.prod(int(n) for n in dims.split(",") if n))
        for shapes, kind in re.findall(rf"= (.*?) ({kinds})(?:-start)?\(", text)
        for dims in re.findall(r"\[([\d,]*)\]", shapes)
    ]


DIFFERENTIATED = "huber", "quantile", "curve", "kernel", "robust loess"


@cache
def on_four_and_on_one(name):
    """The predictions and any gradients, from one program that fits once for both."""

    def predict(X, y, w):
        predicted = FITS[name](X, y, w).predict(WITH_GAPS if "tree" in name else QUERIES)
        return predicted[:5].sum(), predicted

    run = jax.grad(predict, (0, 1), has_aux=True) if name in DIFFERENTIATED else predict
    run = jax.jit(run) if name in ("own metric", "robust loess") else briefly(run)
    sharded = devices.shard_rows(X, Y, W)
    assert len(sharded[0].sharding.device_set) == 4
    return run(*sharded), run(X, Y, W)


# A worker takes neighbouring tests, so the two that share a program stand together.
@pytest.mark.parametrize(
    ("name", "part"),
    [(name, part) for name in FITS for part in ("fit", "gradient")[: 1 + (name in DIFFERENTIATED)]],
)
def test_sharded_rows_give_the_same(name, part):
    found, expected = on_four_and_on_one(name)
    if part == "fit":
        assert_allclose(found[1], expected[1], rtol=1e-6, equal_nan=False)
    else:
        for values, wanted in zip(found[0], expected[0], strict=True):
            assert_allclose(np.asarray(values)[:N], wanted, atol=1e-8, equal_nan=False)


def predicting(name):
    return lambda X, y, w: FITS[name](X, y, w).predict(X)


def gradient_of(function):
    return jax.grad(lambda *data: function(*data).sum(), (0, 1, 2))


def robust_statistics(X, y, w):
    fit = kernel.fit(X[:, :2], y, weights=w, robust="bisquare")
    return fit.robust_weights, fit.loo_predictions(), *vars(fit.noise()).values(), fit.bandwidth


PROGRAMS = {
    **{
        name: predicting(name)
        for name in ("collinear", "path", "own loss", "minibatches", "sandwich", "loess", "stack")
    },
    **{
        f"gradient of {name}": gradient_of(predicting(name))
        for name in ("huber", "quantile", "curve", "kernel")
    },
    "robust smoothing": robust_statistics,
    # Node tables travel whole, so the depth is limited.
    "gradient of a tree": gradient_of(
        lambda X, y, w: tree.fit(X, y, weights=w, n_levels=LEVELS, max_depth=6).predict(X)
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_nothing_as_long_as_a_devices_rows_crosses_devices(name):
    sizes = [size for _, size in exchanges(PROGRAMS[name], 40_000_012, P)]
    assert 0 < max(sizes) < 10_000_003 / 10


WIDE = {
    "lasso": lambda X, y, w: linear.fit(X, y, weights=w, l1=0.05).coef,
    "ridge": lambda X, y, w: linear.fit(X, y, weights=w, l2=0.5).coef,
    "faint ridge": lambda X, y, w: linear.fit(X, y, weights=w, l2=1e-9).coef,
    "free columns": lambda X, y, w: (
        linear.fit(X, y, weights=w, l2=1.0 * (np.arange(X.shape[1]) > 2)).coef
    ),
    "unpenalised": lambda X, y, w: linear.fit(X, y, weights=w).coef,
    "leave-one-out": lambda X, y, w: linear.ridge_loo(X, y, np.ones(1), weights=w)[:41],
}


@pytest.mark.parametrize("name", WIDE)
def test_more_columns_than_rows(name):
    data = X[:2173].reshape(41, -1)[:, :317], Y[:41], W[-41:]
    found = WIDE[name](*devices.shard_rows(*data))
    assert_allclose(found, WIDE[name](*data), rtol=1e-6, atol=1e-10, equal_nan=False)


@pytest.mark.parametrize("name", ["lasso", "ridge", "leave-one-out"])
def test_a_wide_x_is_never_gathered(name):
    found = exchanges(WIDE[name], 404, 50_001)
    large = {kind for kind, size in found if size >= 404 * 50_001 / 16}
    assert large == (set() if name == "lasso" else {"all-to-all"})


def test_robust_smoothing_with_a_chosen_bandwidth():
    found, expected = robust_statistics(*devices.shard_rows(X, Y, W)), robust_statistics(X, Y, W)
    for values, wanted in zip(found, expected, strict=True):
        assert_allclose(np.atleast_1d(values)[:N], wanted, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("max_bins", [7, 256, None])
def test_bins_are_those_of_one_device(max_bins):
    columns = [X[:, 0] - 3, X[:, 5], np.round(X[:, 1] - 3, 1), np.maximum(X[:, 2], 3) * 1e300]
    table = np.column_stack([*columns, np.where(Y > 4, np.nan, Y), np.full(N, np.nan)])
    rows, _, weights = devices.shard_rows(table, Y, W)
    found = tree.bin(rows, weights=weights, max_bins=max_bins)
    expected = tree.bin(table, weights=W, max_bins=max_bins)
    assert_array_equal(found.lowest, expected.lowest)
    assert_array_equal(found.highest, expected.highest)
    assert_array_equal(np.asarray(found.codes)[:N], expected.codes)


def test_split_queries_on_split_rows():
    fit = partial(kernel.fit, n_neighbors=40, kernel=kernel.tricube, degree=1)
    rows, y, weights = devices.shard_rows(X[:, :2], Y, W)
    found = fit(rows, y, weights=weights)
    expected = fit(X[:, :2], Y, weights=W)
    assert_allclose(np.asarray(found.predict(rows))[:N], expected.predict(X[:, :2]), rtol=1e-6)
    assert_allclose(found.loo_error(), expected.loo_error(), rtol=1e-6)


def test_any_mesh_will_do_outside_jit(tmp_path):
    rows = jax.NamedSharding(jax.make_mesh((4,), ("batch",)), jax.P("batch"))
    data = X[:400], Y[:400]
    for fit in (linear.fit, tree.fit, partial(kernel.fit, bandwidth=2.0, robust="bisquare")):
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


def test_fits_inside_a_callers_own_shard_map_stay_apart():
    def median_line(X, y):
        return linear.fit(X, y, loss=losses.Absolute()).coef[None]

    rows, y, _ = devices.shard_rows(X[:400, :2], Y[:400])
    split = jax.P("rows")
    run = jax.shard_map(
        median_line, mesh=rows.sharding.mesh, in_specs=split, out_specs=split, check_vma=False
    )
    expected = [median_line(X[k : k + 100, :2], Y[k : k + 100])[0] for k in range(0, 400, 100)]
    assert_allclose(briefly(run)(rows, y), expected, rtol=1e-6)


def test_trees_inside_a_callers_own_shard_map_stay_apart():
    def fitted(X, y):
        return tree.fit(X, y, max_bins=40, max_depth=3).predict(X)

    rows, y, _ = devices.shard_rows(X[:400, :2], Y[:400])
    split = jax.P("rows")
    run = jax.shard_map(
        fitted, mesh=rows.sharding.mesh, in_specs=split, out_specs=split, check_vma=False
    )
    expected = [fitted(X[k : k + 100, :2], Y[k : k + 100]) for k in range(0, 400, 100)]
    assert_allclose(briefly(run)(rows, y), np.concatenate(expected))


def stump(X, y, weights):
    return tree.fit(X, y, weights=weights, **STUMP)


# Settings that are concrete arrays, which a loop over members or folds must read as such.
STUMP = {"cp": jnp.float32(0.01), "max_depth": jnp.int32(2), "missing": "majority"}
RESAMPLED = {
    "bag": lambda X, y, w: ensemble.bag(jax.random.key(0), stump, X, y, weights=w, n_models=2),
    "stack": lambda X, y, w: ensemble.stack([stump] * 2, X, y, np.arange(400) % 2, weights=w),
}


@pytest.mark.parametrize("name", RESAMPLED)
def test_trees_are_resampled_on_split_rows_outside_jit(name):
    data = X[:400, :2], Y[:400], W[1200:1600]
    found, expected = RESAMPLED[name](*devices.shard_rows(*data)), RESAMPLED[name](*data)
    assert_allclose(found.predict(X[:50, :2]), expected.predict(X[:50, :2]), equal_nan=False)


def test_stored_programs_keep_to_their_devices_and_shardings(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXREG_CACHE_DIR", str(tmp_path))
    values, places = np.arange(8.0), list(jax.devices())
    for some in (places[:2], places[2:], places[3:1:-1]):
        mesh = jax.sharding.Mesh(some, ("rows",))
        places += [jax.NamedSharding(mesh, split) for split in (jax.P("rows"), jax.P())]
    for place in places * 2:
        placed = jax.device_put(values, place)
        found = compiled(jnp.negative)(placed)
        assert found.sharding.is_equivalent_to(placed.sharding, 1)
        assert jax.typeof(found) == jax.typeof(placed)
        assert_array_equal(found, -values)
    assert len(list(tmp_path.iterdir())) == len(places)
    for device in jax.devices() * 2:
        with jax.default_device(device):
            assert compiled(jnp.negative)(values).devices() == {device}
