"""Turn an estimator's `cv` into pairs of training and test rows."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, check_cv

from jaxreg.estimators._base import check_integer

Split = tuple[np.ndarray, np.ndarray]


def make_splits(
    cv: Any, random_state: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray, groups: Any
) -> list[Split]:
    """A number of folds shuffles the rows of positive weight, since sorted files are common."""
    used = weights > 0
    if isinstance(cv, Integral):
        rows = np.flatnonzero(used)
        n_folds = min(check_integer("cv", cv, 2), len(rows))
        if len(rows) == 1:
            return [(rows, rows)]
        kind = KFold if groups is None else GroupKFold
        labels = None if groups is None else np.asarray(groups)[rows]
        splitter = kind(n_folds, shuffle=True, random_state=random_state)
        return [(rows[a], rows[b]) for a, b in splitter.split(rows, groups=labels)]
    every_row = np.arange(len(used))
    splits = [(every_row[a], every_row[b]) for a, b in check_cv(cv).split(X, y, groups)]
    splits = [(train, test) for train, test in splits if used[test].any()]
    if not splits or not all(used[train].any() for train, _ in splits):
        raise ValueError("cv must give rows of positive weight to train on and to test on.")
    return splits
