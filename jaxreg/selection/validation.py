"""Cross-validate any fit."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._numerics.compiling import run_once
from jaxreg._numerics.indexing import arange
from jaxreg._numerics.inputs import as_model_data
from jaxreg._numerics.records import Record
from jaxreg._numerics.resampling import fold_numbers
from jaxreg._numerics.status import Status, data_status, first_failure, flag


class CrossValidation(Record):
    """Each row's prediction by the fit that left its fold out, and their weighted error."""

    predictions: Array
    mse: Array
    mse_se: Array  # the standard error of `mse`, taking the rows' errors as independent
    status: Array


def cross_validate(
    fit: Callable[..., Any],
    X: Any,
    y: Any,
    folds: Any,
    *,
    weights: Any = None,
    n_folds: int | None = None,
) -> CrossValidation:
    """Call `fit(X, y, weights=...)` once per fold, with that fold's weights set to 0.

    `folds` holds a fold number per row. If it is traced, pass `n_folds` too.
    """
    X, y, weights = as_model_data(X, y, weights)
    folds, n_folds = fold_numbers(folds, len(y), n_folds)

    def add_fold(predictions: Array, number: Array) -> tuple[Array, Array]:
        model = fit(X, y, weights=jnp.where(folds == number, 0, weights))
        predicted = model.predict(X).astype(y.dtype)
        return jnp.where(folds == number, predicted, predictions), model.status

    predictions, statuses = run_once(
        lambda: lax.scan(add_fold, jnp.full_like(y, jnp.nan), arange(n_folds))
    )
    uncovered = flag(jnp.any((folds < 0) | (folds >= n_folds)), Status.INVALID_FOLDS)
    status = first_failure(data_status(y, weights), uncovered, statuses)
    return CrossValidation(predictions, *squared_error(predictions, y, weights), status)


def squared_error(predictions: Any, y: Any, weights: Any) -> tuple[Array, Array]:
    """The weighted mean squared error and its standard error."""
    share = weights / weights.sum()
    loss = jnp.where(weights > 0, y - predictions, 0) ** 2
    mse = jnp.sum(share * loss)
    n_rows = jnp.sum(weights > 0)
    variance = jnp.sum((share * (loss - mse)) ** 2) * n_rows / jnp.maximum(n_rows - 1, 1)
    return mse, jnp.sqrt(lax.stop_gradient(variance))
