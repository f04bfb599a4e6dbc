"""Read a column that may hold labels, dates or gaps, by way of a pandas series."""

import datetime
from decimal import Decimal
from itertools import compress
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxreg._numerics.inputs import as_numbers
from jaxreg.estimators import _labels
from jaxreg.estimators._column_kinds import KIND_OF_DTYPE, Column, Kind, Wanted

# NumPy counts its durations as integers, so they are asked for first.
_KIND_OF_OBJECT: dict[Kind, tuple[type, ...]] = {
    "duration": (datetime.timedelta, np.timedelta64, datetime.time),
    "date": (datetime.date, np.datetime64, pd.Period),
    "number": (Real, Decimal, np.bool_),
}


def read(values: Any, name: Any, wanted: Wanted) -> tuple[Column, np.ndarray]:
    """As `_values.read`."""
    series = _as_series(values)
    if series.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name!r} is complex. Pass real numbers.")
    is_declared = isinstance(series.dtype, pd.CategoricalDtype)
    if wanted == "labels" or (is_declared and wanted == "either"):
        return _as_levels(series, name)
    if kind := KIND_OF_DTYPE.get(series.dtype.kind):
        return Column(name, kind), _measured(series, kind)
    if kind := _kind_of_objects(series):
        return Column(name, kind), _measured(series.astype(object), kind)
    if wanted == "numbers":
        return Column(name), series.astype(object).to_numpy(np.float64, na_value=np.nan)
    column, codes = _as_levels(series, name)
    _labels.refuse_measurements(name, column.levels, np.bincount(codes[codes >= 0].astype(int)))
    return column, codes


def _as_series(values: Any) -> pd.Series:
    if isinstance(values, pd.Series):
        dtype = values.dtype
        if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
            return pd.Series(values.array.__arrow_array__().to_pandas())  # Arrow's categorical
        return values
    if isinstance(values, np.ma.MaskedArray):
        return _as_series(values.data).mask(np.ma.getmaskarray(values))
    if isinstance(values, pd.MultiIndex):
        return pd.Series(values.to_flat_index())
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray | list | tuple):
        return pd.Series(values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        array = np.asarray(values)
    elif series.implementation.is_pyarrow():
        return series.to_native().to_pandas()
    elif series.dtype in (nw.Enum, nw.Categorical):
        levels = series.dtype.categories if isinstance(series.dtype, nw.Enum) else None
        return pd.Series(pd.Categorical(series.to_numpy(), levels, ordered=levels is not None))
    else:
        array = series.to_numpy()
    return pd.Series(array, dtype=object if array.dtype == object else None, copy=False)


def _kind_of_objects(series: pd.Series) -> Kind | None:
    """The kind that all values share, if they are numbers, dates or durations."""
    if pd.api.types.infer_dtype(series) == "string" and series.notna().any():
        return None
    kinds = {
        next((kind for kind, known in _KIND_OF_OBJECT.items() if issubclass(one, known)), None)
        for one in set(map(type, series.dropna().astype(object)))
    }
    return None if len(kinds) > 1 else next(iter(kinds), "number")


def _measured(series: pd.Series, kind: Kind) -> np.ndarray:
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return as_numbers(series.values, repr(series.name)).astype(np.float64, copy=False)
    if kind == "number":
        return series.to_numpy(np.float64, na_value=np.nan)
    if series.dtype == object:
        series = series.map(_as_moment_or_duration, na_action="ignore")
    if kind == "date":
        series = pd.to_datetime(series, utc=True).dt.tz_localize(None)
    else:
        series = pd.to_timedelta(series)
    return as_numbers(series.to_numpy(), repr(series.name))


def _as_moment_or_duration(value: Any) -> Any:
    """A period is its start, and a time of day the time since midnight."""
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    return value.start_time if isinstance(value, pd.Period) else value


def _as_levels(series: pd.Series, name: Any) -> tuple[Column, np.ndarray]:
    """The labels that occur, and each row's code."""
    values = series.values
    if is_declared := isinstance(values, pd.Categorical):
        labels, codes = values.categories.tolist(), values.codes.astype(np.intp)
    else:
        try:
            # An array is quicker, but would give dates and durations back as integers.
            codes, found = pd.factorize(series if series.dtype.kind in "mM" else values)
        except (TypeError, NotImplementedError) as error:
            raise ValueError(
                f"Column {name!r} holds neither numbers nor labels ({error}). Drop it."
            ) from None
        labels = found.tolist()
    occurs = np.bincount(codes + 1, minlength=len(labels) + 1)[1:] > 0
    spellings = [_labels.normalised(label) for label in labels]
    levels = list(dict.fromkeys(compress(spellings, occurs)))
    if not is_declared:
        levels = _in_order(levels)
    code_of = {level: code for code, level in enumerate(levels)}
    new_codes = np.array([*(code_of.get(label, np.nan) for label in spellings), np.nan])
    return Column(name, "category", tuple(levels), is_declared and values.ordered), new_codes[codes]


def _in_order(labels: list[Any]) -> list[Any]:
    """Sorted, with numbers before text. Labels that have no order stay as they came."""
    try:
        return sorted(labels, key=lambda label: (isinstance(label, str), label))
    except TypeError:
        return labels
