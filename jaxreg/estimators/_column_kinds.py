"""What one column of a table holds."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["number", "date", "duration", "category"]
Wanted = Literal["numbers", "labels", "either"]

KIND_OF_DTYPE: dict[str, Kind] = {"M": "date", "m": "duration", **dict.fromkeys("biuf", "number")}


@dataclass(frozen=True)
class Column:
    """What a column holds. Dates are days since 1970 in UTC; durations and times are days."""

    name: Any
    kind: Kind = "number"
    levels: tuple[Any, ...] = ()
    is_ordered: bool = False  # whether the levels were declared to be in order
