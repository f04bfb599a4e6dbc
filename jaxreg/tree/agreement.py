"""How well other columns imitate a node's split, by rpart's rules for surrogates.

`left` and `right` are (nodes, STRIP, strips) histograms of complex(weight, count), without gaps,
of the rows that went each way. A rule's agreement is the weight that it sends the same way.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import materialize
from jaxreg._numerics.indexing import arange, take
from jaxreg._numerics.precision import sum_tolerance
from jaxreg.tree.grow.criterion import NO_CODE
from jaxreg.tree.grow.histograms import cell_codes
from jaxreg.tree.layout import STRIP, Layout, fold_strips
from jaxreg.tree.routing import LEFT, RIGHT

N_SURROGATES = 5


class Imitations(NamedTuple):
    """(nodes, 5) arrays, best first. Only rules by threshold have the last three set."""

    column: Array  # -1 where fewer columns beat going with the majority
    below: Array  # the codes on either side of the cut
    above: Array
    flipped: Array


def best_level_sets(
    layout: Layout, left: Array, right: Array, right_is_higher: Array
) -> tuple[Array, Array]:
    """Send each level where most of its weight went. Returns the sides and the agreement."""
    left, right = (side[..., : layout.n_level_strips] for side in (left, right))
    lean = _excess(right.real, left.real)
    # A tied level joins the heavier child, and failing that the one with the higher mean.
    overall = _excess(*(_column_sums(layout, fold_strips(jnp.add, s.real)) for s in (right, left)))
    default = jnp.where(overall == 0, right_is_higher[:, None], overall > 0)
    goes_right = jnp.where(lean == 0, default[:, None, layout.column[: lean.shape[-1]]], lean > 0)
    agreeing, disagreeing = (
        _column_sums(layout, fold_strips(jnp.add, jnp.where(goes_right, a, b)))
        for a, b in ((right, left), (left, right))
    )
    sides = jnp.where(goes_right, RIGHT, LEFT) * (left.imag + right.imag > 0)
    return sides.astype(jnp.int32), agreeing.real * (agreeing.imag >= 2) * (disagreeing.imag >= 2)


def best_surrogates(
    layout: Layout, left: Array, right: Array, primary: Array, level_agreement: Array | None
) -> Imitations:
    """With D the right less the left weight, a cut agrees on (W + |D - 2 D_below|) / 2."""
    slot = arange(len(primary))
    in_strip = materialize([fold_strips(jnp.add, side) for side in (left, right)])
    in_column = [_column_sums(layout, sums) for sums in in_strip]
    cells, total = _signed(left, right), _signed(*in_column)
    before = layout.sums_before(_signed(*in_strip))

    upto, strength = before, jnp.full(before.shape, -jnp.inf, before.real.dtype)
    strip_total = materialize(total[:, layout.column])
    for k in range(STRIP):
        upto = upto + cells[:, k]
        found = _strength(upto, strip_total)
        strength = lax.select(found > strength, found, strength)
    strength = materialize(strength)
    best = jnp.full_like(total.real, -jnp.inf).at[:, layout.column].max(strength)

    agreement = (in_column[0].real + in_column[1].real + best) / 2
    if level_agreement is not None:
        agreement = jnp.where(layout.categorical, level_agreement, agreement)
    sent = [take(sums, (slot, primary)).real for sums in in_column]
    tolerance = sum_tolerance(best.dtype) * (sent[0] + sent[1])
    chosen = _best_columns(agreement.at[slot, primary].set(0), jnp.maximum(*sent), tolerance)

    node, column = slot[:, None], jnp.maximum(chosen, 0)
    enough = (take(best, (node, column)) - tolerance[:, None])[..., None]
    is_own = layout.column == column[..., None]
    strip = jnp.argmax(is_own & (strength[:, None] >= enough), axis=-1).astype(jnp.int32)
    within = _signed(left[node, :, strip], right[node, :, strip])
    upto = take(before, (node, strip))[..., None] + jnp.cumsum(within, axis=-1)
    total = take(total, (node, column))[..., None]
    codes = strip[..., None] * STRIP + arange(STRIP)
    is_best = (_strength(upto, total) >= enough) & (within.imag > 0)
    choice = jnp.where(is_best, 2 * codes + (total.real < 2 * upto.real), NO_CODE).min(axis=-1)
    below = choice >> 1

    first_present = fold_strips(jnp.minimum, jnp.where(cells.imag > 0, cell_codes(layout), NO_CODE))
    later = jnp.concatenate(
        [
            jnp.where(within.imag > 0, codes, NO_CODE),
            jnp.where(is_own, first_present[:, None], NO_CODE),
        ],
        axis=-1,
    )
    above = jnp.where(later > below[..., None], later, NO_CODE).min(axis=-1)
    has_cut = (chosen >= 0) & (above < NO_CODE)
    if level_agreement is not None:
        has_cut &= ~jnp.asarray(layout.categorical)[column]
    return Imitations(chosen, below * has_cut, above * has_cut, has_cut & (choice & 1 == 1))


def _excess(weight: Array, other: Array) -> Array:
    """Their difference, or 0 if it is only rounding, which the unit of the weights would decide."""
    difference = weight - other
    return jnp.where(jnp.abs(difference) > sum_tolerance(weight.dtype) * weight, difference, 0)


def _signed(left: Array, right: Array) -> Array:
    """complex(right weight - left weight, count)."""
    return right - jnp.conj(left)


def _strength(upto: Array, total: Array) -> Array:
    """|D - 2 D_below| for a cut with two rows on each side."""
    allowed = (upto.imag >= 2) & (total.imag - upto.imag >= 2)
    return jnp.where(allowed, jnp.abs(total.real - 2 * upto.real), -jnp.inf)


def _column_sums(layout: Layout, per_strip: Array) -> Array:
    sums = jnp.zeros((len(per_strip), len(layout.n_levels)), per_strip.dtype)
    return sums.at[:, layout.column[: per_strip.shape[-1]]].add(materialize(per_strip))


def _best_columns(agreement: Array, majority: Array, tolerance: Array) -> Array:
    def pick(agreement: Array, _: Any) -> tuple[Array, Array]:
        best = agreement.max(axis=1)
        column = jnp.argmax(agreement >= (best - tolerance)[:, None], axis=1).astype(jnp.int32)
        rest = jnp.where(arange(agreement.shape[1]) == column[:, None], 0, agreement)
        return rest, jnp.where(best > majority + tolerance, column, -1)

    return lax.scan(pick, agreement, length=N_SURROGATES)[1].T
