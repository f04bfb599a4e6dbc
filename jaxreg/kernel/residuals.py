"""The smoother at its own rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from jaxreg._numerics.compiling import ONE_CORE, compiled
from jaxreg._numerics.sharding import SPLIT, WHOLE
from jaxreg.kernel import shards
from jaxreg.kernel import table as tables
from jaxreg.kernel.bookkeeping import bookkeeping, namespace
from jaxreg.kernel.local import Local, Smoother
from jaxreg.kernel.table import Copies, Table

# `slabs.evaluate`, or a stand-in that spreads the queries over threads.
Evaluate = Callable[..., Local]


def at_rows(
    smoother: Smoother, run: Evaluate, leave_out: Any, with_variance: bool = False
) -> Local:
    """In tile order, and NaN for rows of weight 0. A row's copies are left out with it."""
    if shards.is_split(smoother.table):
        return _at_split_rows(smoother, leave_out, with_variance)
    return run(smoother, *own_rows(smoother.table, leave_out), with_variance=with_variance)


@partial(compiled, static="with_variance", options=ONE_CORE, brief=0)
def _at_split_rows(smoother: Smoother, leave_out: Any, with_variance: bool) -> Local:
    def of_part(table: Table, rest: Smoother, leave_out: Any) -> Local:
        return at_rows(replace(rest, table=table), shards.in_turn, leave_out, with_variance)

    rest = replace(smoother, table=None)  # type: ignore[arg-type]
    return shards.on_parts(of_part, smoother.table, (WHOLE, WHOLE), SPLIT)(rest, leave_out)


@bookkeeping
def own_rows(table: Table, leave_out: Any) -> tuple[Array, Copies]:
    """The rows as queries, and the copies that each of them leaves out."""
    xp = namespace(table.y)
    place = xp.arange(len(table.y), dtype=np.int32)
    queries = xp.where((place < table.n_rows)[:, None], table.rows, xp.nan)
    label, count = table.copies
    return queries, Copies(xp.where(leave_out, label, -1), xp.where(leave_out, count, 0))


def residuals(table: Table, fitted: Array) -> Array:
    """0 for rows of weight 0."""
    return namespace(fitted).where(table.weights > 0, table.y - (fitted - table.level), 0)


@bookkeeping
def in_data_order(table: Table, values: Array) -> Array:
    def of_part(table: Table, values: Array) -> Array:
        return tables.in_data_order(table.order, values)

    return shards.on_parts(of_part, table, [SPLIT], SPLIT)(values)
