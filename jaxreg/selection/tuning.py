"""Minimise cross-validated error by gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.indexing import either
from jaxreg._numerics.inputs import as_model_data
from jaxreg._numerics.loops import repeat
from jaxreg._numerics.records import Record
from jaxreg._numerics.resampling import fold_numbers
from jaxreg._numerics.status import Status, first_failure, flag
from jaxreg.selection.validation import cross_validate


class Tuned(Record):
    """The best settings that were met. They carry no gradient.

    A failed fit or a missing gradient ends the search, and `status` says which.
    """

    settings: Any
    mse: Array
    history: Array  # the error at each step, and NaN after the search has ended
    status: Array


class _State(NamedTuple):
    settings: Any
    memory: Any  # the optimiser's
    n_steps: Array
    found: Tuned


def tune(
    fit: Callable[..., Any],
    settings: Any,
    X: Any,
    y: Any,
    folds: Any,
    *,
    weights: Any = None,
    n_folds: int | None = None,
    optimizer: Any = None,
    n_steps: int = 100,
) -> Tuned:
    """Cross-validate `fit(settings, X, y, weights=...)`, and move the pytree `settings` downhill.

    Settings are unconstrained, so give the logarithm of one that must stay positive. The
    `optimizer`, by default `optax.adam(0.1)`, minimises the logarithm of the error, which makes its
    steps independent of the units of y.
    """
    import optax

    if not isinstance(n_steps, int) or n_steps < 1:
        raise ValueError(f"n_steps={n_steps!r} is invalid. Give a positive integer.")
    X, y, weights = as_model_data(X, y, weights)
    folds, n_folds = fold_numbers(folds, len(y), n_folds)
    optimizer = optax.with_extra_args_support(optax.adam(0.1) if optimizer is None else optimizer)
    settings = jax.tree.map(lambda value: jnp.asarray(value, y.dtype), settings)
    settings, data = jax.lax.stop_gradient((settings, (X, y, weights)))

    @compiled
    def step(data: tuple[Any, ...], state: _State) -> _State:
        X, y, weights = data

        def log_error(settings: Any) -> tuple[Array, Array]:
            scored = cross_validate(
                partial(fit, settings), X, y, folds, weights=weights, n_folds=n_folds
            )
            return jnp.log(scored.mse), scored.status

        (value, status), slopes = jax.value_and_grad(log_error, has_aux=True)(state.settings)
        updates, memory = optimizer.update(
            slopes,
            state.memory,
            state.settings,
            value=value,
            grad=slopes,
            value_fn=lambda settings: log_error(settings)[0],
        )
        has_slope = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(slopes)))
        mse, found = jnp.exp(value), state.found
        is_best = (status == Status.OK) & ~(mse >= found.mse)
        best, least = either(is_best, (state.settings, mse), (found.settings, found.mse))
        status = first_failure(status, flag(~has_slope & (mse > 0), Status.NO_GRADIENT))
        found = Tuned(best, least, found.history.at[state.n_steps].set(mse), status)
        return _State(
            optax.apply_updates(state.settings, updates), memory, state.n_steps + 1, found
        )

    def goes_on(state: _State) -> Array:
        return (
            (state.n_steps < n_steps) & (state.found.status == Status.OK) & (state.found.mse != 0)
        )

    history = jnp.full(n_steps, jnp.nan, y.dtype)
    memory = jax.tree.map(lambda a: jnp.asarray(a, a.dtype), optimizer.init(settings))
    start = _State(
        settings, memory, jnp.int32(0), Tuned(settings, history[0], history, jnp.int32(0))
    )
    return repeat(goes_on, partial(step, data), start, (data, folds)).found
