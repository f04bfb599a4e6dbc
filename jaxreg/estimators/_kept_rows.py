"""Training rows that a model keeps for statistics that it finds on demand."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_COPIED_BYTES = 1 << 23
_CHECKED_VALUES = 1 << 17  # at a time
_KEEPS_ROWS = ContextVar("keeps rows", default=True)


class NeedsRowsError(ValueError):
    """The model lacks the training rows that this statistic reads."""

    def __init__(self, what: str = "This") -> None:
        super().__init__(
            f"{what} needs the training rows, and this model has none. Save it with "
            "jaxreg.save(model, path, rows=True) to keep them. A member of Bagging never has them."
        )


class EditedRowsError(ValueError):
    def __init__(self) -> None:
        super().__init__("X was changed in place after the fit, and this needs it. Fit again.")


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


def checksum(X: np.ndarray) -> int:
    """The CRC-32 of every value, in the order in which they lie in memory."""
    X, total = X.T if X.flags.f_contiguous else X, 0
    step = max(_CHECKED_VALUES // max(X.shape[1], 1), 1)
    for start in range(0, len(X), step):
        total = zlib.crc32(np.ascontiguousarray(X[start : start + step]).data, total)
    return total


class KeptMatrix:
    """A copy of a small X. A large one is shared with the user, and checked for changes.

    Args:
        is_own: Whether no one else holds X, so that it needs neither.
        fingerprint: What a shared X is recognised by, and its value now if that is known.
    """

    def __init__(
        self,
        X: np.ndarray,
        is_own: bool = False,
        fingerprint: Callable[[np.ndarray], Any] = checksum,
        known: Any = None,
    ) -> None:
        self.is_shared = not is_own and self.would_share(X)
        self._X: np.ndarray | None = X if is_own or self.is_shared else X.copy()
        if self.is_shared:
            self._check = fingerprint, fingerprint(X) if known is None else known

    @staticmethod
    def would_share(X: np.ndarray) -> bool:
        return X.nbytes > _COPIED_BYTES

    @property
    def values(self) -> np.ndarray:
        if self._X is None or (self.is_shared and self._check[0](self._X) != self._check[1]):
            raise EditedRowsError
        return self._X

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds its own copy."""
        try:
            return {"is_shared": False, "_X": self.values}
        except EditedRowsError:
            return {"is_shared": False, "_X": None}
