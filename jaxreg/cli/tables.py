"""Read a user's table, and part it into predictors and target."""

import difflib
import glob
from pathlib import Path

import numpy as np
import pandas as pd

_GAPS = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A"]
_SPLIT_MARKER = "is_train"
_NUMBER_LIKE = r"\s*[-+−(]?[$€£]?\s*\d[\d.,'\s]*([eE][-+]?\d+)?\s*[-%€)]?\s*"  # noqa: RUF001
_FEWEST_ROWS_FOR_IDENTIFIERS = 20


def read(path: Path, *, encoding: str, decimal_comma: bool) -> pd.DataFrame:
    import duckdb

    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    literal = glob.escape(str(path.resolve()))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        try:
            if path.suffix.lower() in (".parquet", ".pq"):
                return database.read_parquet(literal).df()
            # Types guessed from a sample would round later decimals and drop later rows.
            return database.execute(
                "FROM read_csv(?, header = true, sample_size = -1, nullstr = ?, encoding = ?, "
                "decimal_separator = ?)",
                [literal, _GAPS, encoding, "," if decimal_comma else "."],
            ).df()
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())[:300]
            raise ValueError(
                f"Cannot read {path}: {cause} Check that every row has the header's columns, or "
                "set --encoding."
            ) from None


def prepare(
    table: pd.DataFrame, target: str, drop: list[str], categories: list[str]
) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """The predictors, the target, and lines that say what was read and left out."""
    for name in (target, *drop, *categories):
        if name not in table:
            nearest = difflib.get_close_matches(name, table.columns, n=5, cutoff=0)
            raise ValueError(
                f"There is no column {name!r}. The closest names are "
                f"{', '.join(map(repr, nearest))}. "
                "A file's first line must name the columns, and every line must have as many."
            )
    labelled = table[table[target].notna()]
    if len(labelled) < 2:
        raise ValueError(
            f"The target {target!r} has {len(labelled)} values. Comparing models needs at least 2."
        )
    _refuse_numbers_as_text(labelled[target])
    if labelled[target].dtype.kind not in "biuf":
        raise ValueError(
            f"The target {target!r} holds values such as {labelled[target].iloc[0]!r}. "
            "Choose a numeric column."
        )

    y = labelled[target].to_numpy(float)
    if len(y) >= 10 and np.isclose(y[-1], y[:-1].sum(), atol=0) and abs(y[-1]) > abs(y[:-1]).max():
        raise ValueError(f"The last row's {target!r} is the total of the others. Delete that row.")

    X = labelled.drop(columns=[target, *drop, _SPLIT_MARKER], errors="ignore")
    empty = list(X.columns[X.isna().all()])
    X = X.drop(columns=empty)
    X = X.astype({name: "category" for name in categories if name in X})
    text = [name for name in X if X[name].dtype.kind == "O" and name not in categories]
    for name in text:
        X[name] = X[name].map(lambda label: str(label).strip(), na_action="ignore")
        _refuse_numbers_as_text(X[name])
    identifiers = [name for name in text if _is_identifier(X[name])]
    X = X.drop(columns=identifiers)
    if X.shape[1] == 0:
        raise ValueError(f"No column is left to predict {target!r} from.")

    n_labels = sum(dtype.kind == "O" for dtype in X.dtypes)
    notes = [
        f"Read {len(X):,} rows and {X.shape[1]:,} predictors: "
        f"{X.shape[1] - n_labels:,} numeric, {n_labels:,} categorical."
    ]
    if len(labelled) < len(table):
        notes.append(f"Left out {len(table) - len(labelled):,} rows without a target.")
    if _SPLIT_MARKER in table and target != _SPLIT_MARKER:
        notes.append(f"Left out {_SPLIT_MARKER}, which marks a split.")
    if empty:
        notes.append(f"Left out as empty: {', '.join(empty)}.")
    if identifiers:
        notes.append(
            f"Left out as identifiers: {', '.join(identifiers)}. Keep one with --category."
        )
    return X, y, notes


def _is_identifier(column: pd.Series) -> bool:
    return (
        column.count() >= _FEWEST_ROWS_FOR_IDENTIFIERS and column.nunique() > 0.9 * column.count()
    )


def _refuse_numbers_as_text(column: pd.Series) -> None:
    """One stray value turns a column of numbers into text, which must not pass as categories."""
    if column.dtype.kind != "O":
        return
    values = column.dropna().astype(str)
    if values.str.fullmatch(_NUMBER_LIKE).mean() > 0.5:
        unreadable = values[pd.to_numeric(values, errors="coerce").isna()]
        shown = (unreadable if len(unreadable) else values).iloc[0]
        raise ValueError(
            f"Column {column.name!r} is mostly numbers, but {shown!r} cannot be read as one. "
            "Correct it, or use --decimal-comma, --category or --drop."
        )
