"""Order statistics of sorted values, which may be split over devices. Only counts travel."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.sharding import Peers

_DIGIT_BITS = 4
_MANY_RANKS = 1024  # For more, the counts of a digit's 15 values cost more than further rounds.


def ascending(values: Array) -> Array:
    """Sorted along the last axis, with NaN last. Integer keys sort six times faster than floats."""
    keys = _as_keys(jnp.where(jnp.isnan(values), jnp.nan, values))
    return _from_keys(lax.sort(keys, is_stable=False), values.dtype)


class Ranked(NamedTuple):
    """One device's ascending values, which end in NaN. Ranks count from 0, over all devices."""

    own: Array
    keys: Array
    peers: Peers

    @staticmethod
    def of(ordered: Array, peers: Peers) -> "Ranked":
        return Ranked(ordered, _as_keys(ordered), peers)

    def run_of(self, values: Array) -> tuple[Array, Array]:
        """The first rank of each value, and the one after its last."""
        return self.peers.sum(self._own_run(values))

    def at(self, ranks: Array) -> Array:
        if not self.peers.exist:
            return self.own[ranks]
        integer, n_bits = self.keys.dtype, 8 * self.keys.dtype.itemsize
        digit_bits = _DIGIT_BITS if ranks.size <= _MANY_RANKS else 1
        digits = lax.iota(integer, 1 << digit_bits)[1:]

        def add_digit(number: Array, key: Array) -> Array:
            shift = (n_bits - digit_bits * (number + 1)).astype(integer)
            n_below = self.peers.sum(_search(self.keys, key[..., None] + (digits << shift), "left"))
            return key + (jnp.sum(n_below <= ranks[..., None], axis=-1, dtype=integer) << shift)

        least = jnp.full(ranks.shape, jnp.iinfo(integer).min, integer)
        key = lax.fori_loop(jnp.int32(0), jnp.int32(n_bits // digit_bits), add_digit, least)
        return _from_keys(key, self.own.dtype)

    def locate(self, ranks: Array) -> tuple[Array, Array]:
        """Each rank's place in `own`, and whether it is here. Ties go in the order of devices."""
        if not self.peers.exist:
            return ranks, ranks < jnp.sum(~jnp.isnan(self.own))
        values = self.at(ranks)
        first, end = self._own_run(values)
        place = first + ranks - self.peers.sum(first) - self.peers.sum_before(end - first)
        return place, (first <= place) & (place < end) & ~jnp.isnan(values)

    def _own_run(self, values: Array) -> tuple[Array, Array]:
        return _search(self.own, values, "left"), _search(self.own, values, "right")


def _search(ordered: Array, values: Array, side: str) -> Array:
    method = "scan"
    if tiles.for_backend().is_parallel:
        method = "compare_all" if values.ndim == 0 else "scan_unrolled"
    return jnp.searchsorted(ordered, values, side, method=method).astype(jnp.int32)


def _as_keys(values: Array) -> Array:
    """Integers that order as the floats do."""
    integer = jnp.dtype(f"int{8 * values.dtype.itemsize}")
    return _flipped(lax.bitcast_convert_type(values, integer))


def _from_keys(keys: Array, dtype: jnp.dtype) -> Array:
    return lax.bitcast_convert_type(_flipped(keys), dtype)


def _flipped(bits: Array) -> Array:
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)
