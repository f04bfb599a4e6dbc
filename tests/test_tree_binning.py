import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxreg import Status, tree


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


def test_bins_are_ordered_even_and_keep_rare_values(x64, X):
    bins = tree.bin(X)
    codes = np.asarray(bins.codes[:, :4], int)
    assert (np.asarray(bins.lowest)[codes] <= X).all()
    assert (np.asarray(bins.highest)[codes] >= X).all()
    assert np.ptp(np.unique(codes[:, 0], return_counts=True)[1]) <= 1
    found = n_bins(bins)
    assert [found[j] for j in (0, 1, 3)] == [256, 4, 256]
    assert 240 <= found[2] <= 256
    assert (X[codes[:, 2] == codes[X[:, 2] == 0, 2][0], 2] == 0).all()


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
