"""CART by exhaustive search in plain NumPy, as an independent answer."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Node:
    rows: np.ndarray
    mean: float
    sse: float
    column: int | None = None
    threshold: float | None = None
    children: list = field(default_factory=list)

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()


def sse(y, w):
    return w @ (y - np.average(y, weights=w)) ** 2


def candidates(x, y, w, categorical):
    """(threshold, goes left) for every cut, with the gaps on either side."""
    gaps = np.isnan(x)
    values = np.unique(x[~gaps])
    if gaps.any():
        yield -np.inf, gaps
    if categorical:
        values = sorted(values, key=lambda level: np.average(y[x == level], weights=w[x == level]))
    for k in range(1, len(values)):
        left = np.isin(x, values[:k])
        threshold = None if categorical else (values[k - 1] + values[k]) / 2
        yield threshold, left | gaps
        if gaps.any():
            yield threshold, left


def grow(X, y, w, n_levels, min_split=2, min_leaf=1, max_depth=np.inf, rows=None):
    rows = np.flatnonzero(w > 0) if rows is None else rows
    ys, ws = y[rows], w[rows]
    node = Node(rows, np.average(ys, weights=ws), sse(ys, ws))
    best, best_left = node.sse, None
    for column in range(X.shape[1] if len(rows) >= min_split and max_depth > 0 else 0):
        for threshold, left in candidates(X[rows, column], ys, ws, n_levels[column] > 0):
            if min_leaf <= left.sum() <= len(rows) - min_leaf:
                after = sse(ys[left], ws[left]) + sse(ys[~left], ws[~left])
                if after < best - 1e-12 * node.sse:
                    best, best_left = after, left
                    node.column, node.threshold = column, threshold
    if best_left is not None:
        limits = n_levels, min_split, min_leaf, max_depth - 1
        node.children = [grow(X, y, w, *limits, rows[side]) for side in (best_left, ~best_left)]
    return node


def fitted_values(root, n_rows):
    values = np.full(n_rows, np.nan)
    for node in root.walk():
        values[node.rows] = node.mean
    return values


def weakest_links(root):
    """(cp, splits, relative error) from the root to the whole tree. It cuts `root` down."""

    def branch(node):
        leaves = [n for n in node.walk() if not n.children]
        return len(leaves) - 1, sum(leaf.sse for leaf in leaves)

    rows, cp = [], 0.0
    while True:
        splits, error = branch(root)
        rows.append((cp, splits, error / root.sse))
        if not splits:
            return np.array(rows[::-1])
        inner = [(node, *branch(node)) for node in root.walk() if node.children]
        strengths = [(node.sse - error) / splits / root.sse for node, splits, error in inner]
        cp = min(strengths)
        for (node, _, _), strength in zip(inner, strengths, strict=True):
            if strength <= cp * (1 + 1e-10):
                node.children = []
