"""Read CSV and its relatives with the standard library's strict reader.

Every line ends as a row, as a skip that a note reports, or as an error that gives its number.
"""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxreg.cli import header
from jaxreg.cli.source import GAP_WORDS, Dialect, Table, counted
from jaxreg.estimators._labels import NUMBER_LIKE

_SEPARATORS = ",", ";", "\t", "|"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BATCH = 2048  # rows held as Python strings at a time


def read(path: Path, dialect: Dialect, wanted: Collection[str]) -> Table:
    """Every cell as text, or as a gap if it is empty or an unquoted NA."""
    lines = _lines(path, dialect.encoding)
    candidates = _candidates(lines, dialect)
    remedy = "If the file's names are not among these, check --separator, --encoding and --skip."
    top = header.find(candidates, wanted, remedy)
    notes = header.skipped_above(top, candidates, "line")

    rows = _Rows(lines, top)
    names, unnamed = header.column_names(rows.names)
    numbers, cells, batches = [], [], []
    for number, fields in rows:
        numbers.append(number)
        cells += fields
        if len(numbers) % _BATCH == 0:
            batches.append(_as_columns(cells, len(names)))
            cells = []
    batches.append(_as_columns(cells, len(names)))
    columns = {
        name: pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks))
        for name, *chunks in zip(names, *batches, strict=True)
    }
    frame = pd.DataFrame(columns, pd.Index(numbers, int, name="line"))
    return Table(frame, replace(dialect, separator=top.way), notes + rows.notes(), unnamed)


def _lines(path: Path, encoding: str) -> list[str]:
    with pa.input_stream(str(path)) as file:  # which unpacks a .gz or .bz2
        data = file.read()
    encoding = _BYTE_ORDER_MARKS.get(data[:3]) or _BYTE_ORDER_MARKS.get(data[:2], encoding)
    try:
        data.decode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is unknown. Give one such as cp1252.") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        number = len(re.findall(r"\r\n?|\n", before)) + 1
        raise ValueError(
            f"Line {number} of {path} is not {encoding} text: it holds the byte "
            f"0x{error.object[error.start]:02X}. Give --encoding, such as --encoding cp1252 for a "
            "file from Windows in a Western language."
        ) from None
    return io.TextIOWrapper(io.BytesIO(data), encoding).readlines()


def _reader(lines: Sequence[str], start: int, separator: str) -> Any:
    rest = map(lines.__getitem__, range(start, len(lines)))
    return csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)


def _candidates(lines: list[str], dialect: Dialect) -> list[header.Candidate]:
    """The first lines, as each separator would part them."""
    skip, candidates = dialect.skip or 0, []
    if skip and skip >= len(lines):
        raise ValueError(
            f"--skip {skip} leaves nothing of {counted(len(lines), 'line')}. Lower it."
        )
    # A header of one name fits any separator, so the first must not be a mark within numbers.
    has_commas = "," in (dialect.decimal_mark, dialect.thousands)
    separators = dialect.separator or (_SEPARATORS[::-1] if has_commas else _SEPARATORS)
    for start in range(skip, min(len(lines), skip + header.MOST_ROWS_ABOVE)):
        for separator in separators:
            with suppress(csv.Error):
                fields = next(_reader(lines, start, separator))
                candidates.append(header.Candidate(start + 1, fields, separator))
    return candidates


class _Rows:
    """The rows below a header, each with its line number and with one field for each name."""

    def __init__(self, lines: list[str], top: header.Candidate) -> None:
        self.names, self._top, self._separator = top.fields, top, top.way
        reader = _reader(lines, top.number - 1, top.way)
        next(reader)
        self._start = top.number - 1 + reader.line_num
        self._lines = _with_quoted_gap_words_marked(lines, top.way)
        self._blank: list[int] = []
        self._unquoted: list[int] = []
        self._continued: list[int] = []
        self._allow_for_unnamed_column()

    def _allow_for_unnamed_column(self) -> None:
        """R's write.table gives row names no heading, and some exports end rows in a separator."""
        with suppress(csv.Error, StopIteration):
            first = next(_reader(self._lines, self._start, self._separator))
            if len(first) == len(self.names) + 1:
                if first[-1] == "":
                    self.names = [*self.names, ""]
                elif self._lines[self._top.number - 1][0] == self._lines[self._start][0] == '"':
                    self.names = ["", *self.names]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        start, width = self._start, len(self.names)
        while start < len(self._lines):
            offset, reader = start, _reader(self._lines, start, self._separator)
            while start < len(self._lines):
                try:
                    fields: list[str] | None = next(reader)
                except csv.Error:
                    fields = None
                end = offset + reader.line_num
                is_plain = end == start + 1 and width > 1
                if is_plain and fields and len(fields) == width:
                    yield start + 1, fields
                elif not self._lines[start].strip() and (width == 1 or len(fields or "") != width):
                    self._blank.append(start + 1)
                elif self._has_stray_quotes(start, end, fields):
                    self._unquoted.append(start + 1)
                    yield start + 1, list(map(_unquoted, self._split(start)))
                    start += 1
                    break  # The reader may have run on into the next rows, so start another.
                elif fields and len(fields) == width:
                    self._continued += range(start + 2, end + 1)
                    yield start + 1, fields
                else:
                    raise ValueError(self._complaint(start, fields))
                start = end

    def _has_stray_quotes(self, start: int, end: int, fields: list[str] | None) -> bool:
        """Whether a line is a whole row in which a quote encloses no field, as a ditto mark."""
        own, width = self._split(start), len(self.names)
        if fields is None or len(own) != width:
            return len(own) == width
        spanned = (k for k in range(start + 1, end) if self._lines[k].strip())
        are_rows = [width > 1 and len(self._split(k)) == width for k in spanned]
        if '"' in own:
            return len(fields) != width or any(are_rows)
        if not (are_rows and all(are_rows)):
            return False
        # The lines of an address may have as many commas as a row, but no numbers where rows do.
        numeric = [j for j, field in enumerate(fields[:width]) if NUMBER_LIKE.fullmatch(field)]
        lines = [self._split(k) for k in range(start, end) if self._lines[k].strip()]
        n_alike = sum(all(_may_be_number(line[j]) for j in numeric) for line in lines)
        return 2 * n_alike > len(lines)

    def _split(self, start: int) -> list[str]:
        """A line's fields, if quotes meant nothing."""
        return [field.strip() for field in self._lines[start].split(self._separator)]

    def _complaint(self, start: int, fields: list[str] | None) -> str:
        line = f"Line {start + 1}, {self._lines[start].strip()[:60]!r},"
        if fields is None:
            return (
                f"{line} has a quote that does not enclose a whole field. Put the field in quotes, "
                "and double each quote within it."
            )
        message = (
            f"{line} has {counted(len(fields), 'field')}, but the header on line "
            f"{self._top.number} has {len(self.names)}. Correct or delete the line"
        )
        if not any(map(str.strip, self._lines[self._start : start])):
            return f"{message}, or give --skip {start} if it is the header."
        return f"{message}. Joined files need the same columns, under one header."

    def notes(self) -> list[str]:
        wordings = {
            "Skipped {} left blank": self._blank,
            "Took the quotes in {} as text, since they enclose no field": self._unquoted,
            "Joined {} to the row above, within a quoted field": self._continued,
        }
        return [
            f"{wording.format(counted(len(numbers), 'line'))}, from line {numbers[0]}."
            for wording, numbers in wordings.items()
            if numbers
        ]


def _may_be_number(field: str) -> bool:
    return field in ("", *GAP_WORDS) or bool(NUMBER_LIKE.fullmatch(field))


def _unquoted(field: str) -> str:
    is_enclosed = len(field) > 1 and field[0] == field[-1] == '"'
    return field[1:-1].replace('""', '"') if is_enclosed else field


def _with_quoted_gap_words_marked(lines: list[str], separator: str) -> list[str]:
    """R writes a gap as NA and the label as "NA", which `csv` would give back alike.

    With its quotes tripled, the label keeps one pair of them until `_as_columns` has run.
    """
    words, edge = "|".join(map(re.escape, GAP_WORDS)), re.escape(separator)
    label = re.compile(f'"(?:(?<![^{edge}]")|(?<={edge} "))({words})"(?![^{edge}\n])')
    return [label.sub(r'"""\1"""', line) if '"' in line else line for line in lines]


def _as_columns(cells: list[str], width: int) -> list[pa.Array]:
    """The trimmed columns of cells that are listed row by row, with a null for each gap."""
    text = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))
    marked = [f'"{word}"' for word in GAP_WORDS]
    if (is_special := pc.is_in(text, pa.array(["", *GAP_WORDS, *marked], text.type))).true_count:
        is_label = pc.starts_with(text, '"')
        text = pc.if_else(is_special, pc.if_else(is_label, pc.utf8_trim(text, '"'), None), text)
    n_rows = len(cells) // width
    text = text.take(np.arange(len(cells)).reshape(n_rows, width).T.ravel())
    return [text.slice(j * n_rows, n_rows) for j in range(width)]
