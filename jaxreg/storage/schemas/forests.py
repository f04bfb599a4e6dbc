"""Bagged trees: their rules, their leaves' means, and what quantiles and importances read.

Quantiles need the training targets and the leaf of each in every tree. A file with rows finds those
from X. A file without them lists the leaves, with the targets in ascending order. Either way it
holds nothing but out-of-bag predictions for rows of weight 0.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.storage.documents import Document
from jaxreg.storage.schemas import estimator, tree_rules, tree_tables
from jaxreg.storage.schemas.base import attributes, described
from jaxreg.storage.schemas.tree_rules import Rules, narrowed, per_tree, tabulated, untabulated

_MEASURES = {
    "out-of-bag curve": "oob_curve_",
    "out-of-bag RMSE": "oob_rmse_",
    "importances": "feature_importances_",
}


def levels_of(columns: Any) -> list[int | None]:
    """The number of each column's levels, or None where trees cut by value or in a given order."""
    return [
        len(column.levels) if column.kind == "category" and not column.is_ordered else None
        for column in columns.items
    ]


def write(model: Any, writer: Any) -> Document:
    forest, n_levels = model._forest, levels_of(model._columns)
    found = (tree for stack in forest.routers for tree in tree_tables.rules_of(stack, n_levels))
    trees, numbers = zip(*map(tree_rules.breadth_first, found), strict=True)
    document = described(model, _MEASURES) | {
        "rules": tree_rules.write(trees, n_levels),
        "trees summed together": len(forest.routers[0].threshold),
        "means of splits": None if forest.routers[0].value is None else means(trees, leaves=False),
        "out-of-bag predictions": writer.per_row(model, "oob_prediction_"),
        "targets": None,
        "rows": None,
    }
    if forest.targets is None:
        return document | {"means of leaves": means(trees, leaves=True)}
    if writer.rows and forest.rows is not None:
        return document | {"means of leaves": means(trees, leaves=True)} | _write_rows(forest)
    y, weights, nodes = model._sorted_targets()
    ends = [
        narrowed(np.argsort(_leaves_first(tree))[number][reached])
        for tree, number, reached in zip(trees, numbers, nodes.T, strict=True)
    ]
    places = [_places_of_means(tree, y, own) for tree, own in zip(trees, ends, strict=True)]
    others = [tree.mean[tree.child == 0][at < 0] for tree, at in zip(trees, places, strict=True)]
    return document | {
        "targets": {"y": y, "weights": tabulated(weights), "leaves": np.stack(ends)},
        "places of the leaves' means": np.concatenate(places),
        "means of leaves": tabulated(np.concatenate(others)),
    }


def means(trees: Sequence[Rules], *, leaves: bool) -> Any:
    """Those of all leaves, or of all splits."""
    return tabulated(np.concatenate([tree.mean[(tree.child == 0) == leaves] for tree in trees]))


def _write_rows(forest: Any) -> Document:
    (y, weights, _), (X, out_of_bag, shuffles) = forest.targets, forest.rows
    return {
        "targets": {"y": y, "weights": weights, "leaves": None},
        "rows": {
            "X": X,
            "out of bag": np.unpackbits(out_of_bag, axis=1, count=len(y)).view(bool),
            "shuffles": {
                "seed": shuffles.seed,
                "length": shuffles.length,
                "places": shuffles.places,
            },
        },
    }


def _leaves_first(tree: Rules) -> np.ndarray:
    """The nodes as "leaves" numbers them. Splits come last, for the rows that a gap stops there."""
    return np.argsort(tree.child > 0, kind="stable")


def _by_leaf(ends: np.ndarray, n_leaves: int) -> tuple[np.ndarray, np.ndarray]:
    """The targets' numbers, leaf after leaf, and where each leaf's begin."""
    counts = np.bincount(ends, minlength=n_leaves)[:n_leaves]
    return np.argsort(ends, kind="stable"), np.cumsum(counts) - counts


def _places_of_means(tree: Rules, y: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Most leaves of a full tree predict one of their own targets. Which one, or else -1."""
    mean = tree.mean[tree.child == 0]
    order, first = _by_leaf(ends, len(mean))
    order = order[: np.count_nonzero(ends < len(mean))]
    matches = np.flatnonzero(y[order] == mean[ends[order]])
    leaf, earliest = np.unique(ends[order[matches]], return_index=True)
    places = np.full(len(mean), -1)
    places[leaf] = matches[earliest] - first[leaf]
    return narrowed(places)


def _leaf_means(document: Document, n_leaves: np.ndarray) -> list[np.ndarray]:
    stored = untabulated(document["means of leaves"])
    if (places := document.get("places of the leaves' means")) is None:
        return per_tree(stored, n_leaves)
    mean, targets = np.empty(len(places)), document["targets"]
    mean[places < 0] = stored
    by_tree = per_tree(mean, n_leaves)
    for own, at, ends in zip(by_tree, per_tree(places, n_leaves), targets["leaves"], strict=True):
        order, first = _by_leaf(ends, len(own))
        own[at >= 0] = targets["y"][order[(first + at)[at >= 0]]]
    return by_tree


def _read_trees(document: Document) -> list[Rules]:
    trees = tree_rules.read(document["rules"])
    n_splits = document["rules"]["nodes per tree"].astype(np.intp) // 2
    of_leaves, of_splits = _leaf_means(document, n_splits + 1), document["means of splits"]
    if of_splits is not None:
        of_splits = per_tree(untabulated(of_splits), n_splits)
    for number, tree in enumerate(trees):
        # Where no row can stop at a split, one table serves for thresholds and means.
        mean = tree.threshold if of_splits is None else np.empty(len(tree.child))
        mean[tree.child == 0] = of_leaves[number]
        if of_splits is not None:
            mean[tree.child > 0] = of_splits[number]
        trees[number] = tree._replace(mean=mean)
    return trees


def restore(model: Any, document: Document) -> None:
    from jaxreg.estimators._forest_statistics import Forest, Rows, Shuffles, Targets
    from jaxreg.estimators._tree_base import table_size, unordered_levels

    trees, together = _read_trees(document), document["trees summed together"]
    size = table_size(document["rules"]["nodes per tree"], steps_per_doubling=4)
    levels = document["rules"]["levels per column"], unordered_levels(model._columns)
    routers = []
    for first in range(0, len(trees), together):
        stack = tree_tables.router_of(trees[first : first + together], size, *levels)
        routers.append(replace(stack, value=None) if document["means of splits"] is None else stack)
    if targets := document["targets"]:
        nodes = targets["leaves"]
        if nodes is not None:
            pairs = zip(trees, nodes, strict=True)
            nodes = np.stack([narrowed(_leaves_first(tree))[ends] for tree, ends in pairs]).T
        targets = Targets(targets["y"], untabulated(targets["weights"]), nodes)
    if rows := document["rows"]:
        shuffles = Shuffles(*map(rows["shuffles"].get, ("seed", "length", "places")))
        rows = Rows(rows["X"], np.packbits(rows["out of bag"], axis=1), shuffles)
    model._forest = Forest(routers, targets, rows)
    by_row = document["out-of-bag predictions"]
    estimator.set_present(model, **attributes(document, _MEASURES), oob_prediction_=by_row)
