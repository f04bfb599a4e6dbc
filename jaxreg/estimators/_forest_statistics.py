"""What bagged trees can tell besides their mean: quantiles, and permutation importance."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxreg._numerics.compiling import TREES, compiled
from jaxreg._numerics.indexing import arange, running_count, take, true_positions
from jaxreg.ensemble import bootstrap
from jaxreg.estimators._kept_rows import KeptMatrix
from jaxreg.estimators._runtime import map_query_blocks, padded, training_size
from jaxreg.estimators._threads import map_in_order
from jaxreg.tree.routing import Queries, Router

_WEIGHTS_PER_BLOCK = 1 << 23


class Forest(NamedTuple):
    routers: list[Router]  # each a stack of trees
    X: KeptMatrix
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    seed: Any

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


def quantiles(forest: Forest, X: np.ndarray, q: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Meinshausen (2006): each tree shares one vote among the training rows in the query's leaf."""
    order = np.argsort(forest.y, kind="stable")
    order = order[forest.weights[order] > 0]
    sizes = np.repeat([s.threshold.shape[1] for s in forest.routers], np.diff(forest.firsts))
    offsets = np.append(0, np.cumsum(sizes))

    def membership(nodes: np.ndarray, weights: np.ndarray) -> Any:
        starts = np.arange(len(nodes) + 1) * len(sizes)
        entries = np.repeat(weights, len(sizes)), (nodes + offsets[:-1]).ravel(), starts
        return sparse.csr_array(entries, shape=(len(nodes), offsets[-1]))

    votes = membership(
        _nodes(forest, forest.X.values, n_jobs)[order], forest.weights[order]
    ).T.tocsr()
    n_rows = np.diff(votes.indptr)
    votes.data /= np.repeat(votes.sum(axis=1), n_rows)
    asked = membership(_nodes(forest, X, n_jobs), np.ones(len(X)))
    step = max(_WEIGHTS_PER_BLOCK // int(min((asked @ n_rows).max() + 1, len(order))), 1)
    parts = [_weighted(asked[i : i + step] @ votes, q) for i in range(0, len(X), step)]
    return forest.y[order][np.concatenate(parts)]


def _weighted(weights: Any, q: np.ndarray) -> np.ndarray:
    """Per row of a sparse matrix, the first columns at which its running sum reaches shares q."""
    if not np.diff(weights.indptr).all():
        raise ValueError("A row stopped at a gap in every tree. Refit with missing='majority'.")
    weights.sort_indices()
    running = np.append(0, np.cumsum(weights.data))
    first, end = weights.indptr[:-1, None], weights.indptr[1:, None]
    wanted = running[first] + (q - 1e-9) * (running[end] - running[first])
    return weights.indices[np.clip(np.searchsorted(running, wanted) - 1, first, end - 1)]


@partial(compiled, options=TREES)
def _error_rises(stack: Router, first: Any, queries: Queries, sample: tuple[Any, ...]) -> Array:
    y, weights, groups, seed = sample
    keys = bootstrap.member_keys(jax.random.key(seed), first + arange(len(stack.threshold)))

    def of_tree(member: tuple[Router, Array]) -> Array:
        router, key = member
        rows = bootstrap.Population(weights, groups, bootstrap.draw_rates(weights))
        unseen = bootstrap.member_sample(key, rows)[0].unseen & (weights > 0)
        shuffled = jax.random.permutation(jax.random.fold_in(key, 2), arange(len(y)))
        donors = take(
            take(shuffled, true_positions(take(unseen, shuffled))[0]), running_count(unseen)
        )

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

    return lax.map(of_tree, (stack, keys))


def permutation_importance(forest: Forest, n_jobs: int | None) -> np.ndarray:
    X, size = forest.X.values, training_size(len(forest.y))
    queries = Queries(padded(X, size), bool(np.isnan(X.min())))
    sample = padded(forest.y, size), padded(forest.weights, size), forest.groups, forest.seed

    def of_stack(item: tuple[Router, Any]) -> np.ndarray:
        return np.asarray(_error_rises(*item, queries, sample))

    stacks = zip(forest.routers, forest.firsts, strict=False)
    rises = np.concatenate(list(map_in_order(of_stack, stacks, n_jobs)))
    if np.isnan(rises).all():
        raise ValueError("No row was ever out of bag. Fit more trees, or to more rows.")
    return np.nanmean(rises, axis=0)
