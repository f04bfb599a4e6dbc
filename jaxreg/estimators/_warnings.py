"""The estimators' warnings: each is given once per call, at the line that made the call."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Calls pass through these on their way from the user, as in a Pipeline or in `score`.
_LIBRARIES = frozenset({"jaxreg", "sklearn", "joblib", "contextlib"})


class UnseenLevelWarning(UserWarning):
    """A categorical column holds a label that the model was not trained on."""


class SimilarLevelWarning(UserWarning):
    """Two labels of a column differ only in case, spaces or punctuation."""


class RankWarning(UserWarning):
    """Columns are collinear, so some coefficients are not unique."""


class SparseWindowWarning(UserWarning):
    """Some queries had too few rows near them for the fit that was asked for."""


class _Gathering(NamedTuple):
    ignored: tuple[type[Warning], ...]
    held: dict[str, type[Warning]]  # by message


# Python's own filters belong to the whole process, so changing them would reach other threads.
_GATHERING: ContextVar[_Gathering | None] = ContextVar("warnings", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest line outside jaxreg and scikit-learn, unless inside `gathered`."""
    if (gathering := _GATHERING.get()) is not None:
        if not is_ignored(category):
            gathering.held[message] = category
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def is_ignored(category: type[Warning]) -> bool:
    """Whether such a warning would go nowhere, so that its message need not be worked out."""
    gathering = _GATHERING.get()
    return gathering is not None and issubclass(category, gathering.ignored)


@contextmanager
def gathered(*ignored: type[Warning]) -> Iterator[None]:
    """Drop the `ignored` kinds within this block, and give each other message once at its end."""
    outer = _GATHERING.get()
    gathering = _Gathering(ignored + (outer.ignored if outer else ()), {})
    with _using(gathering):
        yield
    for message, category in gathering.held.items():
        warn(message, category)


def on_resamples() -> AbstractContextManager[None]:
    """A resample can lack a label, and with it a column's effect or a row's neighbours."""
    return gathered(UnseenLevelWarning, RankWarning, SparseWindowWarning)


def carried(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """`function`, whose warnings are gathered as here although it runs on another thread."""
    gathering = _GATHERING.get()

    def on_any_thread(item: Item) -> Result:
        with _using(gathering):
            return function(item)

    return on_any_thread


@contextmanager
def _using(gathering: _Gathering | None) -> Iterator[None]:
    token = _GATHERING.set(gathering)
    try:
        yield
    finally:
        _GATHERING.reset(token)
