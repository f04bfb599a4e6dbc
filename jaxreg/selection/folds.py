"""Assign rows to folds."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.indexing import arange
from jaxreg._numerics.resampling import group_numbers


def kfold(key: Array, n_rows: int, *, n_folds: int = 10, groups: Any = None) -> Array:
    """A random fold number per row, with folds of equal size to within one row.

    With `groups`, one label per row, a group stays whole and folds hold equally many groups.
    """
    unit, n_units = "rows", n_rows
    if groups is not None:
        unit, (groups, n_units) = "groups", group_numbers(groups, n_rows)
    if not 2 <= n_folds <= n_units:
        raise ValueError(f"n_folds={n_folds} is invalid. Give from 2 to the {n_units} {unit}.")
    shuffled = jax.random.permutation(key, arange(n_rows))
    if groups is None:
        return shuffled % n_folds
    # Renaming the groups at random and ranking the names deals them out in random order.
    _, turn = jnp.unique(shuffled[groups], return_inverse=True, size=n_rows)
    return (turn % n_folds).astype(jnp.int32)
