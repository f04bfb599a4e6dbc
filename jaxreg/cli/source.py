"""What the user says about a file, and what its reader gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

ISO_DATE = "ISO8601"
GAP_WORDS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A")


@dataclass(frozen=True)
class Dialect:
    """How a file is written. Each field is the command's option of the same name."""

    separator: str | None = None  # None: the one that parts the header's names
    decimal_comma: bool = False
    thousands: str | None = None  # "none" says that no number has such a mark
    encoding: str = "utf-8"
    date_format: str = ISO_DATE
    skip: int | None = None  # lines above the header
    sheet: str | None = None

    def __post_init__(self) -> None:
        spelled = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "")
        object.__setattr__(self, "separator", spelled or self.separator)
        object.__setattr__(self, "thousands", "space" if self.thousands == " " else self.thousands)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(
                f"--separator {self.separator!r} is invalid. Give one character, tab or space."
            )
        if self.thousands not in (None, "none", ",", ".", "'", "space"):
            raise ValueError(
                f"--thousands {self.thousands!r} is invalid. Give a comma, a point, an apostrophe, "
                "space or none."
            )
        if self.decimal_comma and self.thousands == ",":
            raise ValueError("--decimal-comma contradicts --thousands ','. Give one of them.")

    @property
    def decimal_mark(self) -> str:
        return "," if self.decimal_comma or self.thousands == "." else "."


class Table(NamedTuple):
    """A file's cells, with its text not yet read as numbers or dates.

    The frame's index holds each row's place in the file, and is named "line" or "row".
    """

    frame: pd.DataFrame
    dialect: Dialect
    notes: list[str]  # what the reader skipped
    unnamed: tuple[str, ...] = ()  # the columns that the file gives no name


def place(cells: pd.Series | pd.DataFrame, position: int) -> str:
    """Where a row stands in its file, such as "line 12"."""
    return f"{cells.index.name} {cells.index[position]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
