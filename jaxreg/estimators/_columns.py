"""Turn arrays and data frames into float64 matrices: columns by name, levels by label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from jaxreg._numerics.inputs import as_numbers
from jaxreg.estimators import _labels, _values
from jaxreg.estimators._column_kinds import KIND_OF_DTYPE, Column, Kind
from jaxreg.estimators._warnings import SimilarLevelWarning, UnseenLevelWarning, warn


@dataclass(frozen=True)
class Columns:
    """The columns that a model was fitted on."""

    items: tuple[Column, ...]
    named: bool  # whether they came from a data frame
    weight_name: str | None = None  # of the series that held the weights
    mean_weight: float = 1.0  # of the rows of positive weight

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.items]

    def encode(self, X: Any, owner: str, unseen: float = np.nan) -> np.ndarray:
        """The matrix of new rows. A label that training never saw gets the code `unseen`."""
        if isinstance(X, Coded):
            found, matrix = X.columns.items, X.own_matrix()
        elif (frame := _as_frame(X)) is not None:
            found, matrix = self._read_frame(frame, owner)
        elif self.named and any(column.kind == "category" for column in self.items):
            raise ValueError(f"{owner} was fitted on a data frame with text. Pass a data frame.")
        else:
            found, matrix = _read_array(X)
            self._check_width(matrix.shape[1], owner)
        if found is self.items:
            return matrix
        new_labels = []
        for values, trained, column in zip(matrix.T, self.items, found, strict=True):
            if trained.kind != column.kind and not np.isnan(values).all():
                raise ValueError(_changed_kind(trained, column))
            if trained.levels != column.levels and column.levels:
                values[:], absent = _trained_codes(values, column.levels, trained.levels, unseen)
                new_labels += [_unseen_in(trained, absent)] if absent else []
        if new_labels:
            more = f"; and {len(new_labels) - 8} more columns" * (len(new_labels) > 8)
            warn(
                f"X has labels that were never seen in training: {'; '.join(new_labels[:8])}{more}."
                f" Each counts as {'a gap' if np.isnan(unseen) else 'the average level'}.",
                UnseenLevelWarning,
            )
        return matrix

    def _read_frame(
        self, frame: dict[Any, Any], owner: str
    ) -> tuple[tuple[Column, ...], np.ndarray]:
        if not self.named:
            self._check_width(len(frame), owner)
        names = self.names if self.named else list(frame)
        if absent := [name for name in names if name not in frame]:
            raise ValueError(
                f"X lacks columns that {owner} was fitted on: {listed(absent)}. Add them."
            )
        return _joined(
            [_read_like(frame[name], one) for name, one in zip(names, self.items, strict=True)]
        )

    def _check_width(self, width: int, owner: str) -> None:
        if width != len(self.items):
            raise ValueError(
                f"X has {width} features, but {owner} is expecting {len(self.items)} features as "
                "input."
            )

    def refuse_infinity(self, matrix: np.ndarray) -> None:
        if np.isinf(matrix).any():
            row, column = np.argwhere(np.isinf(matrix))[0]
            raise ValueError(
                f"X contains infinity in column {self.names[column]!r}, first at row {row}. "
                "Replace it with a finite value, or drop the row."
            )


class Coded(NamedTuple):
    """A table that an ensemble has read once for all of its members."""

    columns: Columns
    matrix: np.ndarray
    keeps_levels: bool = False  # even those that only rows of weight 0 would carry

    def own_matrix(self) -> np.ndarray:
        """One in which a member may change the codes."""
        return self.matrix.copy("K") if self.columns.named else self.matrix

    def for_trees_on(self, used: np.ndarray) -> "Coded":
        """Labels that no `used` row carries become gaps, as in a tree's own fit to those rows.

        They stay among the levels, whose number is part of a tree's program, so folds share one.
        """
        matrix = self.own_matrix()
        for column, codes in zip(self.columns.items, matrix.T, strict=True):
            if column.levels:
                codes[~np.isin(codes, codes[used])] = np.nan
        return Coded(self.columns, matrix, keeps_levels=True)


def learn(X: Any) -> tuple[Columns, np.ndarray]:
    """The columns of training data, and its matrix of numbers and level codes."""
    if isinstance(X, Coded):
        return X.columns, X.own_matrix()
    if (frame := _as_frame(X)) is None:
        items, matrix = _read_array(X)
        return Columns(items, named=False), matrix
    items, matrix = _joined([_values.read(values, name) for name, values in frame.items()])
    if similar := [
        f"{one!r} and {other!r} in {column.name!r}"
        for column in items
        for one, other in _labels.similar_pairs(column.levels)
    ]:
        warn(
            f"These labels differ only in case, spaces or punctuation: {'; '.join(similar[:5])}"
            f"{f'; and {len(similar) - 5} more pairs' * (len(similar) > 5)}. Each is a level of "
            "its own. If a pair means one thing, spell it one way.",
            SimilarLevelWarning,
        )
    return Columns(items, named=True), matrix


def without_unused_levels(
    columns: Columns, matrix: np.ndarray, used: np.ndarray, unseen: float
) -> tuple[Columns, np.ndarray]:
    """Forget the labels that only rows of weight 0 carry."""
    if not columns.named:
        return columns, matrix
    items = list(columns.items)
    for j, column in enumerate(items):
        if column.levels:
            codes = np.nan_to_num(matrix[:, j], nan=-1).astype(int)
            occurs = np.bincount(codes + 1, used, len(column.levels) + 1)[1:] > 0
            if not occurs.all():
                items[j] = replace(column, levels=tuple(compress(column.levels, occurs)))
                new_codes = np.where(occurs, np.cumsum(occurs) - 1, unseen)
                matrix[:, j] = np.append(new_codes, np.nan)[codes]
    return replace(columns, items=tuple(items)), matrix


def listed(labels: Sequence[Any], most: int = 5) -> str:
    more = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most])) + more


@lru_cache(16)
def _unnamed(n_columns: int, kind: Kind) -> tuple[Column, ...]:
    return tuple(Column(f"x{j}", kind) for j in range(n_columns))


def _read_array(X: Any) -> tuple[tuple[Column, ...], np.ndarray]:
    """The columns of anything but a data frame. Floats are not copied."""
    if isinstance(X, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in X):
        X = np.ma.array(X)
    elif not isinstance(X, np.ma.MaskedArray) and not sparse.issparse(X):
        X = np.asarray(X)
    if sparse.issparse(X) or X.ndim != 2 or X.size == 0 or X.dtype.kind == "c":
        check_array(X, dtype=None, ensure_all_finite=False, input_name="X")  # It names the fault.
    if kind := KIND_OF_DTYPE.get(X.dtype.kind):
        matrix = as_numbers(X, "X")
        matrix = matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)
        return _unnamed(X.shape[1], kind), matrix
    try:
        return _joined([_values.read(values, f"x{j}", "numbers") for j, values in enumerate(X.T)])
    except ValueError as error:
        raise ValueError(f"X holds text ({error}). Pass a data frame to use categories.") from None


def _as_frame(X: Any) -> dict[Any, Any] | None:
    frame = _values.columns_of(X)
    if frame is not None and 0 in X.shape:
        raise ValueError(f"X is empty: its shape is {X.shape}. Pass at least one row and column.")
    return frame


def _joined(parts: list[tuple[Column, np.ndarray]]) -> tuple[tuple[Column, ...], np.ndarray]:
    items, values = zip(*parts, strict=True)
    return items, np.array(values).T


def _read_like(values: Any, trained: Column) -> tuple[Column, np.ndarray]:
    """Read a column of new rows as what it was in training, where it can be."""
    if trained.kind == "category":
        return _values.read(values, trained.name, "labels")
    try:
        return _values.read(values, trained.name, "numbers")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {trained.name!r} held {trained.kind}s in training, but now holds other "
            f"values ({error}). Convert it."
        ) from None


def _changed_kind(trained: Column, found: Column) -> str:
    return (
        f"Column {trained.name!r} held {trained.kind}s in training, but now holds {found.kind}s. "
        "Convert it."
    )


def _trained_codes(
    codes: np.ndarray, labels: Sequence[Any], levels: Sequence[Any], unseen: float
) -> tuple[np.ndarray, list[Any]]:
    """Codes among `labels` as codes among `levels`, and the labels that are no level."""
    code_of = {level: code for code, level in enumerate(levels)}
    new_codes = np.array([*(code_of.get(label, unseen) for label in labels), np.nan])
    absent = [label for label in labels if label not in code_of]
    return new_codes[np.fmax(codes, -1).astype(int)], absent


def _unseen_in(trained: Column, labels: list[Any]) -> str:
    known = {_labels.gist(level): level for level in trained.levels}
    alike = [known[gist] for gist in map(_labels.gist, labels[:5]) if gist in known]
    return f"{trained.name!r} holds {listed(labels)}" + f" (training had {listed(alike)})" * bool(
        alike
    )
