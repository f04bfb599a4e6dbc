"""A regression tree whose size is chosen by cross-validation."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np

from jaxreg._numerics.indexing import round_up
from jaxreg._numerics.inputs import check_choice
from jaxreg.estimators._folds import Split, make_splits
from jaxreg.estimators._late_frame import LateFrame
from jaxreg.estimators._runtime import in_float64, padded, to_numpy
from jaxreg.estimators._threads import map_in_order
from jaxreg.estimators._tree_base import Sample, checked_limits
from jaxreg.estimators.tree import SingleTree, table_columns
from jaxreg.tree import CpTable, Tree, validation
from jaxreg.tree.binning import MaxBins, for_one_tree
from jaxreg.tree.grow.plan import Limits, Plan, make_plan
from jaxreg.tree.stages import Grown, Missing
from jaxreg.tree.validation import Fold

_SMALLEST_OUTLINE = 128


class _Cell(NamedTuple):
    """One combination of size limits."""

    limits: Limits
    grown: Grown
    table: CpTable


class RegressionTreeCV(SingleTree):
    """A `RegressionTree` pruned to the size that cross-validation picks.

    A sequence for `min_samples_split`, `min_samples_leaf` or `max_depth` makes a grid, whose
    cells all use the same folds. The cell of least `xerror` wins, and `select` picks its size.

    Args:
        cp: The smallest cp to consider.
        cv: A number of shuffled folds, a scikit-learn splitter, or (train, test) index pairs.
        select: "min" takes the tree of least `xerror`; "1se" the smallest within one `xstd` of it.
        random_state: Shuffles the rows when `cv` is a number.
        n_jobs: The number of threads, or -1 for every core. It does not change the result.
    """

    cp_table_ = LateFrame()
    grid_ = LateFrame()

    def __init__(
        self,
        cp: float = 0.0,
        cv: Any = 10,
        select: Literal["1se", "min"] = "1se",
        random_state: Any = 0,
        min_samples_split: int | Sequence[int] = 20,
        min_samples_leaf: int | Sequence[int | None] | None = None,
        max_depth: int | Sequence[int | None] | None = 30,
        max_bins: MaxBins = "auto",
        missing: Missing = "surrogate",
        n_jobs: int | None = -1,
        devices: Any = None,
    ) -> None:
        self.cp = cp
        self.cv = cv
        self.select = select
        self.random_state = random_state
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.max_bins = max_bins
        self.missing = missing
        self.n_jobs = n_jobs
        self.devices = devices

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups`, one label per row, go to the splitter; a number of folds keeps them whole."""
        check_choice("select", self.select, ("1se", "min"))
        settings = self._settings()
        grid = [checked_limits(self.cp, depth, split, leaf) for split, leaf, depth in settings]
        training = self._check_training(X, y, sample_weight, groups)
        splits = make_splits(self.cv, self.random_state, *training[1:])
        sample = self._sample(training, for_one_tree(self.max_bins))
        n_fits = (1 + len(splits)) * len({limits.min_leaf for limits in grid})
        plan = make_plan(sample.bins, _loosest(grid), n_fits=n_fits)
        cells = self._cross_validate(sample, splits, grid, plan)
        summary = [_summary(cell, s[-1]) for cell, s in zip(cells, settings, strict=True)]
        nsplit, xerror = np.array([(row["nsplit"], row["xerror"]) for row in summary]).T
        winner = int(np.lexsort((nsplit, xerror.round(10)))[0])

        limits, grown, table = cells[winner]
        tree = grown.tree.prune(
            limits.cp, min_samples_split=limits.min_split, max_depth=limits.max_depth
        )
        self._keep(
            grown._replace(tree=to_numpy(tree)), sample, plan, table.cp[table.best_row(self.select)]
        )
        self.cp_table_, self.grid_ = table_columns(table), summary
        self.best_params_ = {
            "min_samples_split": int(limits.min_split),
            "min_samples_leaf": max(int(limits.min_leaf), 1),
            "max_depth": settings[winner][-1],
            "cp": float(self._tree.cp),
        }
        self._remember(training.columns)
        return self

    def _settings(self) -> list[tuple[Any, ...]]:
        axes = []
        for name in ("min_samples_split", "min_samples_leaf", "max_depth"):
            value = getattr(self, name)
            axes.append(list(value) if np.ndim(value) else [value])
            if not axes[-1]:
                raise ValueError(f"{name} is an empty sequence. Give at least one value.")
        return list(itertools.product(*axes))

    def _cross_validate(
        self, sample: Sample, splits: list[Split], grid: list[Limits], plan: Plan
    ) -> list[_Cell]:
        # The other two limits only truncate a tree, so cells with one leaf size share their trees.
        by_leaf: dict[int, list[Limits]] = {}
        for limits in grid:
            by_leaf.setdefault(limits.min_leaf, []).append(limits)
        tasks: list[Callable[[], Any]] = []
        for limits in map(_loosest, by_leaf.values()):
            tasks.append(partial(self._grow, sample, limits, plan))
            tasks += [partial(self._run_fold, sample, split, limits, plan) for split in splits]
        results = map_in_order(lambda task: task(), tasks, self.n_jobs)

        cells: dict[Limits, _Cell] = {}
        for sharing in by_leaf.values():
            grown, *folds = itertools.islice(results, 1 + len(splits))
            tables = _tabulate(grown.tree, folds, sharing)
            cells |= {
                limits: _Cell(limits, grown, table)
                for limits, table in zip(sharing, tables, strict=True)
            }
        results.close()
        return [cells[limits] for limits in grid]

    def _run_fold(self, sample: Sample, split: Split, limits: Limits, plan: Plan) -> Fold:
        bins, y, weights = sample
        training, held_out = (
            padded(np.bincount(rows, minlength=len(y)) * np.asarray(weights), len(y))
            for rows in split
        )
        ratio = np.float64(validation.cp_ratio(y, weights, training))
        fold = sample._replace(weights=training)
        grown = self._grow(fold, limits._replace(cp=limits.cp * ratio), plan)
        # Without gaps or levels, no held-out row can need a surrogate.
        needs_rules = bins.layout.has_gaps or plan.order_at_nodes
        tree = self._complete(grown, fold, plan) if needs_rules else grown.tree
        return to_numpy(validation.score_fold(tree, bins.X, y, weights, held_out, ratio))


def _loosest(cells: list[Limits]) -> Limits:
    cp, max_depth, min_split, min_leaf, _ = zip(*cells, strict=True)
    return Limits(min(cp), max(max_depth), min(min_split), min(min_leaf), None)


def _tabulate(tree: Tree, folds: list[Fold], cells: list[Limits]) -> list[CpTable]:
    """Each cell's table. Cells whose limits remove the same splits get the same one."""
    outlines = [validation.outline(tree), *(fold.outline for fold in folds)]
    size = max(round_up(max(int(o.shape.n_nodes) for o in outlines)), _SMALLEST_OUTLINE)
    whole = jax.tree.map(partial(_resized, size), outlines[0])
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *(_resized_fold(f, size) for f in folds))
    counts = np.concatenate([o.count[o.shape.child > 0] for o in outlines])
    depths = np.concatenate([o.shape.depth[o.shape.child > 0] for o in outlines])
    keys = [(np.sum(counts < cell.min_split), np.sum(depths >= cell.max_depth)) for cell in cells]
    tables = {
        key: validation.table_within_limits(
            whole, tree.cp, tree.status, stacked, cell.min_split, cell.max_depth
        )
        for key, cell in dict(zip(keys, cells, strict=True)).items()
    }
    tables = to_numpy(tables)
    return [tables[key] for key in keys]


def _resized(size: int, table: np.ndarray) -> np.ndarray:
    if table.ndim == 0:
        return table
    result = np.zeros((size, *table.shape[1:]), table.dtype)
    result[: len(table)] = table[:size]
    return result


def _resized_fold(fold: Fold, size: int) -> Fold:
    outline, change = jax.tree.map(partial(_resized, size), (fold.outline, fold.change))
    return fold._replace(outline=outline, change=change)


def _summary(cell: _Cell, max_depth: int | None) -> dict[str, Any]:
    """A row of `grid_`: the cell's limits and its subtree of least error."""
    table = cell.table
    assert table.xerror is not None
    best = int(np.argmin(table.xerror))
    return {
        "min_samples_split": int(cell.limits.min_split),
        "min_samples_leaf": max(int(cell.limits.min_leaf), 1),
        "max_depth": max_depth,
        **{name: getattr(table, name)[best] for name in ("cp", "nsplit", "xerror", "xstd")},
    }
