"""A table's header is the row that names the columns which the command needs."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jaxreg.cli.source import counted

MOST_ROWS_ABOVE = 100
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


class Candidate(NamedTuple):
    """One way to read one of a file's first rows."""

    number: int  # of the line or row, from 1
    fields: list[str]
    way: str  # the separator, or the sheet

    @property
    def filled(self) -> list[str]:
        return [field.strip() for field in self.fields if field.strip()]


def find(candidates: Sequence[Candidate], wanted: Collection[str], remedy: str) -> Candidate:
    """The first row that holds the most `wanted` names. A lone name may be a title, so yields.

    `remedy` ends the error if no row holds any.
    """
    keys = set(map(_key, wanted))
    rows = [row for row in candidates if any(map(str.strip, row.fields))]
    if not rows:
        raise ValueError("The file is empty: it has no header and no rows. Export it again.")

    def merit(row: Candidate) -> tuple[int, bool]:
        return len(keys.intersection(map(_key, row.filled))), len(row.filled) > 1

    perfect = (row for row in rows if merit(row) == (len(keys), True))
    best = next(perfect, None) or max(rows, key=merit)
    if not merit(best)[0]:
        widest = max(rows, key=lambda row: len(row.filled))
        if all(map(_NUMBER.fullmatch, widest.filled)) and widest.number == rows[0].number:
            raise ValueError("The file has no header. Add a first row that names the columns.")
        raise ValueError(f"{_absent(next(iter(wanted)), widest.filled)} {remedy}")
    return best


def skipped_above(header: Candidate, candidates: Sequence[Candidate], unit: str) -> list[str]:
    """A note on any title. What may be another table is never skipped unasked."""
    above = [
        row
        for row in candidates
        if row.way == header.way and row.number < header.number and row.filled
    ]
    parted = [row for row in above if len(row.filled) > 1]
    if len(parted) > 1 and any(_NUMBER.fullmatch(field) for row in parted for field in row.filled):
        raise ValueError(
            f"The header is {unit} {header.number}, but {unit}s {parted[0].number} to "
            f"{parted[-1].number} above it look like another table. Join the two under one header, "
            f"or leave those {unit}s out with --skip {header.number - 1}."
        )
    if not above:
        return []
    count, first = counted(header.number - 1, unit), " ".join(above[0].filled)
    return [f"Skipped {count} above the header, from {first[:60]!r}."]


def column_names(fields: Sequence[str]) -> tuple[list[str], tuple[str, ...]]:
    """Every column's name, and those which were made up because the header has none."""
    digits = len(str(len(fields) - 1))
    names = [field.strip() or f"column{j:0{digits}}" for j, field in enumerate(fields)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"The header names {repeated[0]!r} more than once. Give each column a name of its own, "
            "in a header of one row."
        )
    return names, tuple(n for n, field in zip(names, fields, strict=True) if not field.strip())


def spelled_as(names: Iterable[str], wanted: Collection[str]) -> list[str]:
    """`names`, with the spelling in `wanted` where only case or the form of accents differs."""
    names = list(names)
    for name in set(wanted).difference(names):
        alike = [j for j, own in enumerate(names) if own not in wanted and _key(own) == _key(name)]
        if len(alike) == 1:
            names[alike[0]] = name
    return names


def require_columns(names: Collection[str], wanted: Iterable[str]) -> None:
    for name in wanted:
        if name not in names:
            raise ValueError(_absent(name, names))


def _absent(name: str, names: Collection[str]) -> str:
    def likeness(own: str) -> float:
        return difflib.SequenceMatcher(None, _key(name), _key(own)).ratio()

    nearest = ", ".join(repr(own[:80]) for own in sorted(names, key=likeness, reverse=True)[:5])
    return f"There is no column {name!r}. The closest names are {nearest}."


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
