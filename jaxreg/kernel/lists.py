"""Fit each query to a list of its nearest rows, which a k-d tree on the host supplies.

A window of few neighbours is far smaller than a tile, so tiles would weigh mostly rows outside it.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.indexing import arange, round_up, take
from jaxreg._numerics.inputs import is_on_host
from jaxreg.kernel import local
from jaxreg.kernel.distances import Manhattan, Norm
from jaxreg.kernel.kernels import Compact
from jaxreg.kernel.local import Block, Local, Smoother
from jaxreg.kernel.residuals import Evaluate
from jaxreg.kernel.table import Copies, Tile

_MOST_NEIGHBOURS, _QUERIES_PER_STEP = 126, 128


def can_list(smoother: Smoother) -> bool:
    window, table = smoother.window, smoother.table
    return (
        window.n_neighbors is not None
        and isinstance(smoother.kernel, Compact)
        and isinstance(window.metric, Norm)
        and is_on_host(smoother)
        and np.ndim(table.n_rows) == 0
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

    def evaluate(
        self, otherwise: Evaluate, smoother: Smoother, queries: Any, own: Any, with_variance: bool
    ) -> Local:
        """Queries that their lists do not settle go to `otherwise`."""
        points = self._placed(np.asarray(queries))
        is_real = np.isfinite(points).all(axis=1)
        # One more shows that no other row is tied, and each row that is left out takes another.
        n_left_out = min(int(own.n_copies[is_real].max(initial=0)), _MOST_NEIGHBOURS)
        length = self._n_neighbors + 1 + n_left_out
        width = round_up(max(self._n_neighbors + 2, length, 16), 2)
        listed = np.full((len(points), width), self._tree.n, np.int32)
        listed[is_real, :length] = self._tree.query(points[is_real], length, p=self._power)[1]
        found, flags = _from_lists(smoother, queries, own, listed, with_variance=with_variance)
        if not (again := np.asarray(flags)).any():
            return found
        rest = otherwise(smoother, np.where(again[:, None], queries, np.nan), own, with_variance)
        return jax.tree.map(
            lambda a, b: np.where(again, np.asarray(a).T, np.asarray(b).T).T, rest, found
        )


@partial(compiled, static="with_variance", options=ONE_CORE)
def _from_lists(
    smoother: Smoother, queries: Array, own: Any, listed: Array, with_variance: bool
) -> tuple[Local, Array]:
    """Lists ascend in distance, and are filled up with the number of rows."""
    table, window, size = smoother.table, smoother.window, smoother.table.X.shape[2]

    def of_query(item: tuple[Array, Copies, Array]) -> tuple[Array, Array]:
        point, own, place = item[0][:, None], Copies(*(a[None] for a in item[1])), item[2]
        is_row = place < table.n_rows
        n_listed, place = is_row.sum(), jnp.where(is_row, place, 0)
        X = take(table.X, (place // size, slice(None), place % size)).T
        values = (take(a.ravel(), place) * is_row for a in table.tiles[1:6])
        tile = Tile(X, *values, place)  # type: ignore[call-arg]
        squares, k = (
            window.squares(X, point),
            jnp.minimum(window.n_neighbors + own.n_copies, n_listed),
        )
        radius = window.reaching(jnp.where(arange(len(place))[:, None] < k, squares, 0).max(axis=0))
        block = Block(point, local.pull_in(table, window, point), radius, own)
        found, is_sound = local.fit_together(
            smoother, block, with_variance, partial(local.of_tile, tile)
        )
        last_weight = smoother.kernel.of_square(squares[n_listed - 1] * (1 / radius))
        is_complete = (n_listed == table.n_rows) | ((last_weight == 0) & (n_listed > k))
        return found[:, 0], (is_sound & is_complete)[0]

    is_real = jnp.isfinite(queries).all(axis=1)
    items = jnp.where(is_real[:, None], queries, 0), own, listed
    found, is_settled = lax.map(of_query, items, batch_size=min(_QUERIES_PER_STEP, len(queries)))
    return local.as_local(smoother, jnp.where(is_real, found.T, 0), is_real), is_real & ~is_settled
