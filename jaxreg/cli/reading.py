"""Open a user's table: delimited text, a workbook or Parquet."""

import datetime
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxreg.cli import delimited, header
from jaxreg.cli.source import Dialect, Table

TEXT = pd.ArrowDtype(pa.large_string())
_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_LONGEST_EXACT_INTEGER = 2**53


def read(
    path: Path, dialect: Dialect, required: Collection[str], optional: Collection[str] = ()
) -> Table:
    """The table whose header names the `required` columns.

    These and the `optional` ones are found whatever their case, and take the spelling given here.
    """
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        table = _read_workbook(path, dialect, required)
    elif dialect.sheet is not None:
        raise ValueError(f"--sheet is for a workbook, and {path} is none. Leave the option out.")
    elif suffix in (".parquet", ".pq"):
        table = _read_parquet(path, dialect)
    else:
        table = delimited.read(path, dialect, required)
    table.frame.columns = header.spelled_as(table.frame.columns, {*required, *optional})
    header.require_columns(table.frame.columns, required)
    if len(table.frame) == 0:
        raise ValueError(f"{path} has a header but no rows. Export it again.")
    return table


def _read_parquet(path: Path, dialect: Dialect) -> Table:
    from pyarrow.parquet import ParquetFile  # Unlike read_table, it takes no data from folders.

    try:
        with path.open("rb") as file:
            frame = ParquetFile(file).read().to_pandas(integer_object_nulls=True)
    except pa.ArrowException as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from None
    return from_frame(frame, dialect)


def from_frame(frame: pd.DataFrame, dialect: Dialect) -> Table:
    """A data frame as a table. An index becomes columns, unless it is pandas' default."""
    if frame.index.name is not None or not isinstance(frame.index, pd.RangeIndex):
        for level, name in enumerate(frame.index.names):
            name = f"__index_level_{level}__" if name is None or name in frame else name
            frame.insert(level, name, frame.index.get_level_values(level))
    frame.columns, unnamed = header.column_names(list(map(str, frame.columns)))
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return Table(_with_plain_types(frame, dialect), dialect, [], unnamed)


def _read_workbook(path: Path, dialect: Dialect, required: Collection[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if dialect.sheet not in (None, *book.sheet_names):
            raise ValueError(
                f"There is no sheet {dialect.sheet!r}. Give --sheet one of "
                f"{', '.join(map(repr, book.sheet_names))}."
            )
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in book.sheet_names
            if dialect.sheet in (None, name)
        }
    except CalamineError as error:
        raise ValueError(f"Cannot read {path} as a workbook: {error}") from None

    skip = dialect.skip or 0
    candidates = [
        header.Candidate(number, [_spelling(cell, dialect) for cell in row], name)
        for name, rows in sheets.items()
        for number, row in enumerate(rows[skip : skip + header.MOST_ROWS_ABOVE], skip + 1)
    ]
    remedy = "If the table's names are not among these, check --sheet and --skip."
    top = header.find(candidates, required, remedy)
    notes = header.skipped_above(top, candidates, "row")
    if len(sheets) > 1:
        notes.insert(0, f"Read the sheet {top.way!r} of {len(sheets)}. --sheet chooses another.")
    names, unnamed = header.column_names(top.fields)
    rows = sheets[top.way][top.number :]
    index = pd.RangeIndex(top.number + 1, top.number + 1 + len(rows), name="row")
    frame = pd.DataFrame(rows, index, names, object)
    return Table(_with_plain_types(frame.mask(frame == ""), dialect), dialect, notes, unnamed)


def _with_plain_types(frame: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    """Columns of Python objects become numbers, dates, durations or trimmed text."""
    return pd.DataFrame({name: _plain(cells, dialect) for name, cells in frame.items()})


def _plain(cells: pd.Series, dialect: Dialect) -> pd.Series:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = pd.Series(cells.cat.categories.astype(str).str.strip())
        labels = levels.reindex(cells.cat.codes).set_axis(cells.index)
        return labels.astype(pd.CategoricalDtype(levels.unique(), cells.cat.ordered))
    if cells.dtype.kind not in "OU":
        return cells
    kind = pd.api.types.infer_dtype(cells)
    if kind in ("integer", "boolean"):
        return cells.convert_dtypes()
    if kind in ("floating", "mixed-integer-float", "decimal"):
        return cells.astype(float)
    if kind in ("date", "datetime"):
        return pd.to_datetime(cells, utc=True)
    if kind in ("time", "timedelta"):
        return pd.to_timedelta(cells.map(str, na_action="ignore"))
    if kind != "string":
        cells = cells.astype(object).map(lambda cell: _spelling(cell, dialect), na_action="ignore")
    text = cells.astype(object).where(cells.notna(), None).astype(TEXT).str.strip()
    return text.mask((text == "").fillna(False))


def _spelling(cell: Any, dialect: Dialect) -> str:
    """A typed cell among text, written as the dialect reads it."""
    if isinstance(cell, float):
        return spelled_number(cell).replace(".", dialect.decimal_mark)
    if isinstance(cell, datetime.date) and "%" in dialect.date_format:
        return cell.strftime(dialect.date_format)
    return str(cell)


def spelled_number(value: float) -> str:
    """A workbook holds the label 7 as 7.0, where a text file has 7."""
    is_whole = value.is_integer() and abs(value) < _LONGEST_EXACT_INTEGER
    return str(int(value) if is_whole else value)
