"""Part a user's table into predictors, target and weights, and say what was left out."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxreg.cli import values
from jaxreg.cli.header import require_columns
from jaxreg.cli.source import Table, counted, place

_SPLIT_MARKER = "is_train"
_FEWEST_ROWS_FOR_IDENTIFIERS = 20
# What pandas and R call a table's index when they have no name for it.
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)*|\.\.\.1|rownames")


class Training(NamedTuple):
    X: pd.DataFrame  # numbers, dates, durations and categoricals
    y: np.ndarray
    weights: pd.Series | None  # named as in the file
    notes: list[str]


def prepare(
    table: Table,
    target: str,
    drop: Sequence[str] = (),
    categories: Sequence[str] = (),
    weight: str | None = None,
    complete_rows: bool = False,
    keep_row_numbers: bool = False,
) -> Training:
    """The rows that have a target, and the columns that can predict it."""
    measures = [target] if weight is None else [target, weight]
    require_columns(table.frame.columns, [*measures, *drop, *categories])
    y = values.numbers(table, target)
    has_target = y.notna().to_numpy()
    _check_target(y[has_target])

    X = pd.DataFrame(
        {
            name: (values.labels if name in categories else values.inferred)(table, name)
            for name in table.frame
            if name not in (*measures, *drop, _SPLIT_MARKER)
        },
        table.frame.index,
    )[has_target]
    empty = list(X.columns[X.isna().all()])
    unasked = [name for name in X if name not in (*categories, *empty)]
    numbering = [n for n in unasked if not keep_row_numbers and _numbers_the_rows(X[n], table)]
    identifiers = [name for name in unasked if name not in numbering and _is_identifier(X[name])]
    X = X.drop(columns=[*empty, *numbering, *identifiers])
    if X.shape[1] == 0:
        raise ValueError(f"No column is left to predict {target!r} from.")
    kept = X.notna().all(axis=1).to_numpy() | (not complete_rows)
    weights = None
    if weight is not None:
        weights = values.numbers(table, weight)[has_target]
        kept &= weights.notna().to_numpy() | (not complete_rows)
        weights = check_weights(weights[kept], allow_gaps=False)
    if not kept.any():
        raise ValueError("Every row has a gap. Use --drop on the columns that have the most.")

    notes = [*table.notes, _size_note(X[kept])]
    for rows, left_out, reason in ((y, ~has_target, "without a target"), (X, ~kept, "with gaps")):
        if left_out.any():
            first = place(rows, int(np.argmax(left_out)))
            notes.append(f"Left out {counted(left_out.sum(), 'row')} {reason}, from {first}.")
    if _SPLIT_MARKER in {*table.frame} - {*measures}:
        notes.append(f"Left out {_SPLIT_MARKER}, which marks a split.")
    for names, reason, remedy in (
        ([name for name in empty if name not in table.unnamed], "empty", ""),
        (numbering, "row numbers or names", " --keep-row-numbers keeps them."),
        (identifiers, "identifiers", " --category keeps one."),
    ):
        if names:
            shown = (f"{name} (unnamed)" if name in table.unnamed else name for name in names)
            notes.append(f"Left out as {reason}: {', '.join(shown)}.{remedy}")
    return Training(X[kept], y.to_numpy()[has_target][kept], weights, notes)


def check_weights(weights: pd.Series, *, allow_gaps: bool) -> pd.Series:
    if (is_negative := weights < 0).any():
        where = place(weights, int(np.argmax(is_negative)))
        raise ValueError(f"The weight {weights.name!r} is negative on {where}. Give 0 or more.")
    if not allow_gaps and (is_gap := weights.isna()).any():
        where = place(weights, int(np.argmax(is_gap)))
        raise ValueError(
            f"The weight {weights.name!r} has a gap on {where}. Fill it, or use --complete-rows."
        )
    return weights


def _check_target(y: pd.Series) -> None:
    if len(y) < 2:
        raise ValueError(
            f"The target {y.name!r} has {counted(len(y), 'value')}. A fit needs at least 2."
        )
    last, others = y.iloc[-1], y.iloc[:-1]
    if len(y) >= 10 and np.isclose(last, others.sum(), atol=0) and abs(last) > others.abs().max():
        raise ValueError(
            f"The last row's {y.name!r}, on {place(y, -1)}, is the total of the others. "
            "Delete that row."
        )


def _size_note(X: pd.DataFrame) -> str:
    n_labels, n_dates = (sum(dtype.kind == kind for dtype in X.dtypes) for kind in "OM")
    kinds = f"{X.shape[1] - n_labels - n_dates:,} numeric, {n_labels:,} categorical"
    kinds += f", {n_dates:,} of dates" * bool(n_dates)
    return f"Read {counted(len(X), 'row')} and {counted(X.shape[1], 'predictor')}: {kinds}."


def _numbers_the_rows(column: pd.Series, table: Table) -> bool:
    """Whether a column is an index that pandas or R saved, perhaps after filtering or joining."""
    is_first_and_unnamed = column.name in table.unnamed and column.name == table.frame.columns[0]
    if not is_first_and_unnamed and not _INDEX_NAME.fullmatch(str(column.name)):
        return False
    if column.dtype.kind == "O":
        return column.dropna().is_unique
    return column.dtype.kind in "iuf" and bool((column.dropna() % 1 == 0).all())


def _is_identifier(column: pd.Series) -> bool:
    count = column.count()
    return (
        column.dtype.kind == "O"
        and count >= _FEWEST_ROWS_FOR_IDENTIFIERS
        and column.nunique() > 0.9 * count
    )
