"""What the bagging estimators share: their samples, and their out-of-bag measures."""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.utils import check_random_state

from jaxreg._lazy import is_instance
from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.host_memory import aligned_copy
from jaxreg.ensemble import bagging, bootstrap
from jaxreg.ensemble.bootstrap import Population, Resample
from jaxreg.estimators._numeric_base import NumericRegressor
from jaxreg.estimators._runtime import padded, to_numpy, training_size


def draw_seed(random_state: Any) -> np.int64:
    return np.int64(check_random_state(random_state).randint(2**31 - 1))


def seeded_keys(seed: Any, numbers: jax.Array) -> jax.Array:
    """The members' keys, whatever JAX's default generator is. Draw inside `one_stream`."""
    words = jnp.array([0, seed]).astype(jnp.uint32)
    return bootstrap.member_keys(jax.random.wrap_key_data(words, impl="threefry2x32"), numbers)


def one_stream() -> AbstractContextManager[Any]:
    """Shields this thread's draws from the user's `jax_threefry_partitionable`."""
    return jax.threefry_partitionable(True)


def population(weights: np.ndarray, groups: np.ndarray | None, by_weight: bool) -> Population:
    """The rows to draw from, padded. With `by_weight`, heavy rows are drawn more often."""
    size = training_size(len(weights))
    are_unequal = by_weight and weights.max() > weights.min(where=weights > 0, initial=np.inf)
    weights, groups = padded(weights, size), None if groups is None else aligned_copy(groups, size)
    return Population(weights, groups, bootstrap.draw_rates(weights) if are_unequal else None)


def needs_draws_by_weight(estimator: Any) -> bool:
    """Whether its prediction may rest on so few rows that their weights cancel.

    Of another library's estimators, only the linear ones are known to average many rows.
    """
    if is_instance(estimator, "sklearn.pipeline", "Pipeline"):
        return needs_draws_by_weight(estimator[-1])
    if isinstance(estimator, NumericRegressor):
        return getattr(estimator, "n_neighbors", None) is not None
    return not type(estimator).__module__.startswith(("sklearn.linear_model", "sklearn.dummy"))


def member_sample(seed: np.int64, number: int, rows: Population) -> Resample:
    """One member's counts, the weights for its fit and its out-of-bag rows, all padded."""
    with one_stream():
        return to_numpy(_member_sample(seed, np.int32(number), rows))


@compiled
def _member_sample(seed: Any, number: Any, rows: Population) -> Resample:
    return bootstrap.member_sample(seeded_keys(seed, number[None])[0], rows)[0]


class Tally:
    """Takes in members' predictions, padded, and gives an estimator its attributes."""

    def __init__(self, y: np.ndarray, weights: np.ndarray) -> None:
        self._n_rows = len(y)
        self.y, self.weights = (padded(a, training_size(len(y))) for a in (y, weights))
        self._so_far, self._curve = bagging.no_members(len(self.y), np.float64), list[Any]()

    def add(self, predictions: Any, unseen: Any) -> None:
        self._so_far, errors = bagging.add_members(
            self._so_far, predictions, unseen, self.y, self.weights
        )
        self._curve.append(errors)

    def write_to(self, model: Any) -> None:
        model.oob_prediction_ = to_numpy(self._so_far).prediction[: self._n_rows]
        model.oob_curve_ = np.concatenate(self._curve)
        model.oob_rmse_ = float(model.oob_curve_[-1])
