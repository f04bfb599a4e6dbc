"""The smoother at its own rows."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import arange
from jaxreg.kernel.local import Local, Smoother
from jaxreg.kernel.table import Table

# `local.evaluate`, or a stand-in that spreads the queries over threads.
Evaluate = Callable[..., Local]


def at_rows(
    smoother: Smoother, run: Evaluate, leave_out: Any, with_variance: bool = False
) -> Local:
    """In tile order, and NaN for rows of weight 0."""
    return run(smoother, *_own_rows(smoother.table, leave_out), with_variance=with_variance)


@compiled
def _own_rows(table: Table, leave_out: Any) -> tuple[Array, Array]:
    place = arange(len(table.y))
    queries = jnp.where((place < table.n_rows)[:, None], table.rows, jnp.nan)
    return queries, jnp.where(leave_out, place, -1)


def residuals(table: Table, fitted: Array) -> Array:
    """0 for rows of weight 0."""
    return jnp.where(table.weights > 0, table.y - (fitted - table.level), 0)


@compiled
def in_data_order(table: Table, values: Array) -> Array:
    n_rows = len(table.order)
    return jnp.zeros(n_rows, values.dtype).at[table.order].set(values[:n_rows], unique_indices=True)
