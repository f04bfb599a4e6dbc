"""Read a user's table."""

import glob
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd

_GAPS = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A"]
ISO_DATE = "%Y-%m-%d"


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
            table = _relation(database, path, dialect, as_text).df()
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())[:300]
            raise ValueError(
                f"Cannot read {path}: {cause} Check that every row has the header's columns, or "
                "set --encoding or --skip."
            ) from None
    for name, column in table.items():
        if column.dtype.kind == "O" or name in as_text:
            text = column.astype(object).map(lambda label: str(label).strip(), na_action="ignore")
            table[name] = text.where(text.notna() & ~text.isin(_GAPS), None).astype(object)
    return table


def _relation(
    database: duckdb.DuckDBPyConnection, path: Path, dialect: Dialect, as_text: Collection[str]
) -> duckdb.DuckDBPyRelation:
    literal = glob.escape(str(path.resolve()))
    if path.suffix.lower() in (".parquet", ".pq"):
        return database.read_parquet(literal)
    # Types guessed from a sample would round later decimals and drop later rows. A guessed date
    # format could swap days and months.
    options: dict = {
        "header": True,
        "sample_size": -1,
        "na_values": _GAPS,
        "encoding": dialect.encoding,
        "decimal": "," if dialect.decimal_comma else ".",
        "date_format": dialect.date_format,
        "auto_type_candidates": ["BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "VARCHAR"],
        "skiprows": dialect.skip,
    }
    relation = database.read_csv(literal, **options)
    types = {name: "VARCHAR" for name in relation.columns if name in as_text}
    return database.read_csv(literal, **options, dtype=types) if types else relation
