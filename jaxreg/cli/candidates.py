"""The models that `jaxreg compare` tries, and the table that each kind needs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor

from jaxreg import estimators

_MOST_ENCODED_VALUES = 1 << 28
_MOST_ENCODED_COLUMNS = 5000
_MOST_KERNEL_COLUMNS, _MOST_KERNEL_ROWS = 12, 200_000
_GAP_LABEL = "(missing)"


class Candidate(NamedTuple):
    model: Any
    takes_gaps: bool


def candidates(
    X: pd.DataFrame, n_training_rows: int, seed: int
) -> tuple[dict[str, Candidate], list[str]]:
    """The models that suit the table, and lines that say why any do not."""
    trees = {
        "Mean (baseline)": DummyRegressor(),
        "Tree, cp = 0.01": estimators.RegressionTree(),
        "Tree, pruned by cross-validation": estimators.RegressionTreeCV(random_state=seed),
        "Bagged trees": estimators.BaggedTrees(random_state=seed),
        "Random forest": estimators.BaggedTrees(max_features=1 / 3, random_state=seed),
    }
    # Unpenalised fits standardise inside their solvers, and their results do not depend on it.
    numeric = {
        "Ridge": estimators.RidgeCV(standardize=True),
        "Lasso": estimators.LassoCV(standardize=True, random_state=seed),
        "Least squares": estimators.LinearRegression(),
        "Huber": estimators.RobustRegression(),
    }
    width, notes = sum(X[name].nunique() if X[name].dtype.kind == "O" else 1 for name in X), []
    if width * len(X) > _MOST_ENCODED_VALUES or min(width, len(X)) > _MOST_ENCODED_COLUMNS:
        numeric = {}
        notes.append(
            f"Left out the linear models: one-hot encoding gives {len(X):,} x {width:,} values."
        )
    elif width >= n_training_rows:
        del numeric["Least squares"], numeric["Huber"]
        notes.append(
            f"Left out least squares and Huber: {width:,} columns need more rows than that."
        )
    if width > _MOST_KERNEL_COLUMNS or len(X) > _MOST_KERNEL_ROWS:
        notes.append(
            f"Left out kernel regression: it suits up to {_MOST_KERNEL_COLUMNS} encoded columns "
            f"and {_MOST_KERNEL_ROWS:,} rows, and this table has {width:,} and {len(X):,}."
        )
    else:
        numeric["Kernel regression"] = estimators.KernelRegression()
    chosen = {name: Candidate(model, takes_gaps=True) for name, model in trees.items()}
    return chosen | {
        name: Candidate(model, takes_gaps=False) for name, model in numeric.items()
    }, notes


def without_gaps(X: pd.DataFrame, training: np.ndarray) -> pd.DataFrame:
    """A missing number becomes the training rows' mean, and a missing label a level of its own."""
    filled = {}
    for name in X.columns[X.isna().any()]:
        column = X[name]
        if column.dtype.kind == "O":
            levels = column.astype("category").cat.rename_categories(str)
            if _GAP_LABEL not in levels.cat.categories:
                levels = levels.cat.add_categories(_GAP_LABEL)
            filled[name] = levels.fillna(_GAP_LABEL)
        else:
            column = column.astype(float) if column.dtype.kind in "biu" else column
            known = column[training].dropna()
            # Without a training value, any constant leaves the column idle.
            filled[name] = column.fillna(known.mean()) if len(known) else 0.0
    return X.assign(**filled)
