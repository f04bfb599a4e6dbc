"""Turn an estimator's `cv` into pairs of training and test rows."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from jaxreg.estimators._base import check_integer
from jaxreg.estimators._dealing import shuffled_folds

Split = tuple[np.ndarray, np.ndarray]


def make_splits(
    cv: Any, random_state: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray, groups: Any
) -> list[Split]:
    """A number of folds shuffles the rows of positive weight, since sorted files are common.

    It keeps groups whole, and is lowered to the number of rows or groups if that is smaller.
    """
    used = weights > 0
    if isinstance(cv, Integral):
        rows = np.flatnonzero(used)
        n_folds = check_integer("cv", cv, 2)
        if len(rows) == 1:
            return [(rows, rows)]
        units = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
        n_units = units.max() + 1
        if n_units == 1:
            raise ValueError(
                "All rows are in one group, so none can be held out. Give two or more."
            )
        n_folds = min(n_folds, n_units)
        folds = shuffled_folds(n_units, n_folds, check_random_state(random_state))[units]
        return [(rows[folds != k], rows[folds == k]) for k in range(n_folds)]
    from sklearn.model_selection import check_cv

    every_row = np.arange(len(used))
    splits = [(every_row[a], every_row[b]) for a, b in check_cv(cv).split(X, y, groups)]
    splits = [(train, test) for train, test in splits if used[test].any()]
    if not splits or not all(used[train].any() for train, _ in splits):
        raise ValueError("cv must give rows of positive weight to train on and to test on.")
    return splits
