"""What the bagging estimators share: their samples, and their out-of-bag measures."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from jaxreg._numerics.compiling import compiled
from jaxreg._numerics.host_memory import aligned_copy
from jaxreg._numerics.resampling import group_numbers
from jaxreg.ensemble import bagging
from jaxreg.estimators._runtime import padded, training_size


def draw_seed(random_state: Any) -> np.int64:
    return np.int64(check_random_state(random_state).randint(2**31 - 1))


def padded_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    if np.any(pd.isna(groups)):
        raise ValueError("groups has gaps. Give every row a label.")
    return aligned_copy(group_numbers(groups, n_rows)[0], training_size(n_rows))


@compiled
def sample_counts(seed: Any, number: Any, weights: Any, groups: Any) -> jax.Array:
    key = bagging.member_keys(jax.random.key(seed), number[None])[0]
    return bagging.member_sample(key, weights, groups)[0]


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
        model.oob_prediction_ = np.array(self._so_far.prediction)[: self._n_rows]
        model.oob_curve_ = np.concatenate(self._curve)
        model.oob_rmse_ = float(model.oob_curve_[-1])
