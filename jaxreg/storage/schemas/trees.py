"""Single trees: their nodes, and the table from which one was chosen."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxreg.storage.documents import Document
from jaxreg.storage.schemas import estimator, forests, tree_rules, tree_tables
from jaxreg.storage.schemas.base import Schema, attributes, described, of_class
from jaxreg.storage.schemas.tree_rules import Rules, narrowed, per_tree
from jaxreg.tree import CpTable, Tree
from jaxreg.tree.model import Nodes

_NODES = {"rows": "count", "weight": "weight", "SSE": "sse", "share of the SSE removed": "gain"}
_SUBTREES = {
    "cp": "cp",
    "splits": "nsplit",
    "relative error": "rel_error",
    "cross-validated error": "xerror",
    "standard error": "xstd",
}
_SEARCH = {"cp table": "cp_table_", "grid": "grid_", "best settings": "best_params_"}


def describe_trees(
    trees: Sequence[Rules], n_levels: Sequence[int | None], nodes: Document, cp: Any, status: Any
) -> Document:
    """One tree, or as many as the shape of `cp` says. `nodes` holds tables with spare rows."""
    sizes = [len(tree.child) for tree in trees]
    statistics = {name: in_use(table, sizes) for name, table in nodes.items()}
    statistics["rows"] = narrowed(statistics["rows"])
    statistics["mean"] = np.concatenate([tree.mean for tree in trees])
    rules = tree_rules.write(trees, n_levels)
    return {"rules": rules, "nodes": statistics, "cp": np.asarray(cp), "status": np.asarray(status)}


def in_use(table: Any, sizes: Any) -> np.ndarray:
    """The first `sizes` entries along the last axis of each of a stack of tables, end to end."""
    table = np.reshape(np.asarray(table), (-1, table.shape[-1]))
    return table[np.arange(table.shape[1]) < np.reshape(sizes, (-1, 1))]


def _describe(tree: Tree, n_levels: Sequence[int | None]) -> Document:
    trees = tree_tables.rules_of(tree.router, n_levels)
    return describe_trees(trees, n_levels, described(tree.nodes, _NODES), tree.cp, tree.status)


def _rebuild(document: Document, size: int, with_spare: tuple[int, ...]) -> Tree:
    rules, cp = document["rules"], document["cp"]
    sizes = rules["nodes per tree"].astype(np.int32)
    found = {name: per_tree(values, sizes) for name, values in document["nodes"].items()}
    pairs = zip(tree_rules.read(rules), found["mean"], strict=True)
    trees = [tree._replace(mean=mean) for tree, mean in pairs]
    router = tree_tables.router_of(trees, size, rules["levels per column"], with_spare)
    tables = attributes(found, _NODES) | {"count": [a.astype(np.int32) for a in found["rows"]]}
    places = zip(*map(_places, trees, tables["count"]), strict=True)
    tables |= dict(zip(("parent", "depth", "start"), places, strict=True))
    nodes = Nodes(**{name: tree_tables.stacked(parts, size) for name, parts in tables.items()})
    router, nodes, n_nodes = jax.tree.map(
        lambda a: a.reshape(cp.shape + a.shape[1:]), (router, nodes, sizes)
    )
    return Tree(router, nodes, n_nodes, cp, document["status"])


def _places(tree: Rules, count: np.ndarray) -> np.ndarray:
    """Each node's parent, its depth, and the number of rows to its left."""
    parent, depth, start = places = np.zeros((3, len(count)), np.int32)
    for level, nodes in enumerate(tree_rules.generations(tree.child)):
        depth[nodes], splits = level, nodes[tree.child[nodes] > 0]
        left = tree.child[splits]
        parent[left] = parent[left + 1] = splits
        start[left], start[left + 1] = start[splits], start[splits] + count[left]
    return places


def _write_tree(tree: Tree, _: Any) -> Document:
    n_levels = [count or None for count in tree.router.n_levels]
    return _describe(tree, n_levels) | {"most nodes": tree.mean.shape[-1]}


def _read_tree(document: Document) -> Tree:
    n_levels = tuple(count or 0 for count in document["rules"]["levels per column"])
    return _rebuild(document, document["most nodes"], n_levels)


def describe_subtrees(columns: Document, n_rows: Any, status: Any) -> Document:
    """A cp table, or a stack of them, from `columns` that have spare rows."""
    n_rows = np.asarray(n_rows)
    used = {name: None if a is None else in_use(a, n_rows) for name, a in columns.items()}
    most = columns["cp"].shape[-1]
    return used | {"subtrees": n_rows, "most subtrees": most, "status": np.asarray(status)}


def _write_cp_table(table: CpTable, _: Any) -> Document:
    return describe_subtrees(described(table, _SUBTREES), table.n_rows, table.status)


def _read_cp_table(document: Document) -> CpTable:
    n_rows = document["subtrees"]
    first = np.cumsum(n_rows).reshape(n_rows.shape) - n_rows
    row = first[..., None] + np.minimum(np.arange(document["most subtrees"]), n_rows[..., None] - 1)
    columns = jax.tree.map(lambda values: values[row], attributes(document, _SUBTREES))
    return CpTable(**columns, n_rows=n_rows, status=document["status"])


def _write_single(model: Any, _: Any) -> Document:
    n_levels, tree = forests.levels_of(model._columns), model.tree_
    is_largest = tree.cp == model._unpruned.cp
    return {
        "tree": _describe(tree, n_levels),
        "largest tree": None if is_largest else _describe(model._unpruned, n_levels),
    }


def _restore_single(model: Any, document: Document) -> None:
    from jaxreg.estimators._tree_base import table_size, unordered_levels

    largest = document["largest tree"] or document["tree"]
    layout = table_size(largest["rules"]["nodes per tree"]), unordered_levels(model._columns)
    model._tree, model._deferred = _rebuild(document["tree"], *layout), None
    model._unpruned = _rebuild(largest, *layout) if document["largest tree"] else model._tree


def _write_tuned(model: Any, writer: Any) -> Document:
    return _write_single(model, writer) | described(model, _SEARCH)


def _restore_tuned(model: Any, document: Document) -> None:
    _restore_single(model, document)
    estimator.set_present(model, **attributes(document, _SEARCH))


SCHEMAS: dict[str, Schema] = {
    "tree": of_class(Tree, _write_tree, _read_tree),
    "cp table": of_class(CpTable, _write_cp_table, _read_cp_table),
    "RegressionTree": estimator.schema("RegressionTree", _write_single, _restore_single),
    "RegressionTreeCV": estimator.schema("RegressionTreeCV", _write_tuned, _restore_tuned),
    "BaggedTrees": estimator.schema("BaggedTrees", forests.write, forests.restore),
}
