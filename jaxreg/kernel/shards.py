"""Kernel sums where the rows are. A split table is its shards' tables, laid end to end."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.indexing import pad_rows, round_up, take
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, mesh_of, on_shards
from jaxreg.kernel import alone
from jaxreg.kernel import table as tables
from jaxreg.kernel.evaluation import in_one_program
from jaxreg.kernel.local import Local, Smoother
from jaxreg.kernel.table import Table, spatial_order

_COMMON: dict[str, Any] = {
    "level": WHOLE,
    "top_weight": WHOLE,
    "box": WHOLE,
    "spread": WHOLE,
    "idle": WHOLE,
    "peers": Peers(False),
}
_PLACEMENT = Table(**{name: _COMMON.get(name, SPLIT) for name in Table.__dataclass_fields__})


def is_split(table: Table) -> bool:
    return table.n_rows.ndim == 1


def is_in_place(table: Table) -> bool:
    """Whether each part of a split table has its device, which a loaded one has not."""
    mesh = mesh_of(table.y)
    return is_split(table) and mesh is not None and mesh.size == len(table.n_rows)


def on_parts(function: Callable[..., Any], table: Table, inputs: Any, outputs: Any) -> Any:
    """`partial(function, table)`, which sees a split table one part at a time."""
    if not is_split(table):
        return partial(function, table)

    def of_part(table: Table, *arguments: Any) -> Any:
        return function(replace(table, n_rows=table.n_rows[0], peers=Peers(True)), *arguments)

    return partial(on_shards(of_part, mesh_of(table.y), (_PLACEMENT, *inputs), outputs), table)


def _as_part(table: Table) -> Table:
    if not table.peers.exist:
        return table
    return replace(table, n_rows=table.n_rows[None], peers=Peers(False))


@partial(compiled, static="degree")
def build(X: Array, y: Array, weights: Array, degree: int) -> Table:
    def of_shard(X: Array, y: Array, weights: Array) -> Table:
        return _as_part(tables.build(X, y, weights, degree, is_shard=True))

    return on_shards(of_shard, mesh_of(X), SPLIT, _PLACEMENT)(X, y, weights)


def trusting(table: Table, trust: Array) -> Table:
    """The table with other robustness weights."""
    return (_trusting_parts if is_split(table) else tables.trusting)(table, trust)


@compiled
def _trusting_parts(table: Table, trust: Array) -> Table:
    run = on_parts(lambda *part: _as_part(tables.trusting(*part)), table, [SPLIT], _PLACEMENT)
    return run(trust)


@compiled
def joined(smoother: Smoother) -> Smoother:
    """With all rows in one table, for a split one that has lost its devices."""
    table = smoother.table
    order = table.order.reshape(len(table.n_rows), -1)

    def in_data_order(values: Array) -> Array:
        parts = values.reshape(len(order), -1, *values.shape[1:])
        return jax.vmap(tables.in_data_order)(order, parts).reshape(-1, *values.shape[1:])

    data = table.rows, table.y + table.level, table.weights * table.top_weight, table.trust
    X, y, weights, trust = map(in_data_order, data)
    whole = tables.build(X, y, weights, smoother.degree)
    whole = tables.trusting(whole, pad_rows(take(trust, whole.order), len(whole.y)))
    return replace(smoother, table=replace(whole, level=whole.level + 0 * table.level))


def in_turn(smoother: Smoother, queries: Array, own: Any, with_variance: bool) -> Local:
    """`in_one_program` on a part, at queries of its own. They visit the others in slabs."""
    peers, sizes, n = smoother.table.peers, tiles.for_backend(), len(queries)
    size = max(sizes.kernel_slab // round_up(peers.size), sizes.kernel_queries)
    size = min(size, round_up(n))
    first = jnp.int32(peers.number * size)

    def of_slab(slab: tuple[Array, Any]) -> Local:
        queries, own = peers.joined(slab)
        found = in_one_program(smoother, queries, own, with_variance)
        return jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, size), found)

    queries = pad_rows(queries, size, constant_values=jnp.nan)
    slabs = jax.tree.map(
        lambda a: pad_rows(a, size).reshape(-1, size, *a.shape[1:]), (queries, own)
    )
    # Without the checkpoint, a gradient would keep every slab that has visited.
    found = lax.map(jax.checkpoint(of_slab), slabs)
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:n], found)


@partial(compiled, static="with_variance", options=ONE_CORE, brief=0)
def in_any_order(smoother: Smoother, X: Array, with_variance: bool) -> Local:
    """`in_one_program` on a split table, on split queries, on both or on neither."""

    def of_queries(run: Callable[..., Local], table: Table, rest: Smoother, X: Array) -> Local:
        smoother = replace(rest, table=table)
        if alone.suits_every_query(smoother, len(X)):  # Then no query depends on its neighbours.
            return run(smoother, X, None, with_variance)
        order = spatial_order(lax.stop_gradient(X), jnp.isfinite(X).all(axis=1))
        found = run(smoother, X[order], None, with_variance)
        return jax.tree.map(partial(tables.in_data_order, order), found)

    table, rest = smoother.table, replace(smoother, table=None)  # type: ignore[arg-type]
    if not is_split(table):
        run = on_shards(
            partial(of_queries, in_one_program), mesh_of(X), (WHOLE, WHOLE, SPLIT), SPLIT
        )
        return run(table, rest, X)
    run, placement = (in_one_program, WHOLE) if mesh_of(X) is None else (in_turn, SPLIT)
    return on_parts(partial(of_queries, run), table, (WHOLE, placement), placement)(rest, X)
