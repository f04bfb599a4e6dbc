"""Deal rows or groups into shuffled folds, with NumPy alone."""

import numpy as np


def shuffled_folds(n_units: int, n_folds: int, generator: np.random.RandomState) -> np.ndarray:
    """The fold of each row or group, as scikit-learn's shuffled `KFold` and `GroupKFold` deal them.

    Their module takes longer to import than a small cross-validation does to run.
    """
    folds = np.empty(n_units, int)
    for k, held_out in enumerate(np.array_split(generator.permutation(n_units), n_folds)):
        folds[held_out] = k
    return folds
