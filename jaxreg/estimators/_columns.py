"""Turn arrays and data frames into float64 matrices: columns by name, levels by label."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import check_array

Kind = Literal["number", "date", "duration", "category"]
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DAY = np.timedelta64(1, "D")


class UnseenLevelWarning(UserWarning):
    """A categorical column holds a label that the model was not trained on."""


@dataclass(frozen=True)
class Column:
    name: Any
    kind: Kind = "number"  # dates are days since 1970, and durations are days
    levels: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Columns:
    """The columns that a model was fitted on."""

    items: tuple[Column, ...]
    named: bool  # whether they came from a data frame

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.items]

    def encode(self, X: Any, owner: str, unseen: float = np.nan) -> np.ndarray:
        """The matrix of new rows. A label that training never saw gets the code `unseen`."""
        if isinstance(X, Coded):
            return self._recoded(X, unseen)
        frame = _as_frame(X)
        if frame is None and (not self.named or all(c.kind == "number" for c in self.items)):
            matrix = _as_matrix(X)
            self._check_width(matrix.shape[1], owner)
            return matrix
        if frame is None:
            raise ValueError(
                f"{owner} was fitted on a data frame with text or dates. Pass a data frame."
            )
        if not self.named:
            self._check_width(len(frame), owner)
        names = self.names if self.named else list(frame)
        if absent := [name for name in names if name not in frame]:
            raise ValueError(
                f"X lacks columns that {owner} was fitted on: {listed(absent)}. Add them."
            )
        values = [
            _recode(frame[name], column, unseen)
            for name, column in zip(names, self.items, strict=True)
        ]
        return np.array(values).T

    def _recoded(self, X: "Coded", unseen: float) -> np.ndarray:
        matrix = X.matrix.copy("K")
        for j, (own, other) in enumerate(zip(self.items, X.columns.items, strict=True)):
            if own != other:
                codes = np.nan_to_num(matrix[:, j], nan=-1).astype(int)
                matrix[:, j] = _trained_codes(codes, other.levels, own, unseen)
        return matrix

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
    """A data frame that an ensemble has read once for all of its members."""

    columns: Columns
    matrix: np.ndarray


def learn(X: Any) -> tuple[Columns, np.ndarray]:
    """The columns of training data, and its matrix of numbers and level codes."""
    if isinstance(X, Coded):
        return X.columns, X.matrix.copy("K")
    frame = _as_frame(X)
    if frame is None:
        matrix = _as_matrix(X)
        columns = _unnamed(matrix.shape[1])
    else:
        items, values = zip(*(_read(series) for series in frame.values()), strict=True)
        columns, matrix = Columns(items, named=True), np.array(values).T
    return columns, matrix


def without_unused_levels(
    columns: Columns, matrix: np.ndarray, used: np.ndarray, unseen: float
) -> tuple[Columns, np.ndarray]:
    """Forget the labels that only rows of weight 0 carry."""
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


def is_float_array(values: Any) -> bool:
    """scikit-learn's checks have nothing to add for these, and outlast a small fit."""
    return type(values) is np.ndarray and values.dtype == np.float64 and values.size > 0


@lru_cache(16)
def _unnamed(n_columns: int) -> Columns:
    return Columns(tuple(Column(f"x{j}") for j in range(n_columns)), named=False)


def _as_matrix(X: Any) -> np.ndarray:
    if is_float_array(X) and X.ndim == 2:
        return X
    try:
        return check_array(
            X, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="X"
        )
    except ValueError as error:
        if "could not convert string" in str(error):
            raise ValueError(
                f"X holds text ({error}). Pass a data frame to use categories."
            ) from None
        raise


def _as_frame(X: Any) -> dict[Any, pd.Series] | None:
    """The columns of a data frame of any library by name, or None for anything else."""
    frame = X if is_float_array(X) else nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    if 0 in frame.shape:
        raise ValueError(
            f"X is empty: its shape is {frame.shape}. Pass at least one row and column."
        )
    if frame.implementation.is_pandas():
        return dict(X.items())
    return {series.name: _to_pandas(series) for series in frame.iter_columns()}


def _to_pandas(series: Any) -> pd.Series:
    """Through NumPy, since `to_pandas` needs pyarrow."""
    values = series.to_numpy()
    if isinstance(series.dtype, nw.Enum):
        values = pd.Categorical(values, series.dtype.categories)
    return pd.Series(values, name=series.name, dtype=object if values.dtype == object else None)


def _read(series: pd.Series) -> tuple[Column, np.ndarray]:
    """What a column is, and its values. Levels keep a declared order and are otherwise sorted."""
    name, kind = series.name, series.dtype.kind
    inferred = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if kind == "c":
        raise ValueError(f"Column {name!r} is complex. Pass real numbers.")
    if kind in "biuf" or inferred in _NUMERIC_OBJECTS:
        return Column(name), series.to_numpy(np.float64, na_value=np.nan)
    if kind == "M" or inferred in ("date", "datetime"):
        dates = pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
        return Column(name, "date"), (dates - np.datetime64(0, "D")) / _DAY
    if kind == "m":
        return Column(name, "duration"), series.to_numpy() / _DAY
    try:
        codes, levels = _factorize(series, sort=True)
    except TypeError as error:
        raise ValueError(
            f"Column {name!r} holds neither numbers nor labels ({error}). Drop it."
        ) from None
    return Column(name, "category", tuple(levels)), np.where(codes < 0, np.nan, codes)


def _factorize(series: pd.Series, *, sort: bool) -> tuple[np.ndarray, list[Any]]:
    """Codes, with -1 for a gap, and the labels that occur."""
    values = series.values
    if not isinstance(values, pd.Categorical):
        codes, labels = pd.factorize(values, sort=sort)
        return codes, labels.tolist()
    labels, codes = values.categories.tolist(), values.codes.astype(np.intp)
    occurs = np.bincount(codes + 1, minlength=len(labels) + 1)[1:] > 0
    return np.append(np.cumsum(occurs) - 1, -1)[codes], list(compress(labels, occurs))


def _recode(series: pd.Series, trained: Column, unseen: float) -> np.ndarray:
    if trained.kind != "category":
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.astype(object)
        found, values = _read(series)
        if found.kind != trained.kind and not np.isnan(values).all():
            raise ValueError(
                f"Column {series.name!r} held {trained.kind}s in training, but now holds values "
                f"such as {series.dropna().iloc[0]!r}. Convert it."
            )
        return values
    return _trained_codes(*_factorize(series, sort=False), trained, unseen)


def _trained_codes(
    codes: np.ndarray, labels: Sequence[Any], trained: Column, unseen: float
) -> np.ndarray:
    code_of = {label: code for code, label in enumerate(trained.levels)}
    if new_labels := [label for label in labels if label not in code_of]:
        warnings.warn(
            f"Column {trained.name!r} holds {listed(new_labels)}, never seen in training. "
            f"That counts as {'a gap' if np.isnan(unseen) else 'the average level'}.",
            UnseenLevelWarning,
            stacklevel=2,
        )
    return np.array([*(code_of.get(label, unseen) for label in labels), np.nan])[codes]
