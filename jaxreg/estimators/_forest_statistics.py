"""What bagged trees can tell besides their mean: quantiles, and permutation importance."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics import threefry
from jaxreg._numerics.compiling import TREES, compiled
from jaxreg._numerics.indexing import arange, take
from jaxreg.estimators._kept_rows import NeedsRowsError
from jaxreg.estimators._runtime import map_query_blocks, padded, training_size
from jaxreg.estimators._threads import map_in_order
from jaxreg.tree.routing import Queries, Router

_WEIGHTS_PER_BLOCK = 1 << 23
_SHUFFLING = 2  # the number of a tree's stream for shuffles, apart from those that grew it


class Targets(NamedTuple):
    """The training rows of positive weight, as quantiles need them."""

    y: np.ndarray
    weights: np.ndarray
    nodes: np.ndarray | None  # (rows, trees): where each ends, or None to find that from X


class Shuffles(NamedTuple):
    """Each tree puts `length` places in a random order, and its out-of-bag rows follow theirs."""

    seed: int
    length: int
    places: np.ndarray | None = None  # ascending, of each row; by default its own number

    def donors(self, number: int, unseen: np.ndarray) -> np.ndarray:
        """For each row, the one whose values it takes in tree `number`."""
        donors, rows = np.arange(len(unseen), dtype=np.int32), np.flatnonzero(unseen)
        row_at = np.full(self.length, -1)
        row_at[rows if self.places is None else self.places[rows]] = rows
        key = threefry.derived((0, self.seed), number, _SHUFFLING)
        shuffled = row_at[threefry.permutation(key, self.length)]
        donors[rows] = shuffled[shuffled >= 0]
        return donors


class Rows(NamedTuple):
    """The same rows, as permutation importance needs them."""

    X: np.ndarray  # the model's own copy
    out_of_bag: np.ndarray  # (trees, rows), through `np.packbits`
    shuffles: Shuffles


class Forest(NamedTuple):
    routers: list[Router]  # each a stack of trees
    targets: Targets | None
    rows: Rows | None

    @property
    def firsts(self) -> np.ndarray:
        """The number of each stack's first tree, and then the number of trees."""
        return np.cumsum([0, *(len(stack.threshold) for stack in self.routers)], dtype=np.int32)


@partial(compiled, options=TREES)
def _nodes_of(stack: Router, queries: Queries, is_real: Any) -> Array:
    return lax.map(lambda router: router.apply(queries, is_real), stack).T


def _nodes(forest: Forest, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """(rows, trees) node numbers."""
    has_gaps = bool(np.isnan(X.min()))

    def of_block(block: Array, is_real: np.ndarray) -> np.ndarray:
        def of_stack(stack: Router) -> np.ndarray:
            return np.asarray(_nodes_of(stack, Queries(block, has_gaps), is_real))

        return np.hstack(list(map_in_order(of_stack, forest.routers, n_jobs)))

    return map_query_blocks(of_block, X)


def sorted_targets(forest: Forest, n_jobs: int | None) -> tuple[np.ndarray, ...]:
    """y in ascending order, with each one's weight and its (rows, trees) nodes."""
    if forest.targets is None:
        raise NeedsRowsError("A quantile")
    y, weights, nodes = forest.targets
    if nodes is None:
        assert forest.rows is not None
        nodes = _nodes(forest, forest.rows.X, n_jobs)
    order = np.argsort(y, kind="stable")
    return y[order], weights[order], nodes[order]


def quantiles(forest: Forest, X: np.ndarray, q: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Meinshausen (2006): each tree shares one vote among the training rows in the query's leaf."""
    from scipy import sparse

    y, weights, nodes = sorted_targets(forest, n_jobs)
    sizes = np.repeat([s.threshold.shape[1] for s in forest.routers], np.diff(forest.firsts))
    offsets = np.append(0, np.cumsum(sizes))

    def membership(nodes: np.ndarray, weights: np.ndarray) -> Any:
        starts = np.arange(len(nodes) + 1) * len(sizes)
        entries = np.repeat(weights, len(sizes)), (nodes + offsets[:-1]).ravel(), starts
        return sparse.csr_array(entries, shape=(len(nodes), offsets[-1]))

    votes = membership(nodes, weights).T.tocsr()
    n_rows = np.diff(votes.indptr)
    votes.data /= np.repeat(votes.sum(axis=1), n_rows)
    asked = membership(_nodes(forest, X, n_jobs), np.ones(len(X)))
    step = max(_WEIGHTS_PER_BLOCK // int(min((asked @ n_rows).max() + 1, len(y))), 1)
    parts = [_weighted(asked[i : i + step] @ votes, q) for i in range(0, len(X), step)]
    return y[np.concatenate(parts)]


def _weighted(weights: Any, q: np.ndarray) -> np.ndarray:
    """Per row of a sparse matrix, the first columns at which its running sum reaches shares q."""
    if not np.diff(weights.indptr).all():
        raise ValueError("A row stopped at a gap in every tree. Refit with missing='majority'.")
    weights.sort_indices()
    running = np.append(0, np.cumsum(weights.data))
    first, end = weights.indptr[:-1, None], weights.indptr[1:, None]
    wanted = running[first] + (q - 1e-9) * (running[end] - running[first])
    return weights.indices[np.clip(np.searchsorted(running, wanted) - 1, first, end - 1)]


# Optimised at any size, so that a loaded forest, whose tables are shorter, gives the same bits.
@partial(compiled, options=TREES, brief=0)
def _error_rises(
    stack: Router, unseen: Any, donors: Any, queries: Queries, y: Any, weights: Any
) -> Array:
    """(trees, columns) rises in the mean squared error of each tree's `unseen` rows."""

    def of_tree(member: tuple[Router, Array, Array]) -> Array:
        router, unseen, donors = member

        def error(X: Array) -> Array:
            predicted = router.predict(Queries(X, queries.has_gaps), unseen)
            return jnp.sum(jnp.where(unseen, weights * (y - predicted) ** 2, 0))

        def with_shuffled(X: Array, column: Array) -> tuple[Array, Array]:
            # The column past the last leaves X as it is. Putting values back spares a copy of X.
            values = X.at[:, column].get(mode="clip")
            X = X.at[:, column].set(take(values, donors), mode="drop")
            found = error(X)
            return X.at[:, column].set(values, mode="drop"), found

        errors = lax.scan(with_shuffled, queries.X, arange(queries.X.shape[1] + 1))[1]
        return (errors[:-1] - errors[-1]) / jnp.sum(weights * unseen)

    return lax.map(of_tree, (stack, unseen, donors))


def permutation_importance(forest: Forest, n_jobs: int | None) -> np.ndarray:
    """Breiman (2001): the mean rise in a tree's out-of-bag error when a column is shuffled."""
    if forest.rows is None or forest.targets is None:
        raise NeedsRowsError("Permutation importance")
    X, out_of_bag, shuffles = forest.rows
    size = training_size(len(X))
    queries = Queries(padded(X, size), bool(np.isnan(X.min())))
    y, weights = padded(forest.targets.y, size), padded(forest.targets.weights, size)

    def of_stack(item: tuple[Router, int]) -> np.ndarray:
        stack, first = item
        bits = out_of_bag[first : first + len(stack.threshold)]
        unseen = np.unpackbits(bits, axis=1, count=size).view(bool)
        donors = np.stack([shuffles.donors(first + k, rows) for k, rows in enumerate(unseen)])
        return np.asarray(_error_rises(stack, unseen, donors, queries, y, weights))

    stacks = list(zip(forest.routers, forest.firsts.tolist(), strict=False))
    rises = np.concatenate(list(map_in_order(of_stack, stacks, n_jobs)))
    if np.isnan(rises).all():
        raise ValueError("No row was ever out of bag. Fit more trees, or to more rows.")
    return np.nanmean(rises, axis=0)
