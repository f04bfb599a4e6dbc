"""Average a fit over bootstrap samples, and score each row by the members that never saw it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxreg._numerics.compiling import ONE_CORE, compiled, materialize
from jaxreg._numerics.indexing import add_at, arange, take, true_positions
from jaxreg._numerics.inputs import as_model_input, as_target
from jaxreg._numerics.precision import root_mean_square
from jaxreg._numerics.records import Record
from jaxreg._numerics.resampling import group_numbers
from jaxreg._numerics.sharding import SPLIT, WHOLE, Peers, mesh_of, on_shards
from jaxreg._numerics.status import data_status, first_failure


class OutOfBag(NamedTuple):
    """Per row: the sum and the number of predictions by members that did not see it."""

    total: Any
    count: Any

    @property
    @compiled
    def prediction(self) -> Array:
        return jnp.where(self.count > 0, self.total / jnp.maximum(self.count, 1), jnp.nan)


class Bagged(Record):
    """Members stacked along their first axis, with their out-of-bag measures.

    `oob_prediction` is NaN for a row that every member saw; such rows are left out of the error.
    `oob_curve[k]` is the out-of-bag RMSE of the first k + 1 members.
    """

    models: Any
    oob_prediction: Array
    oob_curve: Array
    status: Array

    @property
    def oob_rmse(self) -> Array:
        return self.oob_curve[..., -1]

    def predict(self, X: Any) -> Array:
        return sum_of_predictions(self.models, as_model_input(X)) / len(self.oob_curve)

    def interval(self, X: Any, level: Any = 0.95) -> Array:
        """(rows, 2) bootstrap percentile limits for the mean."""
        each = lax.map(lambda model: model.predict(as_model_input(X)), self.models)
        return jnp.quantile(each, jnp.array([1 - level, 1 + level], each.dtype) / 2, axis=0).T


def bag(
    key: Array,
    fit: Callable[..., Any],
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    n_models: int = 100,
    groups: Any = None,
    devices: Any = None,
) -> Bagged:
    """Call `fit(X, y, weights=...)` on `n_models` bootstrap samples and average the results.

    A sample is a weight vector: each row's weight times the number of times it was drawn. A fit
    with a `key` argument gets one of its own. For trees, pass `tree.fit_unpruned` and
    `tree.bin(X)`, so that all members share one set of bins. With `groups`, one label per row,
    whole groups are drawn. With `devices`, each fits its share of the members.
    """
    if not isinstance(n_models, int | np.integer) or n_models < 1:
        raise ValueError(f"n_models={n_models!r} is invalid. Give a positive integer.")
    X = as_model_input(X)
    y, weights = as_target(y, weights, X.shape[0])
    groups = None if groups is None else group_numbers(groups, len(y))[0]
    mesh = None if devices is None else Mesh(np.ravel(devices), ("models",))
    keys = member_keys(key, arange(n_models + (0 if mesh is None else -n_models % mesh.size)))
    each = PartitionSpec("models")
    run = on_shards(lambda keys, data: fit_members(keys, fit, *data), mesh, (each, WHOLE), each)
    members = (run if mesh is None else jax.jit(run))(keys, (X, y, weights, groups))
    models, predictions, unseen = jax.tree.map(lambda stacked: stacked[:n_models], members)
    out_of_bag, curve = add_members(no_members(len(y), y.dtype), predictions, unseen, y, weights)
    return Bagged(
        models, out_of_bag.prediction, curve, first_failure(data_status(y, weights), models.status)
    )


def member_keys(key: Array, numbers: Array) -> Array:
    """A member's key depends on its number alone, so members can be fitted in any groups."""
    return jax.vmap(lambda number: jax.random.fold_in(key, number))(numbers)


def bootstrap_counts(key: Array, weights: Array) -> Array:
    """How often each row is drawn, in as many draws as there are rows of positive weight."""
    peers = Peers.over(mesh := mesh_of(weights))

    def of_shard(key: Array, weights: Array) -> Array:
        """Every shard makes all draws, and counts those that fall on its rows."""
        rows, n_own = true_positions(weights > 0)
        n_used, n_draws = peers.sum(n_own), len(rows) * peers.size
        # The remainder's bias is below rows / 2^32, at half the cost of `randint`.
        bits = jax.random.bits(key, (n_draws,), jnp.uint32)
        draws = materialize(
            lax.rem(bits, jnp.maximum(n_used, 1).astype(jnp.uint32)).astype(jnp.int32)
        )
        counts = arange(n_draws) < n_used
        if peers.exist:
            draws -= peers.sum_before(n_own)
            counts &= (draws >= 0) & (draws < n_own)
            draws *= counts
        return add_at(jnp.zeros_like(rows), take(rows, draws), counts.astype(jnp.int32))

    return on_shards(of_shard, mesh, (WHOLE, SPLIT), SPLIT)(key, weights)


def member_sample(key: Array, weights: Array, groups: Any) -> tuple[Array, Array]:
    """How often a member draws each row, and the key for its fit."""
    sample_key, fit_key = jax.random.split(key)
    if groups is None:
        return bootstrap_counts(sample_key, weights), fit_key
    of_groups = bootstrap_counts(sample_key, add_at(jnp.zeros_like(weights), groups, weights))
    return take(of_groups, groups) * (weights > 0), fit_key


def most_distinct_rows(n_rows: int) -> int:
    """A bound that a bootstrap sample passes with probability below 1e-13 (McDiarmid)."""
    return min(n_rows, int((1 - np.exp(-1)) * n_rows + 4 * np.sqrt(n_rows)) + 1)


def fit_members(
    keys: Array, fit: Callable[..., Any], X: Any, y: Array, weights: Array, groups: Any
) -> tuple[Any, Array, Array]:
    """One member per key, its predictions, and the rows it did not see, for which they hold."""

    def fit_member(key: Array) -> tuple[Any, Array, Array]:
        counts, fit_key = member_sample(key, weights, groups)
        model = fit(X, y, weights=counts * weights, **_if_accepted(fit, key=fit_key))
        unseen = counts == 0
        return model, model.predict(X, **_if_accepted(model.predict, where=unseen)), unseen

    return lax.map(fit_member, keys)


def _if_accepted(function: Callable[..., Any], **arguments: Any) -> dict[str, Any]:
    accepted = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in accepted}


def no_members(n_rows: int, dtype: Any) -> OutOfBag:
    return OutOfBag(np.zeros(n_rows, dtype), np.zeros(n_rows, np.int32))


@partial(compiled, options=ONE_CORE)
def add_members(
    so_far: OutOfBag, predictions: Array, unseen: Array, y: Array, weights: Array
) -> tuple[OutOfBag, Array]:
    """Take in members one by one, and return the weighted out-of-bag RMSE after each."""

    def add(so_far: OutOfBag, member: tuple[Array, Array]) -> tuple[OutOfBag, Array]:
        prediction, unseen = member
        total = so_far.total + jnp.where(unseen, prediction, 0).astype(y.dtype)
        count = so_far.count + unseen
        error = y - total / jnp.maximum(count, 1)
        return OutOfBag(total, count), root_mean_square(error, weights * (count > 0))

    return lax.scan(add, so_far, (predictions, unseen))


@compiled
def sum_of_predictions(models: Any, X: Any, **options: Any) -> Array:
    def add(total: Array, model: Any) -> tuple[Array, None]:
        return total + model.predict(X, **options), None

    like = jax.eval_shape(lambda: jax.tree.map(lambda a: a[0], models).predict(X))
    return lax.scan(add, jnp.zeros(like.shape, like.dtype), models)[0]
