"""Read a user's table."""

import glob
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

_GAPS = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A"]
ISO_DATE = "ISO8601"


@dataclass(frozen=True)
class Dialect:
    encoding: str = "utf-8"
    decimal_comma: bool = False
    date_format: str = ISO_DATE
    skip: int | None = None  # lines above the header


def read(path: Path, dialect: Dialect, as_text: Collection[str] = ()) -> pd.DataFrame:
    """Columns `as_text` keep their spelling, so that labels such as 007 match from file to file."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        try:
            table = _opened(database, path, dialect, as_text).df()
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())[:300]
            raise ValueError(
                f"Cannot read {path}: {cause} Check that every row has the header's columns and "
                "the same kind of line end, or set --encoding or --skip."
            ) from None
    for name, column in table.items():
        if column.dtype.kind == "O" or name in as_text:
            text = column.astype(object).map(lambda label: str(label).strip(), na_action="ignore")
            table[name] = text.where(text.notna() & ~text.isin(_GAPS), None).astype(object)
        if column.dtype.kind == "O" and name not in as_text:
            table[name] = _as_dates_if_all_are(table[name], dialect.date_format)
    return table


def _as_dates_if_all_are(text: pd.Series, date_format: str) -> pd.Series:
    """The format is never guessed, since a guess could swap days and months."""
    # A lone year counts as an ISO date, and so would a code such as 0451.
    if text.isna().all() or (date_format == ISO_DATE and not text.dropna().str.contains("-").all()):
        return text
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    return dates if dates.count() == text.count() else text


def _opened(
    database: duckdb.DuckDBPyConnection, path: Path, dialect: Dialect, as_text: Collection[str]
) -> Any:
    literal = glob.escape(str(path.resolve()))
    if path.suffix.lower() in (".parquet", ".pq"):
        return database.read_parquet(literal)
    # Types guessed from a sample would round later decimals and drop later rows.
    options: dict[str, Any] = {
        "header": True,
        "sample_size": -1,
        "nullstr": _GAPS,
        "encoding": dialect.encoding,
        "decimal_separator": "," if dialect.decimal_comma else ".",
        "comment": "",  # Or a row that starts with #DIV/0! would vanish.
        "auto_type_candidates": ["BIGINT", "DOUBLE", "VARCHAR"],
    }
    options |= {} if dialect.skip is None else {"skip": dialect.skip}

    def query(verb: str, options: dict[str, Any]) -> Any:
        settings = "".join(f", {name} = ${name}" for name in options)
        return database.execute(
            f"{verb} FROM read_csv($path{settings})", options | {"path": literal}
        )

    names = [row[0] for row in query("DESCRIBE", options).fetchall()] if as_text else []
    types = {name: "VARCHAR" for name in names if name in as_text}
    return query("", options | ({"types": types} if types else {}))
