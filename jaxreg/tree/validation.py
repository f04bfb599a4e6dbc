"""rpart's cp table: the sequence of pruned trees, with their cross-validated errors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import TREES, compiled, run_once
from jaxreg._numerics.indexing import add_at, arange, put_where, running_count, take
from jaxreg._numerics.inputs import as_target, check_choice, refuse_misaligned
from jaxreg._numerics.loops import discrete
from jaxreg._numerics.precision import weighted_deviation
from jaxreg._numerics.records import Record
from jaxreg._numerics.resampling import fold_numbers, select_simplest
from jaxreg._numerics.status import first_failure
from jaxreg.tree import fitting, pruning
from jaxreg.tree.binning import MaxBins
from jaxreg.tree.model import NO_LIMIT, Tree
from jaxreg.tree.sweeps import Shape


class CpTable(Record):
    """One row per subtree, smallest first. The first `n_rows` are in use; the rest repeat the last.

    A row's tree is the best one from its own `cp` up to that of the row before. Errors are
    relative to the root's. `xerror` and `xstd` are None without cross-validation. `xstd` is the
    standard error of a weighted mean of losses e: sqrt(sum(w^2 (e - xerror)^2)) / sum(w).
    """

    cp: Array
    nsplit: Array
    rel_error: Array
    xerror: Array | None
    xstd: Array | None
    n_rows: Array
    status: Array

    def best_row(self, select: Literal["1se", "min"] = "1se") -> Array:
        """The row of least `xerror`, or the first within one `xstd` of that."""
        check_choice("select", select, ("1se", "min"))
        if self.xerror is None or self.xstd is None:
            raise ValueError("This table has no xerror. Use tree.cross_validate_pruning.")
        return select_simplest(self.xerror, self.xstd, select)

    @partial(compiled, static="select")
    def best_cp(self, select: Literal["1se", "min"] = "1se") -> Array:
        return self.cp[self.best_row(select)]


class Outline(NamedTuple):
    """What pruning needs of a tree."""

    shape: Shape
    gain: Array
    count: Array  # type: ignore[assignment]


class Fold(NamedTuple):
    """A tree grown without some rows, and its losses on them.

    A loss e is a squared error over the variance of y, and w is a row's share of all weight.
    Losses come as the three sums of w e, w^2 e and w^2 e^2.
    """

    outline: Outline
    change: Array  # (nodes, 3): what each split adds to the sums
    at_root: Array
    held_out_weight: Array  # the sums of w and w^2
    cp_ratio: Array  # turns the whole tree's cp into this tree's


def outline(tree: Tree) -> Outline:
    return Outline(tree.shape, tree.nodes.gain, tree.nodes.count)


def cp_table(tree: Tree) -> CpTable:
    """The exact weakest-link sequence from the root to `tree`."""
    return table_within_limits(outline(tree), tree.cp, tree.status, None, 0, NO_LIMIT)


def cross_validate_pruning(
    X: Any,
    y: Any,
    folds: Any,
    *,
    weights: Any = None,
    n_folds: int | None = None,
    cp: Any = 0.0,
    n_levels: Sequence[int | None] | None = None,
    max_bins: MaxBins = "auto",
    **settings: Any,
) -> tuple[Tree, CpTable]:
    """Fit a tree and cross-validate each of its pruned subtrees, as rpart does.

    `folds` holds a fold number per row; `n_folds` is needed if it is traced. Other settings go to
    `tree.fit`. `tree.prune(table.best_cp())` is the tree of the one-standard-error rule.
    """
    refuse_misaligned(X=X, y=y, weights=weights)
    bins = fitting.as_binned(X, weights, n_levels, max_bins)
    y, weights = as_target(y, weights, bins.shape[0])
    folds, n_folds = fold_numbers(folds, len(y), n_folds)

    settings.setdefault("n_fits", n_folds + 1)

    def run_fold(number: Array) -> tuple[Fold, Array]:
        training = jnp.where(folds == number, 0, weights)
        ratio = cp_ratio(y, weights, training)
        tree = fitting.fit(bins, y, weights=training, cp=cp * ratio, **settings)
        return score_fold(tree, bins.X, y, weights, weights - training, ratio), tree.status

    tree = fitting.fit(bins, y, weights=weights, cp=cp, **settings)
    scored, statuses = run_once(lambda: lax.map(run_fold, arange(n_folds)))
    status = first_failure(tree.status, statuses)
    table = table_within_limits(outline(tree), tree.cp, status, scored, 0, NO_LIMIT)
    return tree, table


@partial(compiled, options=TREES, brief=256)
def cp_ratio(y: Array, weights: Array, training: Array) -> Array:
    """Fold trees are pruned at the whole tree's penalty per unit of weight."""
    deviation = weighted_deviation(y, training)
    return jnp.where(deviation > 0, weighted_deviation(y, weights) / deviation, 1) ** 2


@partial(compiled, options=TREES, brief=1 << 15)
@discrete
def score_fold(tree: Tree, X: Array, y: Array, weights: Array, held_out: Array, ratio: Any) -> Fold:
    deviation = weighted_deviation(y, weights)
    unit = jnp.where(deviation > 0, deviation, 1)
    share = held_out / weights.sum()

    def losses(node: Array) -> Array:
        loss = jnp.where(held_out > 0, (y - take(tree.mean, node)) / unit, 0) ** 2
        return jnp.stack([share * loss, share**2 * loss, (share * loss) ** 2], axis=1)

    def climb(state: tuple[Array, Array]) -> tuple[Array, Array]:
        node, change = state
        parent = take(tree.nodes.parent, node)
        return parent, add_at(change, parent, losses(node) - losses(parent))

    start = tree.apply(X, held_out > 0), jnp.zeros((len(tree.mean), 3), y.dtype)
    root, change = lax.while_loop(lambda state: state[0].any(), climb, start)
    weight = jnp.stack([share.sum(), jnp.sum(share**2)])
    return Fold(outline(tree), change, losses(root).sum(axis=0), weight, ratio)


@partial(compiled, options=TREES)
@discrete
def table_within_limits(
    whole: Outline,
    floor: Array,
    status: Array,
    folds: Fold | None,
    min_split: Any,
    max_depth: Any,
) -> CpTable:
    """The table for stricter limits than the trees were grown with, which only truncate them."""

    def collapse_points(tree: Outline) -> Array:
        shape = pruning.truncated(tree.shape, tree.count, min_split, max_depth)
        return pruning.collapse_points(shape, tree.gain)

    if folds is None:
        cp, nsplit, rel_error, n_rows = _sequence(collapse_points(whole), whole.gain, floor)
        return CpTable(cp, nsplit, rel_error, None, None, n_rows, status)

    trees = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), whole, folds.outline)
    points = lax.map(collapse_points, trees)
    cp, nsplit, rel_error, n_rows = _sequence(points[0], whole.gain, floor)
    # A row is judged at the geometric middle of its range of cp.
    typical = jnp.append(10 * cp[0], jnp.sqrt(cp[1:]) * jnp.sqrt(cp[:-1]))
    typical = typical[jnp.minimum(arange(len(cp)), n_rows - 1)]
    first_row = jnp.searchsorted(-typical, -points[1:] / folds.cp_ratio[:, None], side="right")
    changes = jnp.zeros((len(cp), 3), cp.dtype).at[first_row].add(folds.change, mode="drop")
    weight, squared_weight = folds.held_out_weight.sum(axis=0)
    total, cross, squares = (folds.at_root.sum(axis=0) + jnp.cumsum(changes, axis=0)).T
    mean = total / weight
    variance = jnp.maximum(squares - mean * (2 * cross - mean * squared_weight), 0) / weight**2
    # Rows that several splits hold out are no more evidence than once.
    xstd = jnp.sqrt(variance * jnp.maximum(weight, 1))
    return CpTable(cp, nsplit, rel_error, jnp.maximum(mean, 0), xstd, n_rows, status)


def _sequence(points: Array, gain: Array, floor: Array) -> tuple[Array, Array, Array, Array]:
    """cp, nsplit and rel_error of each subtree, and their number."""
    size, floor = len(points) // 2 + 1, jnp.maximum(floor, 0)  # A failed fit may have a bad cp.
    negated, gain = lax.sort((-points, gain), num_keys=1, is_stable=False)
    points = jnp.append(-negated, 0)[:size]
    is_split = points > pruning.just_above(floor)
    points, gain = jnp.where(is_split, points, floor), jnp.append(gain, 0)[:size] * is_split
    opens_row = jnp.append(True, points[:-1] > pruning.just_above(points[1:]))
    n_splits = is_split.sum(dtype=jnp.int32)
    nsplit = put_where(jnp.full(size, n_splits), running_count(opens_row), arange(size), opens_row)
    explained = jnp.cumsum(jnp.pad(gain, (1, 0)))
    rel_error = jnp.maximum(1 - explained[nsplit], 0)
    return points[nsplit], nsplit, rel_error, opens_row.sum(dtype=jnp.int32)
