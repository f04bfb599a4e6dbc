"""What each training row does to a prediction or to a validation error."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import as_model_data, as_model_input, as_target, refuse_misaligned
from jaxreg._numerics.records import Record
from jaxreg._numerics.status import Status, data_status, first_failure, flag
from jaxreg.selection.validation import squared_error


class Influence(Record):
    """To first order, leaving out row i turns `value` into `value - effect[i]`."""

    effect: Array
    value: Array
    status: Array


def influence(
    fit: Callable[..., Any], X: Any, y: Any, X_new: Any, y_new: Any = None, *, weights: Any = None
) -> Influence:
    """Each row's weight times the gradient, in that weight, of the mean prediction at `X_new`.

    With `y_new` it is the gradient of the mean squared error, and a positive effect marks a row
    that does harm.
    """
    refuse_misaligned(X_new=X_new, y_new=y_new)
    (X, y, weights), X_new = as_model_data(X, y, weights), as_model_input(X_new)

    def measure(weights: Array, X: Any, y: Array, X_new: Any) -> tuple[Array, Array]:
        model = fit(X, y, weights=weights)
        predicted = model.predict(X_new)
        if y_new is None:
            return predicted.mean(), model.status
        held_out = as_target(y_new, None, len(predicted))
        return squared_error(predicted, *held_out)[0], first_failure(
            model.status, data_status(*held_out)
        )

    @compiled
    def differentiate(weights: Array, *data: Any) -> Influence:
        (value, status), slopes = jax.value_and_grad(measure, has_aux=True)(weights, *data)
        missing = flag(~jnp.isfinite(slopes).all(), Status.NO_GRADIENT)
        return Influence(weights * slopes, value, first_failure(status, missing))

    return differentiate(weights, X, y, X_new)
