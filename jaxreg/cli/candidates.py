"""The models that `jaxreg compare` tries, and the table that each kind needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxreg.cli.catalogue import MODELS

_ONLY_ON_REQUEST = "elastic-net", "quantile", "loess"
_MOST_ENCODED_VALUES = 1 << 28
_MOST_ENCODED_COLUMNS = 5000
_MOST_KERNEL_COLUMNS, _MOST_KERNEL_ROWS = 12, 200_000
_MANY_VALUES = 1 << 24
# The products in one pass of least squares. Past this, ten folds of one model can take minutes.
_MOST_PRODUCTS = 10**10
_KEPT_LEVELS = 100
_GAP_LABEL, _RARE_LABEL = "(missing)", "(rare)"


class Candidate(NamedTuple):
    X: pd.DataFrame
    is_large: bool  # whether the table takes much memory once this model has encoded it


def candidates(
    X: pd.DataFrame, n_training_rows: int, asked: Sequence[str] = (), all_levels: bool = False
) -> tuple[dict[str, Candidate], list[str]]:
    """The models that were `asked` for, or else those that suit the table, the quickest first.

    The notes say which models or levels were left out.
    """
    is_slow = _products(X) > _MOST_PRODUCTS
    counts = {name: n for name, n in _widths(X).items() if n > _KEPT_LEVELS + 1}
    merged = counts if is_slow and not all_levels else {}
    narrow = X.assign(**{name: _with_rare_merged(X[name]) for name in merged})
    width = sum(_widths(narrow).values())
    names, notes = _suited(len(X), n_training_rows, width)
    if asked:
        names, notes = [name for name in MODELS if name in asked], []
    encoding = [name for name in names if MODELS[name].family != "tree"]
    if merged and encoding:
        columns = " and ".join(f"the {n:,} levels of {name!r}" for name, n in merged.items())
        notes.append(
            f"All models but the trees see only the commonest {_KEPT_LEVELS} of {columns}, and "
            "the others as one. --all-levels gives each its own column."
        )
    if _products(narrow) > _MOST_PRODUCTS:
        names.sort(key=encoding.__contains__)
    for_trees = Candidate(X, X.size > _MANY_VALUES)
    for_others = Candidate(narrow, width * len(X) > _MANY_VALUES)
    return {name: for_others if name in encoding else for_trees for name in names}, notes


def _widths(X: pd.DataFrame) -> dict[str, int]:
    """The number of one-hot columns that each column becomes."""
    return {name: X[name].nunique() if X[name].dtype.kind == "O" else 1 for name in X}


def _products(X: pd.DataFrame) -> int:
    width = sum(_widths(X).values())
    return len(X) * width * min(len(X), width)


def _with_rare_merged(column: pd.Series) -> pd.Series:
    """This does not look at the target, so it tells a model nothing about its held-out rows."""
    labels = column.astype("category").cat.rename_categories(str)
    common = labels.value_counts(sort=False).nlargest(_KEPT_LEVELS).index
    is_kept = labels.isin(common) | labels.isna()
    return labels.astype(object).where(is_kept, _RARE_LABEL).astype("category")


def _suited(n_rows: int, n_training_rows: int, width: int) -> tuple[list[str], list[str]]:
    """The models for a table of `width` one-hot columns, and lines that say why any are not."""
    left_out, notes = set(_ONLY_ON_REQUEST), []
    if width * n_rows > _MOST_ENCODED_VALUES or min(width, n_rows) > _MOST_ENCODED_COLUMNS:
        left_out |= {name for name, entry in MODELS.items() if entry.family == "linear"}
        notes.append(
            f"Left out the linear models: one-hot encoding gives {n_rows:,} x {width:,} values."
        )
    elif width >= n_training_rows:
        left_out |= {"linear", "robust"}
        notes.append(
            f"Left out least squares and Huber: {width:,} columns need more rows than that."
        )
    if width > _MOST_KERNEL_COLUMNS or n_rows > _MOST_KERNEL_ROWS:
        left_out.add("kernel")
        notes.append(
            f"Left out kernel regression: it suits up to {_MOST_KERNEL_COLUMNS} encoded columns "
            f"and {_MOST_KERNEL_ROWS:,} rows, and this table has {width:,} and {n_rows:,}."
        )
    return [name for name in MODELS if name not in left_out], notes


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
