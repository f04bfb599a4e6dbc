"""Kernel sums where the rows are. A split table is its shards' tables, laid end to end."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, mesh_of, on_shards
from jaxreg.kernel import table as tables
from jaxreg.kernel.local import Local, Smoother, evaluate
from jaxreg.kernel.table import Table, spatial_order

_COMMON: dict[str, Any] = {
    "level": WHOLE,
    "top_weight": WHOLE,
    "idle": WHOLE,
    "peers": Peers(False),
}
_PLACEMENT = Table(**{name: _COMMON.get(name, SPLIT) for name in Table.__dataclass_fields__})


def is_split(table: Table) -> bool:
    return table.n_rows.ndim == 1


@partial(compiled, static="degree")
def build(X: Array, y: Array, weights: Array, degree: int) -> Table:
    def of_shard(X: Array, y: Array, weights: Array) -> Table:
        table = tables.build(X, y, weights, degree, is_shard=True)
        return replace(table, n_rows=table.n_rows[None], peers=Peers(False))

    return on_shards(of_shard, mesh_of(X), SPLIT, _PLACEMENT)(X, y, weights)


@compiled
def joined(smoother: Smoother) -> Smoother:
    """With all rows in one table, for work in which every row is a query too."""
    table = smoother.table
    order = table.order.reshape(len(table.n_rows), -1)

    def in_data_order(values: Array) -> Array:
        parts = values.reshape(len(order), -1, *values.shape[1:])[:, : order.shape[1]]
        placed = jax.vmap(lambda part, order: jnp.zeros_like(part).at[order].set(part))(
            parts, order
        )
        return placed.reshape(-1, *values.shape[1:])

    data = table.rows, table.y + table.level, table.weights * table.top_weight
    X, y, weights = map(in_data_order, data)
    whole = tables.build(X, y, weights, smoother.degree)
    return replace(smoother, table=replace(whole, level=whole.level + 0 * table.level))


@partial(compiled, static="with_variance", options=ONE_CORE)
def in_any_order(smoother: Smoother, X: Array, with_variance: bool) -> Local:
    """`local.evaluate` on a split table, on split queries, or on neither."""

    def of_queries(smoother: Smoother, X: Array) -> Local:
        order = spatial_order(lax.stop_gradient(X), jnp.isfinite(X).all(axis=1))
        found = evaluate(smoother, X[order], None, with_variance)
        return jax.tree.map(
            lambda a: jnp.zeros_like(a).at[order].set(a, unique_indices=True), found
        )

    def of_rows(table: Table, rest: Any, X: Array) -> Local:
        table = replace(table, n_rows=table.n_rows[0], peers=Peers(True))
        return of_queries(replace(rest, table=table), X)

    table = smoother.table
    mesh = mesh_of(table.y) if is_split(table) else None
    if mesh is not None and mesh.size == len(table.n_rows):
        run = on_shards(of_rows, mesh, (_PLACEMENT, WHOLE, WHOLE), WHOLE)
        return run(table, replace(smoother, table=None), X)  # type: ignore[arg-type]
    smoother = joined(smoother) if is_split(table) else smoother
    return on_shards(of_queries, mesh_of(X), (WHOLE, SPLIT), SPLIT)(smoother, X)
