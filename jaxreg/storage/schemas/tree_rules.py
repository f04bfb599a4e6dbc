"""The rules of trees in plain terms, and as a document.

A document lists the nodes of all its trees end to end. Node 0 of a tree is its root, and a right
child follows its sibling. A side is 1 for left, 2 for right and 0 for undecided. Values below a
threshold go left.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreg.storage.documents import Document

_SURROGATE_FIELDS = "column", "threshold", "low values go right"
_LEVEL_FIELDS = "node", "rule", "level", "side"
_WORTH_A_TABLE = 4096  # values


class Rules(NamedTuple):
    """One tree. The first six fields have an entry per node."""

    child: np.ndarray  # the left one, or 0 for a leaf
    column: np.ndarray
    threshold: np.ndarray
    gap_side: np.ndarray  # of a split that saw gaps in training
    last_resort: np.ndarray  # the side of a row that no rule decides; undecided, it stops
    mean: np.ndarray
    # (nodes, 5) columns or -1, thresholds, and whether low values go right, best rule first.
    surrogates: tuple[np.ndarray, ...] | None
    # Either each (node, rule, level, side) that training saw, where rule 0 is the split itself,
    level_sides: tuple[np.ndarray, ...] | None
    # or the rank of each level, column after column, or -1 if unseen. Thresholds then cut ranks.
    level_ranks: np.ndarray | None


def generations(child: np.ndarray) -> Iterator[np.ndarray]:
    """The nodes of each depth in turn, from left to right."""
    nodes = np.zeros(1, np.intp)
    for _ in range(len(child)):  # A damaged file must not make this endless.
        if not len(nodes):
            return
        yield nodes
        left = child[nodes]
        nodes = np.add.outer(left[left > 0], np.arange(2)).ravel()


def breadth_first(tree: Rules) -> tuple[Rules, np.ndarray]:
    """The tree numbered depth by depth, which implies the children, and each node's new number."""
    assert tree.level_sides is None
    order = np.concatenate(list(generations(tree.child)))
    number = np.empty_like(order)
    number[order] = np.arange(len(order))
    child, *others = (values[order] for values in tree[:6])
    surrogates = tree.surrogates and tuple(values[order] for values in tree.surrogates)
    return Rules._make((number[child], *others, surrogates, None, tree.level_ranks)), number


def write(trees: Sequence[Rules], n_levels: Sequence[int | None]) -> Document:
    """All but the means. Fields that only a split has leave out the leaves.

    Args:
        n_levels: Of each column, or None if it is cut by its values.
    """
    splits = [np.flatnonzero(tree.child) for tree in trees]

    def of_splits(tables: Any) -> np.ndarray:
        return np.concatenate([table[at] for table, at in zip(tables, splits, strict=True)])

    child, column, threshold, gap_side, last_resort, _, surrogates, sides, ranks = zip(
        *trees, strict=True
    )
    is_implied = all(np.array_equal(a, _implied_children(a > 0)) for a in child)
    document: Document = {
        "levels per column": list(n_levels),
        "nodes per tree": narrowed([len(a) for a in child]),
        "column": np.concatenate(
            [narrowed(np.where(a > 0, b, -1)) for a, b in zip(child, column, strict=True)]
        ),
        "left child": None if is_implied else narrowed(of_splits(child)),
        "threshold": tabulated(of_splits(threshold), narrowed(of_splits(column))),
        "side of gaps": narrowed(of_splits(gap_side)),
        "side of undecided rows": narrowed(of_splits(last_resort)),
        "surrogates": None,
        "sides of levels": None,
        "ranks of levels": None if ranks[0] is None else narrowed(np.stack(ranks)),
    }
    if surrogates[0] is not None:
        other, cut, flipped = map(of_splits, zip(*surrogates, strict=True))
        exists = other >= 0
        found = narrowed(other), tabulated(cut[exists], other[exists]), flipped[exists]
        document["surrogates"] = dict(zip(_SURROGATE_FIELDS, found, strict=True))
    if sides[0] is not None:
        entries = (narrowed(np.concatenate(parts)) for parts in zip(*sides, strict=True))
        document["sides of levels"] = dict(zip(_LEVEL_FIELDS, entries, strict=True)) | {
            "entries per tree": narrowed([len(one[0]) for one in sides])
        }
    return document


def read(document: Document) -> list[Rules]:
    """The trees, with means of NaN."""
    sizes, is_split = document["nodes per tree"], document["column"] >= 0
    column = document["column"][is_split]
    if column.max(initial=0) >= len(document["levels per column"]):
        raise ValueError("a split names a column that does not exist")

    def by_node(values: np.ndarray, filler: Any = 0) -> list[np.ndarray]:
        table = np.full((len(is_split), *values.shape[1:]), filler, values.dtype)
        table[is_split] = values
        return per_tree(table, sizes)

    if document["left child"] is None:
        child = list(map(_implied_children, per_tree(is_split, sizes)))
    else:
        child = by_node(document["left child"].astype(np.int32))
    # Routing trusts these numbers.
    if any(np.any((a != 0) & ((a <= np.arange(len(a))) | (a + 1 >= len(a)))) for a in child):
        raise ValueError("its nodes form no tree")
    absent: Any = [None] * len(sizes)
    surrogates = sides = absent
    if found := document["surrogates"]:
        other, cuts, flips = (found[name] for name in _SURROGATE_FIELDS)
        exists = other >= 0
        cuts = untabulated(cuts, other[exists])
        cut, flipped = np.zeros(other.shape, cuts.dtype), np.zeros(other.shape, bool)
        cut[exists], flipped[exists] = cuts, flips
        surrogates = zip(
            by_node(other.astype(np.int32), -1), by_node(cut), by_node(flipped), strict=True
        )
    if found := document["sides of levels"]:
        entries = (per_tree(found[name], found["entries per tree"]) for name in _LEVEL_FIELDS)
        sides = zip(*entries, strict=True)
    fields = (
        child,
        by_node(column),
        by_node(untabulated(document["threshold"], column)),
        by_node(document["side of gaps"]),
        by_node(document["side of undecided rows"]),
        [np.broadcast_to(np.nan, size) for size in sizes],
        surrogates,
        sides,
        absent if document["ranks of levels"] is None else document["ranks of levels"],
    )
    return list(map(Rules._make, zip(*fields, strict=True)))


def per_tree(values: np.ndarray, sizes: Any) -> list[np.ndarray]:
    """The inverse of joining each tree's values end to end."""
    return np.split(values, np.cumsum(sizes, dtype=np.intp)[:-1])


def narrowed(integers: Any) -> np.ndarray:
    """In the smallest type that holds them."""
    integers = np.asarray(integers)
    low, high = int(integers.min(initial=0)), int(integers.max(initial=0))
    return integers.astype(np.min_scalar_type(high if low == 0 else min(low, -high - 1)))


def tabulated(values: np.ndarray, columns: np.ndarray | None = None) -> Any:
    """Many values as each column's distinct ones and an index into those, if that is smaller.

    The commonest come first, since small indices compress best.
    """
    if len(values) < _WORTH_A_TABLE:
        return values
    tables, index = [], np.empty(len(values), np.int32)
    columns = np.zeros(len(values), np.uint8) if columns is None else columns
    for own in per_tree(np.argsort(columns, kind="stable"), np.bincount(columns)):
        distinct, found, counts = np.unique(values[own], return_inverse=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        tables.append(distinct[order])
        index[own] = np.argsort(order)[found]
    sizes = [len(table) for table in tables]
    if 2 * sum(sizes) > len(values):
        return values
    return {
        "distinct values": np.concatenate(tables),
        "values per column": narrowed(sizes),
        "index": narrowed(index),
    }


def untabulated(stored: Any, columns: Any = 0) -> np.ndarray:
    if isinstance(stored, np.ndarray):
        return stored
    sizes = stored["values per column"].astype(np.intp)
    return stored["distinct values"][(np.cumsum(sizes) - sizes)[columns] + stored["index"]]


def _implied_children(is_split: np.ndarray) -> np.ndarray:
    """Split k of a tree, counted from 0, has the children 2k + 1 and 2k + 2."""
    return is_split * (2 * np.cumsum(is_split, dtype=np.int32) - 1)
