"""Describe a fitted tree in its columns' own names and labels."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg.estimators._columns import Columns
from jaxreg.estimators._values import Column
from jaxreg.tree import Tree
from jaxreg.tree.routing import LEFT, LEVELS_PER_WORD, RIGHT, level_side

if TYPE_CHECKING:
    import pandas as pd

_SECONDS_PER_DAY = 86400


def node_table(tree: Tree, columns: Columns) -> "pd.DataFrame":
    """Nodes in reading order. `column`, `threshold`, `levels` and `rule` lead to each."""
    import pandas as pd

    router, nodes = tree.router, tree.nodes
    child, feature, gap_side = (
        np.asarray(a) for a in (router.child, router.feature, router.gap_side)
    )

    def branch(node: int) -> dict[str, Any]:
        parent = int(nodes.parent[node])
        column = columns.items[feature[parent]]
        side = LEFT if node == child[parent] else RIGHT
        threshold, levels = float(router.threshold[parent]), None
        if column.kind == "category":
            level = np.arange(len(column.levels))
            if column.is_ordered:
                sides = np.where(level < threshold, LEFT, RIGHT)
            else:
                assert router.level_sides is not None
                sides = level_side(router.level_sides[parent, 0, level // LEVELS_PER_WORD], level)
            threshold, levels = (
                np.nan,
                tuple(column.levels[i] for i in np.flatnonzero(sides == side)),
            )
        takes_gaps = bool(gap_side[parent] == side)
        rule = _rule(column, side, threshold, levels, takes_gaps)
        return {
            "rule": rule,
            "column": column.name,
            "threshold": threshold,
            "levels": levels,
            "takes_gaps": takes_gaps,
        }

    size = int(tree.n_nodes)
    root = {
        "rule": "root",
        "column": None,
        "threshold": np.nan,
        "levels": None,
        "takes_gaps": False,
    }
    table = pd.DataFrame([root, *map(branch, range(1, size))]).assign(
        parent=np.append(np.int64(-1), nodes.parent[1:size]),
        depth=nodes.depth[:size],
        count=nodes.count[:size],
        weight=nodes.weight[:size],
        mean=tree.mean[:size],
        sse=nodes.sse[:size],
        is_leaf=child[:size] == 0,
    )
    return table.iloc[np.lexsort((nodes.depth[:size], nodes.start[:size]))].rename_axis("node")


def as_text(table: "pd.DataFrame") -> str:
    rows = zip(
        *(table[name] for name in ("depth", "rule", "count", "mean", "is_leaf")), strict=True
    )
    return "\n".join(
        f"{'  ' * depth}{rule}: n={count}, mean={_number(mean)}{' *' * is_leaf}"
        for depth, rule, count, mean, is_leaf in rows
    )


def _rule(
    column: Column, side: int, threshold: float, levels: tuple[Any, ...] | None, takes_gaps: bool
) -> str:
    if levels == () or (threshold == -np.inf and side == LEFT):
        return f"{column.name} is missing"
    if threshold == -np.inf:
        return f"{column.name} is not missing"
    if levels is not None:
        test = f"in {{{', '.join(map(str, levels))}}}"
    else:
        test = f"{'<' if side == LEFT else '>='} {_value(column, threshold)}"
    return f"{column.name} {test}{' or missing' * takes_gaps}"


def _value(column: Column, value: float) -> str:
    if column.kind == "date":
        return str(np.datetime64(round(value * _SECONDS_PER_DAY), "s")).removesuffix("T00:00:00")
    return _number(value) + " days" * (column.kind == "duration")


def _number(value: float) -> str:
    """Seven digits, or all of them for values as large as timestamps."""
    return f"{value:.7g}" if abs(value) < 1e6 else f"{value:.15g}"
