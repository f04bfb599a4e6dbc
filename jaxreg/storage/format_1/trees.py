"""Format 1's trees, which it held as padded tables of packed bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreg._numerics import threefry
from jaxreg.storage.documents import Document, Part
from jaxreg.storage.format_1.records import Migration, Old, as_estimator, kept_matrix, renamed
from jaxreg.storage.schemas import forests, tree_rules
from jaxreg.storage.schemas.tree_rules import Rules
from jaxreg.storage.schemas.trees import describe_subtrees, describe_trees

_NODES = {"rows": "count", "weight": "weight", "SSE": "sse", "share of the SSE removed": "gain"}
_SUBTREES = {
    "cp": "cp",
    "splits": "nsplit",
    "relative error": "rel_error",
    "cross-validated error": "xerror",
    "standard error": "xstd",
}
_SEARCH = {"cp table": "cp_table_", "grid": "grid_", "best settings": "best_params_"}
_FOREST = {
    "out-of-bag curve": "oob_curve_",
    "out-of-bag RMSE": "oob_rmse_",
    "importances": "feature_importances_",
    "out-of-bag predictions": "oob_prediction_",
}


def _rules(router: Old, n_levels: Sequence[int | None]) -> list[Rules]:
    """Each tree of a `tree.Router` with any leading axes."""

    def of_tree(index: tuple[int, ...]) -> Rules:
        size = 2 * np.count_nonzero(router.links[index][:, 0]) + 1
        used = (*index, slice(size))
        child, packed = router.links[used].T
        surrogates = sides = ranks = None
        if (old := router.surrogates) is not None:
            surrogates = old.feature[used], old.threshold[used], old.flipped[used]
        if router.level_sides is not None:  # A word held two bits for each of 16 levels.
            words = router.level_sides[used]
            node, rule, word = np.nonzero(words * (child > 0)[:, None, None])
            side = words[node, rule, word, None] >> 2 * np.arange(16) & 3
            entry, place = np.nonzero(side)
            sides = node[entry], rule[entry], 16 * word[entry] + place, side[entry, place]
        if router.level_rank is not None:
            pairs = zip(router.first_level[index], n_levels, strict=True)
            cells = np.concatenate([first + np.arange(count or 0) for first, count in pairs])
            ranks = np.nan_to_num(router.level_rank[index][cells], nan=-1).astype(int)
        threshold = router.threshold[used]
        mean = threshold if router.value is None else router.value[used]
        gap_side, last_resort = packed >> 2 & 3, packed & 3
        return Rules(
            child, packed >> 4, threshold, gap_side, last_resort, mean, surrogates, sides, ranks
        )

    return list(map(of_tree, np.ndindex(router.threshold.shape[:-1])))


def _levels(old: Old) -> list[int | None]:
    """Of an estimator. Ordered levels were not told apart from others."""
    return [len(one.levels) if one.kind == "category" else None for one in old._columns.items]


def _describe(tree: Old, n_levels: Sequence[int | None]) -> Document:
    nodes = renamed(tree.nodes, _NODES)
    return describe_trees(_rules(tree.router, n_levels), n_levels, nodes, tree.cp, tree.status)


def _tree(old: Old) -> Part:
    document = _describe(old, [count or None for count in old.router.n_levels])
    return Part("tree", document | {"most nodes": old.router.threshold.shape[-1]})


def _cp_table(old: Old) -> Part:
    return Part("cp table", describe_subtrees(renamed(old, _SUBTREES), old.n_rows, old.status))


def _single(old: Old) -> Document:
    is_largest = old._tree.cp == old._unpruned.cp
    return {
        "tree": _describe(old._tree, _levels(old)),
        "largest tree": None if is_largest else _describe(old._unpruned, _levels(old)),
    }


def _forest(old: Old) -> Document:
    stacks = old._forest.routers
    trees = [tree for stack in stacks for tree in _rules(stack, _levels(old))]
    has_inner_means = stacks[0].value is not None
    return (
        renamed(old, _FOREST)
        | _rows(old._forest, len(trees))
        | {
            "rules": tree_rules.write(trees, _levels(old)),
            "trees summed together": len(stacks[0].threshold),
            "means of splits": forests.means(trees, leaves=False) if has_inner_means else None,
            "means of leaves": forests.means(trees, leaves=True),
        }
    )


def _rows(forest: Old, n_trees: int) -> Document:
    """Format 1 held only the seed of its samples and shuffles, so they are drawn again as then."""
    if (X := kept_matrix(forest.X)) is None:
        return {"targets": None, "rows": None}
    used, seed = np.flatnonzero(forest.weights > 0), int(forest.seed)
    units = used if forest.groups is None else forest.groups[used]
    distinct, unit = np.unique(units, return_inverse=True)

    def out_of_bag(number: int) -> Any:
        draws = threefry.bits(threefry.derived((0, seed), number, 0), len(distinct))
        return (np.bincount(draws % len(distinct), minlength=len(distinct)) == 0)[unit]

    return {
        "targets": {"y": forest.y[used], "weights": forest.weights[used], "leaves": None},
        "rows": {
            "X": X[used],
            "out of bag": np.stack([out_of_bag(number) for number in range(n_trees)]),
            "shuffles": {"seed": seed, "length": _padded_length(len(X)), "places": used},
        },
    }


def _padded_length(n_rows: int) -> int:
    """Rows were shuffled together with the padding that brought them to a standard size."""
    steps_per_doubling = 1 if n_rows <= 2048 else 4 if n_rows <= 65536 else 16
    step = max((1 << (n_rows - 1).bit_length()) // (2 * steps_per_doubling), 1)
    return max(-(-n_rows // step) * step, 256)


MIGRATIONS: dict[str, Migration] = {
    "tree.Tree": _tree,
    "tree.CpTable": _cp_table,
    "estimators.RegressionTree": as_estimator(_single),
    "estimators.RegressionTreeCV": as_estimator(lambda old: _single(old) | renamed(old, _SEARCH)),
    "estimators.BaggedTrees": as_estimator(_forest, lambda old: old._forest.weights),
}
