"""Part a user's table into predictors, target and weights, and say what was left out."""

import difflib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxreg.cli.reading import ISO_DATE

_SPLIT_MARKER = "is_train"
_NUMBER_LIKE = r"[-+−(]?[$€£]?\s*[-−]?[.,]?\d[\d.,'’\s  ]*([eE][-+]?\d+)?\s*[-%€)]?"  # noqa: RUF001
_DATE_LIKE = r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})([ T]\d.*)?"
_FEWEST_ROWS_FOR_IDENTIFIERS = 20


class Training(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray | None
    notes: list[str]


def prepare(
    table: pd.DataFrame,
    target: str,
    drop: Sequence[str] = (),
    categories: Sequence[str] = (),
    weight: str | None = None,
    complete_rows: bool = False,
) -> Training:
    measures = [target] if weight is None else [target, weight]
    require_columns(table, [*measures, *drop, *categories])
    labelled = table[table[target].notna()]
    if len(labelled) < 2:
        raise ValueError(
            f"The target {target!r} has {len(labelled)} values. A fit needs at least 2."
        )
    y = _numbers(labelled[target])
    if len(y) >= 10 and np.isclose(y[-1], y[:-1].sum(), atol=0) and abs(y[-1]) > abs(y[:-1]).max():
        raise ValueError(f"The last row's {target!r} is the total of the others. Delete that row.")

    X = labelled.drop(columns=[*measures, *drop, _SPLIT_MARKER], errors="ignore")
    empty = list(X.columns[X.isna().all()])
    text = [name for name in X if X[name].dtype.kind == "O" and name not in (*categories, *empty)]
    for name in text:
        refuse_misread(X[name])
    identifiers = [name for name in text if _is_identifier(X[name])]
    X = X.drop(columns=[*empty, *identifiers])
    if X.shape[1] == 0:
        raise ValueError(f"No column is left to predict {target!r} from.")
    kept = X.notna().all(axis=1).to_numpy() | (not complete_rows)
    weights = None if weight is None else _numbers(labelled[weight])[kept]

    n_labels, n_dates = (sum(dtype.kind == kind for dtype in X.dtypes) for kind in "OM")
    kinds = f"{X.shape[1] - n_labels - n_dates:,} numeric, {n_labels:,} categorical"
    kinds += f", {n_dates:,} of dates" * bool(n_dates)
    notes = {
        f"Read {kept.sum():,} rows and {X.shape[1]:,} predictors: {kinds}.": True,
        f"Left out {len(table) - len(labelled):,} rows without a target.": len(labelled)
        < len(table),
        f"Left out {(~kept).sum():,} rows with gaps.": not kept.all(),
        f"Left out {_SPLIT_MARKER}, which marks a split.": _SPLIT_MARKER in {*table} - {*measures},
        f"Left out as empty: {', '.join(empty)}.": empty,
        f"Left out as identifiers: {', '.join(identifiers)}. --category keeps one.": identifiers,
    }
    return Training(X[kept], y[kept], weights, [note for note, applies in notes.items() if applies])


def require_columns(table: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in table:
            known = {column.lower(): column for column in table}
            nearest = [
                known[close] for close in difflib.get_close_matches(name.lower(), known, 5, 0)
            ]
            raise ValueError(
                f"There is no column {name!r}. The closest names are "
                f"{', '.join(map(repr, nearest))}. Every line must have as many fields as the "
                "header; count any lines above it in --skip."
            )


def _numbers(column: pd.Series) -> np.ndarray:
    refuse_misread(column)
    if column.dtype.kind not in "biuf":
        raise ValueError(
            f"Column {column.name!r} holds values such as {column.iloc[0]!r}. Choose a numeric one."
        )
    return column.to_numpy(float, na_value=np.nan)


def _is_identifier(column: pd.Series) -> bool:
    return (
        column.count() >= _FEWEST_ROWS_FOR_IDENTIFIERS and column.nunique() > 0.9 * column.count()
    )


def refuse_misread(column: pd.Series) -> None:
    """One stray value turns numbers or dates into text, which must not pass as categories."""
    if column.dtype.kind != "O":
        return
    values = column.dropna().astype(str)
    if values.str.fullmatch(_DATE_LIKE).mean() > 0.5:
        what, options = "dates", "--date-format (such as %d/%m/%Y)"
        parsed = pd.to_datetime(values, format=ISO_DATE, errors="coerce")
    elif values.str.fullmatch(_NUMBER_LIKE).mean() > 0.5:
        what, options = "numbers", "--decimal-comma, --encoding"
        parsed = pd.to_numeric(values, errors="coerce")
    else:
        return
    shown = (values[parsed.isna()] if parsed.isna().any() else values).iloc[0]
    raise ValueError(
        f"Column {column.name!r} is mostly {what}, but {shown!r} cannot be read as one. "
        f"Correct it, or use {options}, --category or --drop."
    )
