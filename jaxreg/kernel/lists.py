"""Fit each query to a list of its nearest rows, which a k-d tree on the host supplies.

A window of few neighbours is far smaller than a tile, so tiles would weigh mostly rows outside it.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.indexing import arange, round_up, take
from jaxreg.kernel import alone, stages
from jaxreg.kernel.distances import Manhattan, Norm
from jaxreg.kernel.kernels import Compact
from jaxreg.kernel.local import N_RESULTS, Block, Smoother
from jaxreg.kernel.table import Tile

_MOST_NEIGHBOURS, _QUERIES_PER_STEP = 126, 32


def can_list(smoother: Smoother) -> bool:
    """Whether lists serve a smoother on the host. A short table is as quick without them."""
    window, table = smoother.window, smoother.table
    return (
        window.n_neighbors is not None
        and not table.is_short
        and isinstance(smoother.kernel, Compact)
        and isinstance(window.metric, Norm)
        and bool(np.isfinite(np.asarray(table.level)))
        and int(window.n_neighbors) <= _MOST_NEIGHBOURS
    )


class Lists:
    """It serves every smoother with the same rows and window."""

    def __init__(self, smoother: Smoother) -> None:
        from scipy.spatial import KDTree

        table, window = smoother.table, smoother.window
        rows = np.asarray(table.X).transpose(0, 2, 1).reshape(-1, table.X.shape[1])
        rows = rows[: int(table.n_rows)].astype(float)
        self._centre, self._stretch = rows[len(rows) // 2], np.asarray(window.stretch)
        self._tree = KDTree(self._placed(rows), 16, compact_nodes=False, balanced_tree=False)
        self._power = 1 if isinstance(window.metric, Manhattan) else 2
        self._n_neighbors = int(window.n_neighbors)

    def _placed(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (points - self._centre) * self._stretch

    def evaluate(self, smoother: Smoother, queries: Block, with_variance: bool) -> np.ndarray:
        """As `stages.in_stages`, which takes the queries that their lists do not settle."""
        points = self._placed(np.asarray(queries.pulled_in).T)
        n, is_near = len(points), np.isfinite(points).all(axis=1)
        # One more shows that no other row is tied, and each row that is left out takes another.
        length = self._n_neighbors + 1 + min(int(queries.own.n_copies.max()), _MOST_NEIGHBOURS)
        width = round_up(max(self._n_neighbors + 2, length, 16), 2)
        listed = np.full((width, n), self._tree.n, np.int32)
        listed[:length, is_near] = self._tree.query(points[is_near], length, p=self._power)[1].T
        filled = stages.filled_up((queries, listed), stages.slab_size(smoother))
        found = _from_lists(smoother, *filled, np.int32(n), with_variance=with_variance)
        found = stages.read(found, n)
        if len(rest := np.flatnonzero(found[-1] == 0)):
            others = jax.tree.map(lambda a: a[..., rest], queries)
            found[:-1, rest] = stages.in_stages(smoother, others, with_variance)
        return found[:-1]


@partial(stages.stage, static="with_variance")
def _from_lists(
    smoother: Smoother, queries: Block, listed: Array, count: Array, with_variance: bool
) -> Array:
    """The `packed` results, and below them whether each list held its query's whole window.

    The (places, queries) lists ascend in distance, and are filled up with the number of rows.
    """
    table, window, size = smoother.table, smoother.window, smoother.table.X.shape[2]

    def of_block(item: tuple[Block, Array]) -> Array:
        block, place = item[0], item[1].T
        is_row, position = place < table.n_rows, arange(place.shape[1])
        n_listed, place = is_row.sum(axis=1, dtype=jnp.int32), jnp.where(is_row, place, 0)
        X = take(table.X, (place // size, slice(None), place % size)).transpose(2, 0, 1)
        values = (take(a.ravel(), place) * is_row for a in table.tiles[1:6])
        rows = Tile(X, *values, place)  # type: ignore[call-arg]
        squares = jax.vmap(window.squares, 1)(X, block.pulled_in[..., None])[..., 0]
        k = jnp.minimum(window.n_neighbors + block.own.n_copies, n_listed)
        radii = window.reaching(jnp.where(position < k[:, None], squares, 0).max(axis=1))
        block = block._replace(squared_radius=radii)
        found, weights = alone.fit_to_rows(smoother, block, rows, squares, with_variance)
        # The last row shows that the window has ended, if the list has another that counts.
        has_ended = jnp.any((position == n_listed[:, None] - 1) & (weights == 0), axis=1)
        has_ended &= jnp.any((rows.weight > 0) & (rows.label != block.own.label[:, None]), axis=1)
        is_complete = (n_listed == table.n_rows) | (has_ended & (n_listed > k))
        return jnp.concatenate([found, is_complete[None]], dtype=found.dtype)

    n_results = N_RESULTS + len(queries.points) + 1
    return stages.by_blocks(of_block, (queries, listed), count, _QUERIES_PER_STEP, n_results)
