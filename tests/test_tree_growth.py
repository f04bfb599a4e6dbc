"""Both schedules against exhaustive search and each other, on tables that reach every path."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

from jaxreg import Status, tree
from jaxreg._numerics import tiles
from jaxreg._numerics.sharding import Peers
from jaxreg.tree import fitting
from jaxreg.tree.grow import depthwise, plan, sorted_search
from jaxreg.tree.grow.problem import Problem
from jaxreg.tree.slices import Slices
from tests import plain_cart

pytestmark = pytest.mark.usefixtures("x64")
MIXED = (0, 4, 0, 45, 0)
NUMERIC = (0,) * 5


def use_schedule(monkeypatch, name):
    monkeypatch.setattr(plan, "_MOST_DEPTHWISE_WORK", {"depthwise": np.inf, "queued": -1}[name])


@pytest.fixture(params=["depthwise", "queued"])
def schedule(request, monkeypatch):
    use_schedule(monkeypatch, request.param)


both_schedules = pytest.mark.usefixtures("schedule")


def table(seed, n_levels, n_rows=150):
    """Gaps, ties, uneven weights and rows of weight 0."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(n or 28, size=n_rows) for n in n_levels]).astype(float)
    X[:, 0] = rng.permutation(n_rows) / 7
    y = np.sin(X).sum(axis=1) + X[:, 2] / 9 + rng.normal(size=n_rows)
    X[:, 1:4][rng.random((n_rows, 3)) < 0.15] = np.nan
    return X, y, rng.exponential(size=n_rows) * (rng.random(n_rows) > 0.1)


def reading_order(fit):
    n = int(fit.n_nodes)
    return np.lexsort((fit.nodes.depth[:n], fit.nodes.start[:n]))


def assert_same_tree(found, expected):
    """Apart from the numbers of the nodes."""
    found, expected = (
        fit.map_nodes(lambda table, fit=fit: table[reading_order(fit)])
        for fit in jax.device_get((found, expected))
    )
    for name in ("feature", "threshold", "gap_side", "last_resort", "level_sides"):
        assert_array_equal(getattr(found.router, name), getattr(expected.router, name), name)
    assert_array_equal(found.nodes.count, expected.nodes.count)
    assert_allclose(found.mean, expected.mean, atol=1e-12)
    for name in ("weight", "sse", "gain"):
        assert_allclose(getattr(found.nodes, name), getattr(expected.nodes, name), atol=1e-11)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n_levels", [NUMERIC, MIXED], ids=["numeric", "mixed"])
@both_schedules
def test_equals_exhaustive_search(n_levels, seed):
    X, y, w = table(seed, n_levels)
    min_split, min_leaf, max_depth = [(4, 2, 30), (20, 7, 30), (9, 3, 4)][seed % 3]
    fit = tree.fit(
        tree.bin(X, n_levels=n_levels),
        y,
        weights=w,
        cp=0.0,
        max_depth=max_depth,
        min_samples_split=min_split,
        min_samples_leaf=min_leaf,
    )
    root = plain_cart.grow(X, y, w, n_levels, min_split, min_leaf, max_depth)
    assert_allclose(
        np.asarray(fit.predict(X))[w > 0], plain_cart.fitted_values(root, len(y))[w > 0]
    )

    fit = jax.device_get(fit)
    for index, node in zip(reading_order(fit), root.walk(), strict=True):
        assert fit.nodes.count[index] == len(node.rows)
        assert fit.nodes.sse[index] == pytest.approx(node.sse)
        if node.children:
            gain = (node.sse - sum(child.sse for child in node.children)) / root.sse
            assert fit.nodes.gain[index] == pytest.approx(gain)
            assert fit.router.feature[index] == node.column
            assert node.threshold is None or fit.router.threshold[index] == node.threshold

    path = jax.device_get(tree.cp_table(fit))
    found = np.column_stack([path.cp, path.nsplit, path.rel_error])[: path.n_rows]
    assert_allclose(found, plain_cart.weakest_links(root), atol=1e-12)
    for cp, nsplit, _ in found[::3]:
        assert jax.device_get(fit.prune(cp)).n_leaves == nsplit + 1


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("n_levels", [NUMERIC, MIXED], ids=["numeric", "mixed"])
def test_the_schedules_break_ties_alike(n_levels, seed, monkeypatch):
    X, y, w = table(seed, n_levels)
    settings = {"cp": 0.0, "min_samples_split": 4, "min_samples_leaf": 2}
    fit = partial(tree.fit, tree.bin(X, n_levels=n_levels), y.round(), weights=np.ceil(w))
    by_depth = fit(**settings)
    use_schedule(monkeypatch, "queued")
    queued = fit(**settings)
    assert_same_tree(by_depth, queued)
    assert_allclose(by_depth.predict(X[::-1, ::-1]), queued.predict(X[::-1, ::-1]), atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("in_vain", [np.inf, 0], ids=["all columns read", "drawn ones read"])
def test_the_schedules_draw_the_same_columns(seed, in_vain, monkeypatch):
    X, y, w = table(seed, NUMERIC)
    fit = partial(tree.fit_unpruned, X, y, weights=w, key=jax.random.key(seed), max_features=2)
    by_depth = fit()
    use_schedule(monkeypatch, "queued")
    monkeypatch.setattr(plan, "_MOST_VALUES_READ_IN_VAIN", in_vain)
    assert_same_tree(fit(), by_depth)


def test_much_work_takes_the_queue():
    bins, limits = tree.bin(table(0, NUMERIC)[0]), fitting.make_limits(0.0, None, 2, 1)
    assert plan.make_plan(bins, limits, n_fits=100).is_depthwise
    assert not plan.make_plan(bins, limits, n_fits=100_000).is_depthwise


def test_a_split_carries_its_gain_and_its_childrens_values():
    X, y, w = table(0, NUMERIC)
    bins, rows = tree.bin(X), np.flatnonzero(w)

    @jax.jit
    def split_root(bins, order):
        limits = dict.fromkeys(("min_split", "max_depth", "min_leaf", "seed", "n_drawn"))
        problem = Problem(bins, jnp.asarray(w + 1j * y), min_sse=0.0, peers=Peers(False), **limits)
        root = Slices(*(jnp.full(len(rows), n, jnp.int32) for n in (0, len(rows))))
        return sorted_search.search(problem, order, root, order_levels=False).split

    order = rows[np.argsort(bins.codes[rows, :5], axis=0)].astype(np.int32)
    split = jax.device_get(split_root(bins, order))
    root = plain_cart.grow(X, y, w, NUMERIC, max_depth=1)
    left, right = root.children
    assert_allclose(split.gain, root.sse - left.sse - right.sse)
    assert_allclose(split.left_value, left.mean)
    assert_allclose(split.right_value, right.mean)


def test_settings_do_not_recompile_the_growth(monkeypatch):
    X, y, w = table(0, NUMERIC)
    fit = partial(tree.fit_unpruned, X, y, weights=w, key=jax.random.key(0))
    fit()
    monkeypatch.setattr(depthwise, "grow", None)  # Tracing it again would fail.
    for settings in ({"max_features": 3}, {"missing": "stop"}, {"min_samples_leaf": 4}):
        assert fit(**settings).status == Status.OK


def test_ordering_levels_once_is_cart_on_their_ranks():
    X, y, w = table(0, MIXED)
    ranked = X.copy()
    for column in np.flatnonzero(MIXED):
        levels = np.unique(X[(w > 0) & ~np.isnan(X[:, column]), column])
        means = [np.average(y, weights=w * (X[:, column] == level)) for level in levels]
        for rank, level in enumerate(levels[np.argsort(means)]):
            ranked[X[:, column] == level, column] = rank
    fit = tree.fit_unpruned(X, y, weights=w, n_levels=MIXED, max_depth=5)
    expected = plain_cart.fitted_values(plain_cart.grow(ranked, y, w, NUMERIC, max_depth=5), len(y))
    assert_allclose(fit.predict(X)[w > 0], expected[w > 0])


def assert_equals_sklearn(X, y, w=None, max_bins="auto", **limits):
    fit = tree.fit_unpruned(X, y, weights=w, max_bins=max_bins, **limits)
    peer = DecisionTreeRegressor(**limits).fit(X, y, sample_weight=w)
    assert fit.n_leaves == peer.get_n_leaves()
    assert_allclose(fit.predict(X), peer.predict(X), rtol=1e-9, atol=1e-9)


@pytest.mark.exhaustive
@both_schedules
def test_exact_on_many_distinct_values():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.permutation(30_000) for _ in range(3)]).astype(float)
    y = np.sin(X / 4000).sum(axis=1) + rng.normal(size=len(X))
    assert_equals_sklearn(X, y, max_bins=None, min_samples_leaf=3)


@pytest.fixture
def long_table():
    """Long enough for siblings' histograms to be subtracted."""
    rng = np.random.default_rng(1)
    X = rng.integers(60, size=(20_000, 4)).astype(float)
    return X, np.sin(X / 9).sum(axis=1) + rng.normal(size=len(X)), rng.exponential(size=len(X))


@both_schedules
def test_exact_on_a_long_table_with_few_values(long_table):
    assert_equals_sklearn(*long_table, max_depth=9)


@pytest.mark.parametrize("trouble", ["y", "weights"])
@both_schedules
def test_extreme_rows_do_not_disturb_the_rest(long_table, trouble):
    X, y, w = long_table
    extreme = X[:, 0] < 3
    alone = tree.fit_unpruned(X, y, weights=w * ~extreme, max_depth=8)
    y = np.where(extreme, 1e14 if trouble == "y" else 1e3, y)
    w = np.where(extreme & (trouble == "weights"), 1e9, w)
    beside = tree.fit_unpruned(X, y, weights=w, max_depth=9)
    assert_allclose(beside.predict(X[~extreme]), alone.predict(X[~extreme]), atol=1e-9)


@pytest.mark.parametrize("room", [1 << 20, 0], ids=["depthwise", "queued"])
def test_tile_sizes_do_not_change_the_tree(long_table, monkeypatch, room):
    X, y, w = long_table
    use_schedule(monkeypatch, "queued")
    expected = tree.fit_unpruned(X, y, weights=w, max_depth=9)
    monkeypatch.setattr(tiles, "for_backend", lambda: replace(tiles.GPU, tree_values=room))
    assert_same_tree(tree.fit_unpruned(X, y, weights=w, max_depth=9), expected)


@pytest.mark.exhaustive
@both_schedules
def test_thousands_of_levels():
    rng = np.random.default_rng(2)
    level = rng.integers(3000, size=9000)
    y = rng.normal(size=3000)[level]
    X = level[:, None].astype(float)
    fit = tree.fit(X, y, n_levels=[3000], cp=0.0, min_samples_split=2, max_depth=None)
    assert fit.n_leaves == len(np.unique(level))
    assert_array_equal(fit.predict(X), y)
    ordered = np.sort(y)
    cuts = np.flatnonzero(np.diff(ordered)) + 1
    best = min(ordered[:k].var() * k + ordered[k:].var() * (len(y) - k) for k in cuts)
    assert fit.nodes.sse[1] + fit.nodes.sse[2] == pytest.approx(best)


@both_schedules
def test_depth_limit_and_no_limit():
    X, y = np.arange(60.0)[:, None], 4.0 ** np.arange(60)
    assert tree.fit_unpruned(X, y, max_depth=30).nodes.depth.max() == 30
    unlimited = tree.fit_unpruned(X, y)
    assert unlimited.nodes.depth.max() == 59
    assert_array_equal(unlimited.predict(X), y)


@both_schedules
def test_a_full_node_table_is_a_status():
    X = np.arange(60.0)[:, None]
    fit = tree.fit_unpruned(X, np.sin(X[:, 0]), max_nodes=15)
    assert fit.status == Status.TOO_MANY_NODES
    assert np.isnan(fit.predict(X)).all()


def test_columns_are_drawn_evenly():
    rng = np.random.default_rng(3)
    X = rng.integers(30, size=(400, 6)).astype(float)
    bins, y = tree.bin(X), X[:, 0] + 0.01 * rng.normal(size=400)
    keys = jax.random.split(jax.random.key(0), 300)
    trees = jax.vmap(lambda key: tree.fit_unpruned(bins, y, key=key, max_features=2, max_depth=1))(
        keys
    )
    # The only useful column wins whenever it is one of the two drawn.
    assert np.mean(trees.router.feature[:, 0] == 0) == pytest.approx(2 / 6, abs=0.08)
