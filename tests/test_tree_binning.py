import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.tree import DecisionTreeRegressor

from jaxreg import Status, tree
from jaxreg.estimators import BaggedTrees, RegressionTree


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    n = 6000
    rare = np.zeros(n)
    rare[:3] = -1, 1, 2
    mostly_zero = rng.normal(size=n) * (rng.random(n) < 0.2)
    return np.column_stack([rng.lognormal(size=n), rare, mostly_zero, rng.integers(256, size=n)])


def n_bins(bins):
    return [len(np.unique(bins.codes[:, j])) for j in range(bins.shape[1])]


def test_bins_are_ordered_small_and_keep_rare_values(x64, X):
    bins = tree.bin(X)
    codes = np.asarray(bins.codes[:, :4], int)
    assert (np.asarray(bins.lowest)[codes] <= X).all()
    assert (np.asarray(bins.highest)[codes] >= X).all()
    counts = np.unique(codes[:, 0], return_counts=True)[1]
    assert counts.max() < 2.2 * 6000 / 256
    assert (counts[:32] == 1).all()
    assert (counts[-32:] == 1).all()
    found = n_bins(bins)
    assert [found[j] for j in (0, 1, 3)] == [256, 4, 256]
    assert 240 <= found[2] <= 256
    assert (X[codes[:, 2] == codes[X[:, 2] == 0, 2][0], 2] == 0).all()


def bin_numbers(bins):
    codes = np.asarray(bins.codes, int)[:, : bins.shape[1]]
    return codes - np.asarray(bins.layout.first_cell)


def test_bins_ignore_origin_unit_and_rows_of_weight_zero(x64, X):
    X[:, 1], X[:, 3] = np.arange(6000), np.round(100 * X[:, 0])  # Grids make exact ties.
    expected = bin_numbers(tree.bin(X))
    for moved in (0.1 * X + 7.3, 1e-200 * X, 1e200 * (X - 3)):
        assert_array_equal(bin_numbers(tree.bin(moved)), expected)
    extended = tree.bin(np.vstack([X, -1e9 * X]), weights=np.arange(12000) < 6000)
    assert_array_equal(bin_numbers(extended)[:6000], expected)


@pytest.mark.parametrize("max_bins", [2, 3, 40, 300])
def test_any_limit_is_kept_and_values_that_fit_stay_apart(x64, X, max_bins):
    X[:, 3] = np.arange(6000) % max_bins
    found = n_bins(tree.bin(X, max_bins=max_bins))
    assert [found[j] for j in (0, 1, 3)] == [max_bins, min(4, max_bins), max_bins]


def rare_effect(kind):
    """20,000 rows to train on and as many to test on, with unit noise."""
    rng = np.random.default_rng(0)
    X, is_rare = rng.normal(size=(40_000, 2)), rng.random(40_000) < 0.001
    x, y = X[:, 0], 50.0 * is_rare
    if kind == "step in a tail":
        y = 50.0 * (x > np.quantile(x, 0.999))
    elif kind in ("code", "code in the middle"):
        x[is_rare] = -999 if kind == "code" else 0.25
    elif kind == "island":
        x += np.where(is_rare, 100, 1000 * (rng.random(len(x)) < 0.4))
    elif kind == "hole":
        x[:] = np.exp(2 * x) + 0.3 * (x > 0.16)
        y = 50.0 * (x > 1.5)
    else:
        y = x[:] = np.exp(2 * x)
        if kind == "heavy tail and a wild value":
            x[0] = 1e30
        if kind == "heavy tail below a code":
            x[::20], y[::20] = 1e7, 0
    y = y + rng.normal(size=len(x))
    return (X[:20_000], y[:20_000]), X[20_000:], y[20_000:]


@pytest.mark.parametrize(
    "kind",
    [
        "step in a tail",
        "code",
        "code in the middle",
        "island",
        "hole",
        "heavy tail",
        "heavy tail and a wild value",
        "heavy tail below a code",
    ],
)
def test_what_is_rarer_than_a_bin_is_found_as_by_exact_cart(kind):
    training, X, y = rare_effect(kind)
    # Noise decides how many rows the first split, also an exact one, leaves beside the island. If
    # they are fewer than a leaf needs, no bins can help.
    limits = {"min_samples_split": 20, "min_samples_leaf": 1 if kind == "island" else 7}
    exact = DecisionTreeRegressor(**limits, ccp_alpha=1e-3 * training[1].var())
    models = [RegressionTree(1e-3, **limits, max_bins=bins) for bins in ("auto", 256)]
    *ours, peer = (
        root_mean_squared_error(y, model.fit(*training).predict(X)) for model in (*models, exact)
    )
    assert max(ours) < 1.1 * peer


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["step in a tail", "code", "heavy tail"])
def test_bagged_trees_find_it_too(kind):
    training, X, y = rare_effect(kind)
    ours, peer = (
        root_mean_squared_error(y, model.fit(*training).predict(X))
        for model in (BaggedTrees(20, random_state=0), RandomForestRegressor(20, random_state=0))
    )
    assert ours < 1.1 * peer


def test_auto_is_exact_up_to_4096_rows_of_positive_weight(x64, X):
    assert n_bins(tree.bin(X, weights=np.arange(6000) < 4096))[0] == 4096
    assert n_bins(tree.bin(X, weights=np.arange(6000) < 4097))[0] == 256


def test_traced_binning_finds_the_same_bins(x64, X):
    X[::7, 2] = np.nan
    eager, traced = tree.bin(X), jax.jit(tree.bin)(X)
    present = ~np.isnan(X)
    assert_array_equal(*(np.asarray(b.lowest)[b.codes[:, :4]][present] for b in (eager, traced)))


@pytest.mark.parametrize("value", [-1, 3, 0.5, np.inf])
def test_a_bad_level_code_is_a_status(value):
    assert tree.bin([[0], [2], [value]], n_levels=[3]).status == Status.INVALID_X


@pytest.mark.parametrize(
    "x", [1.7e12 + 1000 * np.arange(12), 1 + 2.0**-52 * np.arange(4), np.array([1e300, 2e300])]
)
def test_32_bit_mode_refuses_what_it_would_collapse(x):
    with pytest.raises(ValueError, match="jax_enable_x64"):
        tree.bin(x[:, None])


def test_32_bit_mode_does_not_wrap_integers():
    x = 3_000_000_000 * np.arange(5)
    assert_array_equal(tree.bin(x[:, None]).X[:, 0], x.astype(np.float32))


def test_one_tree_finds_a_step_that_nothing_in_x_marks():
    rng = np.random.default_rng(0)
    x, edge = rng.normal(size=(20_000, 1)), 2.33  # near the 99th percentile
    model = RegressionTree().fit(x, 50 * (x[:, 0] > edge) + rng.normal(size=20_000))
    assert np.mean((model.predict(x) > 25) != (x[:, 0] > edge)) < 2e-4
