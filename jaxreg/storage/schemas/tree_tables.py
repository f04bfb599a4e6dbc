"""Between trees in plain terms and the padded, packed tables that route rows."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxreg._numerics.host_memory import aligned_empty
from jaxreg._numerics.indexing import ceil_divide
from jaxreg.storage.schemas.tree_rules import Rules
from jaxreg.tree.layout import STRIP, make_layout
from jaxreg.tree.routing import LEVELS_PER_WORD, Router, Surrogates, level_side, pack_links


def rules_of(stack: Router, n_levels: Sequence[int | None]) -> list[Rules]:
    """Each tree of a router with any leading axes. `n_levels` leaves out spare levels."""
    stack = jax.tree.map(np.asarray, stack)
    return [
        _rules(jax.tree.map(lambda table, index=index: table[index], stack), n_levels)
        for index in np.ndindex(stack.threshold.shape[:-1])
    ]


def _rules(router: Any, n_levels: Sequence[int | None]) -> Rules:
    size = 2 * np.count_nonzero(router.child) + 1
    router = router.map_nodes(lambda table: table[:size])
    sides = ranks = None
    if router.level_sides is not None:
        node, rule, word = np.nonzero(router.level_sides * (router.child > 0)[:, None, None])
        level = word[:, None] * LEVELS_PER_WORD + np.arange(LEVELS_PER_WORD)
        side = level_side(router.level_sides[node, rule, word, None], level)
        entry = np.nonzero(side)
        sides = node[entry[0]], rule[entry[0]], level[entry], side[entry]
    if router.level_rank is not None:
        ranks = np.nan_to_num(router.level_rank[_cells(router.first_level, n_levels)], nan=-1)
        ranks = ranks.astype(np.int32)
    return Rules(
        router.child,
        router.feature,
        router.threshold,
        router.gap_side,
        router.last_resort,
        router.threshold if router.value is None else router.value,
        router.surrogates,
        sides,
        ranks,
    )


def router_of(
    trees: Sequence[Rules], size: int, n_levels: Sequence[int | None], with_spare: tuple[int, ...]
) -> Router:
    """A stack of trees with room for `size` nodes each, and for `with_spare` levels per column."""
    layout = make_layout(with_spare, 1, has_gaps=False)
    first_level = np.asarray(layout.first_cell) + 1
    links = stacked(
        [pack_links(t.child, t.column, t.gap_side, t.last_resort, np) for t in trees], size
    )
    threshold = stacked([tree.threshold for tree in trees], size)
    surrogates = sides = ranks = None
    if trees[0].surrogates is not None:
        tables = zip(*(tree.surrogates for tree in trees), strict=True)
        surrogates = Surrogates._make(stacked(table, size) for table in tables)
    if trees[0].level_sides is not None:
        n_rules = 1 + (0 if surrogates is None else surrogates.feature.shape[-1])
        n_words = ceil_divide(max(with_spare), LEVELS_PER_WORD)
        sides = np.zeros((len(trees), size, n_rules, n_words), np.int32)
        for words, tree in zip(sides, trees, strict=True):
            node, rule, level, side = (a.astype(np.int32) for a in tree.level_sides or ())
            word, place = np.divmod(level, LEVELS_PER_WORD)
            np.add.at(words, (node, rule, word), side << 2 * place)
    if trees[0].level_ranks is not None:
        ranks = np.full((len(trees), layout.n_level_strips * STRIP), np.nan, threshold.dtype)
        stored = np.array([tree.level_ranks for tree in trees])
        ranks[:, _cells(first_level, n_levels)] = np.where(stored >= 0, stored, np.nan)
    mean = stacked([tree.mean for tree in trees], size)
    arrays: Any = (
        links,
        threshold,
        mean,
        surrogates,
        sides,
        ranks,
        np.tile(first_level, (len(trees), 1)),
    )
    return Router(*arrays, n_levels=with_spare)  # type: ignore[misc]


def stacked(tables: Sequence[np.ndarray], size: int) -> Any:
    """Tables of different lengths as one, each filled up to `size` rows with zeros."""
    result = aligned_empty((len(tables), size, *tables[0].shape[1:]), tables[0].dtype)
    for row, table in zip(result, tables, strict=True):
        row[: len(table)], row[len(table) :] = table, 0
    return result


def _cells(first_level: np.ndarray, n_levels: Sequence[int | None]) -> np.ndarray:
    """Where each level of each column lies in a router's `level_rank`."""
    pairs = zip(first_level, n_levels, strict=True)
    return np.concatenate([first + np.arange(count or 0) for first, count in pairs])
