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
_SHORTEST_CODE = 5  # digits; shorter numbers of one length are often measurements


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

    Text that is all numbers stays labels if there are few, or if they look like codes. `counts`
    has the rows of each level.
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
        if len(levels) > _MOST_CODES and not _are_codes(levels, counts, what == "numbers"):
            shown = next((level for level in levels if not isinstance(level, Number)), levels[0])
            raise ValueError(
                f"Column {name!r} holds {len(levels):,} different {what} as text, such as "
                f"{shown!r}. {remedy}"
            )


def _are_codes(levels: Sequence[Any], counts: np.ndarray, are_numbers: bool) -> bool:
    """Codes repeat, or like postcodes have a fixed length or leading zeros. They are whole."""
    texts = [str(level).strip() for level in levels]
    if are_numbers and not all(map(str.isdigit, texts)):
        return False
    is_padded = any(len(text) > 1 and text[0] == "0" for text in texts)
    has_fixed_length = len(set(map(len, texts))) == 1 and len(texts[0]) >= _SHORTEST_CODE
    return 2 * len(levels) <= counts.sum() or (are_numbers and (is_padded or has_fixed_length))
