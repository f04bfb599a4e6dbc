"""Blend several fits by weights that their out-of-fold predictions earn."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg import linear
from jaxreg._numerics.algebra import dot
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.inputs import as_model_data
from jaxreg._numerics.precision import root_mean_square
from jaxreg._numerics.records import Record
from jaxreg._numerics.sharding import SPLIT, Peers, mesh_of, on_shards
from jaxreg._numerics.status import Status, first_failure
from jaxreg.selection.validation import cross_validate


class Stacked(Record):
    """Fits to all rows, and the weights that blend them."""

    models: tuple[Any, ...]
    weights: Array  # not negative, with a sum of 1
    held_out: Array  # (rows, models) out-of-fold predictions
    status: Array

    def predict(self, X: Any) -> Array:
        return dot(self.weights, jnp.stack([model.predict(X) for model in self.models]))


def stack(
    fits: Sequence[Callable[..., Any]],
    X: Any,
    y: Any,
    folds: Any,
    *,
    weights: Any = None,
    n_folds: int | None = None,
) -> Stacked:
    """Cross-validate each `fit(X, y, weights=...)`, blend them, and refit each to all rows."""
    X, y, weights = as_model_data(X, y, weights)
    scores = [cross_validate(fit, X, y, folds, weights=weights, n_folds=n_folds) for fit in fits]
    held_out = jnp.column_stack([score.predictions for score in scores])
    shares, status = blend(held_out, y, weights)
    models = tuple(fit(X, y, weights=weights) for fit in fits)
    status = first_failure(*(part.status for part in (*scores, *models)), status)
    return Stacked(models, shares, held_out, status)


@compiled
def blend(predictions: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """The shares s >= 0 with sum 1 that minimise sum(w (y - predictions @ s)^2), and a status.

    A sum of 1 keeps the blend independent of an offset in y. With E the models' errors, the
    minimum of |E v|^2 + (1 - sum(v))^2 over v >= 0 is a multiple of s.
    """
    errors = jnp.where(weights[:, None] > 0, y[:, None] - predictions, 0)
    sizes = jax.vmap(root_mean_square, (1, None))(*lax.stop_gradient((errors, weights)))
    unit = jnp.maximum(sizes.min(), jnp.finfo(y.dtype).eps * sizes.max())
    peers = Peers.over(mesh := mesh_of(errors))

    def with_the_sum(errors: Array, shares: Array) -> tuple[Array, ...]:
        """Every shard adds the row of the sum, with its part of that row's weight."""
        X = jnp.vstack([errors, jnp.ones_like(errors[0])])
        return X, jnp.append(0 * shares, 1), jnp.append(shares, 1 / peers.size)

    X, target, shares = on_shards(with_the_sum, mesh, SPLIT, SPLIT)(
        errors / jnp.where(unit > 0, unit, 1), weights / weights.sum()
    )
    found = linear.fit(X, target, weights=shares, bounds=(0, None), intercept=False)
    status = jnp.where(found.status == Status.RANK_DEFICIENT, jnp.int32(Status.OK), found.status)
    return found.coef / found.coef.sum(), status
