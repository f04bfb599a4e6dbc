"""Tell labels from misread numbers, and notice two spellings of one label."""

import re
import unicodedata
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

NUMBER_LIKE = re.compile(r"\s*[-+−(]?[$€£]?\s*[-−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s*[-%€)]?")  # noqa: RUF001
DATE_LIKE = re.compile(
    r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})([ T]\d.*)?"
)
_TIME_LIKE = re.compile(r"(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d(\.\d+)?)?")
# Marks that seldom tell labels apart. Those of A-, C#, <5 and 1.5 do, so they are not matched.
_MARK = r"[\s.,;:!?_'\"’]"  # noqa: RUF001
_IDLE_MARKS = re.compile(rf"(?<!\d){_MARK}|{_MARK}(?!\d)|(?<=[^\W\d])-(?=[^\W\d])")
_MOST_CODES = 10  # So few distinct numbers, written as text, pass for labels in any case.


def normalised(label: Any) -> Any:
    """One spelling of text that Unicode can write in several ways, such as é."""
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def gist(label: Any) -> Any:
    """A label without its case, spaces and idle punctuation."""
    if not isinstance(label, str):
        return label
    return _IDLE_MARKS.sub("", unicodedata.normalize("NFKC", label).casefold()) or label


def similar_pairs(levels: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each level that has the gist of an earlier one, after that one."""
    first: dict[Any, Any] = {}
    pairs = ((first.setdefault(gist(level), level), level) for level in levels)
    return [(one, other) for one, other in pairs if one is not other]


def refuse_measurements(name: Any, levels: Sequence[Any], counts: np.ndarray) -> None:
    """Numbers or dates that arrive as text must not become one dummy each.

    Text that is all numbers stays labels if it looks like codes: few of them, or whole numbers
    that repeat, as postcodes do. `counts` has the rows of each level.
    """
    for what, pattern, convert in (
        ("dates", DATE_LIKE, "pd.to_datetime"),
        ("times", _TIME_LIKE, "pd.to_timedelta"),
        ("numbers", NUMBER_LIKE, "pd.to_numeric"),
    ):
        matches = np.array([bool(pattern.fullmatch(str(level))) for level in levels])
        if 2 * counts[matches].sum() <= counts.sum():
            continue
        remedy = f"Convert it with {convert}, or declare it labels with astype('category')."
        if not matches.all():
            stray = levels[int(np.argmin(matches))]
            raise ValueError(
                f"Column {name!r} is mostly {what}, but {stray!r} cannot be read as one. "
                f"Correct that value, or make it a gap. {remedy}"
            )
        are_whole = what != "numbers" or all(str(level).strip().isdigit() for level in levels)
        are_codes = are_whole and 2 * len(levels) <= counts.sum()
        if len(levels) > _MOST_CODES and not are_codes:
            shown = next((level for level in levels if not isinstance(level, Number)), levels[0])
            raise ValueError(
                f"Column {name!r} holds {len(levels):,} different {what} as text, such as "
                f"{shown!r}. {remedy}"
            )
