"""Draw the rows of each member of a bagged model.

The plain bootstrap draws all rows of positive weight alike, and a member gets each row's weight
times its count. That is right for a fit that averages many rows, and the members then spread as
the sandwich estimator says, whatever the weights stand for.

A fit that can follow single rows, such as a full tree, cancels the weight of a row that is alone in
its leaf. There a weight acts only through the chance that the row is in the sample at all. So such
fits get a plain sample from which light rows are dropped and to which heavy rows are added, until
each row is present as often as if rows had been drawn in proportion to their weights. A member's
weight for a row is then divided by the row's expected count (Horvitz and Thompson, 1952), so no
weight counts twice and every weighted sum stays unbiased.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import compiled, materialize
from jaxreg._numerics.indexing import add_at, arange, running_count, take, true_positions
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, mesh_of, on_shards

_HIGHEST_RATE = 3  # The heaviest rows are still out of bag for exp(-3) = 5% of the members.
_LARGEST_SHARE = 1 / 50  # of all draws for one row, so that a few wild weights cannot take them all
_RATES_PER_DOUBLING = 8


class Population(NamedTuple):
    """The rows that members draw from, as (rows,) arrays."""

    weights: Any
    groups: Any  # numbers from 0, to draw whole groups, or None
    rates: Any  # from `draw_rates`, or None for the plain bootstrap


class Resample(NamedTuple):
    """One member's sample, as (rows,) arrays."""

    counts: Any  # how often each row was drawn
    weights: Any  # for the member's fit; over all samples, their mean is the rows' own weights
    unseen: Any  # whether the row is out of bag: neither it nor its group was drawn


def member_keys(key: Array, numbers: Array) -> Array:
    """A member's key depends on its number alone, so members can be fitted in any groups."""
    return jax.vmap(lambda number: jax.random.fold_in(key, number))(numbers)


def bootstrap_counts(key: Array, weights: Array) -> Array:
    """How often each row is drawn, in as many draws as there are rows of positive weight."""
    peers = Peers.over(mesh := mesh_of(weights))

    def of_shard(key: Array, weights: Array) -> Array:
        """Every shard makes all draws, and counts those that fall on its rows."""
        rows, n_own = true_positions(weights > 0)
        n_used, n_draws = peers.sum(n_own), len(rows) * peers.size
        # The remainder's bias is below rows / 2^32, at half the cost of `randint`.
        bits = jax.random.bits(key, (n_draws,), jnp.uint32)
        draws = materialize(
            lax.rem(bits, jnp.maximum(n_used, 1).astype(jnp.uint32)).astype(jnp.int32)
        )
        counts = arange(n_draws) < n_used
        if peers.exist:
            draws -= peers.sum_before(n_own)
            counts &= (draws >= 0) & (draws < n_own)
            draws *= counts
        return add_at(jnp.zeros_like(rows), take(rows, draws), counts.astype(jnp.int32))

    return on_shards(of_shard, mesh, (WHOLE, SPLIT), SPLIT)(key, weights)


@compiled
def draw_rates(weights: Array) -> Array:
    """How often to draw each row on average, in proportion to its weight. Equal weights give 1.

    The rates add up to Kish's effective sample size, sum(w)^2 / sum(w^2), or to half of the rows if
    that is more. With more draws, most light rows would still be present.

    Rates are rounded to steps of 9%. A small change of a weight then changes no sample and reaches
    the members through their weights alone, so the gradient in the weights is exact.
    """
    weights = lax.stop_gradient(weights)
    n_rows = jnp.sum(weights > 0).astype(weights.dtype)
    weights = _without_wild(weights, jnp.maximum(_LARGEST_SHARE, _HIGHEST_RATE / n_rows))
    shares = weights / weights.sum()
    rates = shares * jnp.maximum(1 / jnp.sum(shares**2), n_rows / 2)
    steps = jnp.round(_RATES_PER_DOUBLING * jnp.log2(rates))
    return jnp.where(steps == 0, 1, jnp.minimum(2 ** (steps / _RATES_PER_DOUBLING), _HIGHEST_RATE))


def _without_wild(weights: Array, share: Array) -> Array:
    """min(w, t) for the t that is this `share` of their sum, by Newton's method."""

    def lower(state: tuple[Array, Array]) -> tuple[Array, Array]:
        is_wild = weights > state[1]
        room = 1 - share * jnp.sum(is_wild).astype(weights.dtype)
        ceiling = share * jnp.sum(jnp.where(is_wild, 0, weights)) / room
        return state[1], jnp.where((room > 0) & (ceiling > 0), ceiling, state[1])

    start = jnp.full((), jnp.inf, weights.dtype), share * weights.sum()
    return jnp.minimum(weights, lax.while_loop(lambda s: s[1] < s[0], lower, start)[1])


def member_sample(key: Array, population: Population) -> tuple[Resample, Array]:
    """A member's sample, and the key for its fit."""
    (sample_key, fit_key), (weights, groups, rates) = jax.random.split(key), population
    if groups is None:
        counts = bootstrap_counts(sample_key, weights)
    else:
        of_groups = bootstrap_counts(sample_key, add_at(jnp.zeros_like(weights), groups, weights))
        counts = take(of_groups, groups) * (weights > 0)
    if rates is None:
        return Resample(counts, counts * weights, counts == 0), fit_key
    return _tilted(jax.random.fold_in(key, 3), counts, population), fit_key


def _tilted(key: Array, plain: Array, population: Population) -> Resample:
    """Turn plain counts into ones that are positive with chance 1 - exp(-rate)."""
    weights, groups, rates = population
    presence = -jnp.expm1(-rates)
    if groups is None:
        kept = jnp.where(rates < 1, presence / float(-np.expm1(-1)), 1)
        added = jnp.maximum(-jnp.expm1(1 - rates), 0)  # of the 1 / e that were not drawn
    else:  # Adding a row would let its group in, so the chances are only in that proportion.
        kept, added = presence / presence.max(), jnp.zeros_like(rates)
    chance = _uniform(key, weights)
    counts = jnp.where(plain > 0, plain * (chance < kept), chance < added)
    # Among very few rows, all may be dropped. The plain sample then stands.
    expected = jnp.where(counts.any() & (kept > 0), kept + added / np.e, 1)
    counts = jnp.where(counts.any(), counts, plain)
    return Resample(counts, counts * weights / expected, (counts if groups is None else plain) == 0)


def _uniform(key: Array, weights: Array) -> Array:
    """A number in [0, 1) per row, which does not depend on the rows of weight 0."""
    peers = Peers.over(mesh := mesh_of(weights))

    def of_shard(key: Array, weights: Array) -> Array:
        rank = running_count(weights > 0) + peers.sum_before(jnp.sum(weights > 0, dtype=jnp.int32))
        drawn = jax.random.uniform(key, (len(weights) * peers.size,), jnp.float32)
        return take(materialize(drawn), rank)

    return on_shards(of_shard, mesh, (WHOLE, SPLIT), SPLIT)(key, weights)


def most_distinct_rows(n_rows: int) -> int:
    """A bound that a plain bootstrap sample passes with probability below 1e-13 (McDiarmid)."""
    return min(n_rows, int((1 - np.exp(-1)) * n_rows + 4 * np.sqrt(n_rows)) + 1)
