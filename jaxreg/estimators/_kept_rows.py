"""Whether a model keeps its training rows, and what it says when asked without them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_KEEPS_ROWS = ContextVar("keeps rows", default=True)


class NeedsRowsError(ValueError):
    """The model lacks the training rows that this statistic reads."""

    def __init__(self, what: str = "This") -> None:
        super().__init__(
            f"{what} needs the training rows, and this model has none. Save it with "
            "jaxreg.save(model, path, rows=True) to keep them. A member of Bagging never has them."
        )


class PerRow:
    """A fitted attribute with a value per training row, which a file holds only with the rows."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        """Python asks only if the model has no value of its own."""
        if model is None:
            return self
        if not model.__sklearn_is_fitted__():
            raise AttributeError(f"{owner.__name__} has no {self._name} until it is fitted.")
        raise AttributeError(str(NeedsRowsError(self._name)))


@contextmanager
def keeping_no_rows() -> Iterator[None]:
    """Models fitted in this block keep rows only to predict from. An ensemble has many of them."""
    token = _KEEPS_ROWS.set(False)
    try:
        yield
    finally:
        _KEEPS_ROWS.reset(token)


def may_keep_rows() -> bool:
    return _KEEPS_ROWS.get()
