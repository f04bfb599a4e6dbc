"""Cut a sorted column into a limited number of bins, by its values as well as its counts.

Bins of equal counts hide whatever is rarer than a bin. So the cuts come from four rules:

1. ranks, which lie ever closer toward both tails;
2. both sides of a value that repeats far more often than a neighbour, such as a code;
3. empty stretches that are far wider than the spacing around them;
4. with the bins that remain, halving the bin whose values spread most.

A cut is the rank of the first value in a bin, and never parts equal values. The rules compare only
counts and ratios of distances, so a column's origin and unit do not matter.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.indexing import arange, ceil_divide, put_where, running_count, take
from jaxreg._numerics.ranks import Ranked

MOST_HALVINGS = 256
# Repeats and empty stretches are sought among this many evenly spaced order statistics.
_PROBES = 8192
_NEIGHBOURS = 16  # probes on each side, against which an empty stretch is measured
_FINEST = 1 / 80  # a tail's smallest bins, as a share of one of equal counts
# Values on a grid make exact ties, which rounding would break. No ratio of them equals these.
_HALF, _A_THIRD = 0.5 + 1e-3 / np.pi, 1 / np.pi


def bin_starts(column: Ranked, size: Array, limit: int) -> Array:
    """The ascending first ranks of at most `limit` bins of `size` values. Spare ones are `size`."""
    cuts = [jnp.zeros(1, jnp.int32), _by_rank(column, size, limit - 3 * limit // 16)]
    if limit >= 32:
        probes = _probes(column, size)
        cuts += column.run_of(_repeated_values(probes, min(limit // 20, len(probes))))
        cuts += column.run_of(_empty_stretches(probes, min(limit // 32, len(probes) - 1)))[:1]
    ordered = jnp.sort(jnp.minimum(jnp.concatenate(cuts), size))
    is_new = jnp.append(True, ordered[1:] > ordered[:-1])
    starts = put_where(jnp.full(limit, size), running_count(is_new), ordered, is_new)
    return _halve_widest(column, size, starts)


def _by_rank(column: Ranked, size: Array, n_bins: int) -> Array:
    """Cuts for `n_bins` bins: a run of small ones in each tail, growing ones, and equal ones."""
    n_fine, n_growing = 2 * n_bins // 13, n_bins // 16
    n_equal = n_bins - 2 * (n_fine + n_growing)
    n_rows = size.astype(jnp.float32)
    finest = jnp.maximum(n_rows * (_FINEST * 13 / 16 / n_bins), 1)
    growth = np.r_[np.zeros(n_fine), np.arange(1, n_growing + 1) / (n_growing + 1)]
    in_tail = finest * (n_rows / (n_equal * finest)) ** growth.astype(np.float32)
    low = jnp.cumsum(jnp.round(in_tail).astype(jnp.int32))
    tail = low[-1] if len(growth) else 0
    share = (np.arange(1, n_equal) / n_equal).astype(np.float32)
    middle = tail + ((size - 2 * tail) * share).astype(jnp.int32)
    values = column.at(jnp.clip(jnp.concatenate([low, middle, size - low[::-1]]), 0, size - 1))
    first, end = column.run_of(values)
    # A value that two of these ranks meet gets a bin of its own.
    return jnp.where(jnp.append(False, values[1:] == values[:-1]), end, first)


def _probes(column: Ranked, size: Array) -> Array:
    """Evenly spaced order statistics, and then NaN."""
    n_probes = min(_PROBES, len(column.own) * column.peers.size)
    ranks = arange(n_probes) * jnp.maximum(ceil_divide(size, _PROBES), 1)
    return jnp.where(ranks < size, column.at(jnp.clip(ranks, 0, size - 1)), jnp.nan)


def _repeated_values(probes: Array, most: int) -> Array:
    """The values whose frequency stands highest above a neighbour's, and NaN for spare entries."""
    n_probes = jnp.sum(~jnp.isnan(probes), dtype=jnp.int32)
    position = arange(len(probes))
    is_new = (position < n_probes) & jnp.append(True, probes[1:] > probes[:-1])
    first = put_where(jnp.full(len(probes) + 1, n_probes), running_count(is_new), position, is_new)
    length = jnp.diff(first).astype(jnp.float32)
    around = jnp.pad(jnp.maximum(length, 1), 1, constant_values=1)
    excess, run = lax.top_k(length / jnp.minimum(around[:-2], around[2:]), most)
    return jnp.where(excess >= 2, probes[take(first, run)], jnp.nan)


def _empty_stretches(probes: Array, most: int) -> Array:
    """A point in each of the steps that take most of their neighbourhood's range, or NaN."""
    halves = probes / 2  # Their differences cannot overflow.
    around = jnp.pad(jnp.where(jnp.isnan(halves), jnp.nanmax(halves), halves), _NEIGHBOURS, "edge")
    reach = 2 * _NEIGHBOURS + 1
    share = jnp.diff(halves) / (around[reach:] - around[:-reach])
    grade = jnp.where(share > _A_THIRD, jnp.ceil(share * (32 * np.pi)), 0)
    grade, step = lax.top_k(grade.astype(jnp.float32), most)
    return jnp.where(grade > 0, _between(take(probes, step), take(probes, step + 1)), jnp.nan)


def _halve_widest(column: Ranked, size: Array, starts: Array) -> Array:
    """Fill the spare `starts` by parting, near mid-range, the bins of largest count * range^2.

    That bounds the squared error of a target that is linear in the column. A wild value costs one
    cut, and does not change how the other bins compare. A part is at most half as wide as its bin,
    so one round can part every bin that is over half as wide as the widest.
    """
    limit, number = len(starts), arange(len(starts))

    def count(starts: Array) -> Array:
        return jnp.sum(starts < size, dtype=jnp.int32)

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        starts, ends = state[0], jnp.append(state[0][1:], size)
        low, high = column.at(jnp.clip(jnp.stack([starts, ends - 1]), 0, size - 1))
        width = (high / 2 - low / 2) * jnp.sqrt((ends - starts).astype(low.dtype) / size)
        can_part = (starts < ends) & (low < high)
        width = jnp.where(can_part, jnp.fmax(width, jnp.finfo(low.dtype).tiny), 0)
        share = width / width.max()
        # In coarse grades, so that rounding does not decide between bins that are equally wide.
        grade = jnp.where(share > _HALF, jnp.ceil(share * (100 * np.pi)), 0).astype(jnp.float32)
        grade, widest = lax.top_k(grade, limit)
        is_parted = (grade > 0) & (number < most - count(starts))
        cuts = column.run_of(take(_between(low, high), widest))[0]
        starts = lax.sort(jnp.concatenate([starts, jnp.where(is_parted, cuts, size)]))[:limit]
        return starts, is_parted[0] & (count(starts) < most)

    most = jnp.minimum(count(starts) + MOST_HALVINGS, limit)
    return lax.while_loop(lambda state: state[1], halve, (starts, jnp.bool(True)))[0]


def _between(low: Array, high: Array) -> Array:
    """A point t near the middle, with low < t <= high even for adjacent floats."""
    middle = (1 - _HALF) * low + _HALF * high
    return jnp.where((middle > low) & (middle < high), middle, high)
