"""Read a column's text as numbers, dates or labels, or say which value stands in the way.

A notation is never guessed. What can be read in two ways is an error that names both options.
"""

import re
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxreg.cli.reading import TEXT, spelled_number
from jaxreg.cli.source import GAP_WORDS, ISO_DATE, Dialect, Table, place
from jaxreg.estimators._labels import DATE_LIKE, NUMBER_LIKE

_GAP_WORDS = pa.array(GAP_WORDS, pa.large_string())
_MINUS = "\N{MINUS SIGN}"
_MARK_PATTERNS = {
    ",": ",",
    ".": r"\.",
    "'": "['\N{RIGHT SINGLE QUOTATION MARK}]",
    "space": "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]",
}
_NOTATIONS = {
    "neither --decimal-comma nor --thousands": Dialect(),
    '--thousands ","': Dialect(thousands=","),
    "--decimal-comma": Dialect(decimal_comma=True),
    '--thousands "."': Dialect(thousands="."),
    "--thousands space": Dialect(thousands="space"),
    "--decimal-comma --thousands space": Dialect(decimal_comma=True, thousands="space"),
    '--thousands "\'"': Dialect(thousands="'"),
    '--decimal-comma --thousands "\'"': Dialect(decimal_comma=True, thousands="'"),
}
_NUMBERS_PER_MARK = 5
_GROUPED = r"\d{1,3}([. ]\d{3})+"
_POINTS_BETWEEN_THOUSANDS = r"[-+]?[1-9]\d{0,2}(\.\d{3})+"
_DECIMAL_POINT_BEYOND_DOUBT = r"[-+]?(\d*\.(\d{1,2}|\d{4,})|(0?|\d{4,})\.\d+)"


def inferred(table: Table, name: str) -> pd.Series:
    """Numbers or dates if most of the values look like them, and otherwise labels."""
    cells = table.frame[name]
    if cells.dtype != TEXT:
        return cells
    text = _without_gap_words(cells)
    values = _parsed(text, table.dialect)
    if values.null_count > text.null_count:
        as_dates = _parsed_dates(text, table.dialect)
        # 1.200.000 has a date's shape too.
        is_date_like = _resembles(text, DATE_LIKE) & ~_matches(text, _GROUPED)
        if _are_most(as_dates.notna().to_numpy() | is_date_like, text):
            return _checked_dates(cells, text, as_dates, table.dialect)
        if not _look_like_numbers(text):
            return labels(table, name)
    if (is_code := _matches(text, r"0\d+")).any():
        raise ValueError(
            f"Column {name!r} is mostly numbers, but {_shown(cells, is_code)} starts with 0, as a "
            "code does. Use --category or --drop, or remove the zero."
        )
    return _checked_numbers(table, cells, text, values, ", or use --category or --drop")


def numbers(table: Table, name: str) -> pd.Series:
    """Floats, with NaN for a gap. True and false count as 1 and 0."""
    cells = table.frame[name]
    if cells.dtype.kind in "biuf":
        return pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index, name=name)
    if cells.dtype.kind not in "mM":
        text = _without_gap_words(cells)
        values = _parsed(text, table.dialect)
        if values.null_count < len(values) or _resembles(text, NUMBER_LIKE).any():
            return _checked_numbers(table, cells, text, values, "")
        if _matches(text, "(?i:true|false)").sum() == len(text) - text.null_count:
            flags = pc.utf8_lower(text).cast(pa.bool_()).cast(pa.float64())
            return pd.Series(flags.to_numpy(zero_copy_only=False), cells.index, name=name)
    raise ValueError(
        f"Column {name!r} holds values such as {_shown(cells, cells.notna().to_numpy())}, where "
        "numbers are needed. Choose a numeric one."
    )


def dates(table: Table, name: str) -> pd.Series:
    """Instants in UTC, with NaT for a gap."""
    cells = table.frame[name]
    if cells.dtype != TEXT:
        return cells
    text = _without_gap_words(cells)
    return _checked_dates(cells, text, _parsed_dates(text, table.dialect), table.dialect)


def labels(table: Table, name: str) -> pd.Series:
    """A categorical that keeps each label's spelling, so that 007 matches from file to file."""
    cells = table.frame[name]
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    codes, distinct = pd.factorize(cells)
    spelled = [spelled_number(v) if isinstance(v, float) else str(v) for v in distinct.tolist()]
    levels = pd.Categorical.from_codes(codes, spelled).reorder_categories(sorted(spelled))
    return pd.Series(levels, cells.index, name=name)


def _without_gap_words(cells: pd.Series) -> pa.Array:
    """Among numbers or dates NA is a gap, even in a file that quotes every field."""
    cells = cells if cells.dtype == TEXT else cells.astype(TEXT)
    text = cells.array.__arrow_array__().combine_chunks()
    is_gap = pc.is_in(text, _GAP_WORDS)
    return pc.if_else(is_gap, None, text) if is_gap.true_count else text


def _flags(mask: pa.Array) -> np.ndarray:
    return (mask.fill_null(False) if mask.null_count else mask).to_numpy(zero_copy_only=False)


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return _flags(pc.match_substring_regex(text, f"^({pattern})$"))


def _resembles(text: pa.Array, pattern: re.Pattern[str]) -> np.ndarray:
    """`_matches` by Python's slower rules, which know every script's digits and spaces."""
    alike = list(filter(pattern.fullmatch, text.unique().drop_null().to_pylist()))
    return _flags(pc.is_in(text, pa.array(alike, text.type)))


def _are_most(mask: np.ndarray, text: pa.Array) -> bool:
    return bool(2 * mask.sum() > len(text) - text.null_count)


def _look_like_numbers(text: pa.Array) -> bool:
    """Most values do, or many distinct ones do beside a common mark for a gap, such as "?"."""
    distinct = text.unique()
    n_numbers = _resembles(distinct, NUMBER_LIKE).sum()
    n_others = len(distinct) - distinct.null_count - n_numbers
    return n_numbers > _NUMBERS_PER_MARK * n_others or _are_most(
        _resembles(text, NUMBER_LIKE), text
    )


def _shown(cells: pd.Series, mask: np.ndarray) -> str:
    first = int(np.argmax(mask))
    return f"{str(cells.iloc[first])[:60]!r} on {place(cells, first)}"


def _parsed(text: pa.Array, dialect: Dialect) -> pa.Array:
    """The numbers, with a null wherever the text is none in this dialect."""
    mark = _MARK_PATTERNS.get(dialect.thousands or "")
    if mark is None and dialect.decimal_mark == ".":
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    text = pc.replace_substring(text, _MINUS, "-")
    is_number = pc.match_substring_regex(text, _number_pattern(dialect.decimal_mark, mark))
    text = pc.if_else(is_number, text, None)
    text = pc.replace_substring_regex(text, mark, "") if mark else text
    return pc.replace_substring(text, dialect.decimal_mark, ".").cast(pa.float64())


@cache
def _number_pattern(decimal_mark: str, mark: str | None) -> str:
    # A mark must part thousands, so that 1,5 is never read as 15. India groups as in 12,34,567.
    whole = r"\d+" if mark is None else rf"(\d+|[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}})"
    point = re.escape(decimal_mark)
    return rf"^[-+]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?$"


def _checked_numbers(
    table: Table, cells: pd.Series, text: pa.Array, values: pa.Array, other_remedies: str
) -> pd.Series:
    column = pd.Series(values.to_numpy(zero_copy_only=False), cells.index, name=cells.name)
    is_stray = _flags(text.is_valid()) & ~_flags(values.is_valid()) | np.isinf(column.to_numpy())
    if is_stray.any():
        raise ValueError(
            f"Column {cells.name!r} is mostly numbers, but {_shown(cells, is_stray)} cannot be "
            f"read as one. {_number_remedy(table, cells, text, is_stray)}{other_remedies}."
        )
    _refuse_doubtful_points(table, cells, text)
    return column


def _number_remedy(table: Table, cells: pd.Series, text: pa.Array, is_stray: np.ndarray) -> str:
    """The options under which the whole column can be read, with what each makes of the value."""
    first, readings = int(np.argmax(is_stray)), dict[float, str]()
    for options, notation in _NOTATIONS.items():
        values = _parsed(text, notation)
        if values.null_count == text.null_count and np.isfinite(value := values[first].as_py()):
            readings.setdefault(value, options)
            if table.dialect.separator == ",":
                break  # Where commas part the fields, 1,200 is hardly 1.2.
    if readings:
        return "Give " + ", or ".join(f"{o} to read it as {v:.15g}" for v, o in readings.items())
    if cells.iloc[first] == cells.name:
        return "It repeats the header, as in joined files: delete that row"
    if first == 0 and not any(NUMBER_LIKE.fullmatch(str(cell)) for cell in table.frame.iloc[0]):
        return "That row looks like a second row of the header, such as units: delete it"
    return "Correct it"


def _refuse_doubtful_points(table: Table, cells: pd.Series, text: pa.Array) -> None:
    """1.200 is 1200 in the countries whose files have semicolons, and 1.2 elsewhere."""
    dialect = table.dialect
    if dialect.separator in (None, ",") or dialect.thousands or dialect.decimal_comma:
        return
    is_grouped, is_whole = _matches(text, _POINTS_BETWEEN_THOUSANDS), _matches(text, r"[-+]?\d+")
    if not is_grouped.any() or (is_grouped | is_whole).sum() < len(text) - text.null_count:
        return
    # A program that writes 1.2 as 1.200 would write 950 as 950.000.
    is_inconsistent = is_whole.any() and _matches(text, r".*\.\d\d0").any()
    if is_inconsistent or (dialect.separator == ";" and not _has_decimal_points(table)):
        value = cells.iloc[int(np.argmax(is_grouped))]
        raise ValueError(
            f"In column {cells.name!r}, {_shown(cells, is_grouped)} can be read in two ways. Give "
            f'--thousands "." to read it as {value.replace(".", "")}, or --thousands none to read '
            f"it as {float(value):g}."
        )


def _has_decimal_points(table: Table) -> bool:
    return any(
        _matches(_without_gap_words(cells), _DECIMAL_POINT_BEYOND_DOUBT).any()
        for _, cells in table.frame.items()
    )


def _parsed_dates(text: pa.Array, dialect: Dialect) -> pd.Series:
    """The format is never guessed, since a guess could swap days and months."""
    if dialect.date_format == ISO_DATE:  # which would take a code such as 0451 for a year
        text = pc.if_else(pc.match_substring_regex(text, r"^\d{4}[-/]\d"), text, None)
    spelled = pd.Series(text.to_numpy(zero_copy_only=False), dtype=object)
    return pd.to_datetime(spelled, format=dialect.date_format, errors="coerce", utc=True)


def _checked_dates(
    cells: pd.Series, text: pa.Array, parsed: pd.Series, dialect: Dialect
) -> pd.Series:
    is_stray = _flags(text.is_valid()) & parsed.isna().to_numpy()
    if is_stray.any():
        form = "an ISO date" if dialect.date_format == ISO_DATE else dialect.date_format
        raise ValueError(
            f"Column {cells.name!r} is mostly dates, but {_shown(cells, is_stray)} cannot be read "
            f"as {form}. Correct it, or use --date-format (%d/%m/%Y puts the day first, and "
            "%m/%d/%Y the month), --category or --drop."
        )
    return parsed.set_axis(cells.index).rename(cells.name)
