"""Average a fit over bootstrap samples, and score each row by the members that never saw it."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxreg._numerics import tiles
from jaxreg._numerics.compiling import ONE_CORE, compiled, run_once
from jaxreg._numerics.indexing import arange
from jaxreg._numerics.inputs import as_model_data, as_model_input
from jaxreg._numerics.loops import map_in_batches
from jaxreg._numerics.precision import root_mean_square
from jaxreg._numerics.records import Record
from jaxreg._numerics.resampling import group_numbers
from jaxreg._numerics.segments import running_sums
from jaxreg._numerics.sharding import WHOLE, on_shards
from jaxreg._numerics.status import data_status, first_failure
from jaxreg.ensemble.bootstrap import Population, draw_rates, member_keys, member_sample


class OutOfBag(NamedTuple):
    """Per row: the sum and the number of predictions by members that did not see it."""

    total: Any
    count: Any

    @property
    def prediction(self) -> Any:
        """Their mean, or NaN if there are none. NumPy arrays stay in NumPy."""
        xp = self.total.__array_namespace__()
        count = xp.maximum(self.count, 1).astype(self.total.dtype)
        return xp.where(self.count > 0, self.total / count, xp.nan)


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
    by_weight: bool | None = None,
    devices: Any = None,
) -> Bagged:
    """Call `fit(X, y, weights=...)` on `n_models` bootstrap samples and average the results.

    A sample is a weight vector: each row's weight times the number of times it was drawn. A fit
    with a `key` argument gets one of its own. For trees, pass `tree.fit_unpruned` and
    `tree.bin(X)`, so that all members share one set of bins. With `groups`, one label per row,
    whole groups are drawn. With `devices`, each fits its share of the members.

    A tree or a fit to nearest neighbours can rest on one row, whose weight then cancels. For
    these, rows are drawn in proportion to their weights, and the weights that a member gets are
    lowered to match. `by_weight` says whether to do so for any other fit.
    """
    if not isinstance(n_models, int | np.integer) or n_models < 1:
        raise ValueError(f"n_models={n_models!r} is invalid. Give a positive integer.")
    is_weighted, (X, y, weights) = weights is not None, as_model_data(X, y, weights)
    fit = partial(fit, **_if_accepted(fit, n_fits=n_models))

    @cache
    def member_shapes() -> Any:
        options = _if_accepted(fit, key=key)
        return jax.eval_shape(lambda weights: fit(X, y, weights=weights, **options), weights)

    if is_weighted and by_weight is None:
        by_weight = _follows_single_rows(member_shapes())
    at_once = 1
    if tiles.for_backend().is_parallel and _is_tree(member_shapes()):
        at_once = tiles.trees_at_once(*X.shape)
    rates = draw_rates(weights) if is_weighted and by_weight else None
    groups = None if groups is None else group_numbers(groups, len(y))[0]
    mesh = None if devices is None else Mesh(np.ravel(devices), ("models",))
    keys = member_keys(key, arange(n_models + (0 if mesh is None else -n_models % mesh.size)))
    each = PartitionSpec("models")
    run = on_shards(
        lambda keys, data: fit_members(keys, fit, *data, at_once=at_once), mesh, (each, WHOLE), each
    )
    members = run_once(lambda: run(keys, (X, y, Population(weights, groups, rates))))
    models, predictions, unseen = jax.tree.map(lambda stacked: stacked[:n_models], members)
    out_of_bag, curve = add_members(no_members(len(y), y.dtype), predictions, unseen, y, weights)
    return Bagged(
        models, out_of_bag.prediction, curve, first_failure(data_status(y, weights), models.status)
    )


def _is_tree(model: Any) -> bool:
    from jaxreg.tree.model import Router, Tree  # Bagging any other fit need not import them.

    return isinstance(model, Tree | Router)


def _follows_single_rows(model: Any) -> bool:
    """Whether a prediction can rest on so few rows that their weights cancel."""
    from jaxreg.kernel import KernelFit

    return _is_tree(model) or (isinstance(model, KernelFit) and model.bandwidth is None)


def fit_members(
    keys: Array, fit: Callable[..., Any], X: Any, y: Array, population: Population, *, at_once: int
) -> tuple[Any, Array, Array]:
    """One member per key, its predictions, and the rows it did not see, for which they hold.

    Up to `at_once` members are fitted side by side.
    """

    def fit_member(key: Array) -> tuple[Any, Array, Array]:
        (_, weights, unseen), fit_key = member_sample(key, population)
        model = fit(X, y, weights=weights, **_if_accepted(fit, key=fit_key))
        return model, model.predict(X, **_if_accepted(model.predict, where=unseen)), unseen

    return map_in_batches(fit_member, keys, at_once)


def _if_accepted(function: Callable[..., Any], **arguments: Any) -> dict[str, Any]:
    accepted = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in accepted}


def no_members(n_rows: int, dtype: Any) -> OutOfBag:
    return OutOfBag(np.zeros(n_rows, dtype), np.zeros(n_rows, np.int32))


@partial(compiled, options=ONE_CORE)
def add_members(
    so_far: OutOfBag, predictions: Array, unseen: Array, y: Array, weights: Array
) -> tuple[OutOfBag, Array]:
    """Take in members, and return the weighted out-of-bag RMSE after each."""

    def running(first: Array, each: Array) -> Array:
        terms = jnp.vstack([first, each.astype(first.dtype)])
        return running_sums(terms, jnp.zeros(len(terms), jnp.int32))[1:]

    total = running(so_far.total, jnp.where(unseen, predictions, 0))
    count = running(so_far.count, unseen)
    errors = jax.vmap(root_mean_square)(y - total / jnp.maximum(count, 1), weights * (count > 0))
    return OutOfBag(total[-1], count[-1]), errors


@compiled
def sum_of_predictions(models: Any, X: Any, **options: Any) -> Array:
    if tiles.for_backend().is_parallel and _is_tree(models):
        at_once = tiles.trees_at_once(len(getattr(X, "X", X)), 0)
        return map_in_batches(lambda tree: tree.predict(X, **options), models, at_once).sum(axis=0)

    def add(total: Array, model: Any) -> tuple[Array, None]:
        return total + model.predict(X, **options), None

    like = jax.eval_shape(lambda: jax.tree.map(lambda a: a[0], models).predict(X))
    return lax.scan(add, jnp.zeros(like.shape, like.dtype), models)[0]
