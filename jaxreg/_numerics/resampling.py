"""What every cross-validation needs: checked fold numbers, and the rules that pick a model."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._numerics.inputs import is_traced


def fold_numbers(folds: Any, n_rows: int, n_folds: int | None) -> tuple[Array, int]:
    """Fold numbers from 0, and how many there are. Concrete folds may have any labels."""
    if np.shape(folds) != (n_rows,):
        raise ValueError(
            f"folds has shape {np.shape(folds)}. Give a fold number to each of {n_rows} rows."
        )
    if not is_traced(folds):
        folds, n_folds = _numbered(folds, "folds")
    if n_folds is None:
        raise ValueError("folds is traced, so its values are unknown. Pass n_folds as well.")
    if n_folds < 2:
        raise ValueError("Cross-validation needs at least two folds.")
    return jnp.asarray(folds, jnp.int32), n_folds


def group_numbers(groups: Any, n_rows: int) -> tuple[Any, int]:
    """Numbers from 0 for one label per row, and how many there are, or under `jit` may be."""
    if np.shape(groups) != (n_rows,):
        raise ValueError(
            f"groups has shape {np.shape(groups)}. Give one label to each of {n_rows} rows."
        )
    if is_traced(groups):
        return jnp.unique(groups, return_inverse=True, size=n_rows)[1].astype(jnp.int32), n_rows
    return _numbered(groups, "groups")


def _numbered(labels: Any, name: str) -> tuple[np.ndarray, int]:
    values = np.asarray(labels)
    if np.ma.is_masked(labels) or (values != values).any():  # NaN and NaT differ from themselves.
        raise ValueError(f"{name} has gaps. Give every row a label.")
    distinct, numbers = np.unique(values, return_inverse=True)
    return numbers.astype(np.int32), len(distinct)


def select_simplest(error: Any, standard_error: Any, rule: str) -> Any:
    """Among models in order of complexity, the best, or with "1se" the first about as good."""
    best = error.argmin()
    return best if rule == "min" else (error <= error[best] + standard_error[best]).argmax()
